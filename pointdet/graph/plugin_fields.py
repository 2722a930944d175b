"""A node as a TensorRT plugin or an ONNX custom op sees it: a name and flat, typed fields.

The fields are the layer's own, then those in `COMMON_FIELDS`. Each is a string or a 1-D array.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.graph.graph import Graph, Node
from pointdet.graph.layer import Layer, Weights
from pointdet.graph.registry import layer_types
from pointdet.graph.tensors import Precision, Spec
from pointdet.settings import Settings

NAMESPACE = "pointdet"
MAX_BATCH = 64
COMMON_FIELDS = {"weights": "float32", "signature": "text"}

Fields = dict[str, str | NDArray]

_NUMBERS = {"boolean": "int32", "integer": "int32", "number": "float64"}


def plugin_name(kind: type[Layer]) -> str:
    """Returns the name under which TensorRT and ONNX know a layer class."""
    return f"{kind.__name__}Plugin"


def plugin_layers() -> dict[str, type[Layer]]:
    """Returns every registered layer that has GPU launches, by its plugin's name."""
    found: dict[str, type[Layer]] = {}
    layers = [kind for kind in layer_types().values() if issubclass(kind, Layer)]
    for kind in layers:
        if kind.gpu is not Layer.gpu and found.setdefault(plugin_name(kind), kind) is not kind:
            raise ConfigError(f"Two layer classes are called {kind.__name__}. Rename one.")
    return found


@cache
def field_types(kind: type[Layer]) -> dict[str, str]:
    """Returns each field's type: a NumPy name, "text", or "json" for a value that is neither."""
    if taken := COMMON_FIELDS.keys() & kind.model_fields.keys():
        raise ConfigError(f"{kind.__name__} has the reserved field {taken.pop()!r}. Rename it.")
    return {name: _type_of(schema) for name, schema in _schemas(kind).items()} | COMMON_FIELDS


@cache
def _schemas(kind: type[Layer]) -> dict[str, dict[str, Any]]:
    return kind.model_json_schema(by_alias=False)["properties"]


def _type_of(schema: Mapping[str, Any]) -> str:
    if schema.get("type") == "string":
        return "text"
    members = schema.get("prefixItems") or [schema.get("items", schema)]
    types = {_NUMBERS.get(member.get("type"), "json") for member in members}
    return types.pop() if len(types) == 1 else "json"


class Signature(Settings):
    """What a plugin must know and cannot learn from TensorRT, such as which axes are variable."""

    inputs: tuple[tuple[str, Spec], ...]  # the layer's, with their names in the graph
    weights: dict[str, tuple[int, ...]]  # in their order within the field `weights`
    precision: Precision
    max_batch: Annotated[int, Field(ge=1, le=MAX_BATCH)]
    tables: tuple[str, ...] = ()  # weights that are int32, and lie in `weights` bit for bit

    def weight_type(self, key: str) -> str:
        return "int32" if key in self.tables else "float32"


@dataclass(frozen=True, eq=False)
class PluginCall:
    """A node in the form in which it becomes a plugin: its layer, weights and signature.

    A plugin's tensors have a batch axis in front. Its outputs are the layer's, in order. If the
    layer can overflow, one more int32 output follows, which is not zero when it has.
    """

    layer: Layer
    weights: Weights
    signature: Signature

    @classmethod
    def of(cls, graph: Graph, node: Node, precision: Precision, max_batch: int = 1) -> Self:
        signature = Signature(
            inputs=tuple(zip(node.inputs, graph.input_specs(node), strict=True)),
            weights={key: array.shape for key, array in node.weights.items()},
            precision=precision,
            max_batch=max_batch,
            tables=tuple(key for key, array in node.weights.items() if array.dtype.kind == "i"),
        )
        return cls(node.layer, node.weights, signature)

    @property
    def inputs(self) -> list[str]:
        """The tensors to connect: the layer's own, then the counts of their variable axes."""
        own = [name for name, _ in self.signature.inputs]
        counts = (spec.rows.count for _, spec in self.signature.inputs if spec.rows)
        return [*own, *dict.fromkeys(count for count in counts if count not in own)]

    def to_fields(self) -> Fields:
        fields: Fields = {}
        types = field_types(type(self.layer))
        for name, value in self.layer.model_dump(mode="json").items():
            if types[name] in ("text", "json"):
                fields[name] = value if types[name] == "text" else json.dumps(value)
            else:
                fields[name] = np.array(value, types[name], ndmin=1)
        flat = [
            self.weights[key].astype(self.signature.weight_type(key)).tobytes()
            for key in self.signature.weights
        ]
        fields["weights"] = np.frombuffer(b"".join(flat), np.float32)
        return fields | {"signature": self.signature.model_dump_json()}

    @classmethod
    def from_fields(cls, kind: type[Layer], fields: Mapping[str, str | NDArray]) -> Self:
        """Reads a call from a plugin's fields. A layer's field that is absent takes its default."""
        where = plugin_name(kind)
        try:
            signature = Signature.checked(json.loads(str(fields["signature"])), where)
            values = {
                name: _value(kind, name, value)
                for name, value in fields.items()
                if name not in COMMON_FIELDS
            }
            flat = np.asarray(fields.get("weights", ()), np.float32).ravel()
        except (KeyError, ValueError) as error:
            raise ConfigError(
                f"{where}: a field is missing, unknown or unreadable ({error}); expected "
                f"{', '.join(field_types(kind))}. Export the model again."
            ) from None
        sizes = [prod(shape) for shape in signature.weights.values()]
        if len(flat) != sum(sizes):
            raise ConfigError(
                f"{where} has {len(flat):,} weights; expected {sum(sizes):,}. "
                "Export the model again."
            )
        parts = zip(signature.weights.items(), np.split(flat, np.cumsum(sizes)), strict=False)
        weights = {
            key: part.view(signature.weight_type(key)).reshape(shape)
            for (key, shape), part in parts
        }
        return cls(kind.checked(values, where), weights, signature)


def _value(kind: type[Layer], name: str, field: str | NDArray) -> Any:
    if field_types(kind)[name] == "json":
        return json.loads(str(field))
    if isinstance(field, str):
        return field
    return field.ravel().tolist() if _schemas(kind)[name]["type"] == "array" else field.item()
