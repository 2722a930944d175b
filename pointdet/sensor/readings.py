"""The candidate readings of a sensor's points. A reading is a choice of units and of a mount.

Evidence has an order: what the user states, then the bag's calibration, then the points. Weaker
evidence fills gaps. A reading that goes against stronger evidence carries an objection, which stops
the run if that reading proves to be the best.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pointdet.frames import Transform
from pointdet.sensor.geometry import DRASTIC, MEDIAN, Clouds, Geometry, is_level, is_near
from pointdet.sensor.ground import Ground
from pointdet.sensor.mounting import Calibration
from pointdet.sensor.settings import METRES, Mount, Sensor, Units
from pointdet.sensor.units import IMPERIAL, possible_units, stated_units_objection
from pointdet.specs import ModelInfo

_UP = np.array([0.0, 0, 1])
_MIRROR = np.diag([1.0, -1, 1, 1])
_FLIP = np.diag([1.0, -1, -1, 1])
_HIGHEST_AXLE = 0.7  # metres; a vehicle's origin is on the ground or on an axle
_SAME_HEIGHT = 0.15  # metres by which the road can be off a true calibration
_HIGHEST_POLE = 12.0  # metres
_NEAREST_PLANE = 0.3  # metres; no lidar is nearer to the road or a ceiling
_UNCHECKED = "No ground was found, so the sensor's height and tilt are unchecked."


class Guess(IntEnum):
    """How much evidence from the model's detections a reading needs to be accepted."""

    PLAIN = 0  # A clear ground supports it, which is enough where the model finds nothing.
    DOUBTFUL = 1  # The model must find clearly more.
    BOLD = 2  # It turns the world over or changes its size, so the model must find far more.


@dataclass(frozen=True, eq=False)
class Reading:
    """One reading of the points. Its transforms start from the sensor's frame, in metres."""

    to_model: Transform
    to_vehicle: Transform | None = None
    notes: tuple[str, ...] = ()
    ground: Ground | None = None  # in the sensor's frame, if any was found
    units: Units = "m"
    guess: Guess = Guess.DOUBTFUL
    objection: str | None = None

    def to_ground(self, ground_z: float | None) -> Transform | None:
        """Returns the transform to a level frame on the road, beneath the model's origin."""
        if self.ground is None:
            if ground_z is None or (self.to_model == np.eye(4)).all():
                return None
            return _at_height(self.to_model, self.to_model[2, 3] - ground_z)
        level, seen = self.to_model, self.ground.turned(self.to_model[:3, :3])
        if not is_level(seen, DRASTIC):  # The model did as well without levelling.
            level = seen.levelling @ level
        return _at_height(level, -round(float(level[2, :3] @ self.ground.centre), 2))


def possible_readings(
    clouds: Clouds, calibration: Calibration, stated: Sensor, info: ModelInfo, auto: bool | None
) -> list[Reading]:
    """Returns the candidate units and mounts, beginning with the smallest correction.

    There are several only if the points may need a large one. `auto` is the option --auto-setup.
    """
    readings: list[Reading] = []
    likeliest, *others = possible_units(clouds, stated.units)
    for units in likeliest, *others:
        metric = {} if info.ground_z is None else _in_metres(clouds, units)
        known = _known_mount(metric, calibration, stated, info, auto)
        mounts = [replace(one, units=units) for one in _mounts(known, metric, info, bool(auto))]
        if units == likeliest:
            readings += mounts
            shift = abs(mounts[0].to_model[2, 3] - known.reading.to_model[2, 3])
            fits = mounts[0].guess == Guess.PLAIN and shift < DRASTIC[0]
            if units == "m" and (fits or not metric):
                break
            continue
        bold = likeliest == "m" or units in IMPERIAL
        if likeliest == "m" or len(mounts) > 1:  # Its first mount is then of use only if it fits.
            mounts = mounts if mounts[0].guess == Guess.PLAIN else mounts[1:]
        for mount in mounts:
            if stated.units:
                mount = replace(mount, objection=stated_units_objection(stated.units, units))
            readings.append(replace(mount, guess=Guess.BOLD) if bold else mount)
    return readings


