"""Surveying frames spread over a recording."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pointdet.checks.inspection.report import Report
from pointdet.errors import InputError, PointdetError
from pointdet.frames import Setup
from pointdet.frames.preprocess import count_in_range, model_cloud
from pointdet.recordings import Frame, Inputs, Paths
from pointdet.recordings.container import SeveralTopicsError
from pointdet.recordings.formats import CONTAINERS, suffix
from pointdet.recordings.inputs import open_container
from pointdet.recordings.paths import find_files
from pointdet.recordings.recording import Recording
from pointdet.sensor import Mount, Sensor
from pointdet.sensor.estimate import Estimator, frame_inputs, require_points_in_range
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.geometry import returns
from pointdet.sensor.intensity import intensity_settings
from pointdet.sensor.judge import Judge
from pointdet.sensor.lidars import estimate_merged
from pointdet.sensor.motion import FromBag
from pointdet.sensor.rotations import angles_of
from pointdet.sensor.sampling import open_inputs, sampled_frames, spread
from pointdet.sensor.settings import METRES
from pointdet.sensor.sweeps import with_layout_hint
from pointdet.specs import DEFAULT_MODEL, ModelInfo, RecordingSpec

_FEW_BEAMS = 24  # A lidar of 32 beams keeps more than this when some of its lasers have failed.
_DEFAULT_MODELS_BEAMS = 12  # It was trained on lidars from 16 beams up.


def inspect_recording(
    paths: Paths, info: ModelInfo, spec: RecordingSpec | None = None, judge: Judge | None = None
) -> Report:
    """Returns what a recording holds, and the set-up that `detect` estimates for it.

    Whatever stops the survey goes into `errors`, beside all that was found before it.
    """
    estimator = Estimator(info, spec or RecordingSpec(), judge)
    stated, files = estimator.stated, find_files(paths)
    report = Report(info.name, len(files))
    for file in [file for file in files if suffix(file) in CONTAINERS][:1]:
        with suppress(PointdetError):  # opening the recording reports it
            report.topics = open_container(file, stated.layout).topics
    try:
        inputs = open_inputs(paths, estimator.spec)
        recording, *others = inputs.recordings
        report.notes += inputs.notes
        if others:
            report.notes.append(
                f"These are {len(others) + 1:,} recordings, and the findings are those of the "
                f"first, {recording.name}. `pointdet detect` estimates a set-up for each."
            )
        if frames := _survey(inputs, recording, info, report):
            tree = FrameTree(recording, stated.odometry)
            if len(inputs.lidars) > 1:
                _fit_merged(inputs, recording, tree, estimator, report)
            else:
                _fit(frames, tree, estimator, report)
        elif not report.errors:
            report.notes.append("There are no points, so nothing can be estimated.")
    except SeveralTopicsError as error:
        report.notes.append(str(error))
    except InputError as error:
        report.errors.append(str(error))
    return report


def _survey(inputs: Inputs, recording: Recording, info: ModelInfo, report: Report) -> list[Frame]:
    """Reports what the recording holds, and returns sampled frames with their returns alone."""
    sampled = {index: inputs[index] for index in spread(recording.frames)}
    report.topics_read, report.frames = inputs.topics, len(recording.frames)
    report.frames_sampled = len(sampled)
    report.errors += [
        with_layout_hint(frame.error, info.point_features)
        for frame in sampled.values()
        if frame.error
    ]
    times = {index: one.timestamp for index, one in sampled.items() if one.timestamp is not None}
    report.start_time = next(iter(times.values()), None)
    periods = np.diff([*times.values()]) / np.diff([*times])
    if len(periods) and np.median(periods) > 0:
        report.rate_hz = float(1 / np.median(periods))
    frames = [f for f in sampled.values() if f.has_points] or sampled_frames(inputs, recording)
    if not frames:
        return []
    counts = [len(frame.points) for frame in frames]
    frames = [replace(frame, records=returns(frame)) for frame in frames]
    report.points = min(counts), max(counts)
    report.no_return_share = 1 - sum(len(frame.points) for frame in frames) / sum(counts)
    for name in dict.fromkeys(name for frame in frames for name in frame.fields):
        values = np.concatenate([frame.column(name) for frame in frames if name in frame.fields])
        values = np.sort(values[np.isfinite(values)])
        low, middle, high = values[[0, len(values) // 2, -1]] if len(values) else [np.nan] * 3
        report.fields[name] = float(low), float(middle), float(high)
    return [frame for frame in frames if len(frame.points)]


def _fit(frames: list[Frame], tree: FrameTree, estimator: Estimator, report: Report) -> None:
    """Reports the set-up, and how well the frames suit the model with it."""
    setup, stated, info = estimator.estimate(frames, tree), estimator.stated, estimator.info
    mount = stated.mount or _as_mount(setup, mirrored=stated.y_axis == "right")
    report.sensor = _with_scales(stated, setup, info).updated(mount=mount)
    _describe(setup, frames, tree, info, report)
    try:
        require_points_in_range(frames, setup, info)
    except InputError as error:  # another model may suit them
        report.notes.append(f"`pointdet detect` would refuse this. {error}")
    beams = max(map(_beams, frames))
    if 1 < beams < (_DEFAULT_MODELS_BEAMS if info.name == DEFAULT_MODEL else _FEW_BEAMS):
        report.notes.append(
            f"The sensor has {beams} beams. A model that was trained on many more finds only near "
            "objects in such scans, and needs retraining to do better."
        )


def _fit_merged(
    inputs: Inputs, recording: Recording, tree: FrameTree, estimator: Estimator, report: Report
) -> None:
    """Reports the set-up of several lidars, and how well their merged frames suit the model."""
    stated, info = estimator.stated, estimator.info
    samples = [sampled_frames(lidar, recording) for lidar in inputs.lidars]
    setup, merged = estimate_merged(estimator, inputs, recording, samples, tree)
    lidars = {
        topic: _with_scales(stated.of_lidar(topic), own, info).model_copy(update={"topic": None})
        for topic, own in zip(stated.topics, (setup, *setup.others), strict=True)
    }
    report.sensor = Sensor(lidars=lidars)
    report.notes.append(f"The frames, points and fields above are those of {stated.topics[0]}.")
    _describe(replace(setup, per_metre=1, columns=(), crop=None), merged, tree, info, report)


def _describe(
    setup: Setup, frames: list[Frame], tree: FrameTree, info: ModelInfo, report: Report
) -> None:
    """Reports a set-up's ground, notes and coordinate frames, and the points in range with it."""
    if setup.ground:
        *_, upward, report.ground_height = setup.ground
        report.ground_tilt_deg = float(np.degrees(np.arccos(upward)))
    report.notes += setup.notes
    names = frames[0].tf_frame, setup.vehicle, FromBag(tree, setup).world
    report.coordinate_frames = list(dict.fromkeys(filter(None, names)))
    clouds = map(model_cloud, frame_inputs(frames, setup))
    covered = sum(count_in_range(cloud, setup.passes, info) for cloud in clouds)
    report.covered_share = covered / sum(len(frame.points) for frame in frames)


