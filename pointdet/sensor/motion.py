"""Finds where the sensor was at each frame, and so whether its sweeps can be stacked."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError, InputError
from pointdet.frames import MAX_SWEEP_AGE, Frame, Setup, Transform
from pointdet.recordings import Inputs, Recording
from pointdet.recordings.read_ahead import ReadAhead
from pointdet.sensor.frame_tree import GLOBAL, SMOOTH, Chain, FrameTree
from pointdet.sensor.odometry import Odometry
from pointdet.sensor.pose_file import Poses
from pointdet.sensor.sampling import spread
from pointdet.sensor.scans import levelling
from pointdet.sensor.sweeps import AGES, is_stacked
from pointdet.sensor.trajectory import Trajectory
from pointdet.specs import ModelInfo, RecordingSpec

ESTIMATED = "The poses are estimated from the clouds, by lidar odometry."
_NO_POSES = (
    "No /tf or odometry gives the sensor's motion at their times, and lidar odometry finds the "
    "clouds too far apart or too bare."
)

EstimatedPoses = dict[int, Transform | None]  # by a frame's index; None where none can be trusted


class Pose(NamedTuple):
    """Where a sensor is at one time. Both transforms start from the points' own frame."""

    to_world: Transform | None = None
    to_smooth: Transform | None = None  # to a fixed frame that may drift, but never jumps
    world: str | None = None  # the name of the frame that `to_world` leads to


class Motion:
    """The base of all sources of poses, which itself has none. Indices count all inputs' frames."""

    world: str | None = None  # the name of the fixed frame that `pose` leads to
    stacks = False  # whether earlier sweeps can be moved into later ones

    def at(self, index: int, frame: Frame) -> Pose:
        pose = self.pose(index, frame)
        return Pose(pose, pose, self.world)

    def pose(self, index: int, frame: Frame) -> Transform | None:
        """Returns the transform to the world, for a source whose poses never jump."""
        return None

    def time(self, index: int, frame: Frame) -> float | None:
        return frame.timestamp

    def notes(self, sampled: Sequence[Frame]) -> list[str]:
        """Returns sentences on poses that are missing or left out, judging by some frames."""
        lacking = [frame.id for frame in sampled if self.at(0, frame).to_world is None]
        if not (self.world and lacking):
            return []
        return [
            f"{len(lacking)} of {len(sampled)} sampled frames have no pose at their time, first "
            f"{lacking[0]}."
        ]


class Still(Motion):
    """A sensor that the user says stands still, at no known place."""

    stacks = True

    def __init__(self, setup: Setup) -> None:
        self._pose = Pose(to_smooth=levelling(setup))

    def at(self, index: int, frame: Frame) -> Pose:
        return self._pose


class ByRow(Motion):
    """Gives each frame the row of a pose file that has its place or, if `named`, that names it."""

    world, stacks = "map", True

    def __init__(self, poses: Poses, named: bool = False) -> None:
        self._poses, self._named = poses, named

    def pose(self, index: int, frame: Frame) -> Transform | None:
        row = self._row(index, frame)
        return None if row is None else self._poses.transforms[row]

    def time(self, index: int, frame: Frame) -> float | None:
        times, row = self._poses.times, self._row(index, frame)
        if frame.timestamp is None and times is not None and row is not None:
            return float(times[row])
        return frame.timestamp

    def _row(self, index: int, frame: Frame) -> int | None:
        if self._named:
            return self._poses.row_of(frame.id)
        return index if index < len(self._poses.transforms) else None


class ByTime(Motion):
    """Interpolates a pose file at each frame's timestamp."""

    world, stacks = "map", True

    def __init__(self, trajectory: Trajectory, untimed: Motion) -> None:
        """Takes poses from `trajectory`, and from `untimed` for frames with no timestamp."""
        self._trajectory, self._untimed = trajectory, untimed

    def pose(self, index: int, frame: Frame) -> Transform | None:
        found = self._trajectory.at(frame.timestamp)
        if found is None and frame.timestamp is None:
            return self._untimed.pose(index, frame)
        return found

    def time(self, index: int, frame: Frame) -> float | None:
        return self._untimed.time(index, frame)


