"""The set-up of a C library, which sees no recording to settle one from."""

from pathlib import Path

import numpy as np

from pointdet.errors import ConfigError, InputError
from pointdet.intake import Sweep, View
from pointdet.intake.fixed import FixedIntake, Source
from pointdet.recordings.frame import XYZ
from pointdet.recordings.layouts import parse_layout
from pointdet.recordings.parts import Recording
from pointdet.recordings.records import field_name
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.preparing import Preparation, from_model
from pointdet.sensor.settings import Intensity, Sensor
from pointdet.sensor.settling import settle
from pointdet.sensor.sweeps import OLDEST
from pointdet.specs import ModelInfo, RecordingSpec
from pointdet.streaming.opening import stated_sensor


def fixed_intake(info: ModelInfo, all_round: bool | None) -> FixedIntake:
    """With no sensor settings, points reach the model as they do in `detector(points)`.

    With them, a model that looks forward runs all round, unless `all_round` is False.
    """
    has_settings = info.sensor is not None
    spec = RecordingSpec(
        auto_setup=False, all_round=has_settings if all_round is None else all_round
    )
    stated = stated_sensor(spec, info)
    if has_settings:
        _require_complete(stated, info)
    setup = settle([], FrameTree(Recording("fixed", range(0))), stated, info, spec).setup
    preparation = Preparation(setup, from_model(setup, None))

    # Only their values would tell the ages of stacked sweeps from a driver's time of each beam.
    sources = [Source((axis,), False) for axis in XYZ]
    sources += [
        Source(() if c.ages_only else c.fields, c.constant is not None) for c in setup.columns
    ]
    record = np.dtype([(name, "<f4") for name in info.point_features])
    record = parse_layout(stated.layout) if stated.layout else record
    places = [_place(*pair, record) for pair in zip(info.point_features, sources, strict=True)]
    unpacking = preparation.unpacking(tuple(places[3:]))
    features = (f._replace(source=at) for f, at in zip(unpacking.features, places, strict=True))
    unpacking = unpacking._replace(features=tuple(features), drop_silent=has_settings)
    if stated.crop and stated.crop.camera_view:
        unpacking = unpacking._replace(view=_view(stated.crop.camera_view))
    return FixedIntake(
        preparation.intake(Sweep(np.zeros(0, record), unpacking)), tuple(sources), OLDEST
    )


def _place(feature: str, source: Source, record: np.dtype) -> int | None:
    """Which of the record's fields holds a feature. None stands for its constant."""
    names = [field_name(name) for name in record.names or ()]
    wanted = ("time",) if feature == "time" else source.names
    place = next((names.index(name) for name in wanted if name in names), None)
    if place is None and feature in (record.names or ()) and not source.optional:
        return (record.names or ()).index(feature)  # The settings name a field of the driver's.
    if place is None and not source.optional:
        raise ConfigError(
            f"The model needs the field {wanted[0]}; the layout has {', '.join(names)}."
        )
    return place


def _require_complete(stated: Sensor, info: ModelInfo) -> None:
    intensity = stated.intensity or Intensity()
    unscaled = intensity.full_scale is None and intensity.constant is None
    missing = {
        "`units`": stated.units is None,
        "the intensity's `full_scale`": "intensity" in info.point_features and unscaled,
        "the mount's `to`": stated.mount is not None and stated.mount.to is None,
    }
    if lacking := [what for what, is_missing in missing.items() if is_missing]:
        raise ConfigError(
            f"The sensor settings leave out {' and '.join(lacking)}, which a C library cannot "
            "estimate. State that, or let `pointdet inspect RECORDING --out FILE` write them all."
        )


def _view(calibration: Path) -> View:
    from pointdet.recordings.kitti import find_calibration

    try:
        return find_calibration(calibration, "FRAME").view
    except InputError as error:
        raise ConfigError(f"A C library needs one calibration for all frames. {error}") from None
