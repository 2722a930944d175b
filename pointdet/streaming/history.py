"""Which earlier frames of a recording are stacked into each frame."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pointdet.errors import ConfigError, InputError
from pointdet.host.threads import shared_cache
from pointdet.intake import Transform
from pointdet.recordings import Frame
from pointdet.sensor.sweeps import OLDEST, is_stacked
from pointdet.specs import ModelInfo, RecordingSpec
from pointdet.streaming.motion import Motion
from pointdet.streaming.passes import Prepared
from pointdet.streaming.read_ahead import THREADS

Load = Callable[[int], Prepared]  # with its own sweep alone
NO_POSE = "There is no pose at this frame's time, which {} needs."


def sweeps_to_stack(
    spec: RecordingSpec, info: ModelInfo, sampled: Sequence[Frame], stacks: bool
) -> int:
    """`stacks` is whether the sensor's motion is known."""
    sweeps = spec.sweeps or info.sweeps
    if stacks:
        return sweeps
    if sweeps > 1 and len(sampled) > 1 and not any(map(is_stacked, sampled)):
        raise ConfigError(
            f"{info.name} is to be given {sweeps} stacked sweeps, but this recording has single "
            "ones, and no /tf or odometry that shows the sensor moving at their times. Add --poses "
            "FILE for a moving sensor, --static for a still one, or --sweeps 1 to accept fewer "
            "detections and no velocities."
        )
    return 1


def sweeps_in_reach(sweeps: int, period: float) -> int:
    """How many of `sweeps` that come `period` seconds apart are young enough to be stacked."""
    if period > OLDEST:
        raise InputError(
            f"The frames are {period:.3g} s apart, and only sweeps within {OLDEST:g} s of each "
            "other can be stacked. Give every sweep, or add --sweeps 1 to accept fewer detections "
            "and no velocities."
        )
    return sum(earlier * period <= OLDEST for earlier in range(sweeps))


class _Loaded(NamedTuple):
    prepared: Prepared
    pose: Transform | None  # the smooth one
    time: float | None


class History:
    def __init__(self, load: Load, sweeps: int, first: int, motion: Motion, rate: float) -> None:
        """`first` is the index of the recording's first frame."""
        self._load = shared_cache(sweeps + THREADS + 4)(partial(_loaded, load, motion))
        self._sweeps, self._first, self._rate = sweeps, first, rate

    def stacked(self, index: int) -> Prepared:
        """With the earlier sweeps in its intake. Each thread loads its own frame first."""
        now, pose, time = self._load(index)
        numbers = range(index - 1, max(self._first, index - self._sweeps + 1) - 1, -1)
        if now.intake is None or not numbers or is_stacked(now.frame):
            return now
        if pose is None:
            return now.failed(NO_POSE.format("stacking sweeps"))
        earlier, poses, ages = [], [], []
        for number, (old, there, then) in zip(numbers, map(self._load, numbers), strict=True):
            age = (index - number) / self._rate if time is None or then is None else time - then
            if old.intake and there is not None and 0 < age <= OLDEST:
                earlier.append(old.intake.sweep)
                poses.append(there)
                ages.append(age)
        motions = np.linalg.solve(pose, np.array(poses).reshape(-1, 4, 4))
        return now._replace(intake=replace(now.intake, earlier=earlier, motions=motions, ages=ages))


def _loaded(load: Load, motion: Motion, index: int) -> _Loaded:
    frame = (prepared := load(index)).frame
    return _Loaded(prepared, motion.smooth_pose(index, frame), motion.time(index, frame))
