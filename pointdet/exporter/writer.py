"""The ONNX nodes and initializers written so far. Every tensor has the batch axis in front."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from pointdet.graph.graph import Graph


@dataclass
class Writer:
    graph: Graph
    batch: int
    nodes: list[NodeProto] = field(default_factory=list)
    initializers: list[TensorProto] = field(default_factory=list)
    flags: list[ValueInfoProto] = field(default_factory=list)

    def op(
        self,
        kind: str,
        inputs: Sequence[str | NDArray],
        output: str,
        name: str = "",
        **attributes: Any,
    ) -> str:
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}:{index}")
            if not isinstance(value, str):
                self.initializers.append(numpy_helper.from_array(value, names[-1]))
        self.nodes.append(helper.make_node(kind, names, [output], name or output, **attributes))
        return output

    def shape(self, tensor: str) -> tuple[int, ...]:
        return (self.batch, *self.graph.specs[tensor].sizes)

    def info(self, name: str, tensor: str) -> ValueInfoProto:
        whole = self.graph.specs[tensor].dtype == "int32"
        kind = TensorProto.INT32 if whole else TensorProto.FLOAT
        return helper.make_tensor_value_info(name, kind, self.shape(tensor))
