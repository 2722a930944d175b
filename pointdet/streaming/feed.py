"""Clouds that a program hands over one at a time, through the pipeline."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice, tee
from threading import Lock
from typing import Any

from pointdet.backends.loaded_engine import LoadedEngine
from pointdet.frames import Frame, Setup, Sweep
from pointdet.recordings.arrays import frame_of_call, frame_of_stream
from pointdet.results import FrameResult
from pointdet.sensor.estimate import Estimator, require_points_in_range
from pointdet.sensor.geometry import judged_clouds, with_returns_only
from pointdet.sensor.motion import Motion, find_motion, with_stacking
from pointdet.sensor.pose_file import read_poses
from pointdet.sensor.sampling import opening_frames
from pointdet.sensor.sweeps import is_stacked
from pointdet.specs import RecordingSpec
from pointdet.streaming.pipeline import Observation, Pipeline, observation

MAX_HELD = 1000  # frames that are searched for points to estimate a set-up from


class Feed:
    """Detects in clouds as they come. The set-up is estimated from the first full one, and kept."""

    def __init__(self, engine: LoadedEngine, spec: RecordingSpec, check_range: bool = True) -> None:
        """With `check_range`, clouds that have no point in the model's range are refused."""
        self._info, self._spec, self._check_range = engine.info, spec, check_range
        self._estimator = Estimator(engine.info, spec, engine.boxes_from)
        self._poses = read_poses(spec.poses) if spec.poses else None
        self.pipeline = Pipeline(engine, spec, check_range)
        self._kept: tuple[Setup, Motion] | None = None
        self._lock = Lock()

    @property
    def setup(self) -> Setup | None:
        return self._kept[0] if self._kept else None

    def observe_call(self, cloud: Any) -> Observation:
        """Returns a single call's cloud as the pipeline takes it. Threads may share this."""
        layout, features = self._estimator.stated.layout, self._info.point_features
        return self._observe(0, frame_of_call(cloud, layout, features))

    def results(
        self, clouds: Iterable[Any], start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[Sequence[Sweep], FrameResult]]:
        """Yields the sweep and the result of each cloud from `start` to `stop`.

        Unless `clouds` has a length, each one is answered before the next is asked for.
        """
        layout = self._estimator.stated.layout
        frames: Iterator[Frame] = (
            frame_of_stream(cloud, layout, index) for index, cloud in enumerate(clouds)
        )
        all_there = isinstance(clouds, Sized)
        if all_there:
            frames = self._estimating_from_the_opening(frames)
        observations = self._observations(frames, start, stop)
        return self.pipeline.results(observations, None if all_there else 1)

    def _observations(
        self, frames: Iterator[Frame], start: int, stop: int | None
    ) -> Iterator[Observation]:
        index = 0
        while (stop is None or index < stop) and (frame := next(frames, None)):
            if not self._kept and self._needs_more_frames(frame):
                frames = self._estimating_from_the_opening(chain([frame], frames))
                frame = next(frames)
            now = self._observe(index, frame)
            if index < start:
                self.pipeline.remember(now)
            else:
                yield now
            index += 1

    def _needs_more_frames(self, frame: Frame) -> bool:
        """It takes several frames to tell that a multi-sweep model gets single sweeps only."""
        spec = self._spec
        stacks = (spec.sweeps or self._info.sweeps) > 1 and not (spec.poses or spec.static)
        return stacks and frame.has_points and not is_stacked(frame)

    def _estimating_from_the_opening(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Fixes the set-up from the first few frames, and returns all the frames again."""
        ahead, again = tee(frames)
        self._kept = self._estimate(opening_frames(islice(ahead, MAX_HELD)), self._check_range)
        return again

    def _observe(self, index: int, frame: Frame) -> Observation:
        setup, motion = self._kept or self._estimate_from(frame)
        return observation([self.pipeline.sweep(frame, setup)], index, motion)

    def _estimate_from(self, frame: Frame) -> tuple[Setup, Motion]:
        """Returns a set-up for one frame, which is kept if that frame has enough points."""
        frames = [frame] if frame.has_points else []
        full = bool(judged_clouds(with_returns_only(frames)))
        with self._lock:
            estimate = self._kept or self._estimate(frames, full and self._check_range)
            if full:
                self._kept = estimate
        return estimate

    def _estimate(self, frames: Sequence[Frame], check_range: bool) -> tuple[Setup, Motion]:
        setup = self._estimator.estimate(frames)
        if check_range:
            require_points_in_range(frames, setup, self._info)
        motion = find_motion(setup, self._spec, frames, self._poses)
        return with_stacking(setup, motion, frames, self._info, self._spec), motion
