"""The one way from a sensor's sweeps to a result, for files, single calls and live input."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pointdet.backends.loaded_engine import LoadedEngine, in_flight
from pointdet.boxes import Boxes
from pointdet.errors import InputError, LimitError, PointdetError
from pointdet.frames import MAX_SWEEP_AGE, Frame, FrameInput, Setup, Sweep
from pointdet.frames.preprocess import has_points_in_range, model_cloud
from pointdet.results import FrameResult
from pointdet.sensor.geometry import LEAST_POINTS
from pointdet.sensor.motion import Pose
from pointdet.sensor.sweeps import is_stacked, sweep_of
from pointdet.specs import RecordingSpec

_NO_POSE = "There is no pose at this frame's time, which {} needs."


class Observation(NamedTuple):
    """What the pipeline takes for one frame."""

    sweeps: Sequence[Sweep]  # one for each lidar
    time: float | None  # seconds
    pose: Pose  # of the first sweep's lidar


class Pipeline:
    """Stacks each frame on the earlier ones, runs the engine, and places the boxes.

    Frames must come in order where sweeps are stacked. Otherwise threads may share a pipeline.
    """

    def __init__(self, engine: LoadedEngine, spec: RecordingSpec, check_range: bool = True) -> None:
        """With `check_range`, a full frame that has no point in the model's range is refused."""
        self._engine, self._spec, self._check_range = engine, spec, check_range
        self._earlier: list[Observation] = []  # newest first

    def sweep(self, frame: Frame, setup: Setup) -> Sweep:
        """Binds a frame to its set-up and stages its points. Any thread may do this ahead."""
        sweep = sweep_of(frame, setup)
        if not sweep.refusal:
            try:
                self._engine.stage(sweep)
            except LimitError as error:
                sweep.refusal = error.detached()
        return sweep

    def start(self, now: Observation) -> Callable[[], FrameResult]:
        """Starts a frame, and returns the function that waits for its result.

        Either of the two raises the error of a frame that is refused.
        """
        frame = self.frame_input(now)
        return partial(self._result, now, frame, self._engine.start_frame(frame))

    def results(
        self, observations: Iterable[Observation], depth: int | None = None
    ) -> Iterator[tuple[Sweep, FrameResult]]:
        """Yields each frame's first sweep and its result, with `depth` frames in flight.

        A frame that is refused gets a result that says why.
        """
        for now, answer in in_flight(self.start, observations, depth or self._engine.depth):
            sweep = now.sweeps[0]
            if isinstance(answer, PointdetError):
                boxes, frame = Boxes.empty(self._engine.info.classes), sweep.frame
                answer = FrameResult(
                    frame.id, boxes, frame.timestamp, str(answer), recording=sweep.setup.recording
                )
            yield sweep, answer

    def remember(self, now: Observation) -> list[Observation]:
        """Keeps a frame for later ones to stack, and returns those before it, newest first."""
        earlier, stacked = self._earlier, now.sweeps[0].setup.sweeps
        self._earlier = [now, *earlier][: stacked - 1]
        return earlier

    def forget(self) -> None:
        """Drops the earlier frames, as when another recording begins."""
        self._earlier = []

    def frame_input(self, now: Observation) -> FrameInput:
        """Returns what the engine is given for a frame, and remembers the frame."""
        earlier, first = self.remember(now), now.sweeps[0]
        if first.refusal:
            raise first.refusal.detached()
        frame = FrameInput([first], to_result=first.setup.model_to_boxes(self._spec.frame))
        if earlier and not is_stacked(first.frame):
            frame = self._stacked(frame, now, earlier)
        if self._spec.frame == "map" and now.pose.to_world is None:
            raise InputError(_NO_POSE.format("--frame map"))
        return frame

    def require_points_in_range(self, frame: FrameInput) -> None:
        """Refuses a full frame of which the model sees nothing, as it would pass for empty road."""
        info = self._engine.info
        if self._check_range and not has_points_in_range(frame, info):
            cloud = model_cloud(frame)
            if len(cloud) >= LEAST_POINTS and np.isfinite(cloud[:, 0]).any():
                raise InputError(
                    f"None of its points is within the range of {info.name}. Is it in other "
                    "units, or another coordinate frame, than the rest of its recording?"
                )

    def _stacked(
        self, frame: FrameInput, now: Observation, earlier: Sequence[Observation]
    ) -> FrameInput:
        """Adds those earlier sweeps to a frame that are young enough and have a pose."""
        if now.pose.to_smooth is None:
            raise InputError(_NO_POSE.format("stacking sweeps"))
        sweeps, poses, ages = list(frame.sweeps), [], []
        for frames_back, old in enumerate(earlier, 1):
            age = frames_back / self._spec.rate
            if now.time is not None and old.time is not None:
                age = now.time - old.time
            if 0 < age <= MAX_SWEEP_AGE and old.pose.to_smooth is not None:
                for sweep in old.sweeps:
                    if not sweep.refusal:
                        sweeps.append(sweep)
                        poses.append(old.pose.to_smooth)
                        ages.append(age)
        motions = np.linalg.solve(now.pose.to_smooth, np.reshape(poses, (-1, 4, 4)))
        return FrameInput(sweeps, motions, ages, frame.to_result)

    def _result(
        self, now: Observation, frame: FrameInput, finish: Callable[[], Boxes]
    ) -> FrameResult:
        boxes, setup, first = finish(), frame.setup, now.sweeps[0].frame
        if not len(boxes):
            self.require_points_in_range(frame)
        empty = boxes.dropped_points == len(first.records) and not first.points[:, :3].any()
        name, pose, sensor_pose = setup.coordinate_frame, now.pose.to_world, None
        if self._spec.frame == "base_link" and setup.to_vehicle is not None:
            name, sensor_pose = setup.vehicle, setup.to_vehicle
            pose = None if pose is None else pose @ np.linalg.inv(sensor_pose)
        elif self._spec.frame == "map" and pose is not None:
            name, sensor_pose, pose = now.pose.world, pose, np.eye(4)
            boxes = boxes.transformed(setup.model_to(sensor_pose))  # in float64, for a map's reach
        return FrameResult(
            first.id, boxes, first.timestamp, None, name, setup.recording, pose, empty, sensor_pose
        )