class _Known(NamedTuple):
    """A mount by the stronger evidence alone. With none, the points stay as they are."""

    reading: Reading
    floor: Geometry  # turned as the reading says, but with the sensor at z = 0
    source: str | None = None  # of the tilt, unless that is left to the points
    fixes_height: bool = False
    height_notes: tuple[str, ...] = ()


def _known_mount(
    clouds: Clouds, calibration: Calibration, stated: Sensor, info: ModelInfo, auto: bool | None
) -> _Known:
    mirror = _MIRROR if stated.y_axis == "right" else np.eye(4)
    to_vehicle = None if calibration.to_vehicle is None else calibration.to_vehicle @ mirror
    if stated.mount:
        return _stated_mount(stated.mount, mirror, to_vehicle, clouds, info)
    turn, notes = (np.eye(4), ()) if auto is False else calibration.turn(info)
    known = _Known(Reading(turn @ mirror, to_vehicle, notes), Geometry(clouds, turn @ mirror))
    if to_vehicle is None or auto is False or info.ground_z is None:
        return known
    # A transform with no height is a placeholder, or stays within the sensor's own housing.
    if abs(to_vehicle[2, 3]) > _SAME_HEIGHT and not auto:
        known = known._replace(source="the tf transforms")
    height = _height_on_vehicle(to_vehicle, known.floor, info.ground_z)
    if height is None and to_vehicle[2, 3] > _HIGHEST_AXLE:
        height = to_vehicle[2, 3]
    if height is None or abs(height + info.ground_z) < MEDIAN[0]:
        return known
    by = "The tf transforms" if height == to_vehicle[2, 3] else "The points"
    return known._replace(
        reading=replace(known.reading, to_model=_at_height(turn @ mirror, height + info.ground_z)),
        height_notes=(f"{by} put the sensor {height:.2f} m above the ground.",),
    )


def _stated_mount(
    mount: Mount, mirror: Transform, calibrated: Transform | None, clouds: Clouds, info: ModelInfo
) -> _Known:
    """Returns the stated mount. Where it does not say what it leads to, the ground tells."""
    transform, to, source = mount.transform() @ mirror, mount.to, "the stated mount"
    if to != "base_link" or info.ground_z is None:
        floor, lift = Geometry(clouds, _at_height(transform, 0)), transform[2, 3]
        at_ground = floor.clear and floor.ground and abs(floor.ground.height - lift) < _HIGHEST_AXLE
        suits = floor.suits(lift - (info.ground_z or 0))
        if to or suits or not at_ground or (transform == mirror).all():
            reading = Reading(transform, transform if to == "base_link" else calibrated)
            return _Known(reading, floor, source, fixes_height=True)
    turn, ground_z = transform.copy(), info.ground_z or 0
    turn[:3, 3] = 0  # A model expects the sensor at its origin, wherever that is on the vehicle.
    floor = Geometry(clouds, turn)
    height = _height_on_vehicle(transform, floor, ground_z) or transform[2, 3]
    notes = () if to else ("The stated mount is taken as the sensor's place on the vehicle.",)
    return _Known(Reading(_at_height(turn, height + ground_z), transform, notes), floor, source)


def _height_on_vehicle(to_vehicle: Transform, floor: Geometry, ground_z: float) -> float | None:
    """Returns a calibrated sensor's height above the road, if a level road settles it.

    A calibration is exact, but does not say how high the vehicle's own origin is.
    """
    ground = floor.ground
    if not (floor.clear and ground and is_level(ground, DRASTIC if ground.surrounds else MEDIAN)):
        return None
    origin_height = abs(ground.height - to_vehicle[2, 3])
    if origin_height <= _SAME_HEIGHT:
        return float(to_vehicle[2, 3])
    if origin_height <= _HIGHEST_AXLE:
        return round(ground.height, 2)
    return -ground_z if floor.suits(-ground_z) else None


