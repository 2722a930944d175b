"""A loaded cuda engine, which runs each frame on a slot from a pool."""

from collections.abc import Callable, Mapping
from functools import partial
from threading import Lock
from typing import Any
from weakref import WeakSet

from numpy.typing import NDArray

from pointdet.backends import Outputs
from pointdet.backends.cuda.arena import Arena
from pointdet.backends.cuda.device_points import await_producer
from pointdet.backends.cuda.driver import context
from pointdet.backends.cuda.frames import FramePlans
from pointdet.backends.cuda.frames.upload import SweepUpload, TableUpload
from pointdet.backends.cuda.launcher import LoadedProgram
from pointdet.backends.cuda.program import LaunchPlan, Program
from pointdet.backends.cuda.slot import FrameSlot, MakeUpload
from pointdet.backends.cuda.upload import Upload
from pointdet.backends.device_array import DeviceArray
from pointdet.errors import LimitError
from pointdet.frames import FrameInput
from pointdet.specs import MAX_SWEEPS

HEADROOM = 1.25  # A buffer that must grow gets this many times the rows that the frame needs.
FEW_FRAMES = 3  # With up to so many in flight, each frame is quickest on the whole GPU.


class CudaRuntime:
    """Runs the model on clouds of points."""

    def __init__(self, program: Program) -> None:
        self.program = LoadedProgram(program)
        self.slots = SlotPool(self.program, program.plan, Upload)

    def start(self, points: NDArray | DeviceArray, thresholds: NDArray) -> Callable[[], Outputs]:
        if isinstance(points, DeviceArray):
            await_producer(points)
        return self.slots.start(points, thresholds, len(points))

    def trace(self, points: NDArray, thresholds: NDArray) -> Outputs:
        with context():
            slot, _ = self.slots.wait(self.slots.launch(points, thresholds, len(points)))
            slot = self.slots.new_slot(slot.capacities, keep_all=True)
            slot.upload.send(points, thresholds)
            slot.launch()
            return slot.outputs(slot.wait())

    def time_layers(self, points: NDArray, thresholds: NDArray) -> dict[str, float]:
        with context():
            slot, _ = self.slots.wait(self.slots.launch(points, thresholds, len(points)))
            seconds = slot.time_layers()
        self.slots.release(slot)
        return seconds

    def close(self) -> None:
        """Drops the idle slots. Those of frames in flight are freed when they have finished."""
        self.slots.close()


class CudaFrameRuntime(CudaRuntime):
    """A runtime that also takes frames as records, and applies their set-ups on the GPU."""

    def __init__(self, program: Program, plans: FramePlans) -> None:
        super().__init__(program)
        self._plans, self._lock = plans, Lock()
        self._frame_slots: dict[int, SlotPool] = {}  # by the number of passes
        self.upload = SweepUpload()
        self.pinned_memory = self.upload.pinned.empty

    def can_apply(self, frame: FrameInput) -> bool:
        if frame.setup.release_0_1 or len(frame.sweeps) > MAX_SWEEPS:
            return False
        return self._plans.merge_lidars or all(frame.ages)

    def start_frame(self, frame: FrameInput, thresholds: NDArray) -> Callable[[], Outputs]:
        passes = frame.setup.passes
        with self._lock:
            if passes not in self._frame_slots:
                upload = partial(TableUpload, self.upload)
                self._frame_slots[passes] = SlotPool(self.program, self._plans[passes], upload)
            slots = self._frame_slots[passes]
        return partial(_frame_outputs, slots.start(frame, thresholds), frame)

    def close(self) -> None:
        super().close()
        with self._lock:
            self._frame_slots.clear()


def _frame_outputs(finish: Callable[[], Outputs], held: FrameInput) -> Outputs:
    """Waits for a frame. Holding its input until then keeps its sweeps on the device."""
    outputs = finish()
    # `silent_num` counts the points at (0, 0, 0), which drivers write for a beam with no echo.
    outputs["dropped_point_num"] = outputs.get("dropped_point_num", 0) + outputs["silent_num"]
    return outputs


class SlotPool:
    """Runs one launch plan's frames, and grows the buffers when a frame needs it.

    Each frame in flight has a slot to itself, so threads share only the list of idle ones.
    """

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
        """Starts a cloud or a `FrameInput`, on a slot with room for at least `points` points."""
        with self._context:
            return partial(self._finish, self.launch(frame, thresholds, points))

    def launch(
        self, frame: Any, thresholds: NDArray, points: int, needs: Mapping[str, int] | None = None
    ) -> FrameSlot:
        """Launches a frame on a free slot. `needs` are the counts of a run that did not fit."""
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
            whole_gpu = len(self._slots) - len(self.idle) <= FEW_FRAMES
        slot.upload.send(frame, thresholds)
        slot.launch(whole_gpu)
        slot.upload.release_source()
        return slot

    def new_slot(self, capacities: Mapping[str, int], keep_all: bool = False) -> FrameSlot:
        arena = self._arena
        if not arena or (arena.capacities, arena.keep_all) != (capacities, keep_all):
            self._arena = arena = Arena(self._plan, self._program.constants, capacities, keep_all)
        return FrameSlot(self._program, arena, self._upload)

    def wait(self, slot: FrameSlot) -> tuple[FrameSlot, dict[str, int]]:
        """Waits for a frame, running it again until it fits. Returns its slot and its counts."""
        while True:
            counts = slot.wait()
            if all(count <= slot.capacities[name] for name, count in counts.items()):
                return slot, counts
            frame, thresholds = slot.upload.recall()
            slot.resources.free()
            slot = self.launch(frame, thresholds, 0, counts)

    def release(self, slot: FrameSlot) -> None:
        with self._lock:
            if slot.capacities == self._capacities:
                self.idle.append(slot)

    def close(self) -> None:
        with self._lock:
            self.idle.clear()

    def _grown(self, needs: Mapping[str, int]) -> dict[str, int]:
        """Returns capacities that meet `needs`: the present object, if it does so already."""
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
            slot, counts = self.wait(slot)
        try:
            slot.check_overflow()
            return slot.outputs(counts)
        finally:
            self.release(slot)
