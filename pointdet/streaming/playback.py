"""Playing files through the pipeline, with a set-up for each recording among them."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pointdet.backends.loaded_engine import LoadedEngine
from pointdet.errors import ConfigError, InputError, LimitError
from pointdet.frames import Cloud, Frame, Setup, Sweep
from pointdet.frames.preprocess import model_clouds
from pointdet.recordings import Inputs, Paths, Recording
from pointdet.recordings.read_ahead import Method, ReadAhead
from pointdet.recordings.records import Allocate
from pointdet.results import FrameResult
from pointdet.sensor.estimate import Estimator, require_points_in_range
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.lidars import estimate_merged
from pointdet.sensor.motion import (
    EstimatedPoses,
    FromRecordedSweeps,
    Motion,
    find_motion,
    frame_period,
    needs_poses,
    with_stacking,
)
from pointdet.sensor.pose_file import read_poses
from pointdet.sensor.sampling import open_inputs, sampled_frames
from pointdet.sensor.trusted_poses import with_odometry
from pointdet.specs import RecordingSpec
from pointdet.streaming.pipeline import Observation, Pipeline, observation

_NAMED = 3  # recordings in one note


@dataclass
class _RecordingState:
    """What is known of one recording."""

    setup: Setup
    motion: Motion | None = None  # It is found when it is first needed.
    refusal: InputError | ConfigError | None = None  # why no set-up could be estimated
    from_points: bool = True  # whether there were points to estimate the set-up from


class Playback:
    """The frames of some files, ready to be detected in.

    A frame's result depends on its index alone, not on which other frames were asked for.
    """

    def __init__(
        self,
        engine: LoadedEngine,
        paths: Paths | Inputs,
        spec: RecordingSpec,
        setups: Sequence[Setup | None] | None = None,
    ) -> None:
        """`setups` are an earlier playback's, which are then kept and not estimated again."""
        self._engine, self._spec = engine, spec
        self._estimator = Estimator(engine.info, spec, engine.boxes_from)
        self.inputs = paths if isinstance(paths, Inputs) else open_inputs(paths, spec)
        self._poses = read_poses(spec.poses) if spec.poses else None
        self.estimated_poses: EstimatedPoses = {}  # Another playback of these files may take them.
        recordings = self.inputs.recordings
        self._recordings = {
            recording: _RecordingState(self._with_stated_crop(kept))
            if kept
            else self._estimated(recording)
            for recording, kept in zip(recordings, _one_each(setups, recordings), strict=True)
        }
        refusals = [known.refusal for known in self._recordings.values() if known.refusal]
        if len(refusals) == len(recordings):
            raise refusals[0]

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def setups(self) -> list[Setup | None]:
        """Each recording's set-up, or None where it was refused or had no points."""
        recordings = self._recordings.values()
        return [one.setup if one.from_points and not one.refusal else None for one in recordings]

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was estimated. One that is not true of all recordings names them."""
        holders = defaultdict(list)
        for recording, known in self._recordings.items():
            for note in [f"Refused: {known.refusal}"] if known.refusal else known.setup.notes:
                holders[note].append(recording.name)
        notes = list(self.inputs.notes)
        for note, names in holders.items():
            more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
            everywhere = len(names) == len(self._recordings)
            notes.append(note if everywhere else f"{', '.join(names[:_NAMED])}{more}: {note}")
        return tuple(notes)

    def results(
        self,
        start: int = 0,
        stop: int | None = None,
        allocate: Allocate | None = None,
        method: Method | None = None,
    ) -> Iterator[tuple[Sequence[Sweep], FrameResult]]:
        """Yields each frame's sweeps and result. `ReadAhead` takes the last two arguments."""
        indices = range(len(self))[start:stop]
        pipeline = (
            self._pipeline_at(indices.start) if indices else Pipeline(self._engine, self._spec)
        )

        readers = [
            ReadAhead(lidar, indices, allocate, method).map(partial(self._sweep, pipeline, number))
            for number, lidar in enumerate(self.inputs.lidars)
        ]
        numbered = zip(indices, zip(*readers, strict=True), strict=True)
        return pipeline.results(self._observation(pipeline, i, sweeps) for i, sweeps in numbered)

    def detect(self, index: int) -> tuple[Sequence[Sweep], FrameResult, float]:
        """Returns one frame's sweeps and result, and the seconds that it took once it was read."""
        pipeline = self._pipeline_at(index)
        now = self._read(pipeline, index)
        began = time.perf_counter()
        [(sweeps, result)] = pipeline.results([now])
        return sweeps, result, time.perf_counter() - began

    def clouds(self, index: int) -> list[Cloud]:
        """Returns what the model is given for a frame: a cloud for each pass."""
        pipeline = self._pipeline_at(index)
        try:
            frame = pipeline.frame_input(self._read(pipeline, index))
            pipeline.require_points_in_range(frame)
        except (InputError, LimitError) as error:
            raise InputError(f"Frame {self.inputs.ids[index]} cannot be used: {error}") from None
        return model_clouds(frame)

    def estimate_poses(self, spans: Sequence[range]) -> None:
        """Runs all the lidar odometry that the frames in `spans` need, into `estimated_poses`."""
        for recording, known in self._recordings.items():
            stops = [span.stop for span in spans if span and span.start < recording.frames.stop]
            motion = self._motion_of(recording) if known.setup.lidar_odometry else None
            if stops and isinstance(motion, FromRecordedSweeps):
                motion.catch_up(max(stops))

    def _pipeline_at(self, index: int) -> Pipeline:
        """Returns a new pipeline that has seen the sweeps that the frame at `index` stacks."""
        pipeline, recording = Pipeline(self._engine, self._spec), self.inputs.recording_of(index)
        first = max(recording.frames.start, index - self._recordings[recording].setup.sweeps + 1)
        for earlier in range(first, index):
            pipeline.remember(self._read(pipeline, earlier))
        return pipeline

    def _read(self, pipeline: Pipeline, index: int) -> Observation:
        lidars = enumerate(self.inputs.lidars)
        sweeps = [self._sweep(pipeline, number, index, lidar[index]) for number, lidar in lidars]
        return self._observation(pipeline, index, sweeps)

    def _sweep(self, pipeline: Pipeline, lidar: int, index: int, frame: Frame) -> Sweep:
        known = self._recordings[self.inputs.recording_of(index)]
        if known.refusal and not frame.error:
            frame.error = str(known.refusal)
        elif not known.from_points and frame.has_points:
            frame.error = "It could not be read when its recording's set-up was estimated."
        setups = known.setup, *known.setup.others
        return pipeline.sweep(frame, setups[lidar] if lidar < len(setups) else known.setup)

    def _observation(self, pipeline: Pipeline, index: int, sweeps: Sequence[Sweep]) -> Observation:
        recording = self.inputs.recording_of(index)
        if index == recording.frames.start:
            pipeline.forget()
        return observation(sweeps, index, self._motion_of(recording))

    def _motion_of(self, recording: Recording) -> Motion:
        known = self._recordings[recording]
        if known.motion is None and known.setup.lidar_odometry:
            known.motion = self._odometry(known.setup, recording)
        elif known.motion is None:
            frames = sampled_frames(self.inputs, recording) if self._poses else []
            known.motion = self._motion(known.setup, self._tree(recording), frames)
        return known.motion

    def _estimated(self, recording: Recording) -> _RecordingState:
        info, spec = self._engine.info, self._spec
        try:
            samples = [sampled_frames(lidar, recording) for lidar in self.inputs.lidars]
            frames, tree = samples[0], self._tree(recording)
            if len(samples) > 1:
                setup = estimate_merged(self._estimator, self.inputs, recording, samples, tree)[0]
            else:
                setup = self._estimator.estimate(frames, tree)
                require_points_in_range(frames, setup, info)
            motion = self._motion(setup, tree, frames)
            if needs_poses(info, spec, frames):
                setup = with_odometry(setup, motion, self.inputs, recording.frames, frames)
            setup = replace(setup, notes=(*setup.notes, *motion.notes(frames)))
            if setup.lidar_odometry:
                motion = self._odometry(setup, recording)
            period = partial(frame_period, self.inputs, recording, motion, spec.rate)
            setup = with_stacking(setup, motion, frames, info, spec, period)
        except (InputError, ConfigError) as error:
            return _RecordingState(Setup(recording.name), Motion(), error)
        return _RecordingState(
            replace(setup, recording=recording.name), motion, from_points=bool(frames)
        )

    def _with_stated_crop(self, kept: Setup) -> Setup:
        """Gives a stored set-up the sensor file's crop, because a camera's view is not stored."""
        stated = self._estimator.stated
        crop = (stated.of_lidar(kept.topic) if kept.topic else stated).crop
        return replace(kept, crop=crop, others=tuple(map(self._with_stated_crop, kept.others)))

    def _tree(self, recording: Recording) -> FrameTree:
        return FrameTree(recording, self._estimator.stated.odometry)

    def _motion(self, setup: Setup, tree: FrameTree, frames: Sequence[Frame]) -> Motion:
        return find_motion(setup, self._spec, frames, self._poses, tree, len(self))

    def _odometry(self, setup: Setup, recording: Recording) -> Motion:
        frames = recording.frames
        return FromRecordedSweeps(setup, self._spec, self.inputs, frames, self.estimated_poses)


def _one_each(
    setups: Sequence[Setup | None] | None, recordings: Sequence[Recording]
) -> Sequence[Setup | None]:
    if setups is None:
        return [None] * len(recordings)
    if setups and setups[0] and setups[0].release_0_1:  # Such a run stores one for all its files.
        return [setups[0]] * len(recordings)
    if len(setups) != len(recordings):
        raise InputError(
            f"The run began with {len(setups):,} recordings, and now has {len(recordings):,}. Give "
            "the inputs that began it, or start again with --overwrite."
        )
    return setups
