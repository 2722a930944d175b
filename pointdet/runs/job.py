"""A job, which says what to detect in, and the worker that does one in this process."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pointdet.detector import Detector, open_detector
from pointdet.errors import ConfigError
from pointdet.frames import Setup
from pointdet.host.record import Record
from pointdet.model import bundled_models, read_config
from pointdet.recordings.kitti import calibration_beside
from pointdet.recordings.provenance import file_fingerprints
from pointdet.results import FrameResult
from pointdet.runs.first_release import setup_of_first_release
from pointdet.runs.identity import camera_view, format_1_identity, identity_of
from pointdet.runs.tally import Line
from pointdet.sensor.motion import EstimatedPoses
from pointdet.specs import DetectorSpec, RecordingSpec
from pointdet.streaming import Playback, paced

_Spec = TypeVar("_Spec", DetectorSpec, RecordingSpec)
# Encoding and writing several lines together saves a tenth of the host's time on a GPU run.
_LINES_AT_ONCE = 8


@dataclass(frozen=True)
class Job:
    """The recordings, the model and the options of a run. It can be sent to another process."""

    paths: Sequence[Path | str]
    detector: DetectorSpec = field(default_factory=DetectorSpec)
    recording: RecordingSpec = field(default_factory=RecordingSpec)
    pace: bool = False
    start: int = 0  # the first frame, counted from 0
    stop: int | None = None  # the frame to stop before

    def open_detector(self) -> Detector:
        return open_detector(self.detector)

    def absolute(self) -> "Job":
        """Returns the job with absolute paths, for a process with another working folder."""
        return replace(
            self,
            paths=[Path(path).expanduser().absolute() for path in self.paths],
            detector=_absolute(self.detector, "model", "weights", "engine"),
            recording=_absolute(self.recording, "sensor", "camera_view", "poses"),
        )


def _absolute(spec: _Spec, *names: str) -> _Spec:
    values: dict[str, Any] = {name: getattr(spec, name) for name in names}
    for name, value in values.items():
        if isinstance(value, Path) or (isinstance(value, str) and Path(value).is_file()):
            values[name] = type(value)(Path(value).absolute())
    return replace(spec, **values)


@dataclass(frozen=True)
class Outline:
    """The facts about a job that are known once its model and recordings are open."""

    model: str
    frames: Sequence[str]
    sweeps: int  # the most frames that are stacked into one input
    calibration: Path  # where KITTI label files look for it by default
    record: Record
    notes: tuple[str, ...]  # sentences on the set-up, and on inputs that were left out


class Worker:
    """An open job: its detector, and the playback of its recordings."""

    def __init__(self, job: Job, earlier: Record | None = None) -> None:
        """`earlier` is the record of a run to resume, whose set-ups are kept."""
        job = _with_model_of(earlier, job) if earlier else job
        self._job, self._earlier = job, earlier
        self._detector = job.open_detector()
        try:
            spec = job.recording.with_sensor_of(self._detector.info)
            self._job = replace(job, recording=spec)  # An engine's sensor is part of the identity.
            self._playback = Playback(self._detector.engine, job.paths, spec, self._kept_setups())
            self._frames = range(len(self._playback))[job.start : job.stop]
            if not self._frames:
                raise ConfigError(
                    "--start and --stop leave no frame: the recording has "
                    f"{len(self._playback):,}, counted from 0."
                )
            self.outline = self._outline()
        except BaseException:
            self.close()
            raise

    def batches(self, spans: Iterable[range]) -> Generator[list[Line], None, None]:
        """Yields the lines of some spans of `outline.frames`, a few at a time."""
        size = 1 if self._job.pace or self._detector.backend == "cpu" else _LINES_AT_ONCE
        for span in filter(None, spans):
            frames = self._frames[span.start : span.stop]
            allocate = self._detector.engine.pinned_memory
            found = self._playback.results(frames.start, frames.stop, allocate)
            if self._job.pace:
                found = paced(found, self._job.recording.rate)
            for results in _in_batches((result for _, result in found), size):
                yield [*map(Line.of, results)]

    def estimate_poses(self, spans: Sequence[range]) -> EstimatedPoses:
        """Runs the lidar odometry that the spans need, for other workers' `take_poses`."""
        self._playback.estimate_poses([self._frames[span.start : span.stop] for span in spans])
        return self._playback.estimated_poses

    def take_poses(self, poses: EstimatedPoses) -> None:
        self._playback.estimated_poses.update(poses)

    def close(self) -> None:
        self._detector.close()

    def _kept_setups(self) -> list[Setup | None] | None:
        if (earlier := self._earlier) is None:
            return None
        if earlier.format == 1:
            return [
                setup_of_first_release(earlier.identity, self._detector.info, self._job.recording)
            ]
        return [Setup.from_dict(stored) if stored else None for stored in earlier.setups]

    def _outline(self) -> Outline:
        info, inputs, spec = self._detector.info, self._playback.inputs, self._job.recording
        calibration = camera_view(spec) or calibration_beside(Path(inputs.files[0]).parent)
        sweeps = spec.sweeps or info.sweeps
        ids = inputs.ids[self._frames.start : self._frames.stop]
        return Outline(info.name, ids, sweeps, calibration, self._record(), self._playback.notes)

    def _record(self) -> Record:
        detector, inputs, spec = self._detector, self._playback.inputs, self._job.recording
        earlier, paths = self._earlier, [str(path) for path in self._job.paths]
        if earlier and earlier.format == 1:
            identity = format_1_identity(earlier.identity, detector, inputs, self._frames, spec)
            return replace(earlier, identity=identity, paths=paths)
        files, modified = file_fingerprints(inputs.files, earlier.files if earlier else None)
        return Record(
            identity=identity_of(detector, inputs, self._frames, spec),
            confident_score=detector.info.confident_score,
            paths=paths,
            topics=inputs.topics,
            setups=[setup.as_dict() if setup else None for setup in self._playback.setups],
            files=files,
            modified=modified,
        )


def _with_model_of(earlier: Record, job: Job) -> Job:
    """Gives a job that names no model the bundled one that its run began with.

    The classes tell the bundled models apart. Resuming then compares the fingerprints as usual.
    """
    spec = job.detector
    if spec.model or spec.weights or spec.engine:
        return job
    for name in bundled_models():
        if set(read_config(name).classes) == set(earlier.identity.get("score_threshold", ())):
            return replace(job, detector=replace(spec, model=name))
    return job


def _in_batches(results: Iterable[FrameResult], size: int) -> Iterator[list[FrameResult]]:
    batch: list[FrameResult] = []
    try:
        for result in results:
            batch.append(result)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:  # The frames before a fault are still owed their lines.
        yield batch
        raise
    yield batch
