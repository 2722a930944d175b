"""A PointNet over all the points of each voxel."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.launches import padded
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.tensors import Size, power_of_two, product
from pointdet.graph.wiring import expect_count, expect_index, expect_sites
from pointdet.layers.point_columns import Feature, Triple, selection
from pointdet.plugins.pillar_encoder import (
    Channels,
    folded_shapes,
    folded_weights,
    layer_shapes,
)
from pointdet.plugins.pillar_encoder.cpu import PointNet

ROWS = 64  # voxels to a tile
POINTS = 64  # to a tile
CROWDED = 0.02  # square metres: a voxel this wide has enough points to repay grouping them
GROUP = 8
BLOCK = 256


class DynamicEncoder(LayerType):
    """Encodes all the points in each voxel of `dynamic_voxels` as sparse features.

    `channels` and the weights are as for `pillar_encoder`.
    """

    type: ClassVar[str] = "dynamic_encoder"

    channels: Channels  # of each of the one or two layers
    # The first layer's columns in order, as for `pillar_encoder`.
    features: Annotated[tuple[Feature, ...], Field(min_length=1, max_length=5)] = (
        "xyz",
        "extras",
        "from_mean",
        "from_center",
    )
    norm: bool = True  # each linear layer has a batch norm, and no bias
    eps: Annotated[float, Field(gt=0)] = 1e-3

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "voxel means")
        _, voxels = network.source_of(inputs[0])
        if voxels.get("voxel_feature") != inputs[0] or "point_voxel" not in voxels:
            raise ConfigError(f"its input {inputs[0]!r} is not from dynamic_voxels.")
        width = network.specs(inputs)[0].channels
        columns = selection(self.features, width)
        shapes = layer_shapes(self.channels, len(columns))
        weights = folded_weights(network, prefix, shapes, self.eps if self.norm else None)
        weights["weight0"] = weights["weight0"] @ columns
        space = network.space
        layer = PoolPoints(
            channels=self.channels, origin=space.point_cloud_range[:3], voxel_size=space.voxel_size
        )
        sources = [voxels[port] for port in ("coords", "voxel_num", "point_voxel")]
        return network.add(name, layer, [*inputs, *sources, *network.inputs_of(inputs[0])], weights)


class PoolPoints(Layer):
    """Decorates each point, then applies linear layers with ReLU, and takes a voxel's maximum.

    A decorated point has its own values, its offsets from the voxel's mean and centre, and its
    distance from the origin.
    """

    type: ClassVar[str] = "pool_points"

    channels: Channels
    origin: Triple
    voxel_size: Triple

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return folded_shapes(layer_shapes(self.channels, inputs[0].channels + 7))

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "means", "coords", "voxel_num", "point_voxel", "points", "point_size")
        means, coords, voxel_num, point_voxel, points, point_size = inputs
        if len(points.shape) != 2 or not 3 <= points.sizes[1] <= 64:
            raise ConfigError(f"its points have the shape {points}; expected (rows, features).")
        expect_spec(points, Spec(points.shape, "float32"), "the points")
        expect_spec(means, Spec((*coords.shape[:1], points.shape[1]), "float32"), "the means")
        expect_spec(point_voxel, Spec(points.shape[:1], "int32"), "point_voxel")
        expect_sites(means, coords=coords)
        expect_count(voxel_num, of=means)
        expect_index(point_voxel, means, "the `point_voxel` of dynamic_voxels")
        expect_count(point_size, of=points)
        return {"features": Spec((means.shape[0], self.channels[-1]))}

    def prepare_cpu(self, inputs: Sequence[Spec], weights: Weights) -> Callable[[Arrays], Arrays]:
        return PointNet(weights, self.origin, self.voxel_size).of_points

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return self.prepare_cpu([], weights)(inputs)

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.dynamic_voxels import kernels

        means, coords, voxel_num, point_voxel, points, point_size = inputs
        (output,), features = outputs, points.sizes[1]
        first, second = len(weights["bias0"]), len(weights.get("bias1", ()))
        depth, hidden = (max(power_of_two(size), 16) for size in (features + 7, first))
        roomy = output.dtype == "float16" and gpu.target.shared_memory >= 96 << 10
        columns = 64 if roomy else 32  # of the second layer, at a time
        last = -(-second // columns) * columns

        point_weight = voxel_weight = last_bias = None
        if second:
            of_point, of_voxel = np.hsplit(weights["weight1"], 2)
            point_weight = padded(gpu, of_point, last, hidden, dtype=output.dtype)
            voxel_weight = padded(gpu, of_voxel.T, hidden, last, dtype=output.dtype)
            last_bias = padded(gpu, weights["bias1"], last)
        maxima = gpu.scratch([means.shape[0], first + second], "int32")
        shared: dict[str, Any] = {"maxima": maxima, "FIRST": first, "SECOND": second}
        voxels: dict[str, Any] = {"voxel_num": voxel_num, "max_voxels": means.shape[0]}
        tiles: dict[str, Any] = {"HIDDEN": hidden, "LAST": last, "COLUMNS": columns}
        groups: dict[str, Any] = {
            "members": None,
            "group_voxel": point_voxel,
            "group_num": point_size,
        }
        group = GROUP if self.voxel_size[0] * self.voxel_size[1] >= CROWDED else 1
        if group > 1:
            groups = group_points(gpu, point_voxel, point_size, voxel_num, means.shape[0])
        clearing = gpu.target.programs(product(maxima.shape), 2048)
        gpu.launch(kernels.clear_maxima, clearing, **shared, **voxels, BLOCK=2048)
        gpu.launch(
            kernels.pool_points,
            gpu.target.programs(points.shape[0], POINTS, each=3),
            points=points,
            max_points=points.shape[0],
            **groups,
            max_voxels=means.shape[0],
            means=means,
            coords=coords,
            weight=padded(gpu, weights["weight0"], hidden, depth),
            bias=padded(gpu, weights["bias0"], hidden),
            point_weight=point_weight,
            ORIGIN=self.origin,
            VOXEL=self.voxel_size,
            FEATURES=features,
            DEPTH=depth,
            GROUP=group,
            GROUPS=POINTS // group,
            stages=1,
            **shared,
            **tiles,
        )
        gpu.launch(
            kernels.finish_voxels,
            gpu.target.programs(means.shape[0], ROWS),
            voxel_weight=voxel_weight,
            bias=last_bias,
            output=output,
            flag=gpu.overflow_flag() if output.dtype == "float16" else None,
            ROWS=ROWS,
            warps=8 if hidden > 64 else 4,
            stages=1,
            **voxels,
            **shared,
            **tiles,
        )


def group_points(
    gpu: Gpu, point_voxel: Buffer, point_size: Buffer, voxel_num: Buffer, max_voxels: Size
) -> dict[str, Any]:
    """Launches the kernels that sort points into groups, each of which lies in one voxel.

    A maximum over a group then takes one atomic, and not one for each point. A voxel's last group
    is filled up with copies of a point. The grouping differs from run to run, but no maximum does.
    Returns the buffers `members`, `group_voxel` and `group_num`. Groups cannot outnumber points.
    """
    from pointdet.plugins.dynamic_voxels import kernels

    max_points = point_voxel.shape[0]
    sizes, starts = (
        gpu.zeroed(gpu.scratch([max_voxels], "int32")),
        gpu.scratch([max_voxels], "int32"),
    )
    slots, group_voxel = (gpu.scratch([max_points], "int32") for _ in range(2))
    members = gpu.scratch([max_points, GROUP], "int32")
    group_num = gpu.zeroed(gpu.scratch([], "int32"))
    voxels: dict[str, Any] = {"voxel_num": voxel_num, "max_voxels": max_voxels, "BLOCK": BLOCK}
    points: dict[str, Any] = {
        "point_voxel": point_voxel,
        "point_size": point_size,
        "max_points": max_points,
        "sizes": sizes,
        "slots": slots,
    }
    for_points, for_voxels = (gpu.target.programs(rows, BLOCK) for rows in (max_points, max_voxels))
    gpu.launch(kernels.count_points, for_points, **points, **voxels)
    gpu.launch(
        kernels.reserve_groups,
        for_voxels,
        sizes=sizes,
        starts=starts,
        group_num=group_num,
        GROUP=GROUP,
        **voxels,
    )
    filled: dict[str, Any] = {"members": members, "group_voxel": group_voxel}
    gpu.launch(
        kernels.fill_groups, for_points, starts=starts, GROUP=GROUP, **filled, **points, **voxels
    )
    return filled | {"group_num": group_num}
