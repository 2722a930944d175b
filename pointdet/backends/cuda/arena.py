"""Places a plan's buffers in one allocation: uploads, downloads, zeroed buffers, then the rest."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cuda.program import Plan, Storage
from pointdet.errors import LimitError
from pointdet.graph.tensors import MAX_ELEMENTS, resolve

ALIGNMENT = 256


@dataclass(frozen=True)
class Placed:
    offset: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * np.dtype(self.dtype).itemsize

    def view(self, memory: NDArray[np.uint8], start: int = 0) -> NDArray:
        """This buffer within a host copy of the arena that begins at `start`."""
        return memory[self.offset - start : self.end - start].view(self.dtype).reshape(self.shape)


def align(offset: int, alignment: int = ALIGNMENT) -> int:
    return -(-offset // alignment) * alignment


class Arena:
    """With `keep_all`, every tensor is downloaded, so none shares storage."""

    def __init__(
        self,
        plan: Plan,
        constants: Collection[int],
        capacities: Mapping[str, int],
        keep_all: bool = False,
    ) -> None:
        self._plan, self._capacities = plan, capacities
        self.places: dict[int, Placed] = {}
        self.size = 0
        # The points go last, so that one copy brings the small inputs and the points in use.
        self._append(plan.tensors[name] for name in reversed(plan.inputs))
        start = self.size
        self._append(plan.flags, alignment=16)
        self.flags = range(start, self.size)
        counts = [name for name, rows in plan.variable_axes.items() if rows.limit]
        wanted = list(plan.tensors if keep_all else plan.outputs.values())
        for name in list(wanted):
            shape = plan.buffers[plan.tensors[name]].shape
            counts += [dim.count for dim in plan.variable_axes.values() if dim in shape]
        self._append((plan.tensors[name] for name in counts), alignment=16)
        self._append(plan.tensors[name] for name in wanted)
        self.downloaded = range(0 if set(wanted) & set(plan.inputs) else start, self.size)
        self._append(index for index, buffer in enumerate(plan.buffers) if buffer.zeroed)
        self.zeroed = range(start, self.size)
        self._share(
            [i for i in range(len(plan.buffers)) if i not in self.places and i not in constants]
        )

    def _place(self, storage: Storage, offset: int) -> Placed:
        shape = tuple(resolve(size, self._capacities) for size in storage.shape)
        if prod(shape) > MAX_ELEMENTS:
            raise LimitError(
                f"The frame needs a buffer of shape {shape}; the limit is {MAX_ELEMENTS:,} values. "
                "Crop or thin the cloud."
            )
        return Placed(offset, shape, storage.dtype)

    def _append(self, buffers: Iterable[int], alignment: int = ALIGNMENT) -> None:
        for index in buffers:
            if index not in self.places:
                self.places[index] = self._place(self._plan.buffers[index], self.size)
                self.size = align(self.places[index].end, alignment)
        self.size = align(self.size)

    def _share(self, buffers: list[int]) -> None:
        """Largest first, each at the lowest offset that no buffer alive at the same time has."""
        users = dict.fromkeys(buffers, 0)  # launches, as bits
        before = dict.fromkeys(buffers, -1)  # launches that finish before all its users start
        ancestors: list[int] = []
        for number, launch in enumerate(self._plan.launches):
            ancestors.append(0)
            for earlier in launch.after:
                ancestors[-1] |= ancestors[earlier] | 1 << earlier
            for index in users.keys() & launch.buffers:
                users[index] |= 1 << number
                before[index] &= ancestors[-1]

        base, done = self.size, list[int]()
        lengths = {index: self._place(self._plan.buffers[index], 0).end for index in buffers}
        for index in sorted(buffers, key=lambda index: -lengths[index]):
            rivals = [o for o in done if users[o] & ~before[index] and users[index] & ~before[o]]
            offset = base
            for rival in sorted((self.places[other] for other in rivals), key=lambda p: p.offset):
                if offset + lengths[index] <= rival.offset:
                    break
                offset = max(offset, align(rival.end))
            self.places[index] = self._place(self._plan.buffers[index], offset)
            self.size = max(self.size, align(self.places[index].end))
            done.append(index)
