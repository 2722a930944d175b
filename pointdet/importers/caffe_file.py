"""Imports a Caffe prototxt and its caffemodel as a block, by translating its layers to ONNX ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from numpy.typing import NDArray

from pointdet.errors import ConfigError
from pointdet.host.files import check_file_size
from pointdet.importers.caffe_schema import message_class
from pointdet.importers.dense_networks import Shape, as_block, block_builder, read_message
from pointdet.importers.imported import Imported
from pointdet.importers.ops import Builder, Op, Value, apply, blaming
from pointdet.settings import MAX_YAML_BYTES

TEST = 1
SUM, MAX = 1, 2  # Eltwise operations
AVERAGE, STOCHASTIC = 1, 2  # kinds of pooling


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
            step = CaffeLayer(graph, layer, [values[name] for name in layer.bottom], blobs)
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


@dataclass
class CaffeLayer:
    """A prototxt layer with its bottoms and trained blobs."""

    graph: Builder
    layer: Any
    bottoms: list[Value]
    blobs: list[NDArray]

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> Value:
        return apply(self.graph, Op(self.layer.name, kind, [*inputs], attributes))[0]

    @property
    def bottom(self) -> Value:
        if len(self.bottoms) != 1:
            raise ConfigError(f"it has {len(self.bottoms)} bottoms; supported: one.")
        return self.bottoms[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.graph.shape(self.bottom)

    def blob(self, *shape: int) -> NDArray:
        """Takes the layer's next trained blob, in that shape."""
        if (found := self.blobs[0].size if self.blobs else 0) != prod(shape) or not found:
            raise ConfigError(
                f"the caffemodel has {found:,} values for it where {shape} is needed. Check that "
                "the two files belong together."
            )
        return self.blobs.pop(0).reshape(shape)


def _pair(options: Any, name: str, default: int) -> list[int]:
    """Returns height and width, from `kernel_size` or `kernel_h` and `kernel_w`, and the like."""
    stem, listed = name.removesuffix("_size"), list(getattr(options, name))
    sides = [f"{stem}_h", f"{stem}_w"] if name != "dilation" else []
    if any(map(options.HasField, sides)):
        if listed:
            raise ConfigError(f"it has both {name} and {sides[0]} or {sides[1]}; expected one.")
        return [getattr(options, side) for side in sides]
    return listed if len(listed) > 1 else (listed or [default]) * 2


def _window(options: Any) -> dict[str, list[int]]:
    return {
        "kernel_shape": _pair(options, "kernel_size", 0),
        "strides": _pair(options, "stride", 1),
        "pads": _pair(options, "pad", 0) * 2,
    }


