"""Whether a recording's coordinates are metres, centimetres or millimetres."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.sensor.ground import find_ground
from pointdet.sensor.settings import METRES, Units

NAMES: dict[Units, str] = {"m": "metres", "cm": "centimetres", "mm": "millimetres"}
_HIGHEST_SENSOR = 8.0  # metres


def estimate_units(clouds: Mapping[str, NDArray[np.float32]], stated: Units | None) -> Units:
    """`clouds` are (N, 3) returns, by frame id. A stated unit stands unless all of them deny it."""
    guesses = {frame: _guess(cloud) for frame, cloud in clouds.items()}
    metric = [frame for frame, units in guesses.items() if units == "m"]
    small = [frame for frame, units in guesses.items() if units != "m"]
    if stated and guesses and all(_denies(clouds[f], guesses[f], stated) for f in guesses):
        found = NAMES[next(iter(guesses.values()))]
        raise InputError(
            f"The sensor settings say `units: {stated}`, but the coordinates look like {found}. "
            "Correct that line, or add --no-auto-setup to skip this check."
        )
    if stated or not small:
        return stated or "m"
    if metric:
        raise InputError(
            f"Frame {metric[0]} looks like metres and frame {small[0]} like "
            f"{NAMES[guesses[small[0]]]}. Put each sensor's files in a folder of their own."
        )
    return sorted(guesses.values())[len(guesses) // 2]


def _denies(cloud: NDArray[np.float32], guess: Units, stated: Units) -> bool:
    """Centimetres and millimetres can spread alike, so between those the ground must agree."""
    if guess == stated or "m" in (guess, stated):
        return guess != stated
    grounds = [find_ground(cloud * np.float32(METRES[units])) for units in (guess, stated)]
    return grounds[0] is not None and grounds[1] is None


def _guess(cloud: NDArray[np.float32]) -> Units:
    sample = cloud[:: len(cloud) // 2000 + 1].astype(np.float64)
    centre = np.median(sample, axis=0)
    spread = np.median(np.linalg.norm(sample - centre, axis=1))
    # Half of a street scan lies within 3 to 20 m of its middle. A map lies far from its origin.
    if spread < 150 or np.linalg.norm(centre) > 20 * spread:
        return "m"
    if spread >= 2000:
        return "mm"
    # In a garage or an alley, millimetres spread as little as centimetres do in the open.
    ground = find_ground(cloud * np.float32(METRES["cm"]))
    if ground and ground.height < _HIGHEST_SENSOR:
        return "cm"
    return "mm" if find_ground(cloud * np.float32(METRES["mm"])) else "cm"
