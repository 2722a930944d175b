"""Writes the labels of SUSTechPOINTS, labelCloud, OpenLABEL, OpenPCDet and KITTI's tracking set."""

import json
from collections.abc import Iterator
from io import BytesIO
from itertools import count
from math import cos, degrees, sin
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK
from pointdet.conversion.frames import ExportedFrames, TrackNumbers, track_ids
from pointdet.conversion.ros_messages import class_color
from pointdet.errors import ConfigError, InputError
from pointdet.evaluation.labels import split_frame_id
from pointdet.host.terminal import counted
from pointdet.recordings import kitti
from pointdet.results import FrameResult, flat_name, rounded

_PCD_HEADER = (
    "VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
    "WIDTH {0}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {0}\nDATA binary\n"
)


def write_sustechpoints(frames: ExportedFrames, folder: Path) -> None:
    """Writes a scene for the tool's `data` folder. It shows intensities from 0 to 255."""
    tracks = TrackNumbers()
    for name, result, cloud in named_frames(frames, full_scale=255):
        boxes = zip(
            result.boxes.labels, placements(result, "scale"), tracks.of(result), strict=True
        )
        objects = [
            {"obj_type": label, "obj_id": "" if track == NO_TRACK else str(track), "psr": psr}
            for label, psr, track in boxes
        ]
        write_new(folder / "label" / f"{name}.json", orjson.dumps(objects))
        if cloud is not None:
            write_new(folder / "lidar" / f"{name}.pcd", encode_pcd(cloud))


def write_labelcloud(frames: ExportedFrames, folder: Path) -> None:
    """Writes a folder to start labelCloud in, with rotations in degrees (its `centroid_abs`)."""
    for name, result, cloud in named_frames(frames, full_scale=255):
        rows = zip(result.boxes.labels, rounded(result.boxes.array), strict=True)
        objects = [
            {
                "name": label,
                "centroid": {"x": x, "y": y, "z": z},
                "dimensions": {"length": length, "width": width, "height": height},
                "rotations": {"x": 0.0, "y": 0.0, "z": round(degrees(yaw) % 360, 5)},
            }
            for label, (x, y, z, length, width, height, yaw) in rows
        ]
        path = f"pointclouds/{name}.pcd"
        page = {
            "folder": "pointclouds",
            "filename": f"{name}.pcd",
            "path": path,
            "objects": objects,
        }
        write_new(folder / "labels" / f"{name}.json", _ascii_json(page))
        if cloud is not None:
            write_new(folder / path, encode_pcd(cloud))
    classes = [
        {
            "name": name,
            "id": id,
            "color": "#" + bytes(round(255 * c) for c in class_color(id)).hex(),
        }
        for id, name in enumerate(frames.classes or ["unassigned"])  # it needs one class
    ]
    setup = {"classes": classes, "default": 0, "type": "object_detection", "format": "centroid_abs"}
    write_new(folder / "labels" / "_classes.json", _ascii_json(setup))


def _ascii_json(document: object) -> bytes:
    """Returns JSON for a tool that reads it in the system's own encoding."""
    return json.dumps(document).encode()


def write_openlabel(frames: ExportedFrames, path: Path) -> None:
    """Writes ASAM OpenLABEL 1.0: one file for the run or, into a folder, one for each frame."""
    tracks, lone_uids, as_folder = TrackNumbers(), count(-2, -1), path.is_dir()
    whole = _openlabel_document()
    for number, (name, result, cloud) in enumerate(named_frames(frames, 255, as_folder)):
        document, objects = _openlabel_document() if as_folder else whole, {}
        boxes = result.boxes
        columns = boxes.labels, rounded(boxes.scores), rounded(boxes.array), tracks.of(result)
        for label, score, (*center, length, width, height, yaw), track in zip(
            *columns, strict=True
        ):
            uid = str(next(lone_uids) if track == NO_TRACK else track)
            cuboid = {
                "name": "shape3D",
                "coordinate_system": "lidar",
                "val": [*center, 0.0, 0.0, sin(yaw / 2), cos(yaw / 2), length, width, height],
                "attributes": {"num": [{"name": "score", "val": score}]},
            }
            objects[uid] = {"object_data": {"cuboid": [cuboid]}}
            known = document["objects"].setdefault(uid, {"name": f"{label} {uid}", "type": label})
            _add_frame(known, number)
        properties: dict[str, Any] = {"external_id": result.frame}
        if result.timestamp is not None:
            properties["timestamp"] = result.timestamp
        if cloud is not None:
            properties["streams"] = {"lidar": {"uri": f"pointclouds/{name}.pcd"}}
            write_new(path / "pointclouds" / f"{name}.pcd", encode_pcd(cloud))
        frame = {"frame_properties": properties, "objects": objects}
        document["frames"][str(number)] = orjson.Fragment(orjson.dumps(frame))
        _add_frame(document, number)
        if as_folder:
            write_new(path / "labels" / f"{name}.json", orjson.dumps({"openlabel": document}))
    if not as_folder:
        path.write_bytes(orjson.dumps({"openlabel": whole}))


