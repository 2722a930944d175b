"""A set-up: everything that is done to one sensor's frames to suit one model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from pointdet.errors import ConfigError
from pointdet.frames.frame import XYZ
from pointdet.settings import Settings, describe_problems

ALL_ROUND_PASSES = 4  # a quarter turn apart
LEANING = 10  # degrees

Transform = NDArray[np.float64]  # (4, 4), applied to column vectors
_StoredTransform = Annotated[
    Transform,
    PlainValidator(lambda rows: np.array(rows, np.float64).reshape(4, 4)),
    PlainSerializer(np.ndarray.tolist, list),
]


class Crop(Settings):
    """Says which points the model sees, in metres in the sensor's frame."""

    min_range: PositiveFloat | None = None
    max_range: PositiveFloat | None = None
    box: tuple[float, float, float, float, float, float] | None = None  # min x, y, z, max x, y, z
    camera_view: Path | None = None  # a KITTI calibration file, or a folder with one for each frame

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.ranges[0] >= self.ranges[1]:
            raise ValueError("min_range must be less than max_range")
        if self.box and not np.less(self.box[:3], self.box[3:]).all():
            raise ValueError("box is min x, y, z, then max x, y, z, each min less than its max")
        return self

    @property
    def ranges(self) -> tuple[float, float]:
        return self.min_range or 0, self.max_range or np.inf


@dataclass(frozen=True)
class Column:
    """Makes one of the model's features: (clip(value, low, high) - zero) * times / over."""

    name: str
    fields: tuple[str, ...] = ()  # The value is the first of these fields that a frame has.
    constant: float | None = None  # This is the feature itself, where a frame has none of them.
    wrap: float | None = None  # This is first added to a negative value.
    low: float | None = None
    high: float | None = None
    zero: float = 0
    times: float = 1
    over: float = 1
    estimated: bool = False  # The scale was estimated, so a frame on a plainly other one fails.
    ages_only: bool = False  # A field counts only if it holds the ages of stacked sweeps.

    @property
    def limits(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    @property
    def scale(self) -> tuple[float, float]:
        """`times` and `over`, or ones where they cancel, so that the values keep their bits."""
        return (1, 1) if self.times == self.over else (self.times, self.over)


@dataclass(frozen=True, eq=False)
class Setup:
    """The steps from a sensor's records to a model's input, as plain data.

    In order: divide x, y and z by `per_metre`; make the model's other `columns`; drop the points
    with no echo; `crop`; stack `sweeps`; apply `to_model`; and turn the cloud for each of `passes`.
    """

    recording: str | None = None  # the name of the recording that it was estimated for
    coordinate_frame: str | None = None  # the name of the points' own coordinate frame
    per_metre: float = 1
    columns: tuple[Column, ...] = ()
    drop_no_echo: bool = True  # Drivers put a beam with no echo at the origin.
    crop: Crop | None = None
    sweeps: int = 1
    lidar_odometry: bool = False  # Poses are needed, and are estimated from the sweeps.
    to_model: _StoredTransform | None = None  # None leaves the points where they are.
    passes: int = 1
    # The road as it was measured in the sensor's frame: its unit normal, then the sensor's height.
    ground: tuple[float, float, float, float] | None = None
    vehicle: str | None = None  # the name of the coordinate frame that `to_vehicle` leads to
    to_vehicle: _StoredTransform | None = None
    notes: tuple[str, ...] = ()  # sentences that tell the user what was estimated
    # With several lidars, the main one's set-up places the merged cloud and holds the others'.
    topic: str | None = None
    others: tuple["Setup", ...] = ()
    to_main: _StoredTransform | None = None  # from another lidar's frame to the main one's
    release_0_1: bool = False  # It resumes a run stored by release 0.1, by that run's rules.

    @cached_property
    def features(self) -> tuple[Column, ...]:
        """The rules for all of the model's features, with x, y and z first."""
        return (*(Column(axis, (axis,), over=self.per_metre) for axis in XYZ), *self.columns)

    @cached_property
    def time_feature(self) -> int | None:
        """The index of the feature that takes a stacked sweep's age."""
        names = [column.name for column in self.features]
        return names.index("time") if "time" in names else None

    @cached_property
    def model_to_sensor(self) -> Transform | None:
        return None if self.to_model is None else np.asarray(np.linalg.inv(self.to_model), float)

    @property
    def up(self) -> NDArray[np.float64]:
        """The road's unit normal in the sensor's frame, as it was measured or as the mount says."""
        if self.ground:
            return np.array(self.ground[:3])
        return np.eye(3)[2] if self.to_model is None else self.to_model[2, :3]

    @property
    def leans(self) -> bool:
        """Whether boxes in the sensor's frame, having no roll or pitch, fit their objects badly."""
        return bool(abs(self.up[2]) < np.cos(np.radians(LEANING)))

    def model_to(self, from_sensor: Transform) -> Transform:
        """Returns the transform from the model's frame to the one that `from_sensor` leads to.

        Boxes must take it in one step, because every step projects their headings.
        """
        return from_sensor if self.model_to_sensor is None else from_sensor @ self.model_to_sensor

    def box_frame(self, asked: str | None) -> str | None:
        """Returns the frame for boxes: `asked`, or for several lidars by default the vehicle's."""
        return asked or ("base_link" if self.others else None)

    def model_to_boxes(self, asked: str | None) -> Transform | None:
        """Returns the transform that an engine applies to boxes, for `box_frame`'s answer.

        For "map" they stay in the model's frame, since a map's coordinates need float64.
        """
        if asked == "base_link" and self.to_vehicle is not None:
            return self.model_to(self.to_vehicle)
        return None if asked == "map" else self.model_to_sensor

    def as_dict(self) -> dict[str, Any]:
        """Returns it as JSON data, without the path of a camera's calibration, which may move."""
        left_out: Any = {"crop": {"camera_view"}, "release_0_1": True, "others": True}
        others = {"others": [other.as_dict() for other in self.others]} if self.others else {}
        return (
            _schema().dump_python(self, mode="json", exclude_none=True, exclude=left_out) | others
        )

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Setup":
        try:
            return _schema().validate_python(stored)
        except ValidationError as error:
            raise ConfigError(f"The run's set-up: {describe_problems(error)}") from None


@cache
def _schema() -> TypeAdapter[Setup]:
    return TypeAdapter(Setup)
