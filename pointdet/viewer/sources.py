"""Opens a recording as scenes, with boxes from a detector or from a results file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from pointdet.boxes import Boxes
from pointdet.detector import Detector
from pointdet.errors import ConfigError, InputError, suggestion
from pointdet.evaluation.frames import require_one_frame
from pointdet.evaluation.names import ClassMap
from pointdet.frames import XYZ, Setup
from pointdet.host.record import matching_record
from pointdet.recordings import Frame, Inputs, Paths
from pointdet.results import UNNAMED, FrameResult, printable
from pointdet.sensor.intensity import intensity_field
from pointdet.sensor.lidars import open_without_model
from pointdet.sensor.sampling import recorded_setups, setup_for
from pointdet.specs import RecordingSpec
from pointdet.streaming import Playback, frame_and_boxes
from pointdet.viewer.saved_results import SavedResults, check_renaming, open_boxes, with_labels
from pointdet.viewer.scene import TRAIL_FRAMES, Scene, levelled, trails

_SAME_TIME = 1e-3  # seconds


@dataclass(frozen=True)
class Scenes:
    """Scenes by index, each read and detected when it is asked for."""

    classes: tuple[str, ...]
    indices: Sequence[int]
    load: Callable[[int], Scene]
    notes: tuple[str, ...] = ()  # sentences on the sensor's set-up, for the user
    sketch: Callable[[int], Scene] | None = None  # loads a scene without its points

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Scene:
        return self.load(self.indices[index])

    def peek(self, index: int) -> Scene | None:
        """Returns a scene without its points, or None if its boxes must be detected from them."""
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
    only: Sequence[str] | None = None,
    start: int = 0,
    stop: int | None = None,
) -> Scenes:
    """Returns the scenes of a recording, with boxes from `detector`, `results` or neither.

    `labels`, or the results in `compare`, are laid over them. `names` renames classes in both.
    `only` lists the ids of the frames to show, in order.
    """
    if labels and compare:
        raise ConfigError(
            "One set of boxes can be laid over the first: give --labels or --compare."
        )
    if detector and results:
        raise ConfigError("Boxes come from a detector or from a results file: give one, not both.")
    if calib and not (labels or results):
        raise ConfigError("--calib places the boxes of --labels. Give --labels too.")
    recording = recording or RecordingSpec()
    playback = detector and Playback(
        detector.engine, paths, recording.with_sensor_of(detector.info)
    )
    record = matching_record(Path(results)) if results else None
    setups = [one for one in playback.setups if one] if playback else recorded_setups(record)
    frames = playback.inputs if playback else open_without_model(paths, recording, record)
    indices = (_indices_of(only, frames) if only else range(len(frames)))[start:stop]
    if not indices:
        raise ConfigError(
            f"--start and --stop leave no frame: the recording has {len(frames)}, counted from 0."
        )
    labelled = open_boxes(labels, frames, calib) if labels else None
    if labelled is not None and labelled.camera:  # KITTI's result files share its calibration
        calib = labelled.camera.calib
    saved = None if results is None else SavedResults(Path(results), frames, calib)
    read: Callable[[int], Scene]
    if detector and playback:
        classes, notes = detector.info.classes, playback.notes
        read = partial(_detected, playback)
    else:
        classes, notes = saved.classes if saved else (), tuple(frames.notes)
        read = partial(_replayed, frames, saved)
    second = SavedResults(Path(compare), frames, calib) if compare else None
    renamed = ClassMap(names)
    classes = tuple(dict.fromkeys(filter(None, map(renamed.name, classes))))
    if names:
        check_renaming(renamed, labelled, (frames.ids[index] for index in indices))

    def complete(read: Callable[[int], Scene], index: int) -> Scene:
        scene = read(index)
        if labelled is not None:
            scene = with_labels(labelled, saved, scene)
        if second is not None:
            scene = _compared(frames, second, scene, index)
        overlay = scene.overlay and renamed.boxes(scene.overlay)
        scene = replace(scene, boxes=renamed.boxes(scene.boxes), overlay=overlay)
        if scene.timestamp is None:
            scene = replace(scene, timestamp=index / recording.rate)
        setup = setup_for(frames.recording_of(index), setups)
        return levelled(scene, setup.up) if setup and _is_askew(setup) else scene

    if any(map(_is_askew, setups)):
        notes += ("The points and boxes are turned so that the road is drawn level.",)
    sketch = None if detector else partial(complete, partial(read, with_points=False))
    return Scenes(classes, indices, partial(complete, read), notes, sketch)


def _is_askew(setup: Setup) -> bool:
    return setup.leans or setup.up[2] < 0


def _indices_of(ids: Sequence[str], inputs: Inputs) -> list[int]:
    indices = {printable(id): index for index, id in enumerate(inputs.ids)}
    if unknown := [id for id in ids if id not in indices]:
        raise ConfigError(
            f"The recording has no frame {unknown[0]!r}. {suggestion(unknown[0], indices)}"
        )
    return [indices[id] for id in ids]


def _scene(frame: Frame, boxes: Boxes, seconds: float | None = None) -> Scene:
    names = [*XYZ, field] if (field := intensity_field(frame)) else XYZ
    points = frame.points[:, [frame.fields.index(name) for name in names]]
    problem = printable(frame.error or "")
    name = None if frame.error else frame.tf_frame or UNNAMED
    return Scene(
        printable(frame.id), points, boxes, None, frame.timestamp, seconds, problem, frame_name=name
    )


def _detected(playback: Playback, index: int) -> Scene:
    sweeps, result, seconds = playback.detect(index)
    frame, boxes = frame_and_boxes(sweeps, result.on_its_points())
    return _scene(frame, boxes, None if result.error else seconds)


def _replayed(
    frames: Inputs, saved: SavedResults | None, index: int, with_points: bool = True
) -> Scene:
    if with_points:
        scene = _scene(frames[index], Boxes.empty())
    else:
        scene = Scene(printable(frames.ids[index]), np.zeros((0, 3), np.float32), Boxes.empty())
    if saved is None:
        return replace(scene, has_results=False)
    result, problem = _saved_result(saved, frames.ids[index], scene, "The results file")
    if result is None:
        return replace(scene, problem=scene.problem or problem)
    paths = {}
    if with_points and result.boxes.track_ids is not None:
        before = reversed(frames.ids[max(index - TRAIL_FRAMES, 0) : index])
        paths = trails(result, filter(None, map(saved.get, before)))
    relative = result.pose is None and result.smooth_pose is None
    return replace(scene, boxes=result.boxes, trails=paths, relative=relative)


def _compared(frames: Inputs, saved: SavedResults, scene: Scene, index: int) -> Scene:
    result, problem = _saved_result(saved, frames.ids[index], scene, "The second run")
    overlay = None if result is None else result.boxes
    return replace(
        scene, overlay=overlay, overlay_is_labels=False, problem=scene.problem or problem
    )


def _saved_result(
    saved: SavedResults, frame: str, scene: Scene, source: str
) -> tuple[FrameResult | None, str]:
    """Returns a frame's result, or else None and the reason why it cannot be drawn."""
    if (result := saved.get(frame)) is None:
        return None, f"{source} has no line for this frame."
    # Results that were piped or copied have no record, so this is all that can tell.
    times = [time for time in (scene.timestamp, result.timestamp) if time is not None]
    if times and max(times) - min(times) > _SAME_TIME:
        return None, f"{source} has a line for this frame of another time."
    try:
        require_one_frame(scene.id, {"boxes": result.coordinate_frame, "points": scene.frame_name})
    except InputError as error:
        return None, str(error)
    return (None, printable(result.error)) if result.error else (result, "")