def _openlabel_document() -> dict[str, Any]:
    return {
        "metadata": {"schema_version": "1.0.0"},
        "coordinate_systems": {"lidar": {"type": "sensor_cs", "parent": "", "children": []}},
        "streams": {"lidar": {"type": "lidar"}},
        "objects": {},
        "frames": {},
    }


def _add_frame(element: dict[str, Any], number: int) -> None:
    """Extends the `frame_intervals` of an OpenLABEL document or object by a later frame."""
    intervals = element.setdefault("frame_intervals", [])
    if not intervals or intervals[-1]["frame_end"] < number - 1:
        intervals.append({"frame_start": number})
    intervals[-1]["frame_end"] = number


def write_kitti_tracking(frames: ExportedFrames, folder: Path) -> None:
    """Writes a file for each sequence, as KITTI's tracking benchmark takes results."""
    if not frames.calib:
        raise ConfigError("KITTI's labels are in its camera's frame. Give --calib, to place it.")
    written, in_image = set(), 0
    for result in frames:
        parts = split_frame_id(result.frame)
        if parts is None or parts in written:
            raise InputError(
                f"KITTI's labels number their frames, and the id {result.frame!r} does not end in "
                "a number of its own. Choose another format."
            )
        written.add(parts)
        sequence = flat_name(parts[0] or result.recording or "0000")
        calibration = kitti.find_calibration(frames.calib, sequence)
        objects = kitti.objects_from_boxes(result.on_its_points().boxes, calibration)
        in_image += len(objects)
        lines = zip(track_ids(objects), kitti.encode_labels(objects).splitlines(), strict=True)
        with (folder / f"{sequence}.txt").open("ab") as file:
            file.writelines(b"%d %d %b\n" % (parts[1], id, line) for id, line in lines)
    if outside := frames.summary.boxes - in_image:
        frames.summary.boxes = in_image
        frames.summary.notes.append(f"left out {outside:,} outside the camera's image")


def write_openpcdet(frames: ExportedFrames, folder: Path) -> None:
    """Writes OpenPCDet's custom data set.

    Its loader splits a line at spaces, fails on a frame with no box, and wants both splits.
    """
    write_new(folder / "ImageSets" / "val.txt", b"")
    unlisted = 0
    with (folder / "ImageSets" / "train.txt").open("w", encoding="utf-8") as listing:
        for name, result, cloud in named_frames(frames, full_scale=1):
            rows = zip(rounded(result.boxes.array), result.boxes.labels, strict=True)
            lines = [
                f"{' '.join(map(str, row))} {'_'.join(label.split())}\n" for row, label in rows
            ]
            write_new(folder / "labels" / f"{name}.txt", "".join(lines).encode())
            listing.write(f"{name}\n" if lines else "")
            unlisted += not lines
            if cloud is not None:
                array = BytesIO()
                np.save(array, cloud)
                write_new(folder / "points" / f"{name}.npy", array.getvalue())
    if unlisted:
        empty = counted(unlisted, "frame", "frames")
        frames.summary.notes.append(f"train.txt leaves out {empty} with no box")
    classes = ["_".join(label.split()) for label in frames.classes]
    frames.summary.notes.append(f"its CLASS_NAMES are {classes}")


def named_frames(
    frames: ExportedFrames, full_scale: float, holds_clouds: bool = True
) -> Iterator[tuple[str, FrameResult, NDArray[np.float32] | None]]:
    """Yields each frame's file name, its result and, if there are clouds, its (P, 4) points."""
    if holds_clouds and not frames.clouds:
        frames.summary.notes.append("no clouds, which --clouds adds")
    for result in frames:
        cloud = frames.clouds.of(result, full_scale)[1] if frames.clouds else None
        yield flat_name(result.frame), result.on_its_points(), cloud


def placements(result: FrameResult, size_key: str) -> list[dict[str, dict[str, float]]]:
    """Returns each box as CVAT and SUSTechPOINTS have it: a unit cube, scaled, turned and moved."""
    return [
        {
            "position": {"x": x, "y": y, "z": z},
            "rotation": {"x": 0.0, "y": 0.0, "z": yaw},
            size_key: {"x": length, "y": width, "z": height},
        }
        for x, y, z, length, width, height, yaw in rounded(result.boxes.array)
    ]


def encode_pcd(cloud: NDArray[np.float32]) -> bytes:
    """Returns a binary PCD file of (P, 4) points."""
    return _PCD_HEADER.format(len(cloud)).encode() + cloud.astype("<f4", copy=False).tobytes()


def write_new(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise InputError(
            f"Two frames would be written to {path.name}. Give each frame once, with its own id."
        ) from None
