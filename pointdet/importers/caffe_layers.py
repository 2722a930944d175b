"""Translates each of Caffe's layer types into ONNX ops."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError
from pointdet.importers.ops import Builder, Op, Value, apply

SUM, MAX = 1, 2  # Eltwise operations
AVERAGE, STOCHASTIC = 1, 2  # kinds of pooling


@dataclass
class Step:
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


def _convolution(step: Step) -> Value:
    options, transposed = step.layer.convolution_param, step.layer.type == "Deconvolution"
    if options.axis != 1:
        raise ConfigError(f"axis is {options.axis}; supported: 1.")
    window, widths = _window(options), [options.num_output, step.shape[1]]
    rows, columns = widths[::-1] if transposed else widths
    blobs = [step.blob(rows, columns // options.group, *window["kernel_shape"])]
    blobs += [step.blob(options.num_output)] if options.bias_term else []
    more = {"dilations": _pair(options, "dilation", 1), "group": options.group}
    return step.op("ConvTranspose" if transposed else "Conv", step.bottom, *blobs, **window, **more)


def _pooling(step: Step) -> Value:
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
        if (1 - -spans // window["strides"] != step.graph.shape(result)[2:]).any():
            raise ConfigError("rounding up gives it a last window that lies outside its input.")
    return result


def _batch_norm(step: Step) -> Value:
    options, channels = step.layer.batch_norm_param, step.shape[1]
    if not options.use_global_stats:
        raise ConfigError("use_global_stats is false, as in training. Remove it or make it true.")
    mean, variance, count = step.blob(channels), step.blob(channels), step.blob(1).item()
    factor = np.float64(1 / count if count else 0)
    tensors = np.ones(channels), np.zeros(channels), mean * factor, variance * factor
    return step.op("BatchNormalization", step.bottom, *tensors, epsilon=options.eps)


def _scale(step: Step) -> Value:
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


def _eltwise(step: Step) -> Value:
    options, terms = step.layer.eltwise_param, step.bottoms
    if options.operation == MAX:  # max(a, b) = a + relu(b - a)
        return reduce(lambda a, b: step.op("Add", a, step.op("Relu", step.op("Sub", b, a))), terms)
    if options.coeff:
        pairs = zip(terms, options.coeff, strict=True)
        terms = [term if c == 1 else step.op("Mul", term, np.array(c)) for term, c in pairs]
    return reduce(lambda a, b: step.op("Add" if options.operation == SUM else "Mul", a, b), terms)


def _relu(step: Step) -> Value:
    slope = step.layer.relu_param.negative_slope
    return step.op("LeakyRelu", step.bottom, alpha=slope) if slope else step.op("Relu", step.bottom)


def _prelu(step: Step) -> Value:
    channels = 1 if step.layer.prelu_param.channel_shared else step.shape[1]
    return step.op("PRelu", step.bottom, step.blob(channels, *[1] * (len(step.shape) - 2)))


def _concat(step: Step) -> Value:
    options = step.layer.concat_param
    axis = options.concat_dim if options.HasField("concat_dim") else options.axis
    return step.op("Concat", *step.bottoms, axis=axis)


def _slice(step: Step) -> list[Value]:
    options, count = step.layer.slice_param, len(step.layer.top)
    axis = options.slice_dim if options.HasField("slice_dim") else options.axis
    length = step.shape[axis]
    points = options.slice_point or range(length // count, length, length // count)
    return [
        step.op("Slice", step.bottom, starts=[start], ends=[end], axes=[axis])
        for start, end in pairwise([0, *points[:count], length])
    ]


def _flatten(step: Step) -> Value:
    options, shape = step.layer.flatten_param, step.shape
    first, last = (range(len(shape))[axis] for axis in (options.axis, options.end_axis))
    return step.op("Reshape", step.bottom, shape=[*shape[:first], -1, *shape[last + 1 :]])


def _reshape(step: Step) -> Value:
    options, shape = step.layer.reshape_param, step.shape
    first = range(len(shape) + 1)[options.axis]
    rest = () if options.num_axes == -1 else shape[first + options.num_axes :]
    return step.op("Reshape", step.bottom, shape=[*shape[:first], *options.shape.dim, *rest])


def _permute(step: Step) -> Value:
    order = list(step.layer.permute_param.order)
    order += [axis for axis in range(len(step.shape)) if axis not in order]
    return step.op("Transpose", step.bottom, perm=order)


LAYERS: dict[str, Callable[[Step], Value | list[Value]]] = {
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
