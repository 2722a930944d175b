"""The ONNX ops of `layers/standard_ops.py` as TensorRT's own layers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic.alias_generators import to_snake

from pointdet.backends.tensorrt.library import data_type, succeeded
from pointdet.errors import PrecisionError
from pointdet.graph import Layer, Spec
from pointdet.graph.layer import arithmetic_of
from pointdet.layers.standard_ops import STANDARD_OPS
from pointdet.layers.window import Pair

Tensor = Any

_ARITHMETIC = {"Add": "SUM", "Sub": "SUB", "Mul": "PROD"}
# These give no value larger than their inputs, or than 1. Any other op is watched for overflow.
_BOUNDED = {"Identity", "Concat", "Reshape", "Transpose", "Slice"}
_BOUNDED |= {"MaxPool", "AveragePool", "Relu", "Sigmoid", "Softmax"}


def is_native(layer: Layer) -> bool:
    """Whether TensorRT's own layers can compute `layer`. A subclass's arithmetic may differ."""
    return arithmetic_of(layer) in STANDARD_OPS


class NativeLayers:
    """Adds layers to a network, which borrows its weights from this object until it is built."""

    def __init__(self, trt: Any, network: Any) -> None:
        self.trt, self.network = trt, network
        self._arrays: list[NDArray] = []

    def constant(self, array: NDArray) -> Tensor:
        return output_of(self.network.add_constant(array.shape, self.weights(array)))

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

    def weights(self, array: NDArray) -> Any:
        self._arrays.append(np.array(array, order="C"))
        return self.trt.Weights(self._arrays[-1])


class NodeOps:
    """The `OpWriter` for one node, whose result has the type `dtype`."""

    def __init__(
        self,
        native: NativeLayers,
        tensors: Mapping[str, Tensor],
        specs: Mapping[str, Spec],
        dtype: str,
    ) -> None:
        self.native, self.network, self.trt = native, native.network, native.trt
        self.tensors, self.specs, self.dtype = dict(tensors), specs, dtype
        self.can_overflow = False

    def shape(self, tensor: str) -> tuple[int, ...]:
        return (1, *self.specs[tensor].sizes)

    def op(
        self,
        kind: str,
        inputs: Sequence[str | NDArray],
        output: str,
        name: str = "",
        **attributes: Any,
    ) -> str:
        operands = [self.tensors[x] if isinstance(x, str) else x for x in inputs]
        if kind in _ARITHMETIC:
            self.tensors[output] = self._arithmetic(_ARITHMETIC[kind], operands)
        else:
            typed = (x if _is_array(x) else self.native.cast(x, self.dtype) for x in operands)
            self.tensors[output] = self._translate(kind, *typed, **attributes)
        self.can_overflow |= kind not in _BOUNDED
        return output

    def _translate(self, kind: str, x: Tensor, *others: Any, **attributes: Any) -> Tensor:
        native, network = self.native, self.network
        match kind:
            case "Identity":
                return native.constant(x) if _is_array(x) else x
            case "Conv" | "ConvTranspose":
                return self._convolution(kind == "ConvTranspose", x, *others, **attributes)
            case "MaxPool" | "AveragePool":
                return self._pool("MAX" if kind == "MaxPool" else "AVERAGE", x, **attributes)
            case "Concat":
                return native.concatenate([x, *others], attributes["axis"])
            case "Reshape":
                return native.reshape(x, others[0].tolist())
            case "Transpose":
                return output_of(network.add_shuffle(x), first_transpose=tuple(attributes["perm"]))
            case "Slice":
                starts, shape = [0] * len(x.shape), list(x.shape)
                for start, stop, axis in np.transpose(others).tolist():
                    starts[axis], shape[axis] = start, stop - start
                return output_of(network.add_slice(x, starts, shape, [1] * len(shape)))
            case "Softmax":
                return output_of(network.add_softmax(x), axes=1 << attributes["axis"])
        # TensorRT's activations have ONNX's names and attributes, but not its default values.
        activation = getattr(self.trt.ActivationType, to_snake(kind).upper())
        return output_of(network.add_activation(x, activation), **attributes)

    def _arithmetic(self, operation: str, operands: Sequence[Any]) -> Tensor:
        """Adds an element-wise op, in FP32 if the types differ. Constants broadcast as in ONNX."""
        native, rank = self.native, max(len(x.shape) for x in operands)
        left, right = (
            native.constant(np.array(x, ndmin=rank)) if _is_array(x) else x for x in operands
        )
        if left.dtype != right.dtype:
            left, right = native.cast(left, "float32"), native.cast(right, "float32")
        return native.combine(operation, left, right)

    def _convolution(
        self,
        transposed: bool,
        x: Tensor,
        *arrays: NDArray,  # the kernel, and perhaps a bias
        kernel_shape: Pair,
        strides: Pair,
        pads: Sequence[int],
        dilations: Pair,
        group: int,
        output_padding: Pair = (0, 0),
    ) -> Tensor:
        if (largest := max(np.abs(array).max() for array in arrays)) > np.finfo(self.dtype).max:
            raise PrecisionError(
                f"a weight is {largest:.3g} after folding its batch norm, past FP16's 65504. "
                "Build with --precision fp32."
            )
        kernel, *biases = (array.astype(self.dtype) for array in arrays)
        bias = self.native.weights(*biases) if biases else None
        add, channels, after = self.network.add_convolution_nd, len(kernel), np.array(pads[2:])
        if transposed:
            kernel, dilations = _spread(kernel, dilations), (1, 1)
            channels, kernel_shape = kernel.shape[1] * group, kernel.shape[2:]
            # TensorRT has no output padding. Crop less instead, from zeros added if need be.
            add, after = self.network.add_deconvolution_nd, after - output_padding
            zeros = np.maximum(-(after // strides), 0)
            if zeros.any():
                x = output_of(self.network.add_padding_nd(x, (0, 0), zeros.tolist()))
                after += zeros * strides
        return output_of(
            add(x, channels, kernel_shape, self.native.weights(kernel), bias),
            num_groups=group,
            stride_nd=strides,
            dilation_nd=dilations,
            pre_padding=pads[:2],
            post_padding=after.tolist(),
        )

    def _pool(
        self,
        kind: str,
        x: Tensor,
        *,
        kernel_shape: Pair,
        strides: Pair,
        pads: Sequence[int],
        count_include_pad: bool = False,
    ) -> Tensor:
        before, after = pads[:2], pads[2:]
        if count_include_pad:
            # Explicit zeros count in the same way whether or not the padding is symmetric.
            x = output_of(self.network.add_padding_nd(x, before, after))
            before = after = (0, 0)
        added = self.network.add_pooling_nd(x, getattr(self.trt.PoolingType, kind), kernel_shape)
        return output_of(added, stride_nd=strides, pre_padding=before, post_padding=after)


def _is_array(operand: Any) -> bool:
    return isinstance(operand, np.ndarray)


def _spread(kernel: NDArray, dilation: Pair) -> NDArray:
    """Fills a dilated kernel with zeros. TensorRT cannot both stride and dilate backwards."""
    height, width = ((kernel.shape[2 + axis] - 1) * dilation[axis] + 1 for axis in (0, 1))
    spread = np.zeros((*kernel.shape[:2], height, width), kernel.dtype)
    spread[:, :, :: dilation[0], :: dilation[1]] = kernel
    return spread


def output_of(layer: Any, **attributes: Any) -> Tensor:
    succeeded(layer, "add a layer")
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer.get_output(0)
