"""Pairs each frame's labels with its results, in one coordinate frame."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pointdet.boxes import Boxes
from pointdet.errors import InputError, LimitError
from pointdet.evaluation.labels import Labels
from pointdet.evaluation.names import ClassMap
from pointdet.recordings import kitti
from pointdet.recordings.kitti.labels import read_text
from pointdet.results import UNNAMED, FrameResult

MAX_LABELS = 1_000  # in one frame
MAX_DETECTIONS = 10_000
BATCH = 100_000  # boxes that are read and matched at once
_NOT_A_SENSOR = {"base_link", "base_footprint", "vehicle-iso8855", "odom", "map", "world"}


@dataclass(frozen=True)
class Coverage:
    """Which frames were scored, and the ids of those that lack something."""

    scored: int
    without_labels: list[str]  # not scored
    without_results: list[str]  # not scored, unless a split lists them
    failed: list[str]  # scored as having no detections
    outside_split: list[str]  # have results, and are not scored
    has_split: bool
    without_rows: list[str]  # scored as having no objects, in a format with a row for each box


@dataclass(frozen=True, eq=False)
class FramePair:
    """One frame's labelled boxes and its detections, in one coordinate frame."""

    id: str  # as the results have it
    name: str  # as the labels have it
    truth: Boxes
    found: Boxes
    objects: tuple[kitti.Objects, kitti.Objects] | None = None  # both, for KITTI's rules


class ScoredFrames:
    """The frames that are scored: those in `split`, or else those with both results and labels.

    The ids in `skipped` are treated as if the results did not have them.
    """

    def __init__(
        self, results: Labels, labels: Labels, split: Path | None, skipped: Collection[str] = ()
    ) -> None:
        self._results, self._labels = results, labels
        names = {frame: labels.name_of(frame) for frame in results if frame not in skipped}
        self._ids: dict[str, str] = {}  # the results' id for each of the labels' names
        for frame, name in names.items():
            if name is not None and self._ids.setdefault(name, frame) != frame:
                raise InputError(
                    f"The frames {self._ids[name]!r} and {frame!r} would both be scored against "
                    f"{name!r} in {labels.path}. Score one recording at a time."
                )
        unlisted = [name for name in self._ids if name not in labels.names]
        wanted = _in_split(split, labels) if split else dict.fromkeys([*labels, *unlisted])
        if not any(name in wanted and name in labels.names for name in self._ids):
            raise InputError(
                f"No frame has both results and labels: {results.path} starts with "
                f"{next(iter(results))!r} and {split or labels.path} with {next(iter(wanted))!r}. "
                "A frame's id must be its label file's name without the suffix."
            )
        self._names = [name for name in wanted if split or name in self._ids]
        self.coverage = Coverage(
            scored=len(self._names),
            without_labels=[frame for frame, name in names.items() if name is None],
            without_results=[name for name in wanted if name not in self._ids],
            failed=[],  # filled as the frames are read
            outside_split=[name for name in self._ids if name not in wanted],
            has_split=split is not None,
            without_rows=[name for name in self._names if name not in labels.names],
        )

    def read(self, classes: ClassMap, with_objects: bool) -> Iterator[FramePair]:
        """Yields each frame with its classes renamed. `with_objects` is for KITTI's rules."""
        results, labels = self._results, self._labels
        for name in self._names:
            frame, objects = self._ids.get(name, name), None
            result = FrameResult(frame, Boxes.empty())
            if results.camera and name in self._ids:
                objects = results.camera.objects(frame)
                if np.isnan(objects.scores).any():
                    raise InputError(
                        f"Frame {frame} in {results.path} has a line with no score. A result's "
                        "last field is its score; ground truth goes after --labels."
                    )
            if results.camera and labels.camera and not labels.camera.calib.exists():
                # Both are in the camera's frame, so they can be compared without its calibration.
                sides = labels.camera.objects(name), objects or kitti.Objects.joined([])
                truth, found = (kitti.boxes_from_objects(side, kitti.AXES_ONLY) for side in sides)
            else:
                result = results.read(frame) if name in self._ids else result
                truth, found = in_one_frame(labels.read(name), result, "labels", "results")
            if result.error is not None:
                self.coverage.failed.append(name)
            pair = FramePair(frame, name, classes.boxes(truth), classes.boxes(found))
            if with_objects and labels.camera:
                if objects is None and len(found):
                    objects = kitti.objects_from_boxes(found, labels.camera.calibration(name))
                sides = labels.camera.objects(name), objects or kitti.Objects.joined([])
                pair = replace(pair, objects=(classes.objects(sides[0]), classes.objects(sides[1])))
            yield pair


def in_batches(pairs: Iterable[FramePair]) -> Iterator[list[FramePair]]:
    """Groups frames into lists of about `BATCH` boxes, so that no run is held whole."""
    batch, size = [], 0
    for pair in pairs:
        if len(pair.truth) > MAX_LABELS or len(pair.found) > MAX_DETECTIONS:
            raise LimitError(
                f"Frame {pair.id} has {len(pair.truth):,} labels and {len(pair.found):,} "
                f"detections; a frame may have {MAX_LABELS:,} and {MAX_DETECTIONS:,}."
            )
        batch.append(pair)
        size += 1 + len(pair.truth) + len(pair.found)
        if size >= BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def in_one_frame(a: FrameResult, b: FrameResult, a_is: str, b_is: str) -> tuple[Boxes, Boxes]:
    """Returns two results' boxes in one coordinate frame. `a_is` and `b_is` name them in errors."""
    placed = a.sensor_pose is not None, b.sensor_pose is not None
    if all(placed) or a.coordinate_frame != b.coordinate_frame or a.coordinate_frame is None:
        require_one_frame(b.frame, {a_is: own_frame_name(a), b_is: own_frame_name(b)})
        a, b = a.on_its_points(), b.on_its_points()
    return a.boxes, b.boxes


def own_frame_name(result: FrameResult) -> str | None:
    """Returns the name of the coordinate frame that `result.on_its_points()` has its boxes in."""
    return result.coordinate_frame if result.sensor_pose is None else UNNAMED


def require_one_frame(frame: str, names: dict[str, str | None]) -> None:
    """Refuses two things in different coordinate frames. `names` has each one's, or None.

    An unnamed sensor may be any lidar, but it is not the vehicle or the world.
    """
    stated = {name.lstrip("/") for name in names.values() if name is not None}
    if len(stated) > 1 and (UNNAMED not in stated or stated & _NOT_A_SENSOR):
        sides = " and ".join(f"the {side} in {name!r}" for side, name in names.items())
        raise InputError(
            f"Frame {frame} has {sides}, which are different coordinate frames. Run `pointdet "
            "detect` with the --frame or --topic that makes them the same or, if both names mean "
            "one frame, change one `coordinate_frame`."
        )


def _in_split(split: Path, labels: Labels) -> dict[str, None]:
    """Returns the labels' names for the frame ids in a file, in order."""
    names: dict[str, None] = {}
    for line in filter(None, map(str.strip, read_text(split, "split").splitlines())):
        for frame in [line] if line in labels else line.split():
            if (name := labels.name_of(frame)) is None:
                raise InputError(
                    f"{split} lists {frame!r:.80}, which has no labels in {labels.path}."
                )
            names[name] = None
    if not names:
        raise InputError(f"{split} is empty. Expected one frame id a line.")
    return names
