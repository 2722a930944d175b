"""A recording with its boxes, from a detector or a results file, as a sequence of scenes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from pointdet.boxes import Boxes
from pointdet.detector import Detector
from pointdet.errors import ConfigError
from pointdet.evaluation.labels import open_labels
from pointdet.frames import XYZ
from pointdet.recordings import Frame, Inputs, Paths
from pointdet.results import FrameResult, printable
from pointdet.sensor.intensity import intensity_field
from pointdet.sensor.sampling import InputsInMetres
from pointdet.specs import RecordingSpec
from pointdet.streaming import Playback, frame_and_boxes
from pointdet.viewer import trails
from pointdet.viewer.overlays import Overlay, class_map, label_names, label_overlay, renaming
from pointdet.viewer.saved_results import SavedResults
from pointdet.viewer.scene import Scene

_SAME_TIME = 1e-3  # seconds


@dataclass(frozen=True)
class Scenes:
    """Scenes by index, each read and detected when it is asked for."""

    classes: tuple[str, ...]
    indices: range
    load: Callable[[int], Scene]
    notes: tuple[str, ...] = ()  # what was settled about the sensor, for the user
    sketch: Callable[[int], Scene] | None = None  # as `load`, but quick: it reads no points

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Scene:
        return self.load(self.indices[index])

    def peek(self, index: int) -> Scene | None:
        """The scene without its points, where its boxes can be had without them."""
        return self.sketch(self.indices[index]) if self.sketch else None


def open_scenes(
    paths: Paths,
    *,
    detector: Detector | None = None,
    results: Path | str | None = None,
    labels: Path | str | None = None,
    calib: Path | str | None = None,
    compare: Path | str | None = None,
    names: Mapping[str, str] | None = None,
    recording: RecordingSpec | None = None,
    start: int = 0,
    stop: int | None = None,
) -> Scenes:
    """Boxes come from `detector` or `results`, or from neither.

    `labels`, or the results in `compare`, are laid over them. `names` renames classes in both.
    """
    if labels and compare:
        raise ConfigError(
            "One set of boxes can be laid over the first: give --labels or --compare."
        )
    if detector and results:
        raise ConfigError("Boxes come from a detector or from a results file: give one, not both.")
    if calib and not labels:
        raise ConfigError("--calib places the boxes of --labels. Give --labels too.")
    recording = recording or RecordingSpec()
    playback = detector and Playback(
        detector.engine, paths, recording.with_sensor_of(detector.info)
    )
    frames = playback.inputs if playback else InputsInMetres(paths, recording)
    indices = range(len(frames))[start:stop]
    if not indices:
        raise ConfigError(
            f"--start and --stop leave no frame: the recording has {len(frames)}, counted from 0."
        )
    steps: list[Overlay] = []
    present: list[Iterable[str]] = []  # class names, read only if `names` needs them
    read: Callable[[int], Scene]
    if detector and playback:
        classes, notes = detector.info.classes, playback.notes
        read = partial(_detected, playback)
    else:
        saved = None if results is None else SavedResults(Path(results), frames, indices)
        classes, notes = saved.classes if saved else (), tuple(frames.notes)
        read = partial(_replayed, frames, saved)
        present.append(saved.names() if saved else ())
    if labels:
        labelled = open_labels(labels, calib)
        steps.append(label_overlay(labelled, calib, frames.ids))
        present.insert(0, label_names(labelled))
    if compare:
        second = SavedResults(Path(compare), frames, indices)
        steps.append(partial(_compared, frames, second))
        present.append(second.names())
    if names:
        changes = class_map(names, chain(classes, *present))
        steps.append(renaming(changes))
        classes = tuple(dict.fromkeys(filter(None, map(changes.name, classes))))

    def complete(read: Callable[[int], Scene], index: int) -> Scene:
        scene = read(index)
        for step in steps:
            scene = step(scene, index)
        if scene.timestamp is None:
            scene = replace(scene, timestamp=index / recording.rate)
        return scene

    sketch = None if detector else partial(complete, partial(read, with_points=False))
    return Scenes(classes, indices, partial(complete, read), notes, sketch)


def _scene(frame: Frame, boxes: Boxes, seconds: float | None = None) -> Scene:
    names = [*XYZ, field] if (field := intensity_field(frame)) else XYZ
    points = frame.points[:, [frame.fields.index(name) for name in names]]
    problem = printable(frame.error or "")
    return Scene(printable(frame.id), points, boxes, None, frame.timestamp, seconds, problem)


def _detected(playback: Playback, index: int) -> Scene:
    sweep, result, seconds = playback.detect(index)
    return _scene(*frame_and_boxes(sweep, result), seconds=None if result.error else seconds)


def _replayed(
    frames: Inputs, saved: SavedResults | None, index: int, with_points: bool = True
) -> Scene:
    if with_points:
        scene = _scene(frames[index], Boxes.empty())
    else:
        scene = Scene(printable(frames.ids[index]), np.zeros((0, 3), np.float32), Boxes.empty())
    if saved is None:
        return replace(scene, has_results=False)
    result, problem = _line(saved, frames.ids[index], scene, "The results file")
    if result is None:
        return replace(scene, problem=scene.problem or problem)
    paths = {}
    if with_points and result.boxes.track_ids is not None:
        before = (frames.ids[i] for i in range(index - 1, -1, -1)[: trails.FRAMES])
        paths = trails.trails(result, filter(None, map(saved.get, before)))
    return replace(scene, boxes=result.boxes, trails=paths, relative=result.pose is None)


def _compared(frames: Inputs, saved: SavedResults, scene: Scene, index: int) -> Scene:
    result, problem = _line(saved, frames.ids[index], scene, "The second run")
    overlay = None if result is None else result.boxes
    return replace(
        scene, overlay=overlay, overlay_is_labels=False, problem=scene.problem or problem
    )


def _line(
    saved: SavedResults, frame: str, scene: Scene, source: str
) -> tuple[FrameResult | None, str]:
    """The frame's line, or why it cannot be drawn."""
    if (result := saved.get(frame)) is None:
        return None, f"{source} has no line for this frame."
    # Results that were piped or copied have no record, so this is all that can tell.
    times = [time for time in (scene.timestamp, result.timestamp) if time is not None]
    if times and max(times) - min(times) > _SAME_TIME:
        return None, f"{source} has a line for this frame of another time."
    return (None, printable(result.error)) if result.error else (result, "")
