"""Reads the boxes that a view shows: a run's results, and the labels laid over them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import orjson

from pointdet.errors import InputError
from pointdet.evaluation.frames import own_frame_name, require_one_frame
from pointdet.evaluation.labels import Labels, open_labels
from pointdet.evaluation.names import ClassMap
from pointdet.recordings import Inputs
from pointdet.recordings.provenance import require_same_recording
from pointdet.results import FrameResult, printable
from pointdet.viewer.scene import Scene

_LABEL = re.compile(rb'"label"\s*:\s*("(?:[^"\\]|\\.)*")')
_CHECKED_FRAMES = 100  # whose labels are read to find a misspelt class in `--map`


class SavedResults:
    """A run's results in any format. Each frame is read when it is shown."""

    def __init__(self, path: Path, inputs: Inputs, calib: Path | str | None = None) -> None:
        self._results = open_boxes(path, inputs, calib, as_results=True)
        self.classes = tuple(sorted(self._classes()))
        self.as_saved = lru_cache(maxsize=64)(self._read)

    def get(self, frame: str) -> FrameResult | None:
        """Returns a frame's result with its boxes in the frame of its points, if it has one."""
        result = self.as_saved(frame)
        return result and result.on_its_points()

    def _read(self, frame: str) -> FrameResult | None:
        name = self._results.name_of(printable(frame))
        return None if name is None else self._results.read(name)

    def _classes(self) -> set[str]:
        results = self._results
        if results.format != "jsonl":
            return {name for boxes in results.values() for name in boxes.classes}
        with results.path.open("rb") as file:  # far quicker than decoding every line
            labels = {label for line in file for label in set(_LABEL.findall(line))}
        try:
            return {orjson.loads(label).strip() for label in labels}
        except orjson.JSONDecodeError:
            raise InputError(f"{results.path} has a label that is not valid JSON text.") from None


def open_boxes(
    path: Path | str, inputs: Inputs, calib: Path | str | None, as_results: bool = False
) -> Labels:
    """Opens labels or results, and refuses those that belong to another recording."""
    require_same_recording(Path(path), inputs)
    boxes = open_labels(path, calib, recording=inputs.recording_of(0).name, as_results=as_results)
    names = (boxes.name_of(printable(frame)) for frame in inputs.ids)
    if (known := next((name for name in names if name in boxes.names), None)) is None:
        raise InputError(
            f"{path} has none of this recording's frames: it starts at frame "
            f"{next(iter(boxes))!r}, and the recording at {inputs.ids[0]!r}. Give the recording "
            "that it belongs to."
        )
    if boxes.camera:
        boxes.camera.calibration(known)  # refused once here, and not in every picture
    return boxes


def with_labels(labels: Labels, saved: SavedResults | None, scene: Scene) -> Scene:
    """Lays a frame's labels over its scene, or notes in the scene why it cannot."""
    try:
        if (name := labels.name_of(scene.id)) is None:
            raise InputError(f"{labels.path} has no labels for this frame.")
        truth, run = labels.read(name), saved and saved.as_saved(scene.id)
        if run and truth.sensor_pose is None and truth.coordinate_frame == run.coordinate_frame:
            truth = replace(truth, sensor_pose=run.sensor_pose)  # where the lidar is in that frame
        require_one_frame(scene.id, {"labels": own_frame_name(truth), "points": scene.frame_name})
        unlabelled = partial(labels.out_of_sight, name)
        return replace(scene, overlay=truth.on_its_points().boxes, unlabelled=unlabelled)
    except InputError as error:
        return replace(scene, problem=scene.problem or printable(str(error)))


def check_renaming(classes: ClassMap, labels: Labels | None, ids: Iterable[str]) -> None:
    """Refuses a misspelt class in `--map`, judging by the labels of the first frames shown."""
    for frame in islice(ids, _CHECKED_FRAMES):
        with suppress(InputError, KeyError):  # it is reported when that frame is shown
            if labels is not None:
                classes.boxes(labels[printable(frame)])
    classes.refuse_misspellings()
