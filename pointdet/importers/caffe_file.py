"""Imports a Caffe prototxt and its caffemodel as a block."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from numpy.typing import NDArray

from pointdet.errors import ConfigError
from pointdet.host.files import check_file_size
from pointdet.importers.caffe_layers import LAYERS, Step
from pointdet.importers.caffe_schema import message_class
from pointdet.importers.dense_networks import Shape, as_block, block_builder, read_message
from pointdet.importers.imported import Imported
from pointdet.importers.ops import Value, blaming
from pointdet.settings import MAX_YAML_BYTES

TEST = 1


def read_caffe(path: Path, caffemodel: Path, shapes: Sequence[Shape], kind: str) -> Imported:
    net = _read_net(path)
    model = read_message(message_class("Model")(), caffemodel, "a caffemodel")
    trained = {layer.name: layer.blobs for layer in (*model.layers, *model.layer) if layer.blobs}
    layers = [layer for layer in net.layer if _runs(layer)]
    inputs = _inputs(net, layers)
    graph = block_builder(inputs, shapes)
    values: dict[str, Value] = dict(zip(inputs, graph.graph.inputs, strict=True))
    outputs: dict[str, Value] = {}
    for layer in (layer for layer in layers if layer.type != "Input"):
        with blaming(_where(layer)):
            for name in layer.bottom:
                if name not in values:
                    raise ConfigError(f"no earlier layer has the top {name!r:.80}.")
                if name in inputs and name in layer.top:
                    raise ConfigError(
                        f"it works in place on the input {name!r:.80}. Give its top another name."
                    )
                outputs.pop(name, None)
            blobs = [_values(blob) for blob in trained.get(layer.name, ())]
            step = Step(graph, layer, [values[name] for name in layer.bottom], blobs)
            result = LAYERS[layer.type](step)
            results = result if isinstance(result, list) else [result]
            if step.blobs:
                raise ConfigError("the caffemodel has more blobs for it than the prototxt uses.")
            if len(results) != len(layer.top):
                raise ConfigError(f"it has {len(layer.top)} tops; expected {len(results)}.")
            tops = dict(zip(layer.top, results, strict=True))
            values, outputs = values | tops, outputs | tops
    return as_block(graph, outputs, kind)


def _read_net(path: Path) -> Any:
    """Parses a prototxt, leniently at first so that an unknown layer is refused by its type."""
    check_file_size(path, MAX_YAML_BYTES, "a prototxt")
    net = message_class("Net")
    try:
        text = path.read_text("utf-8-sig")
        outline = text_format.Parse(text, net(), allow_unknown_field=True)
        if outline.layers:
            raise ConfigError(
                "it has `layers`, Caffe's old form. Convert it with upgrade_net_proto_text."
            )
        known = [*LAYERS, "Input"]
        if unknown := [_where(x) for x in outline.layer if _runs(x) and x.type not in known]:
            raise ConfigError(
                f"{', '.join(unknown[:20])}: not supported. The types are {', '.join(known)}. Use "
                "the deploy prototxt, cut down to its dense network."
            )
        return text_format.Parse(text, net())
    except (text_format.Error, ValueError, RecursionError) as error:
        raise ConfigError(f"it cannot be read as a deploy prototxt: {error!s:.300}") from None


def _runs(layer: Any) -> bool:
    if layer.include:
        return any(rule.phase == TEST for rule in layer.include)
    return all(rule.phase != TEST for rule in layer.exclude)


def _inputs(net: Any, layers: list[Any]) -> dict[str, list[int]]:
    with blaming("its inputs"):
        shapes = [list(shape.dim) for shape in net.input_shape]
        shapes += [net.input_dim[start : start + 4] for start in range(0, len(net.input_dim), 4)]
        names = list(net.input)
        for layer in (layer for layer in layers if layer.type == "Input"):
            listed = [list(shape.dim) for shape in layer.input_param.shape]
            shapes += listed * len(layer.top) if len(listed) == 1 else listed
            names += layer.top
        if len(names) != len(shapes):
            raise ConfigError(f"it declares {len(shapes)} shapes for {len(names)}.")
        return dict(zip(names, shapes, strict=True))


def _values(blob: Any) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.asarray(blob.double_data or blob.data, np.float32)


def _where(layer: Any) -> str:
    return f"layer {layer.name!r:.100} ({layer.type!r:.60})"
