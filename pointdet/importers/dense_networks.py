"""What the ONNX and Caffe importers share: starting a graph, and writing it as YAML entries."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from pointdet.errors import ConfigError, LimitError
from pointdet.graph import Spec
from pointdet.graph.graph import Graph
from pointdet.graph.registry import layer_types
from pointdet.host.files import check_file_size
from pointdet.importers.imported import Imported
from pointdet.importers.ops import Builder, Op, Value
from pointdet.layers import Concat
from pointdet.layers.shapes import MAX_RANK
from pointdet.model.blocks import MAX_LAYERS
from pointdet.weights.tensors import Tensors

MAX_BYTES = 1 << 30
MAX_INPUTS = 64

Shape = Sequence[int]


def read_message(message: Any, path: Path, what: str) -> Any:
    check_file_size(path, MAX_BYTES, what)
    try:
        message.ParseFromString(path.read_bytes())
    except (DecodeError, ValueError):
        raise ConfigError(
            f"{path.name} is not {what}, or is cut short. Copy or export it again."
        ) from None
    return message


def block_builder(declared: Mapping[str, Shape], given: Sequence[Shape]) -> Builder:
    """Starts a graph for inputs whose `declared` shapes begin with the batch, and use 0 if open."""
    if not 1 <= len(declared) <= MAX_INPUTS:
        raise ConfigError(f"it has {len(declared)} inputs; expected 1 to {MAX_INPUTS}.")
    if given and len(given) != len(declared):
        raise ConfigError(f"it has {len(declared)} inputs; give --shape once for each, in order.")
    specs = {}
    for index, (name, dims) in enumerate(declared.items()):
        shape = tuple(given[index] if given else dims[1:])
        if not 1 <= len(shape) <= MAX_RANK or min(shape) < 1:
            raise ConfigError(
                f"the input {name!r:.80} has no fixed shape. Give one, without the batch axis: "
                "--shape 64,496,432 is 64 channels, 496 cells along y and 432 along x."
            )
        specs[f"input{index}"] = Spec(shape)
    return Builder(specs, batch=max([1, *(dims[0] for dims in declared.values() if dims)]))


def plain_name(name: str) -> str:
    """Returns `name` without the characters that YAML templates or .wts files cannot take."""
    return re.sub(r"[^A-Za-z0-9_]+", ".", name)[-100:].strip(".") or "layer"


def as_block(builder: Builder, outputs: Mapping[str, Value], kind: str) -> Imported:
    kind = plain_name(kind)
    if kind in layer_types():  # A block would hide that layer type, even from itself.
        kind += "_block"
    sources = {name: f"$input{index or ''}" for index, name in enumerate(builder.graph.inputs)}
    graph, layers, tensors, names = _entries(builder, outputs, sources, "$name.", f"{kind}.")
    return Imported(
        {"blocks": {kind: {"layers": layers}}},
        tensors,
        inputs={sources[name][1:]: spec for name, spec in graph.inputs.items()},
        outputs={names[t].removeprefix("$name."): graph.specs[t] for t in graph.outputs.values()},
    )


def as_model(builder: Builder, outputs: Mapping[str, Value], settings: dict[str, Any]) -> Imported:
    sources = {name: name for name in builder.graph.inputs}
    graph, layers, tensors, names = _entries(builder, outputs, sources, "", "")
    marked = [names[tensor] for tensor in graph.outputs.values()]
    marked_unless_default = [] if marked == ["boxes"] else marked
    return Imported(settings | {"outputs": marked_unless_default, "layers": layers}, tensors)


def _entries(
    builder: Builder, outputs: Mapping[str, Value], sources: dict[str, str], scope: str, prefix: str
) -> tuple[Graph, list[dict[str, Any]], Tensors, dict[str, str]]:
    """Returns the graph that `outputs` need, its entries, its weights and its tensors' names."""
    if not outputs:
        raise ConfigError("the network has no outputs.")
    graph, wanted = builder.graph, dict[str, str]()
    for name, value in outputs.items():
        op = Op(name, "Identity", [])
        tensor = builder.tensor(op, value)
        if tensor in graph.inputs or tensor in wanted:  # Each output needs a layer to name.
            tensor = builder.add(op, Concat, [tensor])
        graph.outputs[name], wanted[tensor] = tensor, plain_name(name)
    graph = graph.rebuilt(graph.nodes)
    if len(graph.nodes) > MAX_LAYERS:
        raise LimitError(f"it makes {len(graph.nodes):,} layers; the limit is {MAX_LAYERS:,}.")

    names, taken = dict(sources), set(sources)
    labels, repeats = {}, Counter[str]()
    for node in sorted(graph.nodes, key=lambda node: node.outputs[0] not in wanted):
        label = stem = wanted.get(node.outputs[0]) or plain_name(builder.labels[node.name])
        ports = [tensor.removeprefix(node.name) for tensor in node.outputs]
        while taken.intersection(claimed := [label + port for port in ("", *ports)]):
            repeats[stem] += 1
            label = f"{stem}_{repeats[stem] + 1}"
        taken.update(claimed)
        labels[node.name] = label
        names |= {t: scope + label + port for t, port in zip(node.outputs, ports, strict=True)}
        names[node.outputs[0]] = scope + label

    layers, tensors, previous = [], Tensors(), tuple[str, ...]()
    for node in graph.nodes:
        label = labels[node.name]
        entry: dict[str, Any] = {"name": scope + label, "type": node.layer.type}
        if not node.inputs or node.inputs != previous:
            entry["inputs"] = [names[tensor] for tensor in node.inputs]
        if node.weights and prefix:
            entry["weights"] = prefix + label
        layers.append(entry | node.layer.model_dump(mode="json", exclude_defaults=True))
        tensors |= {f"{prefix}{label}.{key}": array for key, array in node.weights.items()}
        previous = node.outputs[:1]
    return graph, layers, tensors, names
