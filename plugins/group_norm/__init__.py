"""GroupNorm, written as a layer from another package would be."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Spec, Weights, ceil_div, power_of_two
from pointdet.graph.layer import map_or_features

BLOCK = 4096


class GroupNorm(Layer):
    """Normalises each group of a map's channels over all cells, or sparse features row by row.

    It equals `torch.nn.GroupNorm` on (N, C, H, W) and on (N, C). Weights: `weight` and `bias`.
    """

    type: ClassVar[str] = "group_norm"

    groups: Annotated[int, Field(ge=1, le=8192)]
    eps: Annotated[float, Field(gt=0)] = 1e-5
    affine: bool = True

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("weight", "bias") if self.affine else (), (inputs[0].channels,))

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        spec = map_or_features(inputs)
        if spec.channels % self.groups:
            raise ConfigError(f"groups is {self.groups}; it must divide {spec.channels} channels.")
        return {"result": spec}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        (values,) = inputs
        rows = values.ndim == 2
        groups = values.reshape(-1, (values.shape[1] if rows else values.size) // self.groups)
        centred = groups - groups.mean(1, keepdims=True)
        spread = np.sqrt(np.square(centred).mean(1, keepdims=True) + np.float32(self.eps))
        result = (centred / spread).reshape(values.shape)
        if self.affine:
            shape = (-1,) if rows else (-1, 1, 1)
            result = result * weights["weight"].reshape(shape) + weights["bias"].reshape(shape)
        return [result]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.group_norm import kernels

        (source,), (output,) = inputs, outputs
        weight, bias = (
            gpu.constant(weights[key]) if self.affine else None for key in ("weight", "bias")
        )
        flag = gpu.overflow_flag() if output.dtype == "float16" else None
        if len(source.shape) == 2:
            members = source.sizes[1] // self.groups
            padded = power_of_two(members)
            block = max(BLOCK // padded // 4, 1)
            gpu.launch(
                kernels.normalise_rows,
                ceil_div(source.size, block * members),
                source=source,
                count=source.count,
                rows=source.shape[0],
                eps=self.eps,
                weight=weight,
                bias=bias,
                output=output,
                flag=flag,
                GROUPS=self.groups,
                MEMBERS=members,
                PADDED=padded,
                BLOCK=block,
            )
            return
        length = prod(source.sizes) // self.groups
        parts = -(-length // BLOCK)
        moments = gpu.scratch([self.groups, parts, 2], "float32")
        grid, shape = (parts, self.groups), {"LENGTH": length, "PARTS": parts, "BLOCK": BLOCK}
        gpu.launch(
            kernels.measure_parts, grid, source=source, moments=moments, warps=8, stages=1, **shape
        )
        gpu.launch(
            kernels.normalise_map,
            grid,
            source=source,
            moments=moments.read_only,
            eps=self.eps,
            weight=weight,
            bias=bias,
            output=output,
            flag=flag,
            CELLS=prod(source.sizes[1:]),
            PADDED=power_of_two(parts),
            warps=8,
            stages=1,
            **shape,
        )


LAYERS = (GroupNorm,)
