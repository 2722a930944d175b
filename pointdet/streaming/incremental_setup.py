"""Estimating a set-up from frames that are still arriving, of which any may be a bad one."""

from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, tee
from typing import NamedTuple

import numpy as np

from pointdet.errors import ConfigError
from pointdet.frames import Frame, Setup
from pointdet.frames.frame import field_of, sample_of
from pointdet.sensor.estimate import Estimator, require_points_in_range
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.geometry import LEAST_POINTS
from pointdet.sensor.lidars import lidar_setups, merged_frame, merged_setup
from pointdet.sensor.sampling import OPENING_FRAMES, opening_frames
from pointdet.sensor.sweeps import sweep_of

_ALIKE = 1.6  # Whole sweeps of one lidar differ by less than this factor in their returns.
_CANDIDATES = 10  # usable frames, among which three similar ones are sought

Row = Sequence[Frame]  # one frame of each lidar, the main one first


class Estimate(NamedTuple):
    setup: Setup  # for single sweeps
    frames: list[Frame]  # the main lidar's, from which it was made


class _Candidate(NamedTuple):
    row: Row
    returns: float
    kinds: tuple[object, ...]  # each lidar's coordinate frame and fields; None without returns

    @classmethod
    def of(cls, row: Row) -> "_Candidate":
        counts = [*map(_returns, row)]
        kinds = [(f.tf_frame, f.fields) if n else None for f, n in zip(row, counts, strict=True)]
        return cls(row, sum(counts), tuple(kinds))

    def covers(self, other: "_Candidate") -> bool:
        """Whether a set-up that suits this one can be trusted with the other."""
        pairs = zip(self.kinds, other.kinds, strict=True)
        same_lidars = all(new in (None, old) for old, new in pairs)
        return same_lidars and other.returns < _ALIKE * self.returns


class _Fixed(NamedTuple):
    estimate: Estimate
    by: _Candidate  # the last frame of its sample
    mounts: object  # the calibration at that time


class IncrementalEstimator:
    """Gives provisional set-ups, and fixes one once three usable frames are similar.

    A usable frame has at least `LEAST_POINTS` returns. Similar ones have the same fields and
    about as many returns. Far more returns, other fields or a new calibration start it again.
    """

    def __init__(self, estimator: Estimator, tree: FrameTree, check_range: bool) -> None:
        self._estimator, self._tree, self._check_range = estimator, tree, check_range
        self._candidates: deque[_Candidate] = deque(maxlen=_CANDIDATES)
        self._numbers = count(1)
        self._fixed: _Fixed | None = None
        self.latest: Estimate | None = None  # the last one that was made from usable frames
        self.has_enough = False  # whether the last estimate, or refusal, rests on three frames

    def estimate(self, row: Row) -> Estimate:
        """Returns the set-up for the next frame, or raises why there is none."""
        new, fixed = _Candidate.of(row), self._fixed
        if fixed and fixed.by.covers(new) and fixed.mounts == self._mounts(fixed.by.row):
            self.latest = fixed.estimate
        elif new.returns >= LEAST_POINTS:
            sample = self._alike(new)
            self.has_enough = len(sample) == OPENING_FRAMES
            self.latest = self._estimated(sample, self._check_range)
            if self.has_enough:
                self._fixed = _Fixed(self.latest, new, self._mounts(row))
        return self.latest or self._estimated([row], check_range=False)

    def look_ahead(self, frames: Iterable[Frame]) -> None:
        """Fixes the set-up from one lidar's frames that are all there, reading only a few."""
        ahead, again = tee(frames)
        sample: list[Row] = []
        for frame in ahead:
            if (new := _Candidate.of([frame])).returns >= LEAST_POINTS:
                sample = max(self._alike(new), sample, key=len)
            if len(sample) == OPENING_FRAMES:
                break
        sample = sample or [[frame] for frame in opening_frames(again)]
        if sample:
            self.latest = self._estimated(sample, self._check_range)
            self._fixed = _Fixed(self.latest, _Candidate.of(sample[0]), self._mounts(sample[0]))

    def _alike(self, new: _Candidate) -> list[Row]:
        """Keeps a frame, and returns it with the latest ones that are like it."""
        alike = [old.row for old in self._candidates if old.covers(new) and new.covers(old)]
        # A caller may refill its buffer. Single calls have no ids, but estimates need them.
        name = f"of call {next(self._numbers)}"
        kept = [replace(f, id=f.id or name, records=f.records.copy()) for f in new.row]
        self._candidates.appendleft(new._replace(row=kept))
        return [new.row, *alike][:OPENING_FRAMES]

    def _mounts(self, row: Row) -> object:
        """Returns a value that changes when the transforms to the vehicle do."""
        vehicle, mounts = self._estimator.stated.vehicle_frame, []
        for frame in row:
            with suppress(ConfigError):  # The estimate says that the vehicle's frame is missing.
                if chain := self._tree.to_vehicle(frame.tf_frame, vehicle):
                    mount = chain.at(None)  # None for one that sways
                    mounts.append((chain.target, None if mount is None else mount.tobytes()))
        return mounts

    def _estimated(self, sample: Sequence[Row], check_range: bool) -> Estimate:
        estimator, tree = self._estimator, self._tree
        lidars = [[f for f in frames if f.has_points] for frames in zip(*sample, strict=True)]
        if len(lidars) > 1:
            setups = lidar_setups(estimator, lidars, tree)
            merged = [merged_frame([*map(sweep_of, row, setups)]) for row in sample]
            setup = merged_setup(estimator, setups, [f for f in merged if f.has_points], tree)
        else:
            setup = estimator.estimate(lidars[0], tree)
            if check_range:
                require_points_in_range(lidars[0], setup, estimator.info)
        return Estimate(setup, lidars[0])


def _returns(frame: Frame) -> float:
    """Returns about how many of a frame's beams had an echo."""
    if not len(frame.records):
        return 0
    x = field_of(sample_of(frame.records, LEAST_POINTS), 0)
    return np.count_nonzero(np.abs(x) > 0) * len(frame.records) / len(x)
