"""The cpu backend: each layer's own CPU implementation, in FP32."""

import os
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pointdet.backends import BuildOptions, Outputs
from pointdet.backends.engine import Engine
from pointdet.errors import InputError, LimitError, PrecisionError
from pointdet.graph.graph import Graph, Node
from pointdet.graph.kinds import Sites
from pointdet.graph.layer import outdates
from pointdet.host import compiled
from pointdet.model import Model, build_model
from pointdet.model.config import ModelConfig
from pointdet.passes import optimise
from pointdet.passes.tiling import tile_convolutions


def build(model: Model, options: BuildOptions) -> dict[str, NDArray]:
    """Returns an engine's arrays, which are just the weights. Code is compiled where it runs."""
    return dict(model.tensors)


def load(engine: Engine) -> "CpuRuntime":
    config = ModelConfig.checked(engine.header.config, "the engine's config")
    return CpuRuntime(optimise(build_model(config, engine.arrays).graph))


class CpuRuntime:
    """Runs a graph on the CPU. As a `reference` it calls each layer's `cpu`, not `prepare_cpu`."""

    def __init__(self, graph: Graph, reference: bool = False) -> None:
        self.graph = graph
        self._unclaimed: set[object] = set()  # a ticket for each frame that nobody has waited for
        self._nodes = graph.nodes if reference else tile_convolutions(graph)
        self.steps = [
            partial(node.layer.cpu, weights=node.weights)
            if reference or outdates(type(node.layer), "prepare_cpu")
            else node.layer.prepare_cpu(graph.input_specs(node), node.weights)
            for node in self._nodes
        ]
        weakref.finalize(self, compiled.free_memory)
        kinds = (spec.kind for spec in graph.specs.values())
        self._occupancies = {
            kind.ranks: kind.occupancy for kind in kinds if isinstance(kind, Sites)
        }
        # The tensors that are not needed after each node. Counts stay, for checks against limits.
        self._spent = defaultdict[Node, list[str]](list)
        last_readers = {tensor: node for node in self._nodes for tensor in node.inputs}
        for tensor, node in last_readers.items():
            if graph.specs[tensor].shape:
                self._spent[node].append(tensor)
        self._axes = {n: {graph.specs[name].rows for name in n.outputs} for n in self._nodes}

    @np.errstate(over="ignore", invalid="ignore")
    def evaluate(
        self,
        inputs: Mapping[str, NDArray],
        keep: Collection[str],
        seconds: dict[str, float] | None = None,
    ) -> Outputs:
        """Returns the tensors named in `keep`. Each layer's time is added to `seconds`."""
        tensors = dict(inputs)
        for node, step in zip(self._nodes, self.steps, strict=True):
            began = time.perf_counter()
            try:
                results = step([tensors[tensor] for tensor in node.inputs])
            except PrecisionError as error:
                raise PrecisionError(f"In layer {node.name!r}, {error}") from None
            if seconds is not None:
                seconds[node.name] = seconds.get(node.name, 0) + time.perf_counter() - began
            tensors.update(zip(node.outputs, results, strict=True))
            for rows in self._axes[node]:
                if rows and rows.limit and (count := int(tensors[rows.count])) > rows.limit:
                    raise LimitError(rows.refusal(count))
            for ranks in self._occupancies.keys() & node.outputs:
                if ranks in keep:  # Empty words' ranks are undefined, so they are shown as zeros.
                    tensors[ranks] = np.where(tensors[self._occupancies[ranks]], tensors[ranks], 0)
            for tensor in self._spent[node]:
                if tensor not in keep:
                    del tensors[tensor]
        return {tensor: tensors[tensor] for tensor in keep}

    def start(self, points: NDArray, thresholds: NDArray) -> Callable[[], Outputs]:
        """Runs a lone frame at once on all cores, and those that follow it side by side."""
        job = partial(self._outputs, frame(points, thresholds))
        wait: Callable[[], Outputs]
        if self._unclaimed and compiled.small_team_count() > 1:
            wait = compiled.small_teams(os.getpid()).submit(job).result
        else:
            wait = job().copy
        self._unclaimed.add(ticket := object())

        def finish() -> Outputs:
            self._unclaimed.discard(ticket)
            return wait()

        return finish

    def _outputs(self, inputs: Mapping[str, NDArray]) -> Outputs:
        tensors = self.evaluate(inputs, set(self.graph.outputs.values()))
        return {name: tensors[tensor] for name, tensor in self.graph.outputs.items()}

    def trace(self, points: NDArray, thresholds: NDArray) -> Outputs:
        return self.evaluate(frame(points, thresholds), self.graph.specs)

    def time_layers(self, points: NDArray, thresholds: NDArray) -> dict[str, float]:
        seconds: dict[str, float] = {}
        self.evaluate(frame(points, thresholds), (), seconds)
        return seconds

    def close(self) -> None:
        compiled.free_memory()


def frame(points: NDArray, thresholds: NDArray) -> dict[str, NDArray]:
    """Returns a graph's inputs for one cloud."""
    if not isinstance(points, np.ndarray):
        raise InputError("The points are on a GPU, but the backend is cpu. Copy them to the host.")
    data = compiled.empty(points.shape)
    with np.errstate(over="ignore"):
        data[:] = points
    size = np.array(len(points), np.int32)
    return {"point_data": data, "point_size": size, "score_threshold": thresholds}
