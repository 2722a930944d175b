"""Recognises a pillar encoder in an ONNX file by what it computes.

Exporters arrange, pool and repeat values in many ways, so none of that is interpreted. The weights
are gathered from the ops between the input and the output. The encoder that they would make must
then give what ONNX Runtime gives for the file, on random pillars.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import permutations
from math import prod

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from pointdet.errors import ConfigError, LimitError
from pointdet.importers.onnx_file import OnnxFile
from pointdet.importers.ops import OPS, Builder, Op, Value
from pointdet.importers.ops.arithmetic import norm_factors

MAX_NODES = 1000
MAX_POINTS = 256  # in a pillar
MAX_CHANNELS = 512
MAX_VALUES = 1 << 29  # in any one tensor while ONNX Runtime runs the file
TRIAL_PILLARS, TRIAL_POINTS = 64, 32  # for axes that the file leaves open
FP32_TOLERANCE, FP16_TOLERANCE = 1e-4, 2e-2  # as a share of a pillar's largest output

Linear = tuple[NDArray, NDArray]  # weight (outputs, inputs) and bias (outputs,)

_PRODUCTS, _RELUS = {"MatMul", "Gemm", "Einsum"}, {"Relu", "Clip"}
_EXPECTED = "one or two rounds of a linear layer, ReLU and the maximum over a pillar's points"


@dataclass(frozen=True)
class Encoder:
    """A pillar encoder. A second layer reads the first's outputs, then the pillar's maxima."""

    layers: list[Linear]
    points: int  # in a pillar; 0 if the file leaves that open

    @property
    def features(self) -> int:
        return self.layers[0][0].shape[1]

    def __call__(self, pillars: NDArray) -> NDArray:
        """Encodes (pillars, points, features) as (pillars, channels)."""
        for weight, bias in self.layers:
            values = np.maximum(pillars @ weight.T + bias, 0)
            maxima = values.max(axis=1, keepdims=True)
            pillars = np.concatenate(np.broadcast_arrays(values, maxima), axis=2)
        return maxima[:, 0]


def looks_like_encoder(file: OnnxFile) -> bool:
    """Whether the file treats every point alike and pools them, which no dense network does."""
    graph = file.model.graph
    kinds = {node.op_type for node in graph.node}
    if not file.inputs or len(file.outputs) != 1:
        return False
    if kinds & _PRODUCTS:
        return "Conv" not in kinds
    pointwise = all(prod(tensor.dims[2:]) == 1 for tensor in graph.initializer)
    pools = any(kind.startswith("Reduce") or kind.endswith("Pool") for kind in kinds)
    before = max(sum(size != 1 for size in dims) for dims in file.inputs.values())
    after = sum(dim.dim_value != 1 for dim in graph.output[0].type.tensor_type.shape.dim)
    return "Conv" in kinds and pointwise and pools and after == before - 1


def read_encoder(file: OnnxFile, points: int | None) -> Encoder:
    """Returns the file's encoder. `points` in a pillar are used if the file leaves them open."""
    if len(file.inputs) != 1 or len(file.outputs) != 1:
        raise ConfigError(
            f"it takes {list(file.inputs)!r:.200} and gives {file.outputs!r:.200}; expected one of "
            "each. Export only the layers that follow the points' offsets from mean and centre."
        )
    ops, (dims,) = _ops_to_output(file), file.inputs.values()
    layers = _linear_layers(ops)
    made_of = f"Its ops are {', '.join(dict.fromkeys(op.type for op in ops)):.300}."
    if len(layers) not in (1, 2):
        raise ConfigError(
            f"it has {len(layers)} linear layers with a ReLU; expected {_EXPECTED}. {made_of}"
        )
    features = layers[0][0].shape[1]
    reason = f"its input {dims[:8]} is not pillars of 2 to {MAX_POINTS} points of {features} values"
    for axes in _possible_axes(dims, features):
        count = dims[axes[0]] or TRIAL_PILLARS
        pillars = _random_pillars(dims[axes[1]] or points or TRIAL_POINTS, features)[:count]
        found = _run(file, pillars, count, axes)
        if isinstance(found, str):
            reason = f"ONNX Runtime cannot run it ({found:.300})"
            continue
        half = any(t.data_type == onnx.TensorProto.FLOAT16 for t in file.model.graph.initializer)
        for wiring in _wirings(layers):
            encoder = Encoder(wiring, dims[axes[1]])
            if _agrees(found, encoder(pillars), count, FP16_TOLERANCE if half else FP32_TOLERANCE):
                return encoder
        reason = f"ONNX Runtime's output for it is not that of {_EXPECTED}"
    raise ConfigError(f"{reason}. {made_of}")


def _ops_to_output(file: OnnxFile) -> list[Op]:
    """Returns the chain of ops from the file's input to its output that has the most ReLUs."""
    nodes = file.model.graph.node
    if len(nodes) > MAX_NODES:
        raise LimitError(f"it has {len(nodes):,} nodes; the limit is {MAX_NODES:,}.")
    if file.model.functions or any(a.HasField("g") for node in nodes for a in node.attribute):
        raise ConfigError(f"it has loops, branches or functions; expected only {_EXPECTED}.")
    chains: dict[str, list[Op]] = {"input": []}

    def follow(graph: Builder, op: Op) -> Value | list[Value]:
        computed = [value for value in op.inputs if isinstance(value, str)]
        if not computed and op.type in OPS:
            return OPS[op.type](graph, op)
        name = f"tensor{len(chains)}"
        earlier = [chains[value] for value in computed if value in chains]
        if earlier and op.type != "Shape":
            deepest = max(earlier, key=lambda ops: (sum(o.type in _RELUS for o in ops), len(ops)))
            chains[name] = [*deepest, replace(op)]
        else:
            name = "sizes"
        op.attributes = {}
        return [name] * op.output_count

    inputs = dict.fromkeys(file.inputs, "input")
    (output,) = file.run(Builder({}), inputs, file.outputs, follow).values()
    return chains.get(output, []) if isinstance(output, str) else []


