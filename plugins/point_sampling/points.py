"""Lists of points, and distances between them that are the same on the CPU and the GPU."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError
from pointdet.graph import Rows, Spec
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Value

MAX_COLUMNS = 64
FAR = 1e10  # a point's squared distance from the samples, before there are any


def points_of(spec: Spec) -> Rows:
    """Checks that a tensor is float32 rows that start with x, y and z. Returns its row axis."""
    rows = spec.shape[0] if len(spec.shape) == 2 else None
    if not isinstance(rows, Rows) or spec.dtype != "float32" or spec.sizes[1] < 3:
        raise ConfigError(
            f"its input {spec.name!r} is {spec.dtype} {spec}; expected points, which are float32 "
            "rows that start with x, y and z."
        )
    if spec.sizes[1] > MAX_COLUMNS:
        raise ConfigError(f"its points have {spec.sizes[1]} columns; the limit is {MAX_COLUMNS}.")
    return rows


def in_vectors(points: NDArray) -> NDArray[np.float32]:
    """Returns x, y and z as three rows, padded with NaN to a whole number of SIMD vectors."""
    lanes = compiled.lanes()
    axes = np.full((3, -(-len(points) // lanes) * lanes), np.nan, np.float32)
    axes[:, : len(points)] = points[:, :3].T
    return axes


def squared_distances(axes: Array, first: Value, place: Sequence[Value]) -> Value:
    """Returns the squared distances from `place` to one vector of `in_vectors`, in a CPU kernel.

    It rounds as the GPU's `squared_length` does, since a last bit can decide a choice.
    """
    x, y, z = (axes[axis].vector(first, compiled.lanes()) - place[axis] for axis in range(3))
    return cl.fma(z, z, cl.fma(x, x, y * y))
