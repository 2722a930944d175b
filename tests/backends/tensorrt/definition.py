"""A real TensorRT network, cut at the plugins, and its evaluation from its own attributes."""

import numpy as np
import torch
from torch.nn import functional

from pointdet.backends import BuildOptions
from pointdet.backends.tensorrt import builder
from pointdet.backends.tensorrt.builder import NetworkWriter


class CutNetwork:
    """What a plugin would read from a native layer is an output; what it gives is an input."""

    def __init__(self, trt, graph, precision, **options):
        self.trt, self.options = trt, BuildOptions("tensorrt", precision, **options)
        self.builder, self.network = builder.new_network(trt)
        self.config = builder.configure(trt, self.builder, self.options)
        self.writer = NetworkWriter(trt, self.network, graph, precision)
        self.cuts = {}  # the network's name for a tensor, to the graph's
        self.interface = self.writer.write(self._cut)

    def _cut(self, node, inputs):
        for name, tensor in zip(node.inputs, inputs, strict=False):
            if not tensor.is_network_input and f"cut {name}" not in self.cuts:
                self.writer.add_output(f"cut {name}", tensor)
                self.cuts[f"cut {name}"] = name
        outputs = [self.writer.add_input(name) for name in node.outputs]
        for name, tensor in zip(node.outputs, outputs, strict=True):
            tensor.name = f"plugin {name}"
        return outputs

    def serialise(self):
        return builder.serialise(self.builder, self.network, self.config, self.options)

    def inputs_read(self):
        layers = map(self.network.get_layer, range(self.network.num_layers))
        read = [layer.get_input(i) for layer in layers for i in range(layer.num_inputs)]
        return {tensor.name: tensor for tensor in read if tensor.is_network_input}.values()

    def evaluate(self, tensors, unused_rows=0):
        """The network's outputs, given the graph's tensors. Sums are FP32, as in tensor cores."""
        network, values = self.network, {}
        for port in self.inputs_read():
            given = tensors[port.name.removeprefix("plugin ")]
            array = np.full(tuple(port.shape), unused_rows, self.trt.nptype(port.dtype))
            array[(0, *map(slice, given.shape))] = given
            values[port.name] = torch.from_numpy(array)
        for layer in map(network.get_layer, range(network.num_layers)):
            inputs = [values[layer.get_input(i).name] for i in range(layer.num_inputs)]
            inputs = [x.float() if x.is_floating_point() else x for x in inputs]
            kind, output = layer.type.name.lower(), layer.get_output(0)
            layer.__class__ = getattr(self.trt, _CLASSES.get(kind, f"I{kind.title()}Layer"))
            result = _LAYERS[kind](layer, *inputs)
            assert result.shape == tuple(output.shape), layer.name
            dtype = np.dtype(self.trt.nptype(output.dtype)).name
            values[output.name] = result.to(getattr(torch, dtype))
        outputs = map(network.get_output, range(network.num_outputs))
        return {port.name: values[port.name][0].numpy() for port in outputs}


def _weights(array):
    return torch.tensor(np.array(array)).float() if array.size else None


def _padded(x, layer, value=0.0, sign=1):
    (top, left), (bottom, right) = layer.pre_padding, layer.post_padding
    return functional.pad(x, [sign * side for side in (left, right, top, bottom)], value=value)


def _convolution(layer, x):
    kernel = _weights(layer.kernel).reshape(layer.num_output_maps, -1, *layer.kernel_size_nd)
    geometry = tuple(layer.stride_nd), 0, tuple(layer.dilation_nd), layer.num_groups
    return functional.conv2d(_padded(x, layer), kernel, _weights(layer.bias), *geometry)


def _deconvolution(layer, x):
    assert min(layer.post_padding) >= 0
    kernel = _weights(layer.kernel).reshape(x.shape[1], -1, *layer.kernel_size_nd)
    geometry = tuple(layer.stride_nd), 0, 0, layer.num_groups, tuple(layer.dilation_nd)
    whole = functional.conv_transpose2d(x, kernel, _weights(layer.bias), *geometry)
    return _padded(whole, layer, sign=-1)


def _pooling(layer, x):
    window = tuple(layer.window_size_nd), tuple(layer.stride_nd)
    if layer.type.name == "MAX":
        return functional.max_pool2d(_padded(x, layer, -np.inf), *window)
    counted = _padded(torch.ones_like(x), layer, float(not layer.average_count_excludes_padding))
    total, share = (functional.avg_pool2d(y, *window) for y in (_padded(x, layer), counted))
    return total / share


def _padding(layer, x):
    (top, left), (bottom, right) = layer.pre_padding_nd, layer.post_padding_nd
    return functional.pad(x, [left, right, top, bottom])


def _activation(layer, x):
    if layer.type.name == "LEAKY_RELU":
        return functional.leaky_relu(x, layer.alpha)
    return {"RELU": torch.relu, "SIGMOID": torch.sigmoid}[layer.type.name](x)


def _shuffle(layer, x):
    x = x.permute([layer.first_transpose[axis] for axis in range(x.ndim)])
    return x.reshape(tuple(layer.get_output(0).shape))


def _slice(layer, x):
    parts = zip(layer.start, layer.shape, layer.stride, strict=True)
    return x[tuple(slice(start, start + size * step, step) for start, size, step in parts)]


def _axes(mask):
    return [axis for axis in range(8) if mask >> axis & 1]


_CLASSES = {"elementwise": "IElementWiseLayer", "softmax": "ISoftMaxLayer"}
_BINARY = {"SUM": torch.add, "SUB": torch.sub, "PROD": torch.mul, "LESS": torch.lt}
_LAYERS = {
    "activation": _activation,
    "cast": lambda layer, x: x,
    "concatenation": lambda layer, *parts: torch.cat(parts, layer.axis),
    "constant": lambda layer: torch.tensor(np.array(layer.weights)).reshape(tuple(layer.shape)),
    "convolution": _convolution,
    "deconvolution": _deconvolution,
    "elementwise": lambda layer, a, b: _BINARY[layer.op.name](a, b),
    "identity": lambda layer, x: x,
    "padding": _padding,
    "pooling": _pooling,
    "reduce": lambda layer, x: {"MAX": x.amax}[layer.op.name](_axes(layer.axes), layer.keep_dims),
    "select": lambda layer, *inputs: torch.where(*inputs),
    "shuffle": _shuffle,
    "slice": _slice,
    "softmax": lambda layer, x: x.softmax(*_axes(layer.axes)),
    "unary": lambda layer, x: {"ABS": x.abs, "NOT": x.logical_not}[layer.op.name](),
}
