"""Interpolates the pose of one coordinate frame in another between timed samples."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointdet.sensor.rotations import Transform, rigid

LONGEST_GAP = 2.0  # seconds between two samples; a longer one is a dropout, unless it is usual
_REACH = 0.2  # seconds past either end, as a recorder starts and stops between two messages
_VALUES = 7  # in a pose: x, y, z, then a quaternion x, y, z, w
# Seconds by which two stamps that were logged together must differ to be from different clocks.
_OTHER_CLOCK, _SURELY_OTHER_CLOCK = 1.0, 5.0


class Trajectory:
    """The timed poses of one frame in another. Times are in seconds."""

    def __init__(self, held: bool = False) -> None:
        """Starts empty. `held` poses, such as SLAM's corrections, last until the next one."""
        self.times, self.logged, self._poses = array("d"), array("d"), array("d")
        self._held, self._changes = held, False
        self._forgotten, self._start = 0, math.inf  # for the mean period, whatever is still kept

    def add(self, time: float, pose: Sequence[float], logged: float = 0) -> None:
        """Adds a sample, in any order. `logged` is when it was received, by another clock."""
        row, at = array("d", pose), bisect_left(self.times, time)
        self._changes = self._changes or (bool(self.times) and row != self._poses[:_VALUES])
        self._start = min(self._start, time)
        if at == len(self.times) or self.times[at] != time:
            self.times.insert(at, time)
            self.logged.insert(at, logged)
            self._poses[at * _VALUES : at * _VALUES] = row

    def forget(self, before: float) -> None:
        """Drops the samples that only earlier times need."""
        old = max(bisect_left(self.times, before) - 2, 0)
        del self.times[:old], self.logged[:old], self._poses[: old * _VALUES]
        self._forgotten += old

    def at(self, time: float | None) -> Transform | None:
        """Returns the pose, or None if no sample is near. A constant pose is known at any time."""
        times, last = self.times, len(self.times) - 1
        if not self._changes:
            return self._between(0, 0, 0)
        if time is None:
            return None
        period = (times[last] - self._start) / max(last + self._forgotten, 1)
        after = bisect_right(times, time)
        before, after = max(after - 1, 0), min(after, last)
        if self._held or 0 < times[after] - times[before] <= max(LONGEST_GAP, 3 * period):
            return self._between(before, after, time)
        nearest = min(before, after, key=lambda index: abs(times[index] - time))
        beyond = time - times[nearest]
        if abs(beyond) > max(_REACH, period):
            return None
        # Extrapolating from two close samples would multiply their noise.
        other = bisect_left(times, times[nearest] - 2 * beyond) - (1 if beyond > 0 else 0)
        return self._between(min(max(other, 0), last), nearest, time)

    def on_own_clock(self, time: float, logged: float) -> float:
        """Returns a cloud's time on these poses' clock: its stamp, or else by its logged time."""
        times, at = self.times, min(bisect_left(self.logged, logged), len(self.times) - 1)
        by_log = times[at] + (logged - self.logged[at])
        # A converter that writes faster than real time leaves logged times that mean nothing.
        keeps_pace = self.logged[-1] - self.logged[0] >= (times[-1] - times[0]) / 2
        if not (self._changes and keeps_pace) or abs(by_log - time) <= _OTHER_CLOCK:
            return time
        late = abs(by_log - time) <= _SURELY_OTHER_CLOCK and self.at(time) is not None
        return time if late or self.at(by_log) is None else by_log

    def _between(self, first: int, second: int, time: float) -> Transform:
        one, other = (
            np.array(self._poses[i * _VALUES : (i + 1) * _VALUES]) for i in (first, second)
        )
        share = 0.0
        if first != second:
            share = (time - self.times[first]) / (self.times[second] - self.times[first])
        return rigid((1 - share) * one[:3] + share * other[:3], _slerp(one[3:], other[3:], share))


def _slerp(first: NDArray, second: NDArray, share: float) -> NDArray[np.float64]:
    """Returns the unit quaternion at `share` of the way from one to another."""
    first, second = first / math.hypot(*first), second / math.hypot(*second)
    cosine = float(first @ second)
    second = second if cosine >= 0 else -second  # the same rotation, by the shorter way
    angle = math.acos(min(abs(cosine), 1))
    if angle < 1e-6:
        return first
    between = math.sin((1 - share) * angle) * first + math.sin(share * angle) * second
    return between / math.sin(angle)
