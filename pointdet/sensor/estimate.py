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
from pointdet.sensor.judge import Judge, best_reading
from pointdet.sensor.mounting import find_calibration
from pointdet.sensor.readings import Guess, Reading, possible_readings
from pointdet.sensor.settings import METRES, Intensity, Sensor, stated_sensor
from pointdet.sensor.sweeps import sweep_of, time_column
from pointdet.sensor.units import NAMES
from pointdet.specs import ModelInfo, RecordingSpec

_BEHIND = 0.05  # A forward scan has a smaller share of its returns than this behind the sensor.
_OWN_VEHICLE = 3.0  # metres


class Estimator:
    """Estimates set-ups for one model, under the options and sensor settings that `spec` states.

    Without a `judge`, a large correction is made only where the ground clearly shows it.
    """

    def __init__(self, info: ModelInfo, spec: RecordingSpec, judge: Judge | None = None) -> None:
        self.info, self.spec, self.stated, self._judge = info, spec, stated_sensor(spec), judge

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
        info, stated, frames = self.info, self.stated, with_returns_only(frames)
        if stated.lidars:
            raise ConfigError(
                f"The sensor's settings are for several lidars ({', '.join(stated.topics)}), but "
                "these are single clouds. Give the bag, give `LiveDetector` a dictionary of clouds "
                "by topic, or use the settings of one lidar."
            )
        automatic = self.spec.auto_setup is not False
        clouds = judged_clouds(frames) if automatic else {}
        calibration = find_calibration(frames, tree or FrameTree(), stated, automatic)
        readings = possible_readings(clouds, calibration, stated, info, self.spec.auto_setup)

        intensity, note = stated.intensity or Intensity(), None
        if automatic and "intensity" in info.point_features:
            intensity, note = estimate_intensity(frames, intensity)
        common = Setup(
            coordinate_frame=next((frame.tf_frame for frame in frames), None) or "sensor",
            columns=model_columns(intensity, stated, info),
            crop=stated.crop,
            vehicle=calibration.vehicle,
            notes=(*calibration.notes, note) if note else calibration.notes,
        )
        setups = {one: self._with_passes(self._placed(common, one), frames) for one in readings}
        full = [frame for frame in frames if frame.id in clouds]
        best = best_reading(setups, full, info, self._judge)
        if best.objection:
            raise InputError(best.objection)
        if self._judge or len(readings) == 1:
            return setups[best]
        return replace(setups[best], notes=(*setups[best].notes, _unjudged(readings, info)))

    def _placed(self, common: Setup, reading: Reading) -> Setup:
        """Returns the set-up with the units and the mount of one reading."""
        to_model, to_vehicle, ground = reading.to_model, reading.to_vehicle, reading.ground
        notes = [*reading.notes, *common.notes]
        if reading.units != (self.stated.units or "m"):
            notes.insert(0, f"Coordinates are taken as {NAMES[reading.units]}.")
        if to_vehicle is None and self.spec.frame == "base_link":
            to_vehicle = reading.to_ground(self.info.ground_z)
            if to_vehicle is not None:
                notes.append("base_link is taken as a level frame on the road beneath the sensor.")
        # Adding zero turns -0.0 into 0.0, which reads better in the run's record.
        setup = replace(
            common,
            per_metre=1 / METRES[reading.units],
            to_model=None if (to_model == np.eye(4)).all() else to_model + 0,
            ground=ground.plane if ground else None,
            vehicle=None if to_vehicle is None else common.vehicle or "base_link",
            to_vehicle=None if to_vehicle is None else to_vehicle + 0,
        )
        if setup.leans and self.spec.frame in (None, "sensor"):
            notes.append("The sensor leans: for level boxes in the results, add --frame base_link.")
        return replace(setup, notes=tuple(notes))

    def _with_passes(self, setup: Setup, frames: Sequence[Frame]) -> Setup:
        """Returns the set-up with four passes, where a forward model is to look all round."""
        inputs, info = frame_inputs(frames, setup), self.info
        if info.sees_all_round or self.spec.all_round is False:
            return setup
        if self.spec.all_round:
            return replace(setup, passes=ALL_ROUND_PASSES)
        if not _reach_behind(inputs):
            return setup
        note = f"{info.name} only looks forward, so it runs on each of the four sides."
        return replace(setup, passes=ALL_ROUND_PASSES, notes=(*setup.notes, note))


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


def _unjudged(readings: Sequence[Reading], info: ModelInfo) -> str:
    """Returns a note on the readings that could not be compared, for lack of a model to run."""
    first, *guesses = readings
    doubts = []
    for guess in guesses:
        if guess.units != first.units:
            doubts.append(f"the coordinates are {NAMES[guess.units]}")
        else:
            flips = guess.guess == Guess.BOLD
            doubts.append("the sensor is upside down" if flips else "moving the points helps")
    return (
        f"{info.name} has no weights, so its boxes could not show whether "
        f"{', or '.join(dict.fromkeys(doubts))}. `detect` may decide otherwise: add --weights."
    )


def _reach_behind(inputs: Sequence[FrameInput]) -> bool:
    """Returns whether the frames hold more than a forward model can see."""
    clouds = on_all_cores(model_cloud, inputs)
    behind = sum(np.count_nonzero(cloud[:, 0] < -_OWN_VEHICLE) for cloud in clouds)
    return bool(behind > _BEHIND * sum(map(len, clouds)))
