"""The one way from a sensor's sweeps to a result, for files, single calls and live input."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pointdet.backends.loaded_engine import LoadedEngine, in_flight
from pointdet.boxes import Boxes
from pointdet.errors import InputError, LimitError, PointdetError
from pointdet.frames import MAX_SWEEP_AGE, Frame, FrameInput, Setup, Sweep, Transform
from pointdet.frames.preprocess import has_points_in_range, model_cloud
from pointdet.results import FrameResult
from pointdet.sensor.geometry import LEAST_POINTS
from pointdet.sensor.lidars import compensate_motion, usable_sweeps
from pointdet.sensor.motion import Motion, Pose
from pointdet.sensor.sweeps import is_stacked, sweep_of
from pointdet.specs import RecordingSpec

_IDENTITY = np.eye(4)


class Observation(NamedTuple):
    """What the pipeline takes for one frame."""

    sweeps: Sequence[Sweep]  # one for each lidar, with the main one first
    time: float | None  # seconds
    pose: Pose  # of the main lidar


class Pipeline:
    """Stacks each frame on the earlier ones, runs the engine, and places the boxes.

    Frames must come in order where sweeps are stacked. Otherwise threads may share a pipeline.
    """

    def __init__(self, engine: LoadedEngine, spec: RecordingSpec, check_range: bool = True) -> None:
        """With `check_range`, a frame whose points are all out of the model's range is refused."""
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
    ) -> Iterator[tuple[Sequence[Sweep], FrameResult]]:
        """Yields each frame's sweeps and its result, with `depth` frames in flight.

        A frame that is refused gets a result that says why.
        """
        for now, answer in in_flight(self.start, observations, depth or self._engine.depth):
            sweep = now.sweeps[0]
            if isinstance(answer, PointdetError):
                boxes, frame = Boxes.empty(self._engine.info.classes), sweep.frame
                answer = FrameResult(
                    frame.id, boxes, frame.timestamp, str(answer), recording=sweep.setup.recording
                )
            yield now.sweeps, answer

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
        earlier, (first, *others) = self.remember(now), usable_sweeps(now.sweeps)
        if first.refusal:
            raise first.refusal.detached()
        to_result = first.setup.model_to_boxes(first.setup.box_frame(self._spec.frame))
        frame = FrameInput([first, *others], [*map(_to_main, others)], [0] * len(others), to_result)
        if earlier and not is_stacked(first.frame):
            frame = self._stacked(frame, now, earlier)
        if self._spec.frame == "map" and now.pose.to_world is None:
            raise _no_pose(first.setup, "--frame map")
        return frame

    def require_points_in_range(self, frame: FrameInput) -> None:
        """Refuses many points that are all out of range. They would pass for an empty road."""
        info = self._engine.info
        checks_range = self._check_range and not frame.setup.release_0_1
        if checks_range and not has_points_in_range(frame, info):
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
            raise _no_pose(frame.setup, "stacking sweeps")
        sweeps, poses, ages = [], [], []
        for frames_back, old in enumerate(earlier, 1):
            age = frames_back / self._spec.rate
            if now.time is not None and old.time is not None:
                age = now.time - old.time
            if 0 < age <= MAX_SWEEP_AGE and old.pose.to_smooth is not None:
                for sweep in old.sweeps:
                    if not sweep.refusal:
                        sweeps.append(sweep)
                        poses.append(old.pose.to_smooth @ _to_main(sweep))
                        ages.append(age)
        motions = np.linalg.solve(now.pose.to_smooth, np.reshape(poses, (-1, 4, 4)))
        motions = np.concatenate([np.reshape(frame.motions, (-1, 4, 4)), motions])
        return FrameInput([*frame.sweeps, *sweeps], motions, [*frame.ages, *ages], frame.to_result)

    def _result(
        self, now: Observation, frame: FrameInput, finish: Callable[[], Boxes]
    ) -> FrameResult:
        boxes, setup, first = finish(), frame.setup, frame.sweeps[0].frame
        if not len(boxes):
            self.require_points_in_range(frame)
        asked = setup.box_frame(self._spec.frame)
        name, pose, sensor_pose = setup.coordinate_frame, now.pose.to_world, None
        if asked == "base_link" and setup.to_vehicle is not None:
            name, sensor_pose = setup.vehicle, setup.to_vehicle
            pose = None if pose is None else pose @ np.linalg.inv(sensor_pose)
        elif asked == "map" and pose is not None:
            name, sensor_pose, pose = now.pose.world, pose, np.eye(4)
            boxes = boxes.transformed(setup.model_to(sensor_pose))  # in float64, for a map's reach
        smooth = None if setup.release_0_1 else now.pose.to_smooth
        if smooth is now.pose.to_world:
            smooth = None
        elif smooth is not None and sensor_pose is not None:
            smooth = smooth @ np.linalg.inv(sensor_pose)
        return FrameResult(
            first.id,
            boxes,
            first.timestamp,
            coordinate_frame=name,
            recording=setup.recording,
            pose=pose,
            empty=_is_empty(now.sweeps, boxes),
            sensor_pose=sensor_pose,
            stamp_ns=first.stamp_ns,
            logged_ns=first.logged_ns,
            missing_lidars=tuple([one.setup.topic or "" for one in now.sweeps if one.refusal]),
            smooth_pose=smooth,
        )


def observation(sweeps: Sequence[Sweep], index: int, motion: Motion) -> Observation:
    """Returns the frame at `index` with its time and pose, and its lidars moved to that time."""
    usable = usable_sweeps(sweeps)
    pose = compensate_motion(usable, index, motion)
    return Observation(sweeps, motion.time(index, usable[0].frame), pose)


def _is_empty(sweeps: Sequence[Sweep], boxes: Boxes) -> bool:
    """Returns whether no beam had an echo: every point was dropped, and lay at the origin."""
    if boxes.dropped_points != sum(len(sweep.frame.records) for sweep in sweeps):
        return False
    return not any(sweep.frame.points[:, :3].any() for sweep in sweeps)


def _no_pose(setup: Setup, purpose: str) -> InputError:
    message = f"There is no pose at this frame's time, which {purpose} needs."
    if setup.lidar_odometry:
        message += (
            " Lidar odometry finds its cloud too bare, or too far from the last. Add --poses."
        )
    return InputError(message)


def _to_main(sweep: Sweep) -> Transform:
    return _IDENTITY if sweep.to_main is None else sweep.to_main
