"""Compares a new engine with the cpu backend on a generated scene."""

import numpy as np
from numpy.typing import NDArray

from pointdet.backends import Outputs, Runtime
from pointdet.backends.cpu import CpuRuntime, frame
from pointdet.backends.sample_cloud import sample_cloud
from pointdet.backends.tensorrt.preparation import head_maps, variable_axes
from pointdet.boxes import Boxes
from pointdet.boxes.agreement import TENSOR_ERROR, compare_boxes
from pointdet.errors import EngineError
from pointdet.graph.graph import Graph
from pointdet.graph.tensors import Precision
from pointdet.passes import lower_maps
from pointdet.specs import ModelInfo

THRESHOLD = 0.1
# Counted on both sides together. Tensors cannot always decide: FP16 moves PointPillars' head maps
# by a fifth of their norm while its boxes agree.
ENOUGH_BOXES = 10


def check_against_cpu(
    runtime: Runtime, graph: Graph, info: ModelInfo, precision: Precision
) -> None:
    """Refuses a plan whose boxes differ from the CPU's or, if those are few, whose maps do."""
    thresholds = np.full(graph.specs["score_threshold"].sizes, THRESHOLD, np.float32)
    points, expected = _reference(graph, sample_cloud(info), thresholds)
    found, counted = runtime.trace(points, thresholds), 0
    if boxes := graph.outputs.get("boxes"):
        ours, theirs = ([Boxes.from_rows(side[boxes], info.classes)] for side in (found, expected))
        agreement = compare_boxes(ours, theirs, precision)
        counted = agreement.counted
        if not agreement.agrees:
            raise _refusal(f"{agreement.missed} of {counted} boxes have no match", precision)
    for name in _steady_tensors(graph) if counted < ENOUGH_BOXES else ():
        if found[name].shape != expected[name].shape:
            shapes = f"{found[name].shape}, not {expected[name].shape}"
            raise _refusal(f"{name} has the shape {shapes}", precision)
        wanted = expected[name].astype(np.float64)
        error = np.linalg.norm(found[name] - wanted) / (np.linalg.norm(wanted) or 1)
        if not error <= (TENSOR_ERROR[precision] if found[name].dtype.kind == "f" else 0):
            raise _refusal(f"{name} differs by {error:.2g} of its norm", precision)


def _reference(graph: Graph, points: NDArray, thresholds: NDArray) -> tuple[NDArray, Outputs]:
    """The scene, thinned until it fits the engine, and what the CPU makes of it."""
    axes = variable_axes(graph)
    kept = [*graph.outputs.values(), *head_maps(graph), *(rows.count for rows in axes)]
    marked = Graph(graph.inputs, outputs={name: name for name in kept}).rebuilt(graph.nodes)
    cpu = CpuRuntime(lower_maps(marked))
    while True:
        tensors = cpu.evaluate(frame(points, thresholds), kept)
        fullest = max(int(tensors[rows.count]) / rows.capacity for rows in axes)
        if fullest <= 1:
            return points, tensors
        points = points[np.linspace(0, len(points) - 1, int(len(points) / fullest / 2), dtype=int)]


def _steady_tensors(graph: Graph) -> list[str]:
    """Returns the traced tensors that depend on no threshold, but for partly undefined ranks."""
    selected = {"score_threshold"}
    for node in graph.nodes:
        selected.update(node.outputs if selected.intersection(node.inputs) else ())
    shown = [*head_maps(graph), *graph.outputs.values()]
    return [name for name in shown if name not in selected and not name.endswith(".ranks")]


def _refusal(finding: str, precision: Precision) -> EngineError:
    advice = "--precision fp32, or " if precision == "fp16" else ""
    return EngineError(
        f"The TensorRT engine disagrees with the cpu backend on a generated scene: {finding}. "
        f"It was not written. Try {advice}another --optimization-level, or use --backend cuda."
    )
