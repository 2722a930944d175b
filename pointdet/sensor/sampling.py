"""Opening inputs by the sensor's settings, and picking the frames to estimate a set-up from."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from pointdet.errors import InputError
from pointdet.frames import Frame, Setup
from pointdet.host.record import Record
from pointdet.host.threads import on_all_cores
from pointdet.recordings import Inputs, Paths, Recording
from pointdet.recordings.formats import is_container
from pointdet.recordings.paths import find_files
from pointdet.recordings.records import Bytes
from pointdet.sensor.geometry import judged_clouds, with_returns_only
from pointdet.sensor.settings import METRES, stated_sensor
from pointdet.sensor.units import possible_units
from pointdet.specs import RecordingSpec

SAMPLED_FRAMES = 11  # spread over a recording
OPENING_FRAMES = 3  # from the start, where frames cannot be spread


def open_inputs(paths: Paths, spec: RecordingSpec) -> Inputs:
    """Opens the files with the topic and the layout that `spec` or its sensor file states."""
    return Inputs(paths, *_topic_and_layout(paths, spec))


class InputsInMetres(Inputs):
    """Gives frames in metres, for looking at them and exporting them without a model."""

    def __init__(self, paths: Paths, spec: RecordingSpec, setups: Sequence[Setup] = ()) -> None:
        """With a run's `setups`, their units are kept. Estimating those may need the model."""
        super().__init__(paths, *_topic_and_layout(paths, spec))
        self._setups = setups
        self._units, self._estimates = stated_sensor(spec).units, spec.auto_setup is not False
        self._per_metre = cache(self._units_per_metre)

    def read(self, index: int, data: Bytes | None = None) -> Frame:
        return in_metres(super().read(index, data), self._per_metre(self.recording_of(index)))

    def _units_per_metre(self, recording: Recording) -> float:
        units = self._units
        if units is None and (setup := setup_for(recording, self._setups)):
            return setup.per_metre
        if units is None and self._estimates:
            with suppress(InputError):  # The points can still be looked at.
                frames = with_returns_only(sampled_frames(self.lidars[0], recording))
                units = possible_units(judged_clouds(frames), None)[0]
        return 1 / METRES[units or "m"]


def recorded_setups(record: Record | None) -> list[Setup]:
    """Returns the set-ups of a run, if it has a record with any."""
    return [Setup.from_dict(one) for one in (record.setups if record else ()) if one]


def recorded_topics(record: Record, setups: Sequence[Setup]) -> list[str]:
    """Returns the topics that a run merged, with the main one first, or the only one it read."""
    if main := next((setup for setup in setups if setup.others), None):
        return [setup.topic or "" for setup in (main, *main.others)]
    return record.topics if len(record.topics) == 1 else []


def setup_for(recording: Recording, setups: Sequence[Setup]) -> Setup | None:
    """Returns the set-up of this name, or the only one: a moved recording may have another name."""
    named = (setup for setup in setups if setup.recording == recording.name or len(setups) == 1)
    return next(named, None)


def in_metres(frame: Frame, per_metre: float) -> Frame:
    if per_metre == 1:
        return frame
    divisors = np.ones(len(frame.fields), np.float32)
    divisors[:3] = per_metre  # 1000 is exact in float32, and 0.001 is not.
    with np.errstate(invalid="ignore"):
        return replace(frame, records=frame.points / divisors)


def spread(frames: range) -> list[int]:
    """Returns the indices of up to 11 evenly spaced frames."""
    count = min(SAMPLED_FRAMES, len(frames))
    return [frames[round(at)] for at in np.linspace(0, len(frames) - 1, count)]


def sampled_frames(inputs: Inputs, recording: Recording) -> list[Frame]:
    """Returns frames that have points, spread over a recording.

    If none of the spread frames has any, it returns the first few that do.
    """
    # Splits may each need unpacking, and Ctrl-C could not stop that on another thread.
    each = map if len(recording.containers) > 1 else on_all_cores
    frames = [frame for frame in each(inputs.read, spread(recording.frames)) if frame.has_points]
    return frames or opening_frames(map(inputs.read, recording.frames))


def opening_frames(frames: Iterable[Frame]) -> list[Frame]:
    """Returns the first three frames that have points, and reads no further.

    It refuses frames that hold records but not one usable point among them all.
    """
    found, blank = [], None
    for frame in frames:
        if frame.has_points:
            found.append(frame)
        elif len(frame.records):
            blank = blank or frame
        if len(found) == OPENING_FRAMES:
            break
    if blank and not found:
        raise InputError(
            f"Frame {blank.id} has {len(blank.records):,} points, but all are zero or not finite, "
            "and no other frame has a usable one. Check the sensor's driver, or the export."
        )
    return found


def _topic_and_layout(paths: Paths, spec: RecordingSpec) -> tuple[tuple[str, ...], str | None]:
    sensor = stated_sensor(spec)
    if sensor.topics and not spec.topic and not any(map(is_container, find_files(paths))):
        return (), sensor.layout  # A sensor's file also serves frames saved from its bags.
    return sensor.topics, sensor.layout
