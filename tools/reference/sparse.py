"""From points to the bird's-eye map. Each function builds one layer type from its YAML keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import torch
from cumm import tensorview
from spconv.core import ConvAlgo
from spconv.pytorch import SparseConvTensor as Sparse
from spconv.pytorch.conv import SparseConvolution
from spconv.pytorch.utils import PointToVoxel
from torch import Tensor
from torch.nn import functional

from pointdet.weights.sparse_layout import detect_sparse_layout
from tools.reference.steps import Context, Step


@dataclass
class Pillars:
    features: Tensor  # (voxels, points, features)
    counts: Tensor
    indices: Tensor  # batch, z, y, x
    spatial_shape: list[int]


def voxel_generator(
    context: Context,
    step: Step,
    point_cloud_range: Sequence[float],
    voxel_size: Sequence[float],
    point_feature_num: int,
    max_point_num_per_voxel: int,
    max_voxel_num: int,
    output: str = "mean",
    truncate: bool = False,
    extra_z_layers: int = 0,
) -> Callable:
    context.point_cloud_range, context.voxel_size = tuple(point_cloud_range), tuple(voxel_size)

    @cache
    def generator(capacity: int) -> PointToVoxel:
        geometry = list(voxel_size), list(point_cloud_range), point_feature_num
        return PointToVoxel(*geometry, capacity, max_point_num_per_voxel, context.device)

    depth, height, width = generator(max_voxel_num).grid_size
    shape = [depth + extra_z_layers, height, width]

    def run(points: Tensor) -> Sparse | Pillars:
        capacity = max_voxel_num
        voxels, cells, counts = generator(capacity)(points)
        while len(cells) >= capacity and not truncate:
            capacity *= 2
            voxels, cells, counts = generator(capacity)(points)
        indices = functional.pad(cells, (1, 0))
        if output == "points":
            return Pillars(voxels, counts, indices, shape)
        return Sparse(voxels.sum(1) / counts[:, None], indices, shape, 1)

    return run


def radial_features(context: Context, step: Step) -> Callable:
    def run(voxels: Sparse) -> Sparse:
        radius = voxels.features[:, :2].norm(dim=1, keepdim=True)
        return voxels.replace_feature(torch.cat([radius, voxels.features[:, 2:]], 1))

    return run


def pillar_encoder(
    context: Context,
    step: Step,
    channels: Sequence[int],
    absolute_xyz: bool = True,
    distance: bool = False,
    norm: bool = True,
    eps: float = 1e-3,
) -> Callable:
    layers = []
    for index, width in enumerate([*(width // 2 for width in channels[:-1]), channels[-1]]):
        prefix = f"{step.prefix}.{index}"
        weight = context.weight(f"{prefix}.linear.weight").view(width, -1)
        if norm:
            scale, bias = context.norm(f"{prefix}.norm", eps)
            weight = weight * scale[:, None]
        else:
            bias = context.weight(f"{prefix}.linear.bias")
        layers.append((context.placed(weight), context.placed(bias)))
    size = context.floats(context.voxel_size)
    first_center = context.floats(context.point_cloud_range[:3]) + size / 2

    def run(pillars: Pillars) -> Sparse:
        points, counts = pillars.features, pillars.counts[:, None, None]
        xyz = points[..., :3]
        centers = torch.addcmul(first_center, pillars.indices[:, None, 1:].flip(2).float(), size)
        columns = [points if absolute_xyz else points[..., 3:]]
        columns += [xyz - xyz.sum(1, keepdim=True) / counts, xyz - centers]
        if distance:
            columns.append(xyz.norm(dim=2, keepdim=True))
        used = torch.arange(points.shape[1], device=points.device)[:, None] < counts
        values = (torch.cat(columns, 2) * used).to(context.dtype)
        for weight, bias in layers[:-1]:
            values = functional.linear(values, weight, bias).relu_()
            values = torch.cat([values, values.amax(1, keepdim=True).expand_as(values)], 2)
        features = functional.linear(values, *layers[-1]).amax(1).relu_()
        return Sparse(features, pillars.indices, pillars.spatial_shape, 1)

    return run


def sparse_conv(
    context: Context,
    step: Step,
    channels: int,
    kernel: Any = 3,
    stride: Any = 1,
    padding: Any = 0,
    bias: bool = False,
    max_sites: int | None = None,
) -> Callable:
    kernel, stride = ([size] * 3 if isinstance(size, int) else size for size in (kernel, stride))
    scale, shift = step.scale_and_bias(context, channels, bias)
    one_tap = prod(kernel) == prod(stride) == 1
    weight = _sparse_weight(context, step, prod(kernel), channels, one_tap) * scale[:, None, None]
    # Tensor cores want channels in eights.
    spare = -weight.shape[2] % 8 if context.dtype == torch.float16 else 0
    weight = functional.pad(weight, (0, spare))
    submanifold = step.type == "submanifold_conv"
    conv = SparseConvolution(
        3,
        weight.shape[2],
        channels,
        kernel,
        stride,
        padding,
        bias=False,
        subm=submanifold,
        indice_key=str(kernel) if submanifold else None,
        algo=ConvAlgo.Native if context.device.type == "cpu" else None,
    )
    conv.eval().requires_grad_(False)
    # spconv reads a one-tap kernel's memory as (inputs, outputs).
    conv.weight.data = context.placed(
        (weight[:, 0].T if one_tap else weight).reshape_as(conv.weight)
    )
    shift = context.placed(shift)
    # Only the GPU's implicit GEMM can add the bias and apply the ReLU itself.
    fuses = conv.algo != ConvAlgo.Native and not one_tap
    if fuses:
        conv.bias = torch.nn.Parameter(shift, requires_grad=False)
        if step.relu:
            conv.act_type = tensorview.gemm.Activation.ReLU

    def run(source: Sparse) -> Sparse:
        if spare or source.features.dtype != context.dtype:
            features = source.features.to(context.dtype)
            source = source.replace_feature(functional.pad(features, (0, spare)))
        result = conv(source)
        if not submanifold:
            result.indice_dict = {}  # New sites start a new stage, with its own neighbour maps.
        if not fuses:
            result.features.add_(shift)
            if step.relu:
                result.features.relu_()
        return result

    return run


def _sparse_weight(context: Context, step: Step, taps: int, channels: int, one_tap: bool) -> Tensor:
    """(outputs, taps, inputs), from whichever layout the file has."""
    weight = context.weight(f"{step.prefix}.weight")
    layout = detect_sparse_layout(context.tensors) or context.config.sparse_layout
    if layout == "spconv1" or one_tap:
        return weight.view(taps, -1, channels).permute(2, 0, 1)
    if layout == "spconv2":
        return weight.view(channels, taps, -1)
    return weight.view(taps, channels, -1).permute(1, 0, 2)


def bev_scatter(context: Context, step: Step) -> Callable:
    """Always writes to the same channels-last memory, which a CUDA graph can then read."""

    @cache
    def canvas(*shape: int) -> Tensor:
        return torch.empty(shape, dtype=context.dtype, device=context.device)

    def run(source: Sparse) -> Tensor:
        depth, height, width = source.spatial_shape
        cells = canvas(height, width, source.features.shape[1], depth).zero_()
        _, z, y, x = source.indices.long().unbind(1)
        cells.transpose(2, 3)[y, x, z] = source.features.to(context.dtype)
        return cells.view(1, height, width, -1).permute(0, 3, 1, 2)

    return run


LAYERS: dict[str, Callable] = {
    "voxel_generator": voxel_generator,
    "radial_features": radial_features,
    "pillar_encoder": pillar_encoder,
    "submanifold_conv": sparse_conv,
    "sparse_conv": sparse_conv,
    "bev_scatter": bev_scatter,
}
