"""Surveying frames spread over a recording."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pointdet.checks.inspection.report import Report
from pointdet.errors import InputError, PointdetError
from pointdet.recordings import Frame, Inputs, Paths, open_recording
from pointdet.recordings.formats import CONTAINERS, suffix
from pointdet.recordings.parts import Recording
from pointdet.recordings.paths import find_files
from pointdet.recordings.sources import open_container
from pointdet.recordings.topics import SeveralTopicsError
from pointdet.sensor import Mount, Sensor
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.geometry import Geometry, judged_clouds, returns
from pointdet.sensor.preparing import in_metres
from pointdet.sensor.rotations import angles_of
from pointdet.sensor.settling import Settled, in_range, require_points_in_range, settle
from pointdet.sensor.setup import as_transform
from pointdet.specs import ModelInfo, RecordingSpec
from pointdet.streaming.motion import FromBag
from pointdet.streaming.opening import sampled_frames, spread, stated_sensor


def inspect_recording(paths: Paths, info: ModelInfo, spec: RecordingSpec | None = None) -> Report:
    """What `spec` states of the sensor is kept, and the rest is estimated.

    Whatever stops the survey goes into `errors`, beside all that was found before it.
    """
    stated, files = stated_sensor(spec or RecordingSpec()), find_files(paths)
    report = Report(info.name, len(files))
    for file in [file for file in files if suffix(file) in CONTAINERS][:1]:
        with suppress(PointdetError):  # opening the recording reports it
            report.topics = open_container(file, stated.layout).topics
    try:
        recording = open_recording(paths, topic=stated.topic, layout=stated.layout)
        part, *others = recording.parts
        report.notes += recording.notes
        if others:
            report.notes.append(
                f"These are {len(others) + 1:,} recordings, and the findings are those of the "
                f"first, {part.name}. `pointdet detect` settles a set-up for each."
            )
        if frames := _survey(recording, part, report):
            _fit(frames, FrameTree(part, stated.odometry), stated, info, report)
        elif not report.errors:
            report.notes.append("There are no points, so nothing can be estimated.")
    except SeveralTopicsError as error:
        report.notes.append(str(error))
    except InputError as error:
        report.errors.append(str(error))
    return report


def _survey(recording: Inputs, part: Recording, report: Report) -> list[Frame]:
    """Fill in what the recording holds. Returns sampled frames, with their returns alone."""
    sampled = {index: recording[index] for index in spread(part.frames)}
    report.topics_read, report.frames = recording.topics, len(part.frames)
    report.frames_sampled = len(sampled)
    report.errors += [frame.error for frame in sampled.values() if frame.error]
    if timed := [(at, f.timestamp) for at, f in sampled.items() if f.timestamp is not None]:
        report.start_time = timed[0][1]
        steps = np.diff(timed, axis=0)
        if len(steps) and (period := np.median(steps[:, 1] / steps[:, 0])) > 0:
            report.rate_hz = float(1 / period)
    frames = [f for f in sampled.values() if f.has_points] or sampled_frames(recording, part)
    if not frames:
        return []
    counts = [len(frame.points) for frame in frames]
    frames = [replace(frame, points=returns(frame)) for frame in frames]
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
    settled = settle(frames, tree, stated, info, RecordingSpec(auto_setup=True))
    setup = settled.setup
    if ground := Geometry(judged_clouds([in_metres(f, setup.per_metre) for f in frames])).ground:
        report.ground_height, report.ground_tilt_deg = ground.height, ground.tilt
    report.sensor = settled.sensor.updated(mount=stated.mount or _as_mount(settled))
    report.notes += setup.notes
    names = frames[0].tf_frame, setup.vehicle, FromBag(tree, setup).world
    report.coordinate_frames = list(dict.fromkeys(filter(None, names)))
    covered = sum(in_range(cloud, setup.passes, info) for cloud in settled.clouds)
    report.covered_share = covered / sum(len(frame.points) for frame in frames)
    try:
        require_points_in_range(settled, info)
    except InputError as error:  # another model may suit them
        report.notes.append(f"`pointdet detect` would refuse this. {error}")
    for name in ("ring", "channel", "laser_id"):
        if name in frames[0].fields and 1 < (beams := len(np.unique(frames[0].column(name)))) < 32:
            report.notes.append(
                f"The sensor has {beams} beams. A model trained on 32 or 64 finds only near "
                "objects in such scans, and needs retraining to do better."
            )


def _as_mount(settled: Settled) -> Mount | None:
    if settled.setup.to_model is None:
        return None
    transform = as_transform(settled.setup.to_model)
    if settled.sensor.y_axis == "right":  # which the sensor file applies before its mount
        transform[:, 1] *= -1
    shift, angles = transform[:3, 3].round(3) + 0, angles_of(transform).round(2) + 0
    return Mount(translation=shift.tolist(), rotation_deg=angles.tolist(), to="model")
