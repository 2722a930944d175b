"""An op of an ONNX or Caffe network, and the builder that turns such ops into a graph.

An op's shapes start with a batch axis. The graph's shapes do not.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError, LimitError
from pointdet.graph import Layer, Spec
from pointdet.graph.graph import Graph, Node
from pointdet.graph.tensors import MAX_ELEMENTS
from pointdet.layers import Constant, Reshape
from pointdet.model.blocks import MAX_LAYERS
from pointdet.weights.tensors import MAX_TENSOR_VALUES, MAX_VALUES, check_limit

Value = str | NDArray  # a tensor of the graph being built, or a constant
LATEST_OPSET = 23
_REQUIRED: Any = object()
MAX_OPS = 10 * MAX_LAYERS  # exporters write several for each layer


@dataclass
class Op:
    """One op in ONNX's terms. Reading an attribute removes it, so leftovers can be refused."""

    name: str
    type: str
    inputs: list[Value | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    output_count: int = 1
    opset: int = LATEST_OPSET

    def take(self, key: str, default: Any = _REQUIRED, index: int | None = None) -> Any:
        """Removes and returns an attribute, or returns the input `index` that later opsets use."""
        if index is not None and self.has(index):
            return self.constant(index).tolist()
        if key not in self.attributes and default is _REQUIRED:
            raise ConfigError(f"it has no {key}.")
        return self.attributes.pop(key, default)

    def only(self, key: str, *supported: Any) -> Any:
        """Takes an attribute that must have a `supported` value. The first is its default."""
        if (value := self.take(key, supported[0])) not in supported:
            raise ConfigError(
                f"{key} is {value!r:.80}; supported: {', '.join(map(repr, supported))}."
            )
        return value

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def value(self, index: int) -> Value:
        if not self.has(index) or (value := self.inputs[index]) is None:
            raise ConfigError(f"its input {index} is missing.")
        return value

    def values(self) -> list[Value]:
        return [self.value(index) for index in range(len(self.inputs))]

    def constant(self, index: int) -> NDArray:
        if isinstance(value := self.value(index), str):
            raise ConfigError(f"its input {index} is computed from the frame; expected a constant.")
        return value

    def weight(self, index: int) -> NDArray[np.float32]:
        return self.constant(index).astype(np.float32, copy=False)


class Builder:
    """Builds a graph from ONNX or Caffe ops, and counts their constants towards the limits."""

    def __init__(self, inputs: dict[str, Spec], batch: int = 1) -> None:
        for name, spec in inputs.items():
            empty = min(spec.sizes, default=1) < 1
            if not spec.rows and (empty or prod(spec.sizes) > MAX_ELEMENTS):
                raise LimitError(
                    f"the input {name!r:.80} is {spec}; it may hold 1 to {MAX_ELEMENTS:,} values."
                )
        self.graph, self.batch = Graph(inputs), batch
        self.labels: dict[str, str] = {}  # a node's name to the file's name for it
        self._producers: dict[str, Node] = {}
        self._values = 0

    def spend(self, size: int) -> None:
        """Counts `size` values towards the limits, before a constant of that size is made."""
        self._values += max(size, 0)
        check_limit(size, MAX_TENSOR_VALUES, "values in one tensor")
        check_limit(self._values, MAX_VALUES, "values")

    def add_all(
        self, op: Op, layer: Layer, inputs: Sequence[str], weights: Mapping[str, NDArray]
    ) -> list[str]:
        if len(self.graph.nodes) >= MAX_OPS:
            raise LimitError(f"it makes more than {MAX_OPS:,} layers.")
        specs = [self.graph.specs[tensor] for tensor in inputs]
        layer.infer(specs)
        shapes = layer.weight_shapes(specs)
        sizes = {key: array.size for key, array in weights.items()}
        if sizes != {key: prod(shape) for key, shape in shapes.items()}:
            raise ConfigError(f"its weights have the sizes {sizes}; expected the shapes {shapes}.")
        for size in sizes.values():
            self.spend(size)
        arrays = {key: weights[key].astype(np.float32).reshape(shapes[key]) for key in shapes}
        name = f"#{len(self.graph.nodes)}"
        outputs = self.graph.add(name, layer, inputs, arrays)
        self.labels[name] = op.name
        self._producers |= dict.fromkeys(outputs, self.graph.nodes[-1])
        return outputs

    def add(
        self,
        op: Op,
        kind: type[Layer],
        inputs: Sequence[str],
        weights: Mapping[str, NDArray] | None = None,
        **fields: Any,
    ) -> str:
        return self.add_all(op, kind.checked(fields, kind.type), inputs, weights or {})[0]

    def producer(self, tensor: str, *types: str) -> Node | None:
        """Returns the node that gives `tensor`, if its layer has one of these types."""
        node = self._producers.get(tensor)
        return node if node and node.layer.type in types else None

    def shape(self, value: Value) -> tuple[int, ...]:
        if isinstance(value, str):
            return (self.batch, *self.graph.specs[value].sizes)
        return value.shape

    def axis(self, value: Value, axis: int) -> int:
        """Returns the graph's number for an op's `axis`, which counts the batch axis too."""
        if (own := range(len(self.shape(value)))[axis] - 1) < 0:
            raise ConfigError("it works along the batch axis; frames must stay apart.")
        return own

    def tensor(self, op: Op, value: Value, rank: int = 0) -> str:
        """Returns `value` as a tensor of the graph. A constant is first given `rank` axes."""
        if isinstance(value, str):
            return value
        array = value.reshape((1,) * (rank - value.ndim) + value.shape)
        if not array.ndim or len(array) not in (1, self.batch) or (array[1:] != array[:1]).any():
            raise ConfigError(f"its constant of shape {value.shape} differs from frame to frame.")
        dtype = "int32" if array.dtype.kind == "i" else "float32"
        return self.add(op, Constant, [], {"value": array[0]}, shape=array.shape[1:], dtype=dtype)

    def first(self, op: Op) -> str:
        return self.tensor(op, op.value(0))

    def reshaped(self, op: Op, tensor: str, shape: tuple[int, ...]) -> str:
        if shape[:1] != (self.batch,):
            raise ConfigError(
                f"it turns {self.shape(tensor)} into {shape}; the batch axis must stay first."
            )
        if earlier := self.producer(tensor, Reshape.type):
            (tensor,) = earlier.inputs
        if self.shape(tensor) == shape:
            return tensor
        return self.add(op, Reshape, [tensor], shape=shape[1:])


Rule = Callable[[Builder, Op], Value | list[Value]]
