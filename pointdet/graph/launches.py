"""How a layer describes its GPU work. Backends record these calls once, at build time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from pointdet.graph.tensors import Rows, Size, ceil_div, product, resolve

T = TypeVar("T")
MULTIPROCESSORS = "@multiprocessors"
FEWEST_MULTIPROCESSORS = 16  # A kernel may count on this many programs, to divide its columns.


@dataclass(frozen=True)
class Buffer:
    """One frame's contiguous device array, aligned to 16 bytes. A kernel receives its pointer."""

    index: int
    shape: tuple[Size, ...]
    dtype: str  # a NumPy name
    writable: bool = True
    count: "Buffer | None" = None  # the rows in use, where the backend can supply it

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape at the starting capacity. Pass `shape`'s entries to kernels, not these."""
        return tuple(resolve(dim) for dim in self.shape)

    @property
    def read_only(self) -> "Buffer":
        """Tells the scheduler that other readers need not wait for this launch."""
        return replace(self, writable=False)


Argument = Buffer | Size | float | None | tuple[Buffer | Size, ...]


@dataclass(frozen=True)
class Target:
    """The GPU that kernels are compiled for."""

    arch: int  # 90 for sm_90
    multiprocessors: int
    shared_memory: int  # bytes that one block may use

    @property
    def one_program_each(self) -> Rows:
        """A grid that follows the GPU on which the engine is loaded, and is at least 16."""
        return Rows(MULTIPROCESSORS, self.multiprocessors)

    def programs(self, size: Size, block: int, each: int = 8) -> int:
        """A grid for a kernel that loops over blocks: at most `each` to a multiprocessor.

        A grid sized by the capacity would start programs that find no rows, at 1 us a thousand.
        """
        blocks = ceil_div(size, block)
        if not isinstance(blocks, int):
            blocks = resolve(blocks, {blocks.rows.count: blocks.rows.limit or blocks.rows.capacity})
        return min(blocks, each * self.multiprocessors)


class Gpu(Protocol):
    target: Target
    sample: int  # the frame's index in its batch

    def launch(
        self,
        kernel: Any,
        grid: Size | Sequence[Size],
        /,
        *arguments: Argument,
        warps: int = 4,
        stages: int = 2,
        registers: int | None = None,
        **named: Any,
    ) -> None:
        """Runs a `triton.jit` or `gluon.jit` kernel, with at most `registers` for each thread.

        Arguments bind to its parameters as in a Python call, by name or by position. The
        `tl.constexpr` ones are compiled in, and `OVERLAP` is left for the backend to set.
        """

    def scratch(self, shape: Sequence[Size], dtype: str) -> Buffer:
        """Returns memory with undefined contents, which lasts while this layer runs."""

    def zeroed(self, buffer: Buffer) -> Buffer:
        """Makes an output or scratch buffer hold zeros when the layer starts, and returns it."""

    def constant(self, array: NDArray) -> Buffer:
        """Stores an array in the engine, and returns its buffer."""

    def choose(self, candidates: Sequence[T]) -> T:
        """Returns the first of several ways to do a layer, or the one that tuning found quickest.

        All the ways must give the same bits. A layer may call this once.
        """

    def overflow_flag(self) -> Buffer:
        """Returns an int32 of 0. If a kernel sets it, the frame is refused in this layer's name."""


def padded(gpu: Gpu, array: NDArray, *shape: int, dtype: str = "float32") -> Buffer:
    """Returns a constant of `shape`, with `array` in its corner and zeros elsewhere."""
    margins = [(0, size - used) for size, used in zip(shape, array.shape, strict=True)]
    return gpu.constant(np.pad(array, margins).astype(dtype))
