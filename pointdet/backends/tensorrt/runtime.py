"""Runs frames through a TensorRT plan."""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.backends import Outputs
from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.arena import Arena
from pointdet.backends.cuda.device_points import await_producer
from pointdet.backends.cuda.driver import Resources, context
from pointdet.backends.cuda.libcuda import cu
from pointdet.backends.cuda.program import LaunchPlan, Storage
from pointdet.backends.cuda.slot import overflow_message
from pointdet.backends.cuda.upload import Upload
from pointdet.backends.device_array import DeviceArray
from pointdet.backends.tensorrt.launches import bytes_of, sizes_of
from pointdet.backends.tensorrt.library import start_runtime, succeeded
from pointdet.backends.tensorrt.plan import EXCESS, OVERFLOW, Interface, SavedPlan
from pointdet.backends.tensorrt.plugin import registered_creators, this_platform
from pointdet.errors import EngineError, LimitError, PrecisionError
from pointdet.graph.tensors import trimmed

# Takes the address of each input and output, and returns what enqueues the plan on a stream.
Bind = Callable[[Mapping[str, int]], Callable[[int], None]]
_REBUILD = "Make a new engine with `pointdet build`."


class FrameSlot:
    """One frame's memory, stream, execution context and CUDA graph. Use it in the CUDA context."""

    def __init__(self, interface: Interface, bind: Bind) -> None:
        self._interface, tensors = interface, interface.tensors
        moved = [name for name in tensors if name not in interface.heads]
        buffers = [Storage(sizes_of(tensors[name]), tensors[name].dtype) for name in moved]
        indices = {name: index for index, name in enumerate(moved)}
        results = {name: name for name in moved if name not in interface.inputs}
        arena = Arena(LaunchPlan(buffers, [], indices, interface.inputs, results, {}), (), {})
        places = {name: arena.places[index] for name, index in indices.items()}

        self._resources = resources = Resources()
        self._stream, base = resources.stream(), resources.device_memory(arena.size)
        self.upload = Upload(resources, self._stream, base, [places[n] for n in interface.inputs])
        start, report = arena.downloaded.start, resources.pinned_memory(len(arena.downloaded))
        self._views = {name: places[name].view(report, start) for name in results}
        self._addresses = {name: base + place.offset for name, place in places.items()}
        self._addresses |= {
            n: resources.device_memory(bytes_of(tensors[n])) for n in interface.heads
        }
        self._enqueue = bind(self._addresses)
        self._download = partial(
            cu.cuMemcpyDtoHAsync, report.ctypes.data, base + start, len(report), self._stream
        )

        # TensorRT and the plugins allocate in their first run, which a capture forbids.
        cu.cuMemsetD8Async(base, 0, arena.size, self._stream)
        self._run()
        cu.cuStreamSynchronize(self._stream)
        self.graph = self._captured()

    def _run(self) -> None:
        self._enqueue(self._stream)
        self._download()

    def _captured(self) -> int | None:
        """Returns the plan as a CUDA graph, or None if one of its kernels cannot be captured."""
        mode = libcuda.CAPTURE_MODE_RELAXED  # Python may free at any time.
        cu.cuStreamBeginCapture(self._stream, mode)
        try:
            try:
                self._run()
            finally:
                graph = self._resources.own(cu.cuStreamEndCapture(self._stream), cu.cuGraphDestroy)
        except EngineError:
            return None
        return self._resources.own(cu.cuGraphInstantiateWithFlags(graph, 0), cu.cuGraphExecDestroy)

    def launch(self) -> None:
        if self.graph is None:
            self._run()
        else:
            cu.cuGraphLaunch(self.graph, self._stream)

    def outputs(self) -> Outputs:
        """Waits for the frame, and refuses it if it did not fit or overflowed."""
        cu.cuStreamSynchronize(self._stream)
        interface, views, counts = self._interface, self._views, {}
        for axis, excess in zip(interface.axes, views[EXCESS].tolist(), strict=True):
            counts[axis.rows.count] = axis.rows.capacity + excess
            if excess > 0:
                raise LimitError(axis.refusal(counts[axis.rows.count]))
        if interface.watched and views[OVERFLOW].any():
            first = np.flatnonzero(views[OVERFLOW])[0]
            raise PrecisionError(overflow_message(interface.watched[first]))
        return {
            name: trimmed(views[name], interface.tensors[name].shape, counts).copy()
            for name in interface.outputs
        }

    def head(self, name: str) -> NDArray:
        storage = self._interface.tensors[name]
        array = np.empty(sizes_of(storage), storage.dtype)
        cu.cuMemcpyDtoH(array.ctypes.data, self._addresses[name], array.nbytes)
        return array