def _convolution(step: CaffeLayer) -> Value:
    options, transposed = step.layer.convolution_param, step.layer.type == "Deconvolution"
    if options.axis != 1:
        raise ConfigError(f"axis is {options.axis}; supported: 1.")
    window, widths = _window(options), [options.num_output, step.shape[1]]
    rows, columns = widths[::-1] if transposed else widths
    blobs = [step.blob(rows, columns // options.group, *window["kernel_shape"])]
    blobs += [step.blob(options.num_output)] if options.bias_term else []
    more = {"dilations": _pair(options, "dilation", 1), "group": options.group}
    return step.op("ConvTranspose" if transposed else "Conv", step.bottom, *blobs, **window, **more)


def _pooling(step: CaffeLayer) -> Value:
    options = step.layer.pooling_param
    if options.pool == STOCHASTIC:
        raise ConfigError("pool is STOCHASTIC; supported: MAX, AVE.")
    kind = "AveragePool" if options.pool == AVERAGE else "MaxPool"
    if options.global_pooling:
        return step.op(f"Global{kind}", step.bottom)
    window, rounds_up = _window(options), options.ceil_mode and not options.round_mode
    result = step.op(kind, step.bottom, **window, ceil_mode=rounds_up, count_include_pad=1)
    if rounds_up and not any(window["pads"]):
        spans = np.subtract(step.shape[2:], window["kernel_shape"])
        if (np.ceil(spans / window["strides"]) + 1 != step.graph.shape(result)[2:]).any():
            raise ConfigError("rounding up gives it a last window that lies outside its input.")
    return result


def _batch_norm(step: CaffeLayer) -> Value:
    options, channels = step.layer.batch_norm_param, step.shape[1]
    if not options.use_global_stats:
        raise ConfigError("use_global_stats is false, as in training. Remove it or make it true.")
    mean, variance, count = step.blob(channels), step.blob(channels), step.blob(1).item()
    factor = np.float64(1 / count if count else 0)
    tensors = np.ones(channels), np.zeros(channels), mean * factor, variance * factor
    return step.op("BatchNormalization", step.bottom, *tensors, epsilon=options.eps)


def _scale(step: CaffeLayer) -> Value:
    options, (source, *others) = step.layer.scale_param, step.bottoms
    shape = step.graph.shape(source)
    axis = range(len(shape))[options.axis]
    if others:
        (factor,) = others
        covered = step.graph.shape(factor)
    else:
        covered = shape[axis:] if options.num_axes == -1 else shape[axis : axis + options.num_axes]
        factor = step.blob(*covered)
    if covered != shape[axis : axis + len(covered)]:
        raise ConfigError(f"its bottoms {shape} and {covered} do not match from axis {axis}.")
    aligned = (1,) * axis + covered + (1,) * (len(shape) - axis - len(covered))
    result = step.op("Mul", source, step.op("Reshape", factor, shape=aligned))
    if options.bias_term:
        return step.op("Add", result, step.blob(*aligned))
    return result


def _eltwise(step: CaffeLayer) -> Value:
    options, terms = step.layer.eltwise_param, step.bottoms
    if options.operation == MAX:  # max(a, b) = a + relu(b - a)
        return reduce(lambda a, b: step.op("Add", a, step.op("Relu", step.op("Sub", b, a))), terms)
    if options.coeff:
        pairs = zip(terms, options.coeff, strict=True)
        terms = [term if c == 1 else step.op("Mul", term, np.array(c)) for term, c in pairs]
    return reduce(lambda a, b: step.op("Add" if options.operation == SUM else "Mul", a, b), terms)


def _relu(step: CaffeLayer) -> Value:
    slope = step.layer.relu_param.negative_slope
    return step.op("LeakyRelu", step.bottom, alpha=slope) if slope else step.op("Relu", step.bottom)


def _prelu(step: CaffeLayer) -> Value:
    channels = 1 if step.layer.prelu_param.channel_shared else step.shape[1]
    return step.op("PRelu", step.bottom, step.blob(channels, *[1] * (len(step.shape) - 2)))


def _concat(step: CaffeLayer) -> Value:
    options = step.layer.concat_param
    axis = options.concat_dim if options.HasField("concat_dim") else options.axis
    return step.op("Concat", *step.bottoms, axis=axis)


def _slice(step: CaffeLayer) -> list[Value]:
    options, count = step.layer.slice_param, len(step.layer.top)
    axis = options.slice_dim if options.HasField("slice_dim") else options.axis
    length = step.shape[axis]
    points = options.slice_point or range(length // count, length, length // count)
    return [
        step.op("Slice", step.bottom, starts=[start], ends=[end], axes=[axis])
        for start, end in pairwise([0, *points[:count], length])
    ]


def _flatten(step: CaffeLayer) -> Value:
    options, shape = step.layer.flatten_param, step.shape
    first, last = (range(len(shape))[axis] for axis in (options.axis, options.end_axis))
    return step.op("Reshape", step.bottom, shape=[*shape[:first], -1, *shape[last + 1 :]])


def _reshape(step: CaffeLayer) -> Value:
    options, shape = step.layer.reshape_param, step.shape
    first = range(len(shape) + 1)[options.axis]
    rest = () if options.num_axes == -1 else shape[first + options.num_axes :]
    return step.op("Reshape", step.bottom, shape=[*shape[:first], *options.shape.dim, *rest])


def _permute(step: CaffeLayer) -> Value:
    order = list(step.layer.permute_param.order)
    order += [axis for axis in range(len(step.shape)) if axis not in order]
    return step.op("Transpose", step.bottom, perm=order)


LAYERS: dict[str, Callable[[CaffeLayer], Value | list[Value]]] = {
    "BatchNorm": _batch_norm,
    "Concat": _concat,
    "Convolution": _convolution,
    "Deconvolution": _convolution,
    "Dropout": lambda step: step.bottom,
    "Eltwise": _eltwise,
    "Flatten": _flatten,
    "Permute": _permute,
    "Pooling": _pooling,
    "PReLU": _prelu,
    "ReLU": _relu,
    "Reshape": _reshape,
    "Scale": _scale,
    "Sigmoid": lambda step: step.op("Sigmoid", step.bottom),
    "Slice": _slice,
    "Softmax": lambda step: step.op("Softmax", step.bottom, axis=step.layer.softmax_param.axis),
    "Split": lambda step: [step.bottom] * len(step.layer.top),
}