def _linear_layers(ops: Sequence[Op]) -> list[Linear]:
    """Folds the linear ops before each ReLU into one layer, in float64."""
    layers, steps = [], list[Linear]()
    for op in ops:
        matrices = [factor for factor, _ in steps if factor.ndim == 2]
        if op.type in _RELUS and matrices:
            if max(size for factor, _ in steps for size in factor.shape) > MAX_CHANNELS:
                raise LimitError(f"a layer is wider than the limit of {MAX_CHANNELS} channels.")
            weight, bias = np.eye(matrices[0].shape[1]), np.zeros(matrices[0].shape[1])
            for factor, shift in steps:
                matrix = factor if factor.ndim == 2 else np.eye(len(bias)) * factor
                weight, bias = matrix @ weight, matrix @ bias + shift
            layers.append((weight, bias))
            steps = []
        elif step := _linear_step(op):
            steps.append(step)
    return layers


def _linear_step(op: Op) -> Linear | None:
    """Returns an op's matrix or its factor for each channel, and what it then adds."""
    constants = [value.astype(np.float32) for value in op.inputs if isinstance(value, np.ndarray)]
    if not constants:
        return None
    first, zero, one = constants[0], np.zeros(1), np.ones(1)
    bias = constants[1].ravel() if constants[1:] else zero
    match op.type:
        case "BatchNormalization":
            return norm_factors(op)
        case "Conv":
            return first.reshape(len(first), -1), bias
        case "MatMul" | "Gemm":
            inputs_first = isinstance(op.inputs[0], str) and not op.take("transB", 0)
            matrix = first.reshape(first.shape[-2:])
            return matrix.T if inputs_first else matrix, bias
        case "Add" | "Sub":
            return one, first.ravel() if op.type == "Add" else -first.ravel()
        case "Mul" | "Div":
            return first.ravel() if op.type == "Mul" else 1 / first.ravel(), zero
    return None


def _wirings(layers: list[Linear]) -> list[list[Linear]]:
    """Returns the ways in which a second layer may read the points' values and the maxima."""
    if len(layers) == 1:
        return [layers]
    first, (weight, bias) = layers
    width = len(first[1])
    if weight.shape[1] == width:  # It reads no maxima.
        return [[first, (np.hstack([weight, np.zeros_like(weight)]), bias)]]
    maxima_first = [first, (np.roll(weight, width, axis=1), bias)]
    return [layers, maxima_first] if weight.shape[1] == 2 * width else []


def _possible_axes(dims: list[int], features: int) -> list[tuple[int, ...]]:
    """Returns each choice of the input's axes for pillars, points and features that could fit."""
    return [
        (pillar, point, feature)
        for pillar, point, feature in permutations(range(min(len(dims), 6)), 3)
        if (dims[point] == 0 or 2 <= dims[point] <= MAX_POINTS)
        and dims[feature] in (0, features)
        and set(np.delete(dims, [pillar, point, feature])) <= {0, 1}
    ]


def _random_pillars(points: int, features: int) -> NDArray[np.float32]:
    """Returns pillars with values as large and as small as real ones, half of them part empty."""
    random = np.random.default_rng(0)
    pillars = random.normal(size=(TRIAL_PILLARS, points, features))
    pillars *= np.geomspace(100, 0.1, TRIAL_PILLARS)[:, None, None]
    for pillar in pillars[1::2]:
        pillar[random.integers(points) + 1 :] = 0
    return pillars.astype(np.float32)


def _run(file: OnnxFile, pillars: NDArray, count: int, axes: tuple[int, ...]) -> NDArray | str:
    """Returns ONNX Runtime's output for `pillars` repeated up to `count`, or else its error."""
    ((name, dims),) = file.inputs.items()
    sizes = dict(zip(axes, (count, *pillars.shape[1:]), strict=True))
    shape = [sizes.get(axis, 1) for axis in range(len(dims))]
    model = deepcopy(file.model)
    given = next(info for info in model.graph.input if info.name == name).type.tensor_type
    for dim, size in zip(given.shape.dim, shape, strict=True):
        dim.dim_value = size
    del model.graph.value_info[:]
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    try:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        for info in (*graph.input, *graph.value_info, *graph.output):
            if prod(dim.dim_value for dim in info.type.tensor_type.shape.dim) > MAX_VALUES:
                return f"{info.name!r:.80} would hold more than {MAX_VALUES:,} values"
        values = np.resize(pillars, list(sizes.values())).transpose(np.argsort(axes)).reshape(shape)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(given.elem_type)
        session = onnxruntime.InferenceSession(file.path, options, ["CPUExecutionProvider"])
        return np.asarray(session.run(None, {name: values.astype(dtype, copy=False)})[0])
    except Exception as error:  # These libraries' errors have no other base class in common.
        return str(error)


def _agrees(found: NDArray, rows: NDArray, count: int, tolerance: float) -> bool:
    """Whether `found` is `rows` repeated up to `count`, with pillars or with channels first."""
    if found.size != count * rows.shape[1]:
        return False
    expected = np.resize(rows, (count, rows.shape[1]))
    allowed = tolerance * expected.max(axis=1, keepdims=True)
    layouts = found.reshape(count, -1), found.reshape(-1, count).T
    return any((np.abs(layout - expected) <= allowed).all() for layout in layouts)
