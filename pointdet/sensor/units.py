"""The units that a recording's coordinates could be in, by how widely its points are spread."""

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.frames.frame import sample_of
from pointdet.sensor.geometry import Clouds
from pointdet.sensor.settings import METRES, Units

NAMES: dict[Units, str] = {
    "m": "metres",
    "cm": "centimetres",
    "mm": "millimetres",
    "ft": "feet",
    "in": "inches",
}
IMPERIAL = ("ft", "in")
_SAMPLE = 2000  # points
# Half of a scan's points lie within so many metres of its middle.
_TYPICAL_SPREAD = 6.0
_USUAL_SPREAD = (1.0, 60.0)
_POSSIBLE_SPREAD = (0.2, 150.0)
_LEAST_REACH_IN_FEET = 90.0  # A street's scan in feet reaches further than this.


def possible_units(clouds: Clouds, stated: Units | None) -> list[Units]:
    """Returns the units that suit the clouds, with the stated or else the likeliest one first.

    It refuses clouds that have no unit in common, and a stated unit that none of them can have.
    """
    spreads = {frame: _spread(cloud) for frame, cloud in clouds.items()}
    if not spreads:
        return [stated or "m"]
    likely = _units_for(float(np.median([*spreads.values()])))
    if likely[0] == "m" and not stated and max(map(_reach, clouds.values())) < _LEAST_REACH_IN_FEET:
        likely = [units for units in likely if units not in IMPERIAL]
    if stated:
        if stated not in likely and not any(
            _fits(one, stated, _POSSIBLE_SPREAD) for one in spreads.values()
        ):
            raise InputError(stated_units_objection(stated, likely[0]))
        # Centimetres and millimetres spread alike, so only the model can show a slip between them.
        rivals = [units for units in likely if {units, stated} == {"cm", "mm"}]
        return [stated, *rivals]
    least, most = min(spreads, key=spreads.__getitem__), max(spreads, key=spreads.__getitem__)
    of_least, of_most = _units_for(spreads[least]), _units_for(spreads[most])
    if not set(of_least) & set(of_most):
        raise InputError(
            f"Frame {least} looks like {NAMES[of_least[0]]} and frame {most} like "
            f"{NAMES[of_most[0]]}. Put each sensor's files in a folder of their own."
        )
    return likely


def stated_units_objection(stated: Units, found: Units) -> str:
    return (
        f"The sensor settings say `units: {stated}`, but the coordinates look like {NAMES[found]}. "
        "Correct that line, or add --no-auto-setup to skip this check."
    )


def _units_for(spread: float) -> list[Units]:
    """Returns the units that a spread suits: metres if it can be, metric ones, and the others."""

    def unlikeliness(units: Units) -> tuple[bool, bool, float]:
        return (
            units != "m",
            units in IMPERIAL,
            abs(np.log(spread * METRES[units] / _TYPICAL_SPREAD)),
        )

    suited = [units for units in METRES if _fits(spread, units, _USUAL_SPREAD)]
    if "m" not in suited and (spread < _POSSIBLE_SPREAD[1] or not suited):
        suited.append("m")
    return sorted(suited, key=unlikeliness)


def _fits(spread: float, units: Units, limits: tuple[float, float]) -> bool:
    return limits[0] < spread * METRES[units] < limits[1]


def _reach(cloud: NDArray[np.float32]) -> float:
    return float(np.abs(sample_of(cloud, _SAMPLE)).max())


def _spread(cloud: NDArray[np.float32]) -> float:
    """Returns the median distance of the points from their middle."""
    sample = sample_of(cloud, _SAMPLE).astype(np.float64)
    centre = np.median(sample, axis=0)
    spread = float(np.median(np.linalg.norm(sample - centre, axis=1)))
    # A map lies far from its origin, and its extent says nothing of its units.
    return _TYPICAL_SPREAD if np.linalg.norm(centre) >= 20 * spread else spread