class Held:
    """Holds a TensorRT object, and frees it in the CUDA context that made it."""

    def __init__(self, thing: Any) -> None:
        self._things = [thing]
        weakref.finalize(self, _free, self._things)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._things[0], name)


def _free(things: list[Any]) -> None:
    with context():
        things.clear()


def open_plan(trt: Any, plan: SavedPlan) -> "TensorRtRuntime":
    """Loads a plan. TensorRT's bindings keep its runtime alive for as long as its engine."""
    with context():
        runtime = start_runtime(trt)
        creators = registered_creators(trt).values()
        plan.platform.check(this_platform(trt, [creator.kind for creator in creators]))
        engine = succeeded(runtime.deserialize_cuda_engine(plan.data), "load the plan", _REBUILD)
    return TensorRtRuntime(plan.interface, partial(_bind, Held(engine)))


def _bind(engine: Held, addresses: Mapping[str, int]) -> Callable[[int], None]:
    advice = "Check with `nvidia-smi` that the GPU has free memory."
    execution = Held(succeeded(engine.create_execution_context(), "create a context", advice))
    for name, address in addresses.items():
        succeeded(execution.set_tensor_address(name, address), f"bind {name}", _REBUILD)
    return lambda stream: succeeded(execution.execute_async_v3(stream), "run the plan", advice)


class TensorRtRuntime:
    """Runs a plan. Each frame in flight has its own slot, and threads share the idle ones."""

    def __init__(self, interface: Interface, bind: Bind) -> None:
        self.interface, self._bind = interface, bind
        self._points = next(axis for axis in interface.axes if axis.rows.count == "point_size")
        self.idle: list[FrameSlot] = []
        self._lock = Lock()
        self._context = context()

    def start(self, points: NDArray | DeviceArray, thresholds: NDArray) -> Callable[[], Outputs]:
        if isinstance(points, DeviceArray):
            await_producer(points)
        return partial(self._finish, self._begin(points, thresholds), [])

    def trace(self, points: NDArray, thresholds: NDArray) -> Outputs:
        """Returns the outputs and the heads' maps, since TensorRT hides all other tensors."""
        found = self._finish(self._begin(points, thresholds), self.interface.heads)
        return {self.interface.outputs.get(name, name): array for name, array in found.items()}

    def close(self) -> None:
        """Drops the idle slots. Those of frames in flight are freed when they have finished."""
        with self._lock:
            self.idle.clear()

    def _begin(self, points: NDArray | DeviceArray, thresholds: NDArray) -> FrameSlot:
        if len(points) > self._points.rows.capacity:
            raise LimitError(self._points.refusal(len(points)))
        with self._context:
            with self._lock:
                slot = self.idle.pop() if self.idle else FrameSlot(self.interface, self._bind)
            slot.upload.send(points, thresholds)
            slot.launch()
            slot.upload.release_source()
        return slot

    def _finish(self, slot: FrameSlot, heads: list[str]) -> Outputs:
        try:
            with self._context:
                return slot.outputs() | {name: slot.head(name) for name in heads}
        finally:
            with self._lock:
                self.idle.append(slot)
