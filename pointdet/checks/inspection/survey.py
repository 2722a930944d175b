"""Surveying frames spread over a recording."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pointdet.checks.inspection.report import Report
from pointdet.errors import ConfigError, InputError, PointdetError
from pointdet.frames import Setup
from pointdet.frames.preprocess import count_in_range, model_cloud
from pointdet.recordings import Frame, Inputs, Paths, open_recording
from pointdet.recordings.container import SeveralTopicsError
from pointdet.recordings.formats import CONTAINERS, suffix
from pointdet.recordings.inputs import open_container
from pointdet.recordings.paths import find_files
from pointdet.recordings.recording import Recording
from pointdet.sensor import Mount, Sensor
from pointdet.sensor.estimate import Estimator, frame_inputs, require_points_in_range
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.geometry import Geometry, judged_clouds, returns
from pointdet.sensor.intensity import intensity_settings
from pointdet.sensor.motion import FromBag
from pointdet.sensor.rotations import angles_of
from pointdet.sensor.sampling import in_metres, sampled_frames, spread
from pointdet.sensor.settings import METRES, stated_sensor
from pointdet.specs import ModelInfo, RecordingSpec


def inspect_recording(paths: Paths, info: ModelInfo, spec: RecordingSpec | None = None) -> Report:
    """What `spec` states of the sensor is kept, and the rest is estimated.

    Whatever stops the survey goes into `errors`, beside all that was found before it.
    """
    stated, files = stated_sensor(spec or RecordingSpec()), find_files(paths)
    if len(stated.topics) > 1:
        raise ConfigError(f"`inspect` takes one lidar at a time. Add --topic {stated.topics[0]}.")
    report = Report(info.name, len(files))
    for file in [file for file in files if suffix(file) in CONTAINERS][:1]:
        with suppress(PointdetError):  # opening the recording reports it
            report.topics = open_container(file, stated.layout).topics
    try:
        inputs = open_recording(paths, topic=next(iter(stated.topics), None), layout=stated.layout)
        recording, *others = inputs.parts
        report.notes += inputs.notes
        if others:
            report.notes.append(
                f"These are {len(others) + 1:,} recordings, and the findings are those of the "
                f"first, {recording.name}. `pointdet detect` estimates a set-up for each."
            )
        if frames := _survey(inputs, recording, report):
            _fit(frames, FrameTree(recording, stated.odometry), stated, info, report)
        elif not report.errors:
            report.notes.append("There are no points, so nothing can be estimated.")
    except SeveralTopicsError as error:
        report.notes.append(str(error))
    except InputError as error:
        report.errors.append(str(error))
    return report


def _survey(inputs: Inputs, recording: Recording, report: Report) -> list[Frame]:
    """Fill in what the recording holds. Returns sampled frames, with their returns alone."""
    sampled = {index: inputs[index] for index in spread(recording.frames)}
    report.topics_read, report.frames = inputs.topics, len(recording.frames)
    report.frames_sampled = len(sampled)
    report.errors += [frame.error for frame in sampled.values() if frame.error]
    if timed := [(at, f.timestamp) for at, f in sampled.items() if f.timestamp is not None]:
        report.start_time = timed[0][1]
        steps = np.diff(timed, axis=0)
        if len(steps) and (period := np.median(steps[:, 1] / steps[:, 0])) > 0:
            report.rate_hz = float(1 / period)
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


def _fit(
    frames: list[Frame], tree: FrameTree, stated: Sensor, info: ModelInfo, report: Report
) -> None:
    setup = Estimator(info, RecordingSpec(stated, auto_setup=True)).estimate(frames, tree)
    if ground := Geometry(judged_clouds([in_metres(f, setup.per_metre) for f in frames])).ground:
        report.ground_height, report.ground_tilt_deg = ground.height, ground.tilt
    report.sensor = _as_settings(setup, stated, info)
    report.notes += setup.notes
    names = frames[0].tf_frame, setup.vehicle, FromBag(tree, setup).world
    report.coordinate_frames = list(dict.fromkeys(filter(None, names)))
    clouds = map(model_cloud, frame_inputs(frames, setup))
    covered = sum(count_in_range(cloud, setup.passes, info) for cloud in clouds)
    report.covered_share = covered / sum(len(frame.points) for frame in frames)
    try:
        require_points_in_range(frames, setup, info)
    except InputError as error:  # another model may suit them
        report.notes.append(f"`pointdet detect` would refuse this. {error}")
    for name in ("ring", "channel", "laser_id"):
        if name in frames[0].fields and 1 < (beams := len(np.unique(frames[0].column(name)))) < 32:
            report.notes.append(
                f"The sensor has {beams} beams. A model trained on 32 or 64 finds only near "
                "objects in such scans, and needs retraining to do better."
            )


def _as_settings(setup: Setup, stated: Sensor, info: ModelInfo) -> Sensor:
    """Returns the stated settings, completed so that they give this set-up."""
    units = next(name for name, metres in METRES.items() if 1 / metres == setup.per_metre)
    mount = stated.mount or _as_mount(setup, mirrored=stated.y_axis == "right")
    columns = [column for column in setup.columns if column.name == "intensity"]
    intensity = intensity_settings(columns[0], info) if columns else None
    return stated.updated(units=units, mount=mount, intensity=intensity)


def _as_mount(setup: Setup, mirrored: bool) -> Mount | None:
    if setup.to_model is None:
        return None
    transform = setup.to_model.copy()
    if mirrored:  # A sensor file mirrors the points before its mount.
        transform[:, 1] *= -1
    shift, angles = transform[:3, 3].round(3) + 0, angles_of(transform).round(2) + 0
    return Mount(translation=shift.tolist(), rotation_deg=angles.tolist(), to="model")
