"""The settings of a detector that its two ONNX files do not hold, and the questions for them."""

from collections.abc import Sequence
from typing import Any, get_args

from pydantic import Field, NonNegativeFloat

from pointdet.errors import ConfigError
from pointdet.importers.emitters.draft import Entry
from pointdet.importers.emitters.heads import rotated_nms
from pointdet.importers.onnx_file import MODEL_KEYS
from pointdet.importers.options import BoxConvention, Options, flag
from pointdet.importers.section import Range, Size
from pointdet.layers.point_columns import Feature, width_of
from pointdet.settings import Settings

_CENTER, _CENTER_XY = "xyz,extras,from_mean,from_center", "xyz,extras,from_mean,from_center_xy"
# The legacy encoders subtract the pillar's centre in place, so their offsets stand twice.
_USERS = {
    _CENTER: "OpenPCDet; mmdetection3d with legacy=False",
    "from_center,extras,from_mean,from_center": "mmdetection3d with legacy=True, its default",
    _CENTER_XY: "CenterPoint's Det3D; mmdetection3d 0.x with legacy=False",
    "from_center_xy,z,extras,from_mean,from_center_xy": "mmdetection3d 0.x with legacy=True",
}
CHOICES = "\n    or ".join(f"{inputs}  ({users})" for inputs, users in _USERS.items())
_QUESTIONS = {
    "point_cloud_range": "-51.2,-51.2,-5,51.2,51.2,3  (min x, y, z, max x, y, z in metres)",
    "voxel_size": "0.2,0.2,8  (x, y, z in metres)",
    "points_per_pillar": "32  (the most that training kept; Autoware keeps 32)",
    "point_features": "x,y,z,intensity,time  (a point's own values, without the offsets)",
    "encoder_inputs": CHOICES,
    "intensity_max": "255  (or 1: the top of the training data's scale)",
    "tanh": "intensity  (or intensity,elongation, or none: what Waymo's loader put through tanh)",
    "sweeps": "10  (stacked in training; in Autoware, num_past_frames + 1)",
    "classes": "car,truck,bus  (in the order of the heat maps' channels)",
    "box_convention": (
        "autoware  (if Autoware draws its boxes right; det3d is the same), mmdet3d (exported "
        "unconverted from 1.0 or later) or openpcdet"
    ),
}


def _width(inputs: Sequence[str], point_width: int) -> int:
    return sum(width_of(name, point_width) for name in inputs)


def usual_inputs(width: int, point_width: int) -> list[str]:
    """Returns the inputs that Autoware and OpenPCDet give an encoder which takes `width` values."""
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


class Description(Settings):
    """All that is needed to run an ONNX pair, from its parameter files and the user's options."""

    point_cloud_range: Range
    voxel_size: Size
    points_per_pillar: int
    point_features: tuple[str, ...]
    encoder_inputs: tuple[str, ...] = ()  # none for the usual ones
    intensity_max: float = 1
    tanh: tuple[str, ...] = ()
    sweeps: int = 1
    ground_z: float | None = None
    max_pillars: int = 40_000
    classes: tuple[str, ...] = ()
    box_convention: BoxConvention | None = None
    outputs: tuple[str, ...] = ()
    positions: tuple[str, ...] = ()  # stands in for `outputs` where their names tell nothing
    stride: int | None = None  # of the head's maps, in pillars
    variances: bool = False  # each regression map has as many variances after its values
    velocity: bool = True  # whether a velocity map means anything
    # The rest are CenterPoint's, unless a parameter file has others.
    score_threshold: float | dict[str, NonNegativeFloat] = 0.1
    decoder: Entry = Field(default_factory=dict)
    suppression: tuple[Entry, ...] = (rotated_nms(0.2, 83),)  # for each task

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(MODEL_KEYS), exclude_defaults=True)


def describe(known: dict[str, Any], options: Options, *, with_head: bool) -> Description:
    """Returns the description from `known` and the options, or asks for what is still missing."""
    of_head = ("classes", "box_convention", "outputs")
    names = [name for name in (*_QUESTIONS, "outputs") if with_head or name not in of_head]
    options.allow("an ONNX pair" if with_head else "a pillar encoder alone", *names)
    known = known | {name: getattr(options, name) for name in names if name in options.given}
    features = known.get("point_features", ("intensity", "time"))
    needless = {"outputs": True, "intensity_max": "intensity" not in features}
    needless["sweeps"] = "time" not in features
    needless["tanh"] = "elongation" not in features  # which only Waymo's points have
    needless["encoder_inputs"] = options.box_convention == "openpcdet"  # It has no legacy form.
    if missing := [name for name in names if name not in known and not needless.get(name)]:
        lines = [f"{flag(name)} {_QUESTIONS[name]}" for name in missing]
        raise ConfigError(
            "\n  ".join(["the files do not tell all. Add, with your values:", *lines])
        )
    if not set(options.tanh) <= {*features, "none"}:
        raise ConfigError(
            f"--tanh is {','.join(options.tanh):.200}; expected some of {','.join(features)}, "
            "or none."
        )
    return Description.checked(known, "the options")
