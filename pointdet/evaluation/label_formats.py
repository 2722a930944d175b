"""Readers for the label formats that have a file for each frame, with boxes in the lidar's frame.

The formats are OpenPCDet's text, and those of the tools SUSTechPOINTS, CVAT and labelCloud.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import atan2, dist, pi
from typing import Any

import numpy as np
import orjson
from numpy.typing import ArrayLike

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.errors import InputError
from pointdet.recordings.kitti.labels import MAX_FILE_BYTES, File, read_labels, read_text, text_rows
from pointdet.results import MAX_MAGNITUDE


def checked_boxes(rows: ArrayLike, names: Sequence[str], scores: Any = None, **more: Any) -> Boxes:
    """Returns (N, 7) rows as boxes by falling score, or raises ValueError for an unusable one.

    `more` are optional fields of `Boxes`. Boxes of the class DontCare are left out.
    """
    rows = np.array(rows, np.float64).reshape(len(names), 7)
    scores = np.ones(len(names)) if scores is None else np.array(scores, np.float64)
    labels = [(name or "").strip() for name in names]
    kept = np.array([label != "DontCare" for label in labels], bool)
    if not all(labels):
        raise ValueError("a box has no class")
    if not (np.abs(np.column_stack([rows, scores])) <= MAX_MAGNITUDE).all():
        raise ValueError(f"a value is missing, is not finite or is past {MAX_MAGNITUDE:g}")
    if len(flat := rows[kept & (rows[:, 3:6].min(axis=1) <= 0), 3:6]):
        raise ValueError(f"a box's size is {' by '.join(f'{side:g}' for side in flat[0])}")
    if "track_ids" in more:
        ids = np.array(more["track_ids"], np.int64).clip(NO_TRACK)
        more["track_ids"] = ids if (ids != NO_TRACK).any() else None
    order = np.argsort(-scores, kind="stable")
    return replace(Boxes.from_array(rows, labels, scores), **more)[order[kept[order]]]


@contextmanager
def parsing(where: File | str, expected: str) -> Iterator[None]:
    """Turns the errors that a malformed file causes into one that names the file."""
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError, OSError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{where}: {problem!s:.200}. Expected {expected}.") from None


def read_json(file: File, limit: int = MAX_FILE_BYTES) -> Any:
    with parsing(file, "a label file in valid JSON"):
        return orjson.loads(read_text(file, "label", limit))


def read_openpcdet(file: File) -> Boxes:
    """Reads lines of `x y z length width height yaw class`. A class's name may have spaces."""
    expected = "lines of x y z length width height yaw class, or KITTI's 15 fields in every file"
    rows, names = [], []
    for number, fields in text_rows(file):
        try:
            if len(fields) < 8 or (len(fields) > 8 and any(map(_is_number, fields[7:]))):
                raise ValueError(f"found {len(fields)} fields")
            rows.append(list(map(float, fields[:7])))
        except ValueError as error:
            raise InputError(
                f"{file}, line {number}: {error!s:.100}. Expected {expected}."
            ) from None
        names.append(" ".join(fields[7:]))
    with parsing(file, expected):
        return checked_boxes(rows, names)


def _is_number(text: str) -> bool:
    return text.lstrip("+-").replace(".", "", 1).isdecimal()


def read_sustechpoints(file: File) -> Boxes:
    objects = read_json(file)
    with parsing(file, 'SUSTechPOINTS\' list of {"psr": ..., "obj_type": ...}'):
        if isinstance(objects, dict):  # as the tool's `fusion` branch saves it
            objects = objects["objs"]
        ids = [str(item.get("obj_id")) for item in objects]
        return checked_boxes(
            [_placed_cube(item["psr"], "scale") for item in objects],
            [str(item["obj_type"] or "") for item in objects],
            track_ids=[int(id) if id.isdecimal() and len(id) < 19 else NO_TRACK for id in ids],
        )


def read_cvat(file: File, object_ids: Mapping[str, int]) -> Boxes:
    """Reads a frame in CVAT's "Sly Point Cloud" format. `object_ids` is from key_id_map.json."""
    page = read_json(file)
    with parsing(file, 'CVAT\'s "Sly Point Cloud 1.0" format'):
        objects = {item["key"]: item for item in page["objects"]}
        rows, names, scores, track_ids = [], [], [], []
        for figure in page["figures"]:
            item = objects[figure["objectKey"]]
            tags = {tag["name"]: tag.get("value") for tag in item.get("tags", ())}
            if figure["geometryType"] == "cuboid_3d" and tags.get("outside") != "true":
                rows.append(_placed_cube(figure["geometry"], "dimensions"))
                names.append(item["classTitle"])
                scores.append(float(tags.get("score") or 0) or 1)  # a box drawn in CVAT gets 0
                tracked = "keyframe" in tags and tags["keyframe"] != ""
                track_ids.append(object_ids.get(item["key"], NO_TRACK) if tracked else NO_TRACK)
        return checked_boxes(rows, names, scores, track_ids=track_ids)


def _placed_cube(placement: Any, size_key: str) -> list[float]:
    """Returns the row of a cube that is scaled, turned and moved. A tilted one is set upright."""
    vectors = placement["position"], placement[size_key]
    return [*(vector[axis] for vector in vectors for axis in "xyz"), placement["rotation"]["z"]]


def read_labelcloud(file: File, radians_per_unit: float) -> Boxes:
    """Reads labelCloud's JSON, which gives each box by its centroid or by its eight vertices."""
    document, rows = read_json(file), []
    with parsing(file, "labelCloud's objects, with a name and a centroid or vertices"):
        for item in document["objects"]:
            if corners := item.get("vertices"):
                size = [dist(corners[0], corners[other]) for other in (3, 1, 4)]
                x, y, _ = np.subtract(corners[3], corners[0])
                rows.append([*np.mean(corners, axis=0), *size, atan2(y, x)])
            else:
                size = [item["dimensions"][side] for side in ("length", "width", "height")]
                yaw = float(item["rotations"]["z"]) * radians_per_unit
                rows.append([*(item["centroid"][axis] for axis in "xyz"), *size, yaw])
        return checked_boxes(rows, [item["name"] for item in document["objects"]])


def labelcloud_angle_unit(files: Iterable[File], stated_format: str | None) -> float:
    """Returns the radians in one unit of labelCloud's rotations, which its files do not name.

    It writes either degrees from 0 to 360, or radians from -pi to pi.
    """
    units = {"centroid_abs": pi / 180, "centroid_rel": 1.0}
    if stated_format in units:
        return units[stated_format]
    unclear = None
    for file in files:
        with parsing(file, "labelCloud's objects"):
            objects = read_json(file)["objects"]
            angles = [float(item["rotations"]["z"]) for item in objects if "rotations" in item]
        if any(abs(angle) > 3.15 for angle in angles):
            return units["centroid_abs"]
        if any(angle < 0 for angle in angles):
            return units["centroid_rel"]
        unclear = file if any(angles) else unclear
    if unclear is not None:
        raise InputError(
            f"The rotations in {unclear} and the files beside it could be degrees or radians. Put "
            'labelCloud\'s _classes.json there, or write one that holds {"format": "centroid_abs"} '
            'for degrees or {"format": "centroid_rel"} for radians.'
        )
    return 1.0


def read_labelcloud_text(file: File) -> Boxes:
    """Reads labelCloud's `kitti_untransformed`: KITTI's columns, in the lidar's frame."""
    objects = read_labels(file)
    with parsing(file, "labelCloud's kitti_untransformed format"):
        rows = np.column_stack([objects.bottoms, objects.sizes, objects.rotations])
        return checked_boxes(rows, objects.names)
