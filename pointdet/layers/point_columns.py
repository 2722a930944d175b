"""The columns that a point brings to an encoder's first layer, in any framework's order."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

Triple = Annotated[tuple[float, ...], Field(min_length=3, max_length=3)]  # x, y, z

# `extras` are a point's values after x, y and z. The offsets are from its pillar's mean and centre.
Feature = Literal["xyz", "z", "extras", "from_mean", "from_center", "from_center_xy", "distance"]


def width_of(feature: str, point_width: int) -> int:
    widths = {"z": 1, "extras": point_width - 3, "from_center_xy": 2, "distance": 1}
    return widths.get(feature, 3)


def selection(features: Sequence[Feature], point_width: int) -> NDArray[np.float32]:
    """Returns the matrix that picks `features` from xyz, extras, from_mean, from_center, distance.

    A weight times this matrix reads that standard order, so the kernels need no other.
    """
    starts = {"xyz": 0, "z": 2, "extras": 3, "from_mean": point_width, "distance": point_width + 6}
    columns = [
        starts.get(name, point_width + 3) + step
        for name in features
        for step in range(width_of(name, point_width))
    ]
    return np.eye(point_width + 7, dtype=np.float32)[columns]