class FromBag(Motion):
    """Looks each frame's pose up in a tree of transforms, which may still be growing."""

    def __init__(self, tree: FrameTree, setup: Setup) -> None:
        self._tree, self._start, self._mount = tree, setup.coordinate_frame, np.eye(4)
        # The way leads through the set-up's own mount, unless the bag knows no such vehicle.
        unknown = len(tree.chains(setup.vehicle)) == 1 and tree.to_world(self._start)
        if setup.to_vehicle is not None and not unknown:
            self._start, self._mount = setup.vehicle, setup.to_vehicle
        world, smooth = (tree.to_world(self._start, names) for names in (GLOBAL, SMOOTH))
        self.world = world.target if world else None
        self.stacks = bool(smooth and smooth.measured)

    def at(self, index: int, frame: Frame) -> Pose:
        world = self._tree.to_world(self._start, GLOBAL)
        smooth = self._tree.to_world(self._start, SMOOTH)
        pose = self._through(world, frame)
        to_smooth = pose if smooth is world else self._through(smooth, frame)
        return Pose(pose, to_smooth, world.target if world else None)

    def notes(self, sampled: Sequence[Frame]) -> list[str]:
        chain = self._tree.to_world(self._start)
        if chain is None:
            return self._tree.notes(self._start)
        notes = self._tree.notes() + super().notes(sampled)
        if any(chain.is_on_another_clock(one.timestamp, one.logged_ns) for one in sampled):
            notes.append(
                "The clouds and their poses are on different clocks; logged times match them."
            )
        return notes

    def _through(self, chain: Chain | None, frame: Frame) -> Transform | None:
        found = chain.at(frame.timestamp, frame.logged_ns) if chain else None
        return None if found is None else found @ self._mount


class FromSweeps(Motion):
    """Estimates poses by lidar odometry, from frames that come in order. It keeps only the last."""

    world, stacks = "odom_lidar", True  # as KISS-ICP's own ROS node names its fixed frame

    def __init__(self, setup: Setup, spec: RecordingSpec) -> None:
        self._setup, self._spec, self._odometry = setup, spec, Odometry(setup)
        self._poses: EstimatedPoses = {}

    def pose(self, index: int, frame: Frame) -> Transform | None:
        if index not in self._poses:
            self._poses = {index: self._estimate(index, frame)}
        return self._poses[index]

    def _estimate(self, index: int, frame: Frame) -> Transform | None:
        if self._spec.frame != "map" and is_stacked(frame):
            return None
        time = index / self._spec.rate if frame.timestamp is None else frame.timestamp
        return self._odometry.add(frame, time)


class FromRecordedSweeps(FromSweeps):
    """Estimates a recording's poses from its first frame on, only as far as they are asked for."""

    def __init__(
        self,
        setup: Setup,
        spec: RecordingSpec,
        inputs: Inputs,
        frames: range,
        poses: EstimatedPoses,
    ) -> None:
        """Adds its estimates to `poses`, which may already hold those of another process."""
        super().__init__(setup, spec)
        self._inputs, self._left, self._poses = inputs, frames, poses

    def pose(self, index: int, frame: Frame) -> Transform | None:
        if index not in self._poses:
            self.catch_up(index)
            # An empty frame may stand in for a refused one, whose points `catch_up` would use.
            self._advance(index, frame if len(frame.records) else self._inputs[index])
        return self._poses[index]

    def catch_up(self, stop: int) -> None:
        """Estimates the poses of the frames before `stop`. A terminal shows the progress."""
        if indices := range(self._left.start, min(stop, self._left.stop)):
            from tqdm import tqdm

            frames = ReadAhead(self._inputs, indices).map(lambda index, frame: (index, frame))
            shown = tqdm(
                frames, "Estimating poses", len(indices), leave=False, unit="frame", disable=None
            )
            for index, frame in shown:
                self._advance(index, frame)

    def _advance(self, index: int, frame: Frame) -> None:
        self._poses[index], self._left = self._estimate(index, frame), self._left[1:]
        if not self._left:
            self._odometry = Odometry(self._setup)  # This frees the map.


