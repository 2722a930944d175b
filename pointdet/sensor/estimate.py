"""Estimating a set-up from what the user states, what a bag says, and some of the frames."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pointdet.errors import ConfigError, InputError
from pointdet.frames import ALL_ROUND_PASSES, Cloud, Column, Frame, FrameInput, Setup
from pointdet.frames.preprocess import has_points_in_range, model_cloud
from pointdet.host.threads import on_all_cores
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.geometry import judged_clouds, with_returns_only
from pointdet.sensor.intensity import estimate_intensity, intensity_column
from pointdet.sensor.mounting import estimate_mounting
from pointdet.sensor.sampling import in_metres
from pointdet.sensor.settings import METRES, Intensity, Sensor, stated_sensor
from pointdet.sensor.sweeps import sweep_of, time_column
from pointdet.sensor.units import NAMES, estimate_units
from pointdet.specs import ModelInfo, RecordingSpec

_UPRIGHT = np.cos(np.radians(15))
_BEHIND = 0.05  # A forward scan has a smaller share of its returns than this behind the sensor.
_OWN_VEHICLE = 3.0  # metres


class Estimator:
    """Estimates set-ups for one model, under the options and sensor settings that `spec` states."""

    def __init__(self, info: ModelInfo, spec: RecordingSpec) -> None:
        if spec.static and spec.sweeps is None and info.sweeps == 1:
            raise ConfigError(
                f"{info.name} takes one sweep at a time. Leave out --static, or say how many to "
                "stack with --sweeps."
            )
        self.info, self.spec, self.stated = info, spec, stated_sensor(spec)

    def variant(self, info: ModelInfo, spec: RecordingSpec, stated: Sensor) -> "Estimator":
        """Returns the same estimator for another model, other options and other settings."""
        variant = copy.copy(self)
        variant.info, variant.spec, variant.stated = info, spec, stated
        return variant

    def estimate(self, frames: Sequence[Frame], tree: FrameTree | None = None) -> Setup:
        """Returns the set-up for single sweeps. `motion.with_stacking` completes it for more.

        `frames` are a sample of the sensor's, and `tree` has its bag's transforms. It raises an
        InputError if the frames cannot be used.
        """
        info, spec, stated = self.info, self.spec, self.stated
        automatic = spec.auto_setup is not False
        frames, notes = with_returns_only(frames), []

        units = estimate_units(judged_clouds(frames) if automatic else {}, stated.units)
        if units != (stated.units or "m"):
            notes.append(f"Coordinates are taken as {NAMES[units]}.")
        metric = [in_metres(frame, 1 / METRES[units]) for frame in frames]

        vehicle, mounting = estimate_mounting(metric, tree or FrameTree(), stated, info, spec)
        notes += mounting.notes
        if abs(mounting.to_model[2, 2]) < _UPRIGHT and spec.frame in (None, "sensor"):
            notes.append("The sensor leans by over 15 degrees; boxes have only a yaw, and do not.")

        intensity = stated.intensity or Intensity()
        if automatic and "intensity" in info.point_features:
            intensity, note = estimate_intensity(metric, intensity)
            notes += [note] if note else []

        # Adding zero turns -0.0 into 0.0, which reads better in the run's record.
        setup = Setup(
            coordinate_frame=next((frame.tf_frame for frame in frames), None) or "sensor",
            per_metre=1 / METRES[units],
            columns=model_columns(intensity, stated, info),
            crop=stated.crop,
            to_model=None if (mounting.to_model == np.eye(4)).all() else mounting.to_model + 0,
            vehicle=vehicle,
            to_vehicle=None if mounting.to_vehicle is None else mounting.to_vehicle + 0,
        )
        inputs, all_round = frame_inputs(frames, setup), spec.all_round
        if all_round is None and not info.sees_all_round and _reach_behind(inputs):
            all_round = True
            notes.append(f"{info.name} only looks forward, so it runs on each of the four sides.")
        passes = ALL_ROUND_PASSES if all_round and not info.sees_all_round else 1
        return replace(setup, passes=passes, notes=tuple(notes))


def model_columns(intensity: Intensity, stated: Sensor, info: ModelInfo) -> tuple[Column, ...]:
    """Returns the rules for the model's features after x, y and z, for single sweeps."""
    estimated = (stated.intensity or Intensity()).full_scale is None
    special = {
        "intensity": intensity_column(intensity, info, estimated),
        "time": time_column(stated.layout, info.sweeps),
    }
    names = info.point_features[3:]
    return tuple(special.get(name) or Column(name, (name.lower(),)) for name in names)


def frame_inputs(frames: Sequence[Frame], setup: Setup) -> list[FrameInput]:
    """Returns an input for each frame that suits the set-up, and refuses them if none does."""
    sweeps = [sweep_of(frame, setup) for frame in frames]
    refusals = [sweep.refusal for sweep in sweeps if sweep.refusal]
    if refusals and len(refusals) == len(sweeps):
        raise refusals[0]  # This stops the run now, where otherwise every frame would fail.
    return [FrameInput([sweep]) for sweep in sweeps if not sweep.refusal]


def require_points_in_range(frames: Sequence[Frame], setup: Setup, info: ModelInfo) -> None:
    """Refuses a set-up that would give the model no point of any of the frames."""
    inputs = frame_inputs(frames, setup)
    if not inputs or any(has_points_in_range(one, info) for one in inputs):
        return
    largest: Cloud = max(map(model_cloud, frame_inputs(with_returns_only(frames), setup)), key=len)
    if not len(largest):
        raise InputError("The crop leaves no points. Correct it in the sensor settings.")
    x, y, z = np.median(largest[:, :3], axis=0).round() + 0
    raise InputError(
        f"No point of the frames sampled is within the range of {info.name}: they lie around "
        f"({x:,.0f}, {y:,.0f}, {z:,.0f}) m. A detector needs whole scans with the sensor at the "
        "origin, not map coordinates. Save them so, or give a `mount` that moves them there."
    )


def _reach_behind(inputs: Sequence[FrameInput]) -> bool:
    """Returns whether the frames hold more than a forward model can see."""
    clouds = on_all_cores(model_cloud, inputs)
    behind = sum(np.count_nonzero(cloud[:, 0] < -_OWN_VEHICLE) for cloud in clouds)
    return bool(behind > _BEHIND * sum(map(len, clouds)))
