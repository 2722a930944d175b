"""pointdet.layers as TensorRT's own layers. Axes here are one more than there: 0 is the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet import layers
from pointdet.backends.tensorrt.library import data_type, succeeded
from pointdet.errors import PrecisionError
from pointdet.graph import Layer, Spec, Weights
from pointdet.layers.convolution import Convolution
from pointdet.layers.reductions import Pool

Tensor = Any

_OPERATIONS = {"add": "SUM", "sub": "SUB", "mul": "PROD"}
_ACTIVATIONS = {"relu": "RELU", "leaky_relu": "LEAKY_RELU", "sigmoid": "SIGMOID"}


def is_native(layer: Layer) -> bool:
    """A user's subclass may compute something else, so it is not."""
    return type(layer) in layers.LAYERS


class NativeLayers:
    """Adds layers to a network, which borrows its weights from this object until it is built."""

    def __init__(self, trt: Any, network: Any) -> None:
        self.trt, self.network = trt, network
        self._arrays: list[NDArray] = []

    def add(
        self, layer: Layer, inputs: Sequence[Tensor], weights: Weights, output: Spec, dtype: str
    ) -> Tensor:
        """The layer's output, with the type `dtype`."""
        network, shape = self.network, (1, *output.sizes)
        if isinstance(layer, layers.Constant):
            return self.constant(layer.cpu([], weights)[0].reshape(shape))
        if isinstance(layer, layers.Scale):
            along = [-1 if axis == layer.axis + 1 else 1 for axis in range(len(shape))]
            weight, bias = (
                self.constant(weights[key].reshape(along)) for key in ("weight", "bias")
            )
            product = self.combine("PROD", self.cast(inputs[0], "float32"), weight)
            return self.cast(self.combine("SUM", product, bias), dtype)
        if layer.type in _OPERATIONS:
            mixed = inputs[0].dtype != inputs[1].dtype
            left, right = (self.cast(x, "float32") if mixed else x for x in inputs)
            return self.cast(self.combine(_OPERATIONS[layer.type], left, right), dtype)
        inputs = [self.cast(tensor, dtype) for tensor in inputs]
        x = inputs[0]
        if isinstance(layer, Convolution):
            return self._convolution(layer, x, weights, dtype)
        if isinstance(layer, Pool):
            return self._pool(layer, x)
        if isinstance(layer, layers.Concat):
            return self.concatenate(inputs, layer.axis + 1)
        if isinstance(layer, layers.Reshape):
            return self.reshape(x, shape)
        if isinstance(layer, layers.Transpose):
            order = (0, *(axis + 1 for axis in layer.axes))
            return output_of(network.add_shuffle(x), first_transpose=order)
        if isinstance(layer, layers.Slice):
            start = [layer.start * (axis == layer.axis + 1) for axis in range(len(shape))]
            return output_of(network.add_slice(x, start, shape, [1] * len(shape)))
        if isinstance(layer, layers.Softmax):
            return output_of(network.add_softmax(x), axes=1 << (layer.axis + 1))
        slope = {"alpha": layer.slope} if isinstance(layer, layers.LeakyRelu) else {}
        return self._activation(_ACTIVATIONS[layer.type], x, **slope)

    def constant(self, array: NDArray) -> Tensor:
        return output_of(self.network.add_constant(array.shape, self._weights(array)))

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        wanted = data_type(self.trt, dtype)
        return x if x.dtype == wanted else output_of(self.network.add_cast(x, wanted))

    def combine(self, operation: str, left: Tensor, right: Tensor) -> Tensor:
        kind = getattr(self.trt.ElementWiseOperation, operation)
        return output_of(self.network.add_elementwise(left, right, kind))

    def concatenate(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return output_of(self.network.add_concatenation(list(tensors)), axis=axis)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return output_of(self.network.add_shuffle(x), reshape_dims=tuple(shape))

    def _activation(self, kind: str, x: Tensor, **attributes: float) -> Tensor:
        added = self.network.add_activation(x, getattr(self.trt.ActivationType, kind))
        return output_of(added, **attributes)

    def _weights(self, array: NDArray) -> Any:
        self._arrays.append(np.array(array, order="C"))
        return self.trt.Weights(self._arrays[-1])

    def _convolution(self, layer: Convolution, x: Tensor, weights: Weights, dtype: str) -> Tensor:
        if (largest := max(np.abs(a).max() for a in weights.values())) > np.finfo(dtype).max:
            raise PrecisionError(
                f"a weight is {largest:.3g} after folding its batch norm, past FP16's 65504. "
                "Build with --precision fp32."
            )
        kernel, dilation = weights["weight"].astype(dtype), layer.dilation
        bias = self._weights(weights["bias"].astype(dtype)) if layer.bias else None
        add, after = self.network.add_convolution_nd, np.array(layer.padding[2:])
        if isinstance(layer, layers.ConvTranspose):
            kernel, dilation = _spread(kernel, dilation), (1, 1)
            # TensorRT has no output padding. Crop less instead, from zeros added if need be.
            add, after = self.network.add_deconvolution_nd, after - layer.output_padding
            zeros = np.maximum(-(after // layer.stride), 0)
            if zeros.any():
                x = output_of(self.network.add_padding_nd(x, (0, 0), zeros.tolist()))
                after += zeros * layer.stride
        x = output_of(
            add(x, layer.channels, kernel.shape[2:], self._weights(kernel), bias),
            num_groups=layer.groups,
            stride_nd=layer.stride,
            dilation_nd=dilation,
            pre_padding=layer.padding[:2],
            post_padding=after.tolist(),
        )
        return self._activation("RELU", x) if layer.relu else x

    def _pool(self, layer: Pool, x: Tensor) -> Tensor:
        average = isinstance(layer, layers.AveragePool)
        kind = self.trt.PoolingType.AVERAGE if average else self.trt.PoolingType.MAX
        before, after = layer.padding[:2], layer.padding[2:]
        if isinstance(layer, layers.AveragePool) and layer.count_padding:
            # Explicit zeros count in the same way whether or not the padding is symmetric.
            x = output_of(self.network.add_padding_nd(x, before, after))
            before = after = (0, 0)
        added = self.network.add_pooling_nd(x, kind, layer.kernel)
        return output_of(added, stride_nd=layer.stride, pre_padding=before, post_padding=after)


def _spread(kernel: NDArray, dilation: tuple[int, int]) -> NDArray:
    """A dilated kernel as a plain one, since TensorRT cannot both stride and dilate backwards."""
    height, width = ((kernel.shape[2 + axis] - 1) * dilation[axis] + 1 for axis in (0, 1))
    spread = np.zeros((*kernel.shape[:2], height, width), kernel.dtype)
    spread[:, :, :: dilation[0], :: dilation[1]] = kernel
    return spread


def output_of(layer: Any, **attributes: Any) -> Tensor:
    succeeded(layer, "add a layer")
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer.get_output(0)
