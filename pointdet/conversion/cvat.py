"""Writes pre-labels for CVAT, in what it calls "Sly Point Cloud Format 1.0"."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import orjson

from pointdet.boxes import NO_TRACK
from pointdet.conversion.frames import ExportedFrames, TrackNumbers
from pointdet.conversion.label_folders import encode_pcd, named_frames, placements, write_new
from pointdet.results import rounded

# Everything has a key, which key_id_map.json turns into a number. Here a key is made from its
# number, so that the map can be written at the end from counts.
_FRAME, _FIGURE, _TRACK, _LONE_OBJECT = range(1, 5)
_TAGS = {"score": "any_number", "keyframe": "any_string"}


def write_cvat(frames: ExportedFrames, folder: Path) -> None:
    tracks, figures, lone = TrackNumbers(), count(), count()
    for index, (name, result, cloud) in enumerate(named_frames(frames, full_scale=255)):
        page: dict[str, Any] = {"description": "", "key": _key(_FRAME, index), "tags": []}
        page |= {"objects": [], "figures": []}
        columns = result.boxes.labels, rounded(result.boxes.scores), tracks.of(result)
        for label, score, track, geometry in zip(
            *columns, placements(result, "dimensions"), strict=True
        ):
            key = _key(_LONE_OBJECT, next(lone)) if track == NO_TRACK else _key(_TRACK, track)
            tags = [{"name": "score", "value": score}]
            if track != NO_TRACK:  # CVAT joins into tracks only the shapes that have this tag
                tags.append({"name": "keyframe", "value": "true"})
            page["objects"].append({"key": key, "classTitle": label, "tags": tags})
            figure = {"key": _key(_FIGURE, next(figures)), "objectKey": key}
            page["figures"].append(figure | {"geometryType": "cuboid_3d", "geometry": geometry})
        write_new(folder / "ds0" / "ann" / f"{name}.pcd.json", orjson.dumps(page))
        if cloud is not None:
            write_new(folder / "ds0" / "pointcloud" / f"{name}.pcd", encode_pcd(cloud))
    write_new(folder / "meta.json", _meta(frames.classes, tracked=bool(tracks.used)))
    first_lone = max(tracks.used, default=-1) + 1
    _write_key_map(
        folder / "key_id_map.json",
        tags=[],
        videos=[(_FRAME, range(frames.summary.frames), 0)],
        figures=[(_FIGURE, range(next(figures)), 0)],
        objects=[(_TRACK, sorted(tracks.used), 0), (_LONE_OBJECT, range(next(lone)), first_lone)],
    )


def _key(kind: int, number: int) -> str:
    return f"{kind:x}{number:031x}"


def _meta(classes: Iterable[str], tracked: bool) -> bytes:
    shape = {"shape": "cuboid_3d", "color": "", "geometry_config": {}}
    tags = [
        {"name": name, "value_type": kind, "color": "", "applicable_type": "objectsOnly"}
        for name, kind in _TAGS.items()
        if tracked or name != "keyframe"
    ]
    titled = [{"title": name} | shape for name in sorted(classes)]
    return orjson.dumps({"classes": titled, "tags": tags, "projectType": "point_clouds"})


def _write_key_map(path: Path, **sections: list[tuple[int, Iterable[int], int]]) -> None:
    """Writes key_id_map.json entry by entry, since it has one for every box of the run.

    A section lists kinds of key, each with its numbers and what to add to them.
    """
    with path.open("w", encoding="utf-8") as file:
        for index, (name, kinds) in enumerate(sections.items()):
            file.write(("," if index else "{") + f'"{name}":' + "{")
            entries = (
                f'"{_key(kind, number)}":{number + shift}'
                for kind, numbers, shift in kinds
                for number in numbers
            )
            file.write(next(entries, ""))
            file.writelines(f",{entry}" for entry in entries)
            file.write("}")
        file.write("}")
