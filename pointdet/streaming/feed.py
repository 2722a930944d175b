"""Clouds that a program hands over one at a time, through the pipeline."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice, tee
from threading import RLock
from typing import Any

import numpy as np

from pointdet.backends.loaded_engine import LoadedEngine
from pointdet.errors import InputError
from pointdet.frames import Frame, Setup, Sweep, Transform
from pointdet.recordings.arrays import frame_of_call, frame_of_stream
from pointdet.results import FrameResult
from pointdet.sensor.estimate import Estimator
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.motion import (
    FromBag,
    FromSweeps,
    Motion,
    Pose,
    find_motion,
    needs_poses,
    with_stacking,
)
from pointdet.sensor.pose_file import read_poses
from pointdet.specs import RecordingSpec
from pointdet.streaming.incremental_setup import Estimate, IncrementalEstimator, Row
from pointdet.streaming.pipeline import Observation, Pipeline, observation

MAX_HELD = 1000  # frames that are searched for points to estimate a set-up from
HISTORY = 10.0  # seconds for which transforms are kept
_SAME_MOUNT = 0.2  # by which an entry of its matrix may differ while odometry goes on


class Given(Motion):
    """The pose that came with the latest frame."""

    world, stacks = "map", True
    latest: Transform | None = None

    def pose(self, index: int, frame: Frame) -> Transform | None:
        return self.latest


class Feed:
    """Detects in clouds as they come, each with the set-up that is known so far."""

    def __init__(
        self,
        engine: LoadedEngine,
        spec: RecordingSpec,
        check_range: bool = True,
        tracked: bool = False,
    ) -> None:
        """With `check_range`, clouds that have no point in the model's range are refused.

        `tracked` frames get poses even where nothing else needs them.
        """
        self._info, self._spec, self._tracked = engine.info, spec, tracked
        estimator = Estimator(engine.info, spec, engine.boxes_from)
        self.stated = estimator.stated
        self._poses = read_poses(spec.poses) if spec.poses else None
        self.tree = FrameTree(None, self.stated.odometry, (*self.stated.topics, "")[0], HISTORY)
        self.pipeline = Pipeline(engine, spec, check_range)
        self.motion = Motion()  # It is replaced only where its poses do not go on from the last.
        self._setups = IncrementalEstimator(estimator, self.tree, check_range)
        self._kept: tuple[Estimate, tuple[bool, ...], Setup] | None = None
        self._given: Given | None = None
        self._can_estimate_poses = True
        self._index, self._time, self._lock = -1, -np.inf, RLock()

    @property
    def setup(self) -> Setup | None:
        """The latest set-up, or None until a frame has had enough points to estimate one."""
        return self._kept[2] if self._kept and self._setups.latest else None

    def observe(self, row: Row, pose: Transform | None = None) -> Observation:
        """Returns the next frame as the pipeline takes it. `pose` is the main lidar's, if known."""
        with self._lock:
            self._index += 1
            if pose is not None or self._given:
                self._given = self._given or Given()
                self._given.latest = pose
            setup = self._completed(self._setups.estimate(row))
        sweeps = [*map(self.pipeline.sweep, row, [setup, *setup.others])]
        now = observation(sweeps, self._index, self.motion)
        if now.time is not None:
            if now.time < self._time:
                self.pipeline.forget()
            self._time = now.time
        return now

    @contextmanager
    def called_with(self, cloud: Any) -> Iterator[Observation]:
        """Gives a single call's cloud. Threads may share this, and take turns if sweeps stack."""
        frame = frame_of_call(cloud, self.stated.layout, self._info.point_features)
        stacks = (self._spec.sweeps or self._info.sweeps) > 1
        with self._lock if stacks else nullcontext():
            yield self.observe([replace(frame, records=frame.records.copy()) if stacks else frame])

    def results(
        self, clouds: Iterable[Any], start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[Sequence[Sweep], FrameResult]]:
        """Yields the sweep and the result of each cloud from `start` to `stop`.

        Unless `clouds` has a length, each one is answered before the next is asked for.
        """
        frames: Iterator[Frame] = (
            frame_of_stream(cloud, self.stated.layout, index) for index, cloud in enumerate(clouds)
        )
        all_there = isinstance(clouds, Sized)
        if isinstance(clouds, Sized):
            self._can_estimate_poses = len(clouds) > 1
            ahead, frames = tee(frames)
            self._setups.look_ahead(islice(ahead, MAX_HELD))
            if self._setups.latest:
                self._completed(self._setups.latest)
        observations = self._observations(islice(frames, stop), start)
        return self.pipeline.results(observations, None if all_there else 1)

    def _observations(self, frames: Iterator[Frame], start: int) -> Iterator[Observation]:
        for index, frame in enumerate(frames):
            try:
                now = self.observe([frame])
            except InputError as error:
                if self._setups.has_enough and not self.setup:
                    raise  # Three frames are refused together, so all the rest would be.
                refused = Sweep(frame, Setup(), (), refusal=error.detached())
                now = Observation([refused], frame.timestamp, Pose())
            if index < start:
                self.pipeline.remember(now)
            else:
                yield now

    def _completed(self, estimate: Estimate) -> Setup:
        """Returns an estimate's set-up with its stacking, by the best poses that there now are."""
        setup, frames = estimate
        from_tree = FromBag(self.tree, setup)
        sources = bool(self._given), from_tree.stacks, bool(from_tree.world)
        if self._kept and self._kept[0] is estimate and self._kept[1] == sources:
            return self._kept[2]
        motion = self._given or self._motion(estimate)
        goes_on = self._kept and type(motion) is type(self.motion) and _alike(setup, self._kept[2])
        setup = replace(setup, lidar_odometry=isinstance(motion, FromSweeps))
        able = Motion()  # The estimate's frames may be older than any pose that is still kept.
        able.stacks, able.world = motion.stacks, motion.world
        setup = with_stacking(setup, able, frames, self._info, self._spec)
        if not goes_on:
            self.pipeline.forget()
            self.motion = motion
        self._kept = estimate, sources, setup
        return setup

    def _motion(self, estimate: Estimate) -> Motion:
        """Returns the stated poses or the transforms', or else odometry if poses are needed."""
        (setup, frames), spec = estimate, self._spec
        motion = find_motion(setup, spec, frames, self._poses, self.tree)
        if spec.frame == "map" and motion.world:  # A constant pose is taken at its word.
            motion.stacks = True
        if motion.stacks or not self._can_estimate_poses:
            return motion
        needed = self._tracked or needs_poses(self._info, spec, frames)
        return FromSweeps(setup, spec) if needed else motion


def _alike(one: Setup, other: Setup) -> bool:
    """Returns whether sweeps and poses under one set-up fit with those under the other."""
    names = [(s.coordinate_frame, s.vehicle, s.per_metre, len(s.others)) for s in (one, other)]
    mounts = [
        [np.eye(4) if matrix is None else matrix for matrix in (s.to_model, s.to_vehicle)]
        for s in (one, other)
    ]
    return names[0] == names[1] and np.allclose(mounts[0], mounts[1], atol=_SAME_MOUNT)
