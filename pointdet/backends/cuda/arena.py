"""Places a plan's buffers in one allocation, so that a frame needs few copies and one memset.

    | inputs | overflow flags | counts | outputs | other zeroed buffers | intermediates |
    |-upload-|------------download---------------|
             |--------------------------zeroed--------------------------|

A buffer that belongs to several regions lies in the first. Intermediates share memory wherever the
order of the launches keeps their uses apart.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cuda.program import Launch, LaunchPlan, Storage
from pointdet.errors import LimitError
from pointdet.graph.tensors import MAX_ELEMENTS, resolve

ALIGNMENT = 256


@dataclass(frozen=True)
class Placed:
    """A buffer's place in the arena, with its shape at the arena's capacities."""

    offset: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * np.dtype(self.dtype).itemsize

    def view(self, memory: NDArray[np.uint8], start: int = 0) -> NDArray:
        """Returns this buffer as an array in `memory`, a host copy of the arena from `start` on."""
        return memory[self.offset - start : self.end - start].view(self.dtype).reshape(self.shape)


def align(offset: int, alignment: int = ALIGNMENT) -> int:
    return -(-offset // alignment) * alignment


class Arena:
    """The offset of each of a plan's buffers, but its constants, at the given capacities.

    With `keep_all`, every tensor is downloaded, so none shares storage.
    """

    def __init__(
        self,
        plan: LaunchPlan,
        constants: Collection[int],
        capacities: Mapping[str, int],
        keep_all: bool = False,
    ) -> None:
        self.plan, self.capacities, self.keep_all = plan, capacities, keep_all
        self.places: dict[int, Placed] = {}
        self.size = 0
        wanted = list(plan.tensors if keep_all else plan.outputs.values())

        # The points go last, so that one copy brings the small inputs and the points in use.
        inputs = self._region(plan.tensors[name] for name in reversed(plan.inputs))
        self.flags = self._region(plan.flags, alignment=16)
        self._region((plan.tensors[name] for name in self._counts(wanted)), alignment=16)
        outputs = self._region(plan.tensors[name] for name in wanted)
        zeroed = self._region(index for index, buffer in enumerate(plan.buffers) if buffer.zeroed)
        self._share(
            [i for i in range(len(plan.buffers)) if i not in self.places and i not in constants]
        )

        first_wanted = inputs if set(wanted) & set(plan.inputs) else self.flags
        self.downloaded = range(first_wanted.start, outputs.stop)
        self.zeroed = range(self.flags.start, zeroed.stop)

    def _counts(self, wanted: Iterable[str]) -> list[str]:
        """Returns the counts that the host reads: of axes that can grow, and of wanted rows."""
        plan, axes = self.plan, self.plan.variable_axes
        counts = [name for name, rows in axes.items() if rows.limit]
        for name in wanted:
            shape = plan.buffers[plan.tensors[name]].shape
            counts += [rows.count for rows in axes.values() if rows in shape]
        return counts

    def _place(self, storage: Storage, offset: int) -> Placed:
        shape = tuple(resolve(size, self.capacities) for size in storage.shape)
        if prod(shape) > MAX_ELEMENTS:
            raise LimitError(
                f"The frame needs a buffer of shape {shape}; the limit is {MAX_ELEMENTS:,} values. "
                "Crop or thin the cloud."
            )
        return Placed(offset, shape, storage.dtype)

    def _region(self, buffers: Iterable[int], alignment: int = ALIGNMENT) -> range:
        """Appends the buffers that have no place yet, and returns the bytes that they take."""
        start = self.size
        for index in buffers:
            if index not in self.places:
                self.places[index] = self._place(self.plan.buffers[index], self.size)
                self.size = align(self.places[index].end, alignment)
        self.size = align(self.size)
        return range(start, self.size)

    def _share(self, buffers: list[int]) -> None:
        """Places buffers, largest first, at the lowest offset that is free while they are alive."""
        base, done = self.size, list[int]()
        lives = _lifetimes(self.plan.launches, buffers)
        lengths = {index: self._place(self.plan.buffers[index], 0).end for index in buffers}
        for index in sorted(buffers, key=lambda index: -lengths[index]):
            taken = [self.places[other] for other in done if lives[index].overlaps(lives[other])]
            offset = _first_gap(taken, base, lengths[index])
            self.places[index] = self._place(self.plan.buffers[index], offset)
            self.size = max(self.size, align(self.places[index].end))
            done.append(index)


@dataclass
class Lifetime:
    """When a buffer is in use. Launches may run side by side, so this is not an interval."""

    users: set[int]  # the launches that read or write the buffer
    before: set[int]  # those sure to have finished before any user starts

    def overlaps(self, other: "Lifetime") -> bool:
        return not (self.users <= other.before or other.users <= self.before)


def _lifetimes(launches: Sequence[Launch], buffers: Iterable[int]) -> dict[int, Lifetime]:
    lives = {index: Lifetime(set(), set(range(len(launches)))) for index in buffers}
    ancestors: list[set[int]] = []  # for each launch, all that it waits for, directly or not
    for number, launch in enumerate(launches):
        ancestors.append(set(launch.after).union(*(ancestors[earlier] for earlier in launch.after)))
        for index in lives.keys() & launch.buffers:
            lives[index].users.add(number)
            lives[index].before &= ancestors[number]
    return lives


def _first_gap(taken: Iterable[Placed], start: int, length: int) -> int:
    """Returns the lowest offset from `start` on where `length` bytes touch nothing in `taken`."""
    for place in sorted(taken, key=lambda place: place.offset):
        if start + length <= place.offset:
            break
        start = max(start, align(place.end))
    return start