def from_file(poses: Poses, setup: Setup, frames: int | None, sampled: Sequence[Frame]) -> Motion:
    """Matches a file's rows to the run's `frames`, by the times or names of the `sampled` ones.

    Failing that, it needs a row for each frame.
    """
    if go_upwards(poses.transforms, setup):
        raise InputError(
            f"By {poses.path} the sensor travels straight up, as a camera's poses say of its "
            "forward z axis. Give the lidar's poses: for KITTI's odometry, multiply each on "
            "the right by `Tr` from calib.txt."
        )
    rows = ByRow(poses) if frames in (None, len(poses.transforms)) else None
    named = [poses.row_of(frame.id) is not None for frame in sampled]
    if any(named) and (all(named) or rows is None):
        rows = ByRow(poses, named=True)
    times = (frame.timestamp for frame in sampled if frame.timestamp is not None)
    if (trajectory := poses.trajectory) and any(trajectory.at(time) is not None for time in times):
        return ByTime(trajectory, rows or Motion())
    if rows:
        return rows
    raise InputError(
        f"{poses.path} has {len(poses.transforms):,} poses, but the recording has {frames:,} "
        "frames. Give one pose for each frame, in order, or poses whose times span the frames' "
        "timestamps."
    )


def find_motion(
    setup: Setup,
    spec: RecordingSpec,
    sampled: Sequence[Frame],
    poses: Poses | None,
    tree: FrameTree | None = None,
    frames: int | None = None,
) -> Motion:
    """Returns the source of a recording's own poses: a pose file, `--static`, or its bag's `tree`.

    `sampled` are some of its frames, and `frames` is how many all the inputs have, if known.
    """
    if poses:  # A stored run with `release_0_1` takes its poses by row alone.
        return from_file(poses, setup, frames, [] if setup.release_0_1 else sampled)
    if spec.static:
        return Still(setup)
    return FromBag(tree, setup) if tree and not setup.release_0_1 else Motion()


def needs_poses(info: ModelInfo, spec: RecordingSpec, sampled: Sequence[Frame]) -> bool:
    """Returns whether frames must be stacked or placed in the world, by poses not yet stated."""
    stacks = (spec.sweeps or info.sweeps) > 1 and not any(map(is_stacked, sampled))
    return bool(sampled) and not (spec.poses or spec.static) and (stacks or spec.frame == "map")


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
    if setup.lidar_odometry:
        notes.append(ESTIMATED)
    if any(one.stamp_ns and one.timestamp != one.stamp_ns / 10**9 for one in sampled):
        notes.append("The clouds' stamps repeat, so their logged times are used.")
    stacked = [is_stacked(frame) for frame in sampled] if max(sweeps, info.sweeps) > 1 else []
    in_bag = isinstance(motion, FromBag)
    covered = not in_bag or any(motion.at(0, frame).to_smooth is not None for frame in sampled)
    if not (motion.stacks and covered):
        if sweeps > 1 and len(sampled) > 1 and not any(stacked):
            raise ConfigError(
                f"{info.name} is to be given {sweeps} stacked sweeps, but this recording has "
                f"single ones. {_NO_POSES} Add --poses FILE for a moving sensor, --static for a "
                "still one, or --sweeps 1 to accept fewer detections and no velocities."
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
        notes.append(f"{sweeps} sweeps are stacked, by the poses from tf or odometry.")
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
        raise InputError(f"--frame map needs the sensor's poses. {_NO_POSES} Add --poses FILE.")


def go_upwards(poses: NDArray[np.float64], setup: Setup) -> bool:
    """Returns whether (N, 4, 4) poses make the sensor travel along its own vertical."""
    steps = np.einsum("nij,ni->nj", poses[:-1, :3, :3], np.diff(poses[:, :3, 3], axis=0))
    x, y, z = levelling(setup)[:3, :3] @ steps.T
    return bool(np.abs(z).sum() > max(3 * np.hypot(x, y).sum(), 1))
