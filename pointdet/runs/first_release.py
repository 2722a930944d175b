"""Rebuilds the set-up of a run whose record has format 1, so that it resumes as it began."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pointdet.errors import ConfigError
from pointdet.frames import ALL_ROUND_PASSES, Setup
from pointdet.sensor import Intensity, Mount, Sensor
from pointdet.sensor.estimate import model_columns
from pointdet.sensor.settings import METRES, stated_sensor
from pointdet.sensor.sweeps import AGES
from pointdet.specs import ModelInfo, RecordingSpec


def setup_of_first_release(
    identity: Mapping[str, Any], info: ModelInfo, spec: RecordingSpec
) -> Setup:
    """Returns the set-up that a record's `identity` implies. Refuses a `spec` that differs."""
    sensor, stated = Sensor.checked(identity["sensor"], "The run's sensor"), stated_sensor(spec)
    was = {**identity, **_comparable(sensor), "frame": "sensor"}
    # What is not stated now may have been estimated then; the others cannot have been.
    now = dict.fromkeys(("topic", "layout", "crop")) | _comparable(stated)
    now |= {"all_round": bool(spec.all_round), "sweeps": spec.sweeps or info.sweeps}
    now |= {"static": spec.static, "rate": spec.rate, "frame": spec.frame or "sensor"}
    changed = [key for key, value in now.items() if was.get(key) != value]
    if changes := [f"{key} was {was.get(key)}, is {now[key]}" for key in changed]:
        raise ConfigError(
            f"The run began with other settings: {'; '.join(changes)}. Give the options that began "
            "it, or start again with --overwrite."
        )
    sweeps = identity["sweeps"] if spec.poses or spec.static else 1
    intensity = sensor.intensity or Intensity()
    columns = model_columns(intensity, stated, replace(info, bounds_intensity=False))
    to_model = (sensor.mount or Mount()).transform()
    return Setup(
        per_metre=1 / METRES[sensor.units or "m"],
        columns=tuple(AGES if column.name == "time" else column for column in columns),
        drop_no_echo=False,
        sweeps=sweeps,
        to_model=None if (to_model == np.eye(4)).all() else to_model,
        passes=ALL_ROUND_PASSES if identity["all_round"] and not info.sees_all_round else 1,
        release_0_1=True,
    )


def _comparable(sensor: Sensor) -> dict[str, Any]:
    values = sensor.as_dict()
    values |= {f"intensity.{key}": value for key, value in values.pop("intensity", {}).items()}
    if "camera_view" in values.get("crop", {}):
        values["crop"]["camera_view"] = True  # the file may have moved
    return values
