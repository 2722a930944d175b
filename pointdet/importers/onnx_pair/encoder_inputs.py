"""The values that a pillar encoder takes for each point. Its file tells only how many they are."""

from collections.abc import Sequence
from typing import get_args

from pointdet.errors import ConfigError
from pointdet.layers.point_columns import Feature, width_of

_CENTER, _CENTER_XY = "xyz,extras,from_mean,from_center", "xyz,extras,from_mean,from_center_xy"
# The legacy encoders subtract the pillar's centre in place, so their offsets stand twice.
_USERS = {
    _CENTER: "OpenPCDet; mmdetection3d with legacy=False",
    "from_center,extras,from_mean,from_center": "mmdetection3d with legacy=True, its default",
    _CENTER_XY: "CenterPoint's Det3D; mmdetection3d 0.x with legacy=False",
    "from_center_xy,z,extras,from_mean,from_center_xy": "mmdetection3d 0.x with legacy=True",
}
CHOICES = "\n    or ".join(f"{inputs}  ({users})" for inputs, users in _USERS.items())


def _width(inputs: Sequence[str], point_width: int) -> int:
    return sum(width_of(name, point_width) for name in inputs)


def usual_inputs(width: int, point_width: int) -> list[str]:
    """Autoware and OpenPCDet have one form for each `width`."""
    for form in (_CENTER_XY, _CENTER, f"{_CENTER},distance"):
        if _width(inputs := form.split(","), point_width) == width:
            return inputs
    raise ConfigError(
        f"the encoder takes {width} values a point, but the points have {point_width}. With the "
        "offsets from their pillar's mean and centre, expected 5 to 7 more. Check "
        "--point-features, or give --encoder-inputs."
    )


def checked_inputs(inputs: Sequence[str], width: int, point_width: int) -> list[str]:
    given = f"--encoder-inputs {','.join(inputs):.200}"
    if not set(inputs) <= (names := set(get_args(Feature))):
        raise ConfigError(f"{given} has an unknown name; expected {', '.join(sorted(names))}.")
    if (found := _width(inputs, point_width)) != width:
        raise ConfigError(
            f"{given} makes {found} values of a point's {point_width}, but the encoder takes "
            f"{width}. Check that option and --point-features."
        )
    if "distance" in inputs and inputs[0].startswith("from_center"):
        raise ConfigError(
            f"{given} is not supported: a legacy encoder measures its distance from the pillar's "
            "centre, and `distance` is from the origin."
        )
    return list(inputs)
