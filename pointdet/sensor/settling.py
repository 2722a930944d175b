"""Settling a recording's set-up from what was stated, what its bag says, and some of its frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pointdet.errors import InputError
from pointdet.host.threads import on_all_cores
from pointdet.intake import PASSES, Cloud, Intake
from pointdet.intake.points import clouds_of, moved, turned_clouds
from pointdet.recordings import Frame
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.geometry import LEAST_POINTS, judged_clouds, with_returns_only
from pointdet.sensor.intensity import intensity_column, settle_intensity
from pointdet.sensor.mounting import Mounting, found_mounting, stated_mounting
from pointdet.sensor.preparing import Preparation, in_metres
from pointdet.sensor.rotations import Transform
from pointdet.sensor.settings import METRES, Intensity, Sensor
from pointdet.sensor.setup import Column, Setup, as_matrix
from pointdet.sensor.sweeps import time_column
from pointdet.sensor.units import NAMES, settle_units
from pointdet.specs import ModelInfo, RecordingSpec

_MIRROR = np.diag([1.0, -1, 1, 1])
_UPRIGHT = np.cos(np.radians(15))
_BEHIND = 0.05  # of the returns; a forward scan has fewer than this behind the sensor
_OWN_VEHICLE = 3.0  # metres
_GLANCE = 32  # points
_RIGID = 0.25  # by which the entries of a mount's matrix may change, as a cab sways on its chassis


@dataclass(frozen=True, eq=False)
class Settled:
    setup: Setup
    sensor: Sensor  # the stated settings with the units and the intensity that were found
    intakes: list[Intake]  # of the frames' returns, for one pass

    @property
    def clouds(self) -> list[Cloud]:
        return _model_clouds(self.intakes)


def settle(
    frames: Sequence[Frame], tree: FrameTree, stated: Sensor, info: ModelInfo, spec: RecordingSpec
) -> Settled:
    """`frames` are spread over the recording. Raises an InputError where they cannot be used."""
    automatic = spec.auto_setup is not False
    frames = with_returns_only(frames)
    notes: list[str] = []

    units = settle_units(judged_clouds(frames) if automatic else {}, stated.units)
    if units != (stated.units or "m"):
        notes.append(f"Coordinates are taken as {NAMES[units]}.")
    frames = [in_metres(frame, 1 / METRES[units]) for frame in frames]

    vehicle, mounting = _mounting(frames, tree, stated, info, spec)
    notes += mounting.notes
    if abs(mounting.to_model[2, 2]) < _UPRIGHT and spec.frame in (None, "sensor"):
        notes.append("The sensor leans by over 15 degrees; boxes have only a yaw, and do not.")

    intensity = stated.intensity
    if automatic and "intensity" in info.point_features:
        intensity, note = settle_intensity(frames, intensity or Intensity())
        notes += [note] if note else []
    sensor = stated.updated(units=units, intensity=intensity)

    setup = Setup(
        coordinate_frame=next((frame.tf_frame for frame in frames), None) or "sensor",
        per_metre=1 / METRES[units],
        columns=model_columns(sensor, stated, info, 1),
        crop=stated.crop,
        to_model=None if (mounting.to_model == np.eye(4)).all() else as_matrix(mounting.to_model),
        vehicle=vehicle,
        to_vehicle=as_matrix(mounting.to_vehicle),
    )
    intakes = _intakes(frames, setup)
    passes = 1
    if not info.sees_all_round and spec.all_round:
        passes = PASSES
    elif not info.sees_all_round and spec.all_round is None and _reach_behind(intakes):
        passes = PASSES
        notes.append(f"{info.name} only looks forward, so it runs on each of the four sides.")
    return Settled(
        setup.model_copy(update={"passes": passes, "notes": tuple(notes)}), sensor, intakes
    )


def model_columns(
    sensor: Sensor, stated: Sensor, info: ModelInfo, sweeps: int
) -> tuple[Column, ...]:
    """The model's features after x, y and z. `sensor` is `stated`, completed."""
    estimated = (stated.intensity or Intensity()).full_scale is None
    special = {
        "intensity": intensity_column(sensor.intensity or Intensity(), info, estimated),
        "time": time_column(sensor.layout, sweeps > 1, info.sweeps),
    }
    return tuple(
        special.get(name) or Column(name=name, fields=(name.lower(),))
        for name in info.point_features[3:]
    )


