"""Runs one plan's frames on slots, and grows the buffers when a frame needs it."""

from collections.abc import Callable, Mapping
from functools import partial
from threading import Lock
from typing import Any
from weakref import WeakSet

from numpy.typing import NDArray

from pointdet.backends import Outputs
from pointdet.backends.cuda.arena import Arena
from pointdet.backends.cuda.driver import context
from pointdet.backends.cuda.launcher import LoadedProgram
from pointdet.backends.cuda.program import LaunchPlan
from pointdet.backends.cuda.slot import FrameSlot, MakeUpload
from pointdet.errors import LimitError

HEADROOM = 1.25
FEW_FRAMES = 3  # in flight; up to here, each is quickest with the whole GPU


class Lanes:
    """Each frame in flight has a slot to itself, so threads share only the list of idle ones."""

    def __init__(self, program: LoadedProgram, plan: LaunchPlan, upload: MakeUpload) -> None:
        self._program, self._plan, self._upload = program, plan, upload
        self._axes = plan.variable_axes
        self._capacities = {name: rows.capacity for name, rows in self._axes.items()}
        self._arena: Arena | None = None  # the latest
        self.idle: list[FrameSlot] = []
        self._slots: WeakSet[FrameSlot] = WeakSet()  # idle or not
        self._lock = Lock()
        self._context = context()

    def start(self, frame: Any, thresholds: NDArray, points: int = 0) -> Callable[[], Outputs]:
        """`frame` is what the upload sends, and `points` how many that needs room for."""
        with self._context:
            return partial(self._finish, self.begin(frame, thresholds, points))

    def begin(
        self, frame: Any, thresholds: NDArray, points: int, needs: Mapping[str, int] | None = None
    ) -> FrameSlot:
        with self._lock:
            capacities = self._capacities
            if needs or points > capacities["point_size"]:
                capacities = self._grown({"point_size": points, **(needs or {})})
            if capacities is not self._capacities:
                self.idle.clear()
            slot = self.idle.pop() if self.idle else None
            if slot is None:
                slot = self.new_slot(capacities)
                self._capacities = capacities  # Only now: a refused frame must not spoil the next.
                self._slots.add(slot)
            alone = len(self._slots) - len(self.idle) <= FEW_FRAMES
        slot.upload.send(frame, thresholds)
        slot.launch(alone)
        slot.upload.release_source()
        return slot

    def new_slot(self, capacities: Mapping[str, int], keep_all: bool = False) -> FrameSlot:
        arena = self._arena
        if not arena or (arena.capacities, arena.keep_all) != (capacities, keep_all):
            self._arena = arena = Arena(self._plan, self._program.constants, capacities, keep_all)
        return FrameSlot(self._program, arena, self._upload)

    def settle(self, slot: FrameSlot) -> tuple[FrameSlot, dict[str, int]]:
        """Wait for the frame, and run it again until it fits."""
        while True:
            counts = slot.wait()
            if all(count <= slot.capacities[name] for name, count in counts.items()):
                return slot, counts
            frame, thresholds = slot.upload.recall()
            slot.resources.free()
            slot = self.begin(frame, thresholds, 0, counts)

    def release(self, slot: FrameSlot) -> None:
        with self._lock:
            if slot.capacities == self._capacities:
                self.idle.append(slot)

    def close(self) -> None:
        with self._lock:
            self.idle.clear()

    def _grown(self, needs: Mapping[str, int]) -> dict[str, int]:
        """The same object, if another frame in flight has grown them enough."""
        capacities = self._capacities
        for name, needed in needs.items():
            if needed > capacities[name]:
                rows = self._axes[name]
                if needed > rows.limit:
                    raise LimitError(rows.refusal(needed))
                capacities = capacities | {name: min(int(needed * HEADROOM), rows.limit)}
        return capacities

    def _finish(self, slot: FrameSlot) -> Outputs:
        with self._context:
            slot, counts = self.settle(slot)
        try:
            slot.check_overflow()
            return slot.outputs(counts)
        finally:
            self.release(slot)