def _beams(frame: Frame) -> int:
    """Returns how many beams a frame's field numbers, or 0 unless each keeps to one elevation.

    A scanning lidar numbers its few lasers too, but each of those draws many lines.
    """
    name = next((name for name in ("ring", "channel", "laser_id") if name in frame.fields), None)
    if name is None:
        return 0
    numbers, (x, y, z) = frame.column(name), frame.points.T[:3]
    beams = np.unique(numbers[np.isfinite(numbers)])
    elevations = np.degrees(np.arctan2(z, np.hypot(x, y)))
    few = beams[:_FEW_BEAMS]
    spans = [np.ptp(np.percentile(elevations[numbers == beam], [25, 75])) for beam in few]
    return len(beams) if spans and np.median(spans) < 0.5 else 0


def _with_scales(stated: Sensor, setup: Setup, info: ModelInfo) -> Sensor:
    """Returns the stated settings with the set-up's units and intensity."""
    units = next(name for name, metres in METRES.items() if 1 / metres == setup.per_metre)
    columns = [column for column in setup.columns if column.name == "intensity"]
    intensity = intensity_settings(columns[0], info) if columns else None
    return stated.updated(units=units, intensity=intensity)


def _as_mount(setup: Setup, mirrored: bool) -> Mount | None:
    if setup.to_model is None:
        return None
    transform = setup.to_model.copy()
    if mirrored:  # A sensor file mirrors the points before its mount.
        transform[:, 1] *= -1
    shift, angles = transform[:3, 3].round(3) + 0, angles_of(transform).round(2) + 0
    return Mount(translation=shift.tolist(), rotation_deg=angles.tolist(), to="model")