def _mounting(
    frames: Sequence[Frame], tree: FrameTree, stated: Sensor, info: ModelInfo, spec: RecordingSpec
) -> tuple[str | None, Mounting]:
    """With the name of the vehicle's frame, where the way there is known."""
    automatic, mirrored = spec.auto_setup is not False, stated.y_axis == "right"
    clouds = judged_clouds(frames) if automatic else {}
    if mirrored:
        clouds = {frame: moved(cloud, _MIRROR) for frame, cloud in clouds.items()}
    checked = automatic and stated.mount is None
    vehicle, calibration = _calibration(frames, tree, stated.vehicle_frame, checked)
    if stated.mount:
        mounting = stated_mounting(stated.mount, clouds, info)
    elif automatic:
        mounting = found_mounting(calibration, clouds, info, always=bool(spec.auto_setup))
        if frames and calibration is None and len(tree.chains(frames[0].tf_frame)) > 1:
            note = (
                f"The bag's transforms do not lead from {frames[0].tf_frame} to base_link, so x is "
                "taken as forward. Name the vehicle's frame as `vehicle_frame` in a sensor file."
            )
            mounting = replace(mounting, notes=(*mounting.notes, note))
    else:
        mounting = Mounting(np.eye(4))
    to_vehicle = calibration if mounting.to_vehicle is None else mounting.to_vehicle
    mirror = _MIRROR if mirrored else np.eye(4)
    if to_vehicle is None:
        return None, Mounting(mounting.to_model @ mirror, None, mounting.notes)
    mounting = Mounting(mounting.to_model @ mirror, to_vehicle @ mirror, mounting.notes)
    return vehicle or "base_link", mounting


def _calibration(
    frames: Sequence[Frame], tree: FrameTree, vehicle: str | None, checked: bool
) -> tuple[str | None, Transform | None]:
    """The vehicle's frame in the bag, and the transform from the points' frame to it."""
    if not frames or (chain := tree.to_vehicle(frames[0].tf_frame, vehicle)) is None:
        return None, None
    known = [found for frame in frames if (found := chain.at(frame.timestamp)) is not None]
    if known and np.ptp(known, axis=0).max() <= _RIGID:
        return chain.target, known[len(known) // 2]
    if known and checked:
        raise InputError(
            f"The points are in the frame {frames[0].tf_frame}, which moves against "
            f"{chain.target}. A detector needs scans in a frame that is fixed to the vehicle: pick "
            "the driver's own topic with --topic, or add --no-auto-setup to take them as they are."
        )
    return None, None


def _intakes(frames: Sequence[Frame], setup: Setup) -> list[Intake]:
    """`frames` are in metres already."""
    intakes: list[Intake] = []
    errors, preparation = [], Preparation(setup.model_copy(update={"per_metre": 1}))
    for frame in frames:
        try:
            intakes.append(preparation.intake(preparation.sweep(frame)))
        except InputError as error:
            errors.append(error)
    if errors and not intakes:
        raise errors[0]  # stop now, rather than fail every frame
    return intakes


def _model_clouds(intakes: Sequence[Intake]) -> list[Cloud]:
    """As the model is given them in its first pass."""
    return [passes[0] for passes in on_all_cores(clouds_of, intakes)]


def _reach_behind(intakes: Sequence[Intake]) -> bool:
    """Whether the clouds hold more than a forward model can see."""
    clouds = _model_clouds(intakes)
    behind = sum(np.count_nonzero(cloud[:, 0] < -_OWN_VEHICLE) for cloud in clouds)
    return bool(behind > _BEHIND * sum(map(len, clouds)))


def in_range(cloud: Cloud, passes: int, info: ModelInfo) -> int:
    """How many points some pass has within the model's range."""
    low, high = np.reshape(info.point_cloud_range or (-np.inf,) * 3 + (np.inf,) * 3, (2, 3, 1))
    turned = [xyz.T for xyz in turned_clouds(cloud[:, :3], passes)]
    return int(np.any([((xyz >= low) & (xyz < high)).all(axis=0) for xyz in turned], axis=0).sum())


def require_points_in_range(settled: Settled, info: ModelInfo) -> None:
    intakes, passes = settled.intakes, settled.setup.passes
    looks = (look for intake in intakes for look in (intake.thinned(_GLANCE), intake))
    if not intakes or any(in_range(clouds_of(look)[0], passes, info) for look in looks):
        return
    if not any(map(len, clouds := settled.clouds)):
        raise InputError("The crop leaves no points. Correct it in the sensor settings.")
    x, y, z = np.median(max(clouds, key=len)[:, :3], axis=0).round() + 0
    raise InputError(
        f"No point of the frames sampled is within the range of {info.name}: they lie around "
        f"({x:,.0f}, {y:,.0f}, {z:,.0f}) m. A detector needs whole scans with the sensor at the "
        "origin, not map coordinates. Save them so, or give a `mount` that moves them there."
    )


def out_of_range(intake: Intake, info: ModelInfo) -> bool:
    """Whether a full frame has no point for the model. A few points nearly always tell."""
    if in_range(clouds_of(intake.thinned(_GLANCE))[0], 1, info):
        return False
    [cloud] = clouds_of(replace(intake, passes=1))
    if len(cloud) < LEAST_POINTS:
        return False
    return not in_range(cloud, intake.passes, info) and bool(np.isfinite(cloud[:, 0]).any())
