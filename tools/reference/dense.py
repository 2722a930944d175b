"""Layers on (1, channels, height, width) maps. The pointwise ones take sparse tensors too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tools.reference.steps import Context, Step


def _pair(value: Any) -> list[int]:
    return [value] * 2 if isinstance(value, int) else list(value)


def conv(
    context: Context,
    step: Step,
    channels: int,
    kernel: Any = 3,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    bias: bool = False,
    relu: bool = False,
) -> Callable:
    kernel, stride, padding, dilation = map(_pair, (kernel, stride, padding, dilation))
    if padding[2:] not in ([], padding[:2]) or (relu and step.norm):
        raise NotImplementedError(f"{step.name}: the reference has no such convolution.")
    padding, relu = padding[:2], relu or step.relu
    scale, shift = step.scale_and_bias(context, channels, bias)
    weight = context.weight(f"{step.prefix}.weight")
    if step.type == "conv":
        weight = weight.view(channels, -1, *kernel) * scale.view(-1, 1, 1, 1)
        function: Callable = functional.conv2d
    else:
        weight = weight.view(groups, -1, channels // groups, *kernel)
        weight = (weight * scale.view(groups, 1, -1, 1, 1)).flatten(0, 1)
        function = partial(functional.conv_transpose2d, output_padding=_pair(output_padding))
    weight = context.placed(weight).contiguous(memory_format=torch.channels_last)
    shift = context.placed(shift)

    def run(source: Tensor) -> Tensor:
        if relu and step.type == "conv" and source.is_cuda and source.dtype == torch.float16:
            return torch.cudnn_convolution_relu(
                source, weight, shift, stride, padding, dilation, groups
            )
        result = function(source, weight, shift, stride, padding, dilation=dilation, groups=groups)
        return result.relu_() if relu else result

    return run


def _pointwise(function: Callable) -> Callable:
    def run(*inputs: Any) -> Any:
        if isinstance(inputs[0], Tensor):
            return function(*inputs)
        return inputs[0].replace_feature(function(*(source.features for source in inputs)))

    return run


def _plain(function: Callable) -> Callable:
    return lambda context, step: _pointwise(function)


def batch_norm(context: Context, step: Step, eps: float = 1e-5) -> Callable:
    scale, shift = map(context.placed, context.norm(step.prefix, eps))
    return _pointwise(lambda values: (values.movedim(1, -1) * scale + shift).movedim(-1, 1))


def leaky_relu(context: Context, step: Step, slope: float = 0.01) -> Callable:
    return _pointwise(partial(functional.leaky_relu, negative_slope=slope))


def concat(context: Context, step: Step, axis: int = 0) -> Callable:
    return lambda *maps: torch.cat(maps, axis + 1)


LAYERS: dict[str, Callable] = {
    "conv": conv,
    "conv_transpose": conv,
    "batch_norm": batch_norm,
    "leaky_relu": leaky_relu,
    "concat": concat,
    **{name: _plain(getattr(torch, name)) for name in ("relu", "sigmoid", "add", "sub", "mul")},
}
