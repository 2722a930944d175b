"""Where the sensor was at each frame, and so whether its sweeps can be stacked."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pointdet.errors import ConfigError, InputError
from pointdet.frames import MAX_SWEEP_AGE, Frame, Setup, Transform
from pointdet.recordings import Inputs, Recording
from pointdet.sensor.frame_tree import GLOBAL, SMOOTH, FrameTree
from pointdet.sensor.pose_file import Poses
from pointdet.sensor.sampling import spread
from pointdet.sensor.sweeps import AGES, is_stacked
from pointdet.sensor.trajectory import Trajectory
from pointdet.specs import ModelInfo, RecordingSpec


class Pose(NamedTuple):
    """Where a sensor is at one time. Both transforms start from the points' own frame."""

    to_world: Transform | None = None
    to_smooth: Transform | None = None  # to a fixed frame that may drift, but never jumps
    world: str | None = None  # the name of the frame that `to_world` leads to


class Motion:
    """A source of poses. This one knows none. An index counts the frames of all the inputs."""

    world: str | None = None  # the name of the fixed frame that `pose` leads to
    stacks = False  # whether earlier sweeps can be moved into later ones

    def at(self, index: int, frame: Frame) -> Pose:
        return Pose(self.pose(index, frame), self.smooth_pose(index, frame), self.world)

    def pose(self, index: int, frame: Frame) -> Transform | None:
        """Returns the transform from the points' frame to the world's."""
        return None

    def smooth_pose(self, index: int, frame: Frame) -> Transform | None:
        """Returns the transform to a fixed frame that may drift, but never jumps."""
        return self.pose(index, frame)

    def time(self, index: int, frame: Frame) -> float | None:
        return frame.timestamp


class Still(Motion):
    stacks = True

    def smooth_pose(self, index: int, frame: Frame) -> Transform:
        return np.eye(4)


class ByRow(Motion):
    world, stacks = "map", True

    def __init__(self, poses: Poses) -> None:
        self._poses = poses

    def pose(self, index: int, frame: Frame) -> Transform | None:
        return self._poses.transforms[index] if index < len(self._poses.transforms) else None

    def time(self, index: int, frame: Frame) -> float | None:
        times = self._poses.times
        if frame.timestamp is None and times is not None and index < len(times):
            return float(times[index])
        return frame.timestamp


class ByTime(Motion):
    world, stacks = "map", True

    def __init__(self, trajectory: Trajectory, untimed: Motion) -> None:
        """`untimed` places the frames that have no timestamp."""
        self._trajectory, self._untimed = trajectory, untimed

    def pose(self, index: int, frame: Frame) -> Transform | None:
        found = self._trajectory.at(frame.timestamp)
        if found is None and frame.timestamp is None:
            return self._untimed.pose(index, frame)
        return found

    def time(self, index: int, frame: Frame) -> float | None:
        return self._untimed.time(index, frame)


class FromBag(Motion):
    def __init__(self, tree: FrameTree, setup: Setup) -> None:
        # Through the set-up's own mount, which may be a stated one.
        start = setup.vehicle or setup.coordinate_frame
        self._mount = np.eye(4) if setup.to_vehicle is None else setup.to_vehicle
        self._global, self._smooth = tree.to_world(start, GLOBAL), tree.to_world(start, SMOOTH)
        self.world = self._global.target if self._global else None
        self.stacks = self._smooth is not None and self._smooth.measured

    def pose(self, index: int, frame: Frame) -> Transform | None:
        found = self._global.at(frame.timestamp) if self._global else None
        return None if found is None else found @ self._mount

    def smooth_pose(self, index: int, frame: Frame) -> Transform | None:
        found = self._smooth.at(frame.timestamp) if self._smooth else None
        return None if found is None else found @ self._mount


def from_file(name: str, poses: Poses, frames: int | None, sampled: Sequence[Frame]) -> Motion:
    """Rows on the clock of the `sampled` frames, or else a row for each of the run's `frames`."""
    rows = ByRow(poses) if frames in (None, len(poses.transforms)) else None
    times = (frame.timestamp for frame in sampled if frame.timestamp is not None)
    if (trajectory := poses.trajectory) and any(trajectory.at(time) is not None for time in times):
        return ByTime(trajectory, rows or Motion())
    if rows:
        return rows
    raise InputError(
        f"{name} has {len(poses.transforms):,} poses, but the recording has {frames:,} frames. "
        "Give one pose for each frame, in order, or poses whose times span the frames' timestamps."
    )


