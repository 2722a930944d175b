"""From a `RecordingSpec` to the recording and the sensor settings that it states."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from pointdet.errors import ConfigError, InputError
from pointdet.host.threads import on_all_cores
from pointdet.recordings import Frame, Inputs, Paths, open_recording
from pointdet.recordings.arrays import MOST_HELD, LiveRecording
from pointdet.recordings.formats import is_container
from pointdet.recordings.parts import Recording
from pointdet.recordings.paths import find_files
from pointdet.sensor import Sensor, read_sensor
from pointdet.sensor.geometry import judged_clouds, with_returns_only
from pointdet.sensor.preparing import in_metres
from pointdet.sensor.settings import METRES
from pointdet.sensor.units import settle_units
from pointdet.specs import ModelInfo, RecordingSpec

Source = Inputs | Paths | Iterable[np.ndarray | Frame]
SAMPLED_FRAMES = 11
OPENING_FRAMES = 3


def stated_sensor(spec: RecordingSpec, info: ModelInfo | None = None) -> Sensor:
    """The spec's sensor settings, or else the engine's, with its other options laid over them."""
    if spec.sensor is None and info and info.sensor:
        sensor = Sensor.checked(json.loads(info.sensor), "The engine's sensor")
    elif isinstance(spec.sensor, str | Path):
        sensor = read_sensor(Path(spec.sensor))
    else:
        sensor = Sensor.checked(spec.sensor or {}, "sensor")
    if spec.camera_view:
        sensor = sensor.with_camera_view(Path(spec.camera_view))
    if sensor.crop and sensor.crop.camera_view and not sensor.crop.camera_view.exists():
        raise ConfigError(f"The camera's calibration, {sensor.crop.camera_view}, does not exist.")
    return sensor.updated(topic=spec.topic, layout=spec.layout)


def open_source(source: Source, sensor: Sensor, spec: RecordingSpec, window: int) -> Inputs:
    """`window` is how many frames of a stream of arrays must stay readable."""
    if isinstance(source, Inputs):
        return source
    items: Any = [source] if isinstance(source, str | os.PathLike | Frame) else source
    if hasattr(items, "point_step"):
        items = [items]
    if isinstance(items, np.ndarray) and (items.ndim == 2 or items.dtype.names):
        items = [items]
    elif not isinstance(items, Sequence | np.ndarray):
        items = iter(items)
        first = list(islice(items, 1))
        items = [*first, *items] if all(map(_is_path, first)) else chain(first, items)
    if isinstance(items, Sequence) and items and _is_path(items[0]):
        topic = sensor.topic
        if topic and not spec.topic and not any(map(is_container, find_files(items))):
            topic = None  # a sensor's file also serves the frames that were saved from its bags
        return open_recording(items, topic=topic, layout=sensor.layout)
    return LiveRecording(items, sensor.layout, max(window, 1) + OPENING_FRAMES)


def spread(frames: range) -> list[int]:
    count = min(SAMPLED_FRAMES, len(frames))
    return [frames[round(at)] for at in np.linspace(0, len(frames) - 1, count)]


def sampled_frames(
    recording: Inputs,
    part: Recording,
    start: int = 0,
    suffices: Callable[[Frame], bool] | None = None,
) -> list[Frame]:
    """The frames that a set-up is settled from: those with returns, spread over the recording.

    Where none of those has any, and in a live stream, they are the first few that do: in a
    stream from `start` on, and ending early at one that `suffices`.
    """
    # Splits may each need unpacking, and Ctrl-C could not stop that on another thread.
    each = map if len(part.containers) > 1 else on_all_cores
    read = [] if recording.live else each(recording.__getitem__, spread(part.frames))
    if frames := [frame for frame in read if frame.has_points]:
        return frames
    frames, blank = [], None
    indices = recording.indices(start, start + MOST_HELD) if recording.live else part.frames
    for frame in map(recording.__getitem__, indices):
        if frame.has_points:
            frames.append(frame)
        elif len(frame.points):
            blank = blank or frame
        if len(frames) == OPENING_FRAMES or (frames and suffices and suffices(frames[-1])):
            break
    if blank and not frames:
        raise InputError(
            f"Frame {blank.id} has {len(blank.points):,} points, but all are zero or not finite, "
            "and no other frame has a usable one. Check the sensor's driver, or the export."
        )
    return frames


def open_frames(paths: Paths, spec: RecordingSpec) -> Inputs:
    """The frames in metres, with no model."""
    stated = stated_sensor(spec)
    recording = open_source(paths, stated, spec, 1)

    @cache
    def per_metre(part: Recording) -> float:
        units = stated.units
        if units is None and spec.auto_setup is not False:
            with suppress(InputError):  # the points can still be looked at
                frames = with_returns_only(sampled_frames(recording, part))
                units = settle_units(judged_clouds(frames), None)
        return 1 / METRES[units or "m"]

    def read(index: int) -> Frame:
        return in_metres(recording[index], per_metre(recording.part_of(index)))

    scaled = Inputs(recording.ids, read)
    scaled.files, scaled.parts, scaled.notes = recording.files, recording.parts, recording.notes
    scaled.topics = recording.topics
    return scaled


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)
