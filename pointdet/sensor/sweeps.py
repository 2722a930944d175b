"""Binding a frame to a set-up: which of its fields feeds each feature, the age included."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pointdet.errors import InputError, LimitError
from pointdet.frames import Column, Frame, Setup, Sweep
from pointdet.recordings.layouts import is_sweep_age, parse_layout
from pointdet.sensor.intensity import refuse_other_scale, unwrapped
from pointdet.specs import MAX_SWEEPS

AGES = Column("time", ("time", "dt", "time_lag", "timestamp"), constant=0, ages_only=True)
_KITTI_EXAMPLE = re.compile(r"(?<=--layout )x,y,z,intensity(,_)+")


def sweep_of(frame: Frame, setup: Setup) -> Sweep:
    """Returns the frame as a sweep. One that does not suit the set-up has its `refusal` set."""
    try:
        if frame.error:
            raise InputError(with_layout_hint(frame.error, [one.name for one in setup.features]))
        if setup.topic and setup.coordinate_frame is None:
            raise InputError(f"{setup.topic} had no points to estimate its set-up from.")
        return _bound(frame, setup)
    except (InputError, LimitError) as error:
        return Sweep(frame, setup, (), refusal=error.detached())


def with_layout_hint(error: str, features: Sequence[str]) -> str:
    """Returns a reader's error with a model's features in its example of --layout.

    A reader knows no model, so its example names KITTI's four columns and leaves out the rest.
    """
    return _KITTI_EXAMPLE.sub(lambda found: _layout(features, found[0].count(",") + 1), error)


def time_column(layout: str | None, model_sweeps: int) -> Column:
    """Returns the rule for a model's `time` feature, where pointdet stacks no sweeps itself.

    Many drivers write each beam's time within its sweep under that name, which a multi-sweep model
    would take for a sweep's age. Such a model gets the field as it is only if `layout` names it.
    """
    named = layout is not None and "time" in (parse_layout(layout).names or ())
    if not (named or model_sweeps == 1):
        return AGES
    return Column("time", ("time",), constant=0)


def is_stacked(frame: Frame) -> bool:
    """Returns whether a frame already holds several sweeps, with their ages."""
    return any(name in frame.fields and _holds_ages(frame, name) for name in AGES.fields)


def _bound(frame: Frame, setup: Setup) -> Sweep:
    if not len(frame.records):
        return Sweep(frame, setup, (None,) * len(setup.features), to_main=setup.to_main)
    sources = [_source_of(column, frame, setup) for column in setup.columns]
    for column, source in zip(setup.columns, sources, strict=True):
        if column.wrap and source is not None:  # This is rare enough to be left to the host.
            frame = replace(frame, records=frame.points.copy())
            frame.records[:, source] = unwrapped(frame.records[:, source], column.wrap)
        if column.estimated and source is not None:
            refuse_other_scale(frame, source, column)
    view = None
    if setup.crop and setup.crop.camera_view:
        from pointdet.recordings.kitti import find_calibration

        view = find_calibration(setup.crop.camera_view, frame.id).view
    return Sweep(frame, setup, (0, 1, 2, *sources), view, to_main=setup.to_main)


def _source_of(column: Column, frame: Frame, setup: Setup) -> int | None:
    """Returns which of the frame's fields feeds `column`. None stands for its constant."""
    for name in column.fields:
        if name in frame.fields and (not column.ages_only or _holds_ages(frame, name)):
            return frame.fields.index(name)
    if column.constant is not None:
        return None
    where = f"frame {frame.id}" if frame.id else "the cloud"
    option = "--layout" if frame.id else "`layout` in the sensor's settings"
    example = _layout([feature.name for feature in setup.features], len(frame.fields))
    raise InputError(
        f"The model needs the field {column.fields[0]}, but {where} has only "
        f"{', '.join(frame.fields)}. If its columns are unnamed, name them with {option}, as in "
        f"{example}."
    )


def _layout(features: Sequence[str], columns: int) -> str:
    """Returns a layout that begins with a model's features, and leaves out any further columns."""
    return ",".join([*features, *["_"] * (columns - len(features))])


def _holds_ages(frame: Frame, field: str) -> bool:
    """Returns whether a field holds sweeps' ages, or counts them back from 0 as radar does."""
    values = frame.column(field)
    if field == "time" and len(values) and values.max() == 0 > values.min():
        return len(np.unique(values)) <= MAX_SWEEPS
    return is_sweep_age(values) and bool(values.any())
