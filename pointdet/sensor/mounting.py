"""From a calibration, if there is one, and the ground, to the transform into a model's frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pointdet.errors import InputError
from pointdet.frames import Frame
from pointdet.frames.preprocess import moved
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.geometry import MEDIAN, Clouds, Geometry, judged_clouds
from pointdet.sensor.rotations import Transform, angles_of
from pointdet.sensor.settings import Mount, Sensor
from pointdet.specs import ModelInfo, RecordingSpec

_MIRROR = np.diag([1.0, -1, 1, 1])
_RIGID = 0.25  # by which the entries of a mount's matrix may change, as a cab sways on its chassis
_HIGHEST_AXLE = 0.7  # metres; a vehicle's origin is on the ground or on an axle
_SAME_HEIGHT = 0.15  # metres by which the road can be off a true calibration
_STRAIGHT = (*MEDIAN[1:], 3.0)  # degrees of roll, pitch and yaw that a model does not notice
_UNCHECKED = "No ground was found near the sensor, so its height and tilt are unchecked."


@dataclass(frozen=True, eq=False)
class Mounting:
    to_model: Transform
    to_vehicle: Transform | None = None
    notes: tuple[str, ...] = ()


def estimate_mounting(
    frames: Sequence[Frame], tree: FrameTree, stated: Sensor, info: ModelInfo, spec: RecordingSpec
) -> tuple[str | None, Mounting]:
    """Returns the name of the vehicle's frame, if the way there is known, and the mounting."""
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


def stated_mounting(mount: Mount, clouds: Clouds, info: ModelInfo) -> Mounting:
    """The mount as it is stated, checked against the ground in `clouds`, if there are any."""
    transform = mount.transform()
    if info.ground_z is None:
        return Mounting(transform, transform if mount.to == "base_link" else None)
    geometry = Geometry(clouds, transform)
    ground = geometry.ground
    to_vehicle = mount.to == "base_link"
    if mount.to is None and ground and (transform != np.eye(4)).any():
        to_vehicle = abs(ground.height) < _HIGHEST_AXLE and not geometry.suits(info.ground_z)
    mounting = Mounting(transform, None, (_UNCHECKED,) if clouds and not ground else ())
    if to_vehicle:
        to_model = _turn_of(transform)
        geometry = Geometry(clouds, to_model)
        to_model[2, 3] = _height(transform, geometry) + info.ground_z
        note = "The stated mount is taken as the sensor's place on the vehicle."
        mounting = Mounting(to_model, transform, () if mount.to else (note,))
        geometry = Geometry(clouds, to_model)
    if not geometry.suits(info.ground_z):
        raise InputError(
            f"After the stated mount the origin is {geometry.ground}, but {info.name} was trained "
            f"on a level sensor at a height of {-info.ground_z + 0:.2f} m. Correct the mount, "
            "leave it out to have it estimated, or add --no-auto-setup to skip this check."
        )
    return mounting


def found_mounting(
    to_vehicle: Transform | None, clouds: Clouds, info: ModelInfo, always: bool
) -> Mounting:
    """The bag's calibration `to_vehicle`, then what the ground asks for.

    Points that suit the model stay as they are, unless they are `always` to be levelled.
    """
    to_model, notes = np.eye(4), []
    if to_vehicle is not None:
        angles = angles_of(to_vehicle) * [1, 1, not info.sees_all_round]
        if (np.abs(angles) >= _STRAIGHT).any():
            to_model = Mount(rotation_deg=tuple(angles)).transform()
            roll, pitch, yaw = angles.round(1) + 0
            notes.append(
                f"The bag's transforms turn the sensor by roll {roll:g}, pitch {pitch:g} and "
                f"yaw {yaw:g} degrees."
            )
    if info.ground_z is None:
        return Mounting(to_model, to_vehicle, tuple(notes))
    geometry = Geometry(clouds, to_model)
    if to_vehicle is not None and (height := _height(to_vehicle, geometry)) == to_vehicle[2, 3]:
        if abs(height + info.ground_z) >= MEDIAN[0] and (geometry.ground or height > _HIGHEST_AXLE):
            to_model[2, 3] = height + info.ground_z
            notes.append(f"The bag's transforms put the sensor {height:.2f} m above the ground.")
            geometry = Geometry(clouds, to_model)
    elif clouds and not geometry.ground:
        notes.append(_UNCHECKED)
    if geometry.ground and (always or not geometry.suits(info.ground_z)):
        correction = geometry.correction(info.ground_z)
        if (correction != np.eye(4)).any():
            to_model = correction @ to_model
            notes.append(
                f"The origin is {geometry.ground}; the points are moved to suit the model."
            )
    return Mounting(to_model, to_vehicle, tuple(notes))


def _turn_of(transform: Transform) -> Transform:
    """A model expects the sensor at its origin, wherever that is on the vehicle."""
    turn = transform.copy()
    turn[:3, 3] = 0
    return turn


def _height(to_vehicle: Transform, level: Geometry) -> float:
    """A calibration's height is exact, but only if the vehicle's origin is on the ground."""
    height = float(to_vehicle[2, 3])
    if level.ground and abs(level.ground.height - height) > _SAME_HEIGHT:
        return round(level.ground.height, 2)
    return height