def _mounts(known: _Known, clouds: Clouds, info: ModelInfo, always: bool) -> list[Reading]:
    """Returns the known mount, and then the guesses that the floor and the ceiling suggest.

    A clear floor near its place needs no guess. It is levelled unjudged if many frames show it
    further off than roads are, or `always`.
    """
    floor, ground = known.floor, known.floor.ground
    height = known.reading.to_model[2, 3] - (info.ground_z or 0)
    fits = floor.suits(height, DRASTIC)
    if known.source and ground and ground.could_be_ramp(height):
        fits = True  # A known tilt stands against all that may be a ramp ahead.
    elif not fits and not known.fixes_height and _is_vehicle_frame(floor):
        return [_levelled(known, floor, info, turn=False)]
    readings = [_as_known(known, height, fits, looked=bool(clouds))]
    if floor.clear and not known.source and (always or (fits and not floor.suits(height))):
        levelled = _levelled(known, floor, info, turn=True)
        if not (always or floor.many):  # A few frames may all show one sloping road.
            readings.append(replace(levelled, guess=Guess.DOUBTFUL))
        elif (levelled.to_model != known.reading.to_model).any():
            readings = [levelled]
    elif ground and not fits:
        turn = not is_level(ground, DRASTIC if known.source else MEDIAN)
        readings.append(_levelled(known, floor, info, turn))
    if not clouds or (fits and floor.clear and not floor.could_be_ceiling()):
        return readings
    ceiling = Geometry(clouds, _FLIP @ floor.transform)
    if ceiling.ground and ceiling.ground.height > _NEAREST_PLANE and (ceiling.clear or not fits):
        flipped = _levelled(known, ceiling, info, turn=True)
        is_only_ground = flipped.guess == Guess.PLAIN and not ground
        readings.append(flipped if is_only_ground else replace(flipped, guess=Guess.BOLD))
    return readings


def _is_vehicle_frame(floor: Geometry) -> bool:
    """Returns whether the origin lies on a level road, which marks a vehicle's frame."""
    ground = floor.ground
    on_road = ground and ground.surrounds and abs(ground.height) < _NEAREST_PLANE
    return bool(floor.clear and ground and on_road and is_level(ground, MEDIAN))


def _as_known(known: _Known, height: float, fits: bool, looked: bool) -> Reading:
    """Returns the known mount's reading, with what the points say of it."""
    floor, ground = known.floor, known.floor.ground
    notes = [*known.reading.notes, *known.height_notes]
    if ground and not fits:
        if is_level(ground, MEDIAN):  # A far road's slight slope need not reach the sensor.
            ground = replace(ground, up=_UP)
        notes.append(f"The origin seems to be {ground}, but moving the points gains nothing clear.")
    elif ground and not is_near(ground, height, DRASTIC):  # That is a hill, not the nearest road.
        ground = Ground(_UP, -height * _UP)
    elif looked and not ground:
        notes.append(_UNCHECKED)
    return replace(
        known.reading,
        notes=tuple(notes),
        ground=ground and ground.turned(floor.transform[:3, :3].T),
        guess=Guess.PLAIN if fits else Guess.DOUBTFUL,
        objection=floor.disagreement(),
    )


def _levelled(known: _Known, geometry: Geometry, info: ModelInfo, turn: bool) -> Reading:
    """Returns the reading in which the ground of `geometry` is the road."""
    assert geometry.ground is not None and info.ground_z is not None
    to_model = geometry.levelled(info.ground_z, turn)
    centre = geometry.transform[:3, :3].T @ geometry.ground.centre
    ground = Ground(to_model[2, :3], centre)
    seen = ground.turned(known.floor.transform[:3, :3])
    guess = Guess.PLAIN if geometry.clear and seen.height < _HIGHEST_POLE else Guess.DOUBTFUL
    objection = geometry.disagreement()
    if known.source and (turn or known.fixes_height):
        remedy = "leave it out" if known.source == "the stated mount" else "add --auto-setup"
        objection = (
            f"After {known.source} the points show the sensor {seen}, where a level one at "
            f"{known.reading.to_model[2, 3] - info.ground_z:.2f} m was expected. Correct the "
            f"mount, {remedy} to have it estimated, or add --no-auto-setup to skip this check."
        )
    note = f"The origin is {seen}; the points are moved to suit the model."
    return replace(
        known.reading,
        to_model=to_model,
        notes=(*known.reading.notes, note),
        ground=ground,
        guess=guess,
        objection=objection,
    )


def _in_metres(clouds: Clouds, units: Units) -> Clouds:
    scale = np.float32(METRES[units])
    return clouds if units == "m" else {frame: xyz * scale for frame, xyz in clouds.items()}


def _at_height(transform: Transform, z: float) -> Transform:
    """Returns the transform with the sensor's origin at `z`."""
    lifted = transform.copy()
    lifted[2, 3] = z
    return lifted
