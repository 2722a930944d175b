"""The cpu backend: each layer's own CPU implementation, in FP32."""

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
from pointdet.graph.graph import Graph
from pointdet.graph.layer import outdates
from pointdet.host import compiled
from pointdet.model import Model, build_model
from pointdet.model.config import ModelConfig
from pointdet.passes import optimise
from pointdet.passes.tiling import tile_convolutions


def build(model: Model, options: BuildOptions) -> dict[str, NDArray]:
    """There is nothing to compile, so the engine holds the weights beside its config."""
    return dict(model.tensors)


def load(engine: Engine) -> "CpuRuntime":
    config = ModelConfig.checked(engine.header.config, "the engine's config")
    return CpuRuntime(optimise(build_model(config, engine.arrays).graph))


class CpuRuntime:
    """Runs a graph. As a `reference` it takes each layer's plain `cpu` method, never a faster one."""

    def __init__(self, graph: Graph, reference: bool = False) -> None:
        self.graph = graph
        self._nodes = graph.nodes if reference else tile_convolutions(graph)
        self.steps = [
            partial(node.layer.cpu, weights=node.weights)
            if reference or outdates(type(node.layer), "prepare_cpu")
            else node.layer.prepare_cpu(graph.input_specs(node), node.weights)
            for node in self._nodes
        ]
        weakref.finalize(self, compiled.free_memory)
        last_readers = {tensor: node for node in self._nodes for tensor in node.inputs}
        # For each node: the tensors that are not needed after it, and its rows that have a limit.
        self._spent, self._limited = defaultdict(list), defaultdict(set)
        for tensor, node in last_readers.items():
            if graph.specs[tensor].shape:  # Counts are kept, to check later rows against limits.
                self._spent[node].append(tensor)
        for node in self._nodes:
            axes = (graph.specs[tensor].rows for tensor in node.outputs)
            self._limited[node] = {rows for rows in axes if rows and rows.limit}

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
            for rows in self._limited[node]:
                if (count := int(tensors[rows.count])) > rows.limit:
                    raise LimitError(rows.refusal(count))
            for tensor in self._spent[node]:
                if tensor not in keep:
                    del tensors[tensor]
        return {tensor: tensors[tensor] for tensor in keep}

    def start(self, points: NDArray, thresholds: NDArray) -> Callable[[], Outputs]:
        outputs = self.graph.outputs
        tensors = self.evaluate(frame(points, thresholds), set(outputs.values()))
        return lambda: {name: tensors[tensor] for name, tensor in outputs.items()}

    def trace(self, points: NDArray, thresholds: NDArray) -> Outputs:
        return self.evaluate(frame(points, thresholds), self.graph.specs)

    def time_layers(self, points: NDArray, thresholds: NDArray) -> dict[str, float]:
        seconds: dict[str, float] = {}
        self.evaluate(frame(points, thresholds), (), seconds)
        return seconds

    def close(self) -> None:
        compiled.free_memory()


def frame(points: NDArray, thresholds: NDArray) -> dict[str, NDArray]:
    """A graph's inputs for one cloud."""
    if not isinstance(points, np.ndarray):
        raise InputError("The points are on a GPU, but the backend is cpu. Copy them to the host.")
    data = compiled.empty(points.shape)
    with np.errstate(over="ignore"):
        data[:] = points
    size = np.array(len(points), np.int32)
    return {"point_data": data, "point_size": size, "score_threshold": thresholds}