def find_motion(
    setup: Setup,
    spec: RecordingSpec,
    sampled: Sequence[Frame],
    poses: Poses | None,
    tree: FrameTree | None = None,
    frames: int | None = None,
) -> Motion:
    """Returns the source of a recording's poses: a pose file, `--static`, or its bag's `tree`.

    `sampled` are some of its frames, and `frames` is how many all the inputs have, if known.
    """
    if poses:
        if poses.go_upwards(np.eye(4) if setup.to_model is None else setup.to_model):
            raise InputError(
                f"By {spec.poses} the sensor travels straight up, as a camera's poses say of its "
                "forward z axis. Give the lidar's poses: for KITTI's odometry, multiply each on "
                "the right by `Tr` from calib.txt."
            )
        # Release 0.1 paired poses with frames by row alone.
        return from_file(str(spec.poses), poses, frames, [] if setup.release_0_1 else sampled)
    if spec.static:
        return Still()
    return FromBag(tree, setup) if tree and not setup.release_0_1 else Motion()


def with_stacking(
    setup: Setup,
    motion: Motion,
    sampled: Sequence[Frame],
    info: ModelInfo,
    spec: RecordingSpec,
    period: Callable[[], float] = lambda: 0,
) -> Setup:
    """Returns the set-up with the number of sweeps to stack, or refuses what needs more poses.

    `period` gives the seconds from one frame to the next, or 0 if that is unknown.
    """
    if sampled:
        _require_frame(spec.frame, setup, motion)
    sweeps, notes = spec.sweeps or info.sweeps, list(setup.notes)
    stacked = [is_stacked(frame) for frame in sampled] if max(sweeps, info.sweeps) > 1 else []
    in_bag = isinstance(motion, FromBag)
    covered = not in_bag or any(motion.smooth_pose(0, frame) is not None for frame in sampled)
    if not (motion.stacks and covered):
        if sweeps > 1 and len(sampled) > 1 and not any(stacked):
            raise ConfigError(
                f"{info.name} is to be given {sweeps} stacked sweeps, but this recording has "
                "single ones, and no /tf or odometry that shows the sensor moving at their times. "
                "Add --poses FILE for a moving sensor, --static for a still one, or --sweeps 1 to "
                "accept fewer detections and no velocities."
            )
        sweeps = 1
    if sweeps == 1:
        if info.sweeps > 1 and not all(stacked):
            notes.append(
                f"{info.name} expects {info.sweeps} stacked sweeps, and finds less in one."
            )
        return replace(setup, notes=tuple(notes))
    seconds = 0 if any(stacked) else period()
    if (young := _sweeps_in_reach(sweeps, seconds)) < sweeps:
        notes.append(f"At {1 / seconds:.3g} Hz, only {young} of {sweeps} sweeps are stacked.")
    elif in_bag:
        notes.append(f"{sweeps} sweeps are stacked, by the bag's own poses.")
    return replace(_with_ages(setup), sweeps=sweeps, notes=tuple(notes))


def _with_ages(setup: Setup) -> Setup:
    columns = tuple(AGES if column.name == "time" else column for column in setup.columns)
    return replace(setup, columns=columns, others=tuple(map(_with_ages, setup.others)))


def frame_period(inputs: Inputs, recording: Recording, motion: Motion, rate: float) -> float:
    """Returns the fewest seconds from a frame to the next at a few places, or 0 if unknown."""
    periods = []
    for later in spread(recording.frames[1:])[::5]:
        pair = {index: inputs[index] for index in (later - 1, later)}
        then, now = (motion.time(index, frame) for index, frame in pair.items())
        if not any(frame.error for frame in pair.values()):
            periods.append(1 / rate if then is None or now is None else now - then)
    return min(periods, default=0)


def _sweeps_in_reach(sweeps: int, period: float) -> int:
    """Returns how many of `sweeps`, `period` seconds apart, are young enough to be stacked."""
    if period > MAX_SWEEP_AGE:
        raise InputError(
            f"The frames are {period:.3g} s apart, and only sweeps within {MAX_SWEEP_AGE:g} s of "
            "each other can be stacked. Give every sweep, or add --sweeps 1 to accept fewer "
            "detections and no velocities."
        )
    return sum(earlier * period <= MAX_SWEEP_AGE for earlier in range(sweeps))


def _require_frame(asked: str | None, setup: Setup, motion: Motion) -> None:
    if asked == "base_link" and setup.to_vehicle is None:
        raise InputError(
            "--frame base_link needs the sensor's place on the vehicle, and the recording has no "
            "transforms that give it. State it in a sensor file, as a `mount` with `to: base_link`."
        )
    if asked == "map" and motion.world is None:
        raise InputError(
            "--frame map needs the sensor's poses, and the recording has no /tf or odometry that "
            "gives them. Add --poses FILE."
        )
