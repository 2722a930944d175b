"""Rules for the ONNX ops that move values. On constants, such as shapes, they run at import."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from math import ceil, prod

import numpy as np
from numpy.typing import NDArray
from onnx.helper import tensor_dtype_to_np_dtype

from pointdet.errors import ConfigError
from pointdet.importers.ops.builder import Builder, Op, Value
from pointdet.layers import Concat, Slice, Transpose


def _reshape(op: Op, array: NDArray) -> NDArray:
    copies = not op.take("allowzero", 0)
    shape = op.take("shape", index=1)
    return array.reshape([array.shape[a] if copies and n == 0 else n for a, n in enumerate(shape)])


def _squeeze(op: Op, array: NDArray) -> NDArray:
    axes = op.take("axes", None, 1)
    return array.squeeze(None if axes is None else tuple(axes))


RESHAPES: dict[str, Callable[[Op, NDArray], NDArray]] = {
    "Reshape": _reshape,
    "Flatten": lambda op, array: array.reshape(prod(array.shape[: op.take("axis", 1)]), -1),
    "Squeeze": _squeeze,
    "Unsqueeze": lambda op, array: np.expand_dims(array, tuple(op.take("axes", index=1))),
}


def reshape(graph: Builder, op: Op) -> Value:
    value, rule = op.value(0), RESHAPES[op.type]
    if not isinstance(value, str):
        return rule(op, value)
    return graph.reshaped(op, value, rule(op, np.broadcast_to(False, graph.shape(value))).shape)


def identity(graph: Builder, op: Op) -> Value:
    return op.value(0)


def dropout(graph: Builder, op: Op) -> Value:
    op.take("ratio", None)
    op.take("seed", None)
    if op.take("training_mode", False, 2):
        raise ConfigError("it is in training mode. Call model.eval() before exporting.")
    return op.value(0)


def cast(graph: Builder, op: Op) -> Value:
    value, dtype = op.value(0), tensor_dtype_to_np_dtype(op.take("to"))
    op.take("saturate", None)
    if dtype.kind not in ("f" if isinstance(value, str) else "fiub"):
        raise ConfigError(f"it casts to {dtype}; expected a floating-point type.")
    if isinstance(value, str):
        return value
    graph.spend(value.size)
    return value.astype(dtype)


def shape(graph: Builder, op: Op) -> Value:
    return np.array(graph.shape(op.value(0))[op.take("start", 0) : op.take("end", None)], np.int64)


def constant(graph: Builder, op: Op) -> Value:
    keys = ("value_float", "value_floats", "value_int", "value_ints")
    return np.asarray(op.take(next((key for key in keys if key in op.attributes), "value")))


def constant_of_shape(graph: Builder, op: Op) -> Value:
    sizes = op.constant(0).tolist()
    graph.spend(prod(sizes))
    return np.full(sizes, np.ravel(op.take("value", np.float32(0)))[0])


def expand(graph: Builder, op: Op) -> Value:
    sizes = np.broadcast_shapes(op.constant(0).shape, op.constant(1).tolist())
    graph.spend(prod(sizes))
    return np.broadcast_to(op.constant(0), sizes)


def gather(graph: Builder, op: Op) -> Value:
    value, indices, axis = op.value(0), op.constant(1), op.take("axis", 0)
    sizes = list(graph.shape(value))
    length = sizes.pop(axis)
    if not isinstance(value, str):
        graph.spend(prod(sizes) * indices.size)
        return np.asarray(value.take(indices, axis))
    if indices.ndim:
        raise ConfigError("it takes a list of indices; supported: a single one.")
    index = range(length)[indices.item()]
    part = graph.tensor(op, _part(graph, op, value, axis, slice(index, index + 1)))
    return graph.reshaped(op, part, tuple(sizes))


def concat(graph: Builder, op: Op) -> Value:
    values, axis = op.values(), op.take("axis")
    if not any(isinstance(value, str) for value in values):
        graph.spend(sum(np.size(value) for value in values))
        return np.concatenate(values, axis)
    tensors = [graph.tensor(op, value) for value in values]
    return graph.add(op, Concat, tensors, axis=graph.axis(tensors[0], axis))


def transpose(graph: Builder, op: Op) -> Value:
    value = op.value(0)
    order = op.take("perm", range(len(graph.shape(value)))[::-1])
    if not isinstance(value, str):
        return value.transpose(order)
    if order[0] != 0:
        raise ConfigError(f"its order is {list(order)}; the batch axis must stay first.")
    return graph.add(op, Transpose, [value], axes=[axis - 1 for axis in order[1:]])


def slice_(graph: Builder, op: Op) -> Value:
    value, starts, ends = op.value(0), op.take("starts", index=1), op.take("ends", index=2)
    axes, steps = op.take("axes", range(len(starts)), 3), op.take("steps", [1] * len(starts), 4)
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        value = _part(graph, op, value, axis, slice(*bounds))
    return value


def split(graph: Builder, op: Op) -> list[Value]:
    value, axis, count = op.value(0), op.take("axis", 0), op.output_count
    op.only("num_outputs", count)
    lengths = op.take("split", [ceil(graph.shape(value)[axis] / count)] * count, 1)
    bounds = pairwise(accumulate(lengths[:count], initial=0))
    return [_part(graph, op, value, axis, slice(*pair)) for pair in bounds]


def _part(graph: Builder, op: Op, value: Value, axis: int, part: slice) -> Value:
    if not isinstance(value, str):
        return np.moveaxis(np.moveaxis(value, axis, 0)[part], 0, axis)
    whole = range(graph.shape(value)[axis])
    if (kept := whole[part]) == whole:
        return value
    if kept.step != 1:
        raise ConfigError(f"its step is {kept.step}; supported: 1.")
    return graph.add(
        op, Slice, [value], axis=graph.axis(value, axis), start=kept.start, stop=kept.stop
    )
