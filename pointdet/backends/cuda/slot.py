"""A slot holds what one frame in flight needs: an arena, pinned buffers, a stream and a graph."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pointdet.backends import Outputs
from pointdet.backends.cuda.arena import Arena, Placed
from pointdet.backends.cuda.driver import Resources
from pointdet.backends.cuda.launcher import BoundLaunch, LoadedProgram, instantiate
from pointdet.backends.cuda.libcuda import cu
from pointdet.errors import PrecisionError
from pointdet.graph.tensors import trimmed

# Among other frames, a frame's convolutions take a quarter of the multiprocessors. Each then has
# four times the rows for the same fixed cost, much as if four frames were batched.
SHARERS = 4


class Uploader(Protocol):
    """Brings a frame's inputs to the start of an arena: an `Upload` or a `TableUpload`."""

    @property
    def point_size(self) -> NDArray | None:
        """The number of points last sent, if that is one of the inputs."""

    def send(self, frame: Any, thresholds: NDArray, /) -> None: ...

    def release_source(self) -> None: ...

    def recall(self) -> tuple[Any, NDArray]: ...


# Takes a stream, the arena's address and the inputs' places.
MakeUpload = Callable[[Resources, int, int, Sequence[Placed]], Uploader]


class FrameSlot:
    """Runs one frame at a time, at fixed capacities. Its methods need the context to be current."""

    def __init__(self, program: LoadedProgram, arena: Arena, upload: MakeUpload) -> None:
        plan = arena.plan
        self.program, self.arena, self.capacities = program, arena, arena.capacities
        self.resources = Resources()
        self.stream = self.resources.stream()
        self.base = base = self.resources.device_memory(arena.size)
        places = {name: arena.places[index] for name, index in plan.tensors.items()}
        self.upload = upload(self.resources, self.stream, base, [places[n] for n in plan.inputs])

        start = arena.downloaded.start
        report = self.resources.pinned_memory(len(arena.downloaded))
        views = {
            name: p.view(report, start)
            for name, p in places.items()
            if p.offset in arena.downloaded
        }
        if self.upload.point_size is not None:
            views["point_size"] = self.upload.point_size
        self._counts = {name: views[name] for name in plan.variable_axes if name in views}
        self._any_flag = report[arena.flags.start - start : arena.flags.stop - start]
        self._flags = [
            (layer, arena.places[i].view(report, start)) for i, layer in plan.flags.items()
        ]
        outputs = {name: name for name in plan.tensors} if arena.keep_all else plan.outputs
        self._outputs = [
            (name, views[tensor], plan.buffers[plan.tensors[tensor]].shape)
            for name, tensor in outputs.items()
        ]

        self._download = report.ctypes.data, base + start, len(report)
        self._done = self.resources.event()
        self._clear()

    def launch(self, whole_gpu: bool = True) -> None:
        """Launches the frame last sent. Without `whole_gpu`, it leaves room for other frames."""
        cu.cuGraphLaunch(self._whole_graph if whole_gpu else self._sharing_graph, self.stream)
        self._mark_end()

    @cached_property
    def _whole_graph(self) -> int:
        return self._instantiate(self._bound(), overlap=True)

    @cached_property
    def _sharing_graph(self) -> int:
        """The graph for a busy GPU, where a kernel that started early would only block others."""
        return self._instantiate(self._bound(SHARERS), overlap=False)

    def _bound(self, sharers: int = 1) -> list[BoundLaunch]:
        addresses = {index: self.base + place.offset for index, place in self.arena.places.items()}
        bind, launches = self.program.bind, self.arena.plan.launches
        return [bind(launch, addresses, self.capacities, sharers) for launch in launches]

    def _instantiate(self, launches: Sequence[BoundLaunch], overlap: bool) -> int:
        return instantiate(self.resources, launches, self.arena.plan, self._download, overlap)

    def _mark_end(self) -> None:
        """Marks the frame's end, and then zeroes buffers for the next one, with nobody waiting."""
        cu.cuEventRecord(self._done, self.stream)
        self._clear()

    def _clear(self) -> None:
        zeroed = self.arena.zeroed
        cu.cuMemsetD8Async(self.base + zeroed.start, 0, len(zeroed), self.stream)

    def time_layers(self) -> dict[str, float]:
        """Returns each layer's seconds on the frame last sent, with no two launches at once."""
        resources = Resources()
        steps = zip(self.arena.plan.launches, self._bound(), strict=True)
        layers = [(name, [*group]) for name, group in groupby(steps, lambda step: step[0].layer)]
        events = [resources.event(timed=True) for _ in range(len(layers) + 1)]
        for _ in range(8):  # Keeps the GPU busy meanwhile, so that it never waits for Python.
            self.launch()
        cu.cuEventRecord(events[0], self.stream)
        for (_, group), event in zip(layers, events[1:], strict=True):
            for _, launch in group:
                launch.run(self.stream)
            cu.cuEventRecord(event, self.stream)
        self._mark_end()
        self.wait()
        seconds: defaultdict[str, float] = defaultdict(float)
        for (name, _), pair in zip(layers, pairwise(events), strict=True):
            seconds[name] += cu.cuEventElapsedTime(*pair) / 1e3
        return seconds

    def wait(self) -> dict[str, int]:
        """Waits for the frame, and returns the rows that it needs on each downloaded axis."""
        cu.cuEventSynchronize(self._done)
        return {name: int(view) for name, view in self._counts.items()}

    def outputs(self, counts: Mapping[str, int]) -> Outputs:
        return {
            name: (trimmed(view, shape, counts) if shape else view).copy()
            for name, view, shape in self._outputs
        }

    def check_overflow(self) -> None:
        if np.count_nonzero(self._any_flag):
            layer = next(layer for layer, flag in self._flags if flag)
            raise PrecisionError(overflow_message(layer))


def overflow_message(layer: str) -> str:
    return (
        f"Values overflowed in layer {layer!r} (FP16 holds up to 65504). Check the scale of the "
        "points and their intensity, or use --precision fp32."
    )
