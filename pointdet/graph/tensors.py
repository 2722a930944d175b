"""Tensor types. Shapes describe one frame: backends add the batch axis in front."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from numpy.typing import NDArray

from pointdet.graph.kinds import Kind

Precision = Literal["fp16", "fp32"]
DType = Literal["float", "float32", "int32"]  # "float" follows the engine's precision

# Kernels index with 32 bits.
MAX_ELEMENTS = 2**31 - 1
MAX_POINTS = 1 << 24  # in one cloud


@dataclass(frozen=True)
class Rows:
    """An axis whose length changes from frame to frame.

    The int32 tensor named `count` holds the length that the frame needs. It may exceed the
    buffer's capacity, so kernels clamp it. The frame is then run again with a larger capacity,
    up to `limit`.
    """

    count: str
    capacity: int
    limit: int = 0  # 0: the count cannot exceed the capacity

    def refusal(self, needed: int) -> str:
        return (
            f"The frame needs {needed:,} rows for {self.count}; the limit is {self.limit:,}. "
            "Crop or thin the cloud."
        )


@dataclass(frozen=True)
class Scaled:
    """A size that follows a variable axis at run time: ceil(its capacity * times / per)."""

    rows: Rows
    times: int = 1
    per: int = 1


Dim = int | Rows
Size = int | Rows | Scaled


def product(sizes: Iterable[Size]) -> int | Scaled:
    factor, variable = 1, None
    for size in sizes:
        if isinstance(size, int):
            factor *= size
        elif variable is None:
            variable = Scaled(size) if isinstance(size, Rows) else size
        else:
            raise ValueError("A shape may have only one variable axis.")
    return factor if variable is None else replace(variable, times=variable.times * factor)


def ceil_div(size: Size, divisor: int) -> int | Scaled:
    total = product([size])
    if isinstance(total, int):
        return -(-total // divisor)
    return replace(total, per=total.per * divisor)


def resolve(size: Size, capacities: Mapping[str, int] | None = None) -> int:
    """Returns `size` as a number, at the given capacities or else at the starting ones."""
    total = product([size])
    if isinstance(total, int):
        return total
    capacity = (capacities or {}).get(total.rows.count, total.rows.capacity)
    return -(-capacity * total.times // total.per)


def power_of_two(number: int) -> int:
    """Returns the smallest power of two that is at least `number`, as a Triton block needs."""
    return 1 << max(number - 1, 0).bit_length()


def numpy_type(dtype: DType, precision: Precision) -> str:
    if dtype != "float":
        return dtype
    return "float16" if precision == "fp16" else "float32"


@dataclass(frozen=True)
class Spec:
    """A tensor's type. A dense map is (channels, height, width), and features (Rows, channels)."""

    shape: tuple[Dim, ...]
    dtype: DType = "float"
    # The graph sets both as it takes a layer's outputs. It keeps a kind that the layer states.
    kind: Kind | None = field(default=None, compare=False)
    name: str = field(default="", compare=False)

    @property
    def rows(self) -> Rows | None:
        return next((dim for dim in self.shape if isinstance(dim, Rows)), None)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape at the starting capacity."""
        return tuple(resolve(dim) for dim in self.shape)

    @property
    def is_map(self) -> bool:
        return len(self.shape) == 3 and not self.rows and self.dtype != "int32"

    @property
    def cells(self) -> int:
        """Height times width for a map, and otherwise 0."""
        return self.sizes[1] * self.sizes[2] if self.is_map else 0

    @property
    def channel_axis(self) -> int:
        return len(self.shape) - 1 if self.rows else 0

    @property
    def channels(self) -> int:
        return self.sizes[self.channel_axis]

    def __str__(self) -> str:
        return f"({', '.join('rows' if isinstance(d, Rows) else str(d) for d in self.shape)})"


def trimmed(array: NDArray, shape: tuple[Size, ...], counts: Mapping[str, int]) -> NDArray:
    """Returns the part of a capacity-sized array that the frame filled."""
    return array[(*(slice(counts[d.count] if isinstance(d, Rows) else None) for d in shape), ...)]
