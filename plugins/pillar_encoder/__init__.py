"""PointPillars' feature net."""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.launches import padded
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.tensors import power_of_two
from pointdet.graph.wiring import expect_count, expect_sites, sites_of
from pointdet.layers.point_columns import Feature, Triple, selection
from pointdet.layers.pointwise import BatchNorm
from pointdet.plugins.pillar_encoder.cpu import PointNet

# One or two layers. A first layer's output is half its point's values, half their maximum.
Channels = Annotated[
    tuple[Annotated[int, Field(ge=2, le=256)], ...], Field(min_length=1, max_length=2)
]
Shapes = Sequence[tuple[int, int]]
# A program is as slow as its fullest pillar, so programs are small and many.
BLOCK = 2
GROUP = 8


def layer_shapes(channels: Sequence[int], inputs: int) -> Shapes:
    """Returns each linear layer's (outputs, inputs)."""
    if len(channels) == 1:
        return [(channels[0], inputs)]
    return [(channels[0] // 2, inputs), (channels[1], channels[0] // 2 * 2)]


def folded_shapes(shapes: Shapes) -> dict[str, tuple[int, ...]]:
    named: dict[str, tuple[int, ...]] = {}
    for index, shape in enumerate(shapes):
        named |= {f"weight{index}": shape, f"bias{index}": shape[:1]}
    return named


def folded_weights(
    network: Network, prefix: str, shapes: Shapes, eps: float | None
) -> dict[str, NDArray]:
    """Returns the weights of each `prefix.N.linear`, with `prefix.N.norm` unless `eps` is None."""
    weights: dict[str, NDArray] = {}
    for index, shape in enumerate(shapes):
        weight = network.weights.take(f"{prefix}.{index}.linear", "weight", shape)
        if eps is None:
            bias = network.weights.take(f"{prefix}.{index}.linear", "bias", shape[:1])
        else:
            norm = BatchNorm(eps=eps).folded(network, f"{prefix}.{index}.norm", shape[0])
            weight, bias = weight * norm["weight"][:, None], norm["bias"]
        weights |= {f"weight{index}": weight, f"bias{index}": bias}
    return weights


class PillarFeatures(LayerType):
    channels: Channels  # of each of the one or two layers
    absolute_xyz: bool = True  # the first layer reads a point's own x, y and z
    distance: bool = False  # the first layer also reads a point's distance from the origin

    def width(self, features: int) -> int:
        """Returns the number of the first layer's inputs, for points with `features` values."""
        return features + (6 if self.absolute_xyz else 3) + self.distance


class PillarEncoder(PillarFeatures):
    """Encodes the points of voxels that have `output: points` as sparse features.

    `channels` lists one or two layers. Layer N has the weights `N.linear.weight` and either the
    batch norm `N.norm` or `N.linear.bias`, as under OpenPCDet's `vfe.pfn_layers`.
    """

    type: ClassVar[str] = "pillar_encoder"

    norm: bool = True  # each linear layer has a batch norm, and no bias
    eps: Annotated[float, Field(gt=0)] = 1e-3
    # The first layer's columns, where they are not those that `absolute_xyz` and `distance` mean.
    features: Annotated[tuple[Feature, ...], Field(max_length=8)] = ()
    # The corner of the grid that training took pillar centres from, if not the voxels' own.
    origin: Triple | None = None
    voxel_size: Triple | None = None  # that grid's cell size

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        if self.features and (self.distance or not self.absolute_xyz):
            raise ValueError("it has `features`, so leave out absolute_xyz and distance")
        return self

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "voxel_feature")
        _check_points(spec := network.specs(inputs)[0])
        columns = selection(self.features, spec.channels)
        shapes = layer_shapes(self.channels, len(columns) or self.width(spec.channels))
        weights = folded_weights(network, prefix, shapes, self.eps if self.norm else None)
        distance = self.distance or "distance" in self.features
        if self.features:
            weights["weight0"] = weights["weight0"] @ columns[:, : spec.channels + 6 + distance]
        layer = EncodePillars(
            channels=self.channels,
            absolute_xyz=self.absolute_xyz,
            distance=distance,
            origin=self.origin or network.space.point_cloud_range[:3],
            voxel_size=self.voxel_size or network.space.voxel_size,
        )
        _, voxels = network.source_of(sites_of(spec).coords)
        companions = [voxels[port] for port in ("coords", "voxel_num", "voxel_point_num")]
        return network.add(name, layer, [*inputs, *companions], weights)


def _check_points(spec: Spec) -> None:
    if len(spec.shape) != 3 or spec.dtype != "float32" or not 3 <= spec.sizes[2] <= 64:
        raise ConfigError(
            f"its input has the shape {spec}; expected each pillar's points. "
            "Give the voxel_generator `output: points`."
        )


class EncodePillars(PillarFeatures, Layer):
    """Decorates a pillar's points, applies linear layers with ReLU, and takes their maximum.

    A decorated point has its own values, and its offsets from the pillar's mean and centre. An
    unused slot is all zeros before the first layer, and takes part in the maximum.
    """

    type: ClassVar[str] = "encode_pillars"

    origin: Triple
    voxel_size: Triple

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        return folded_shapes(layer_shapes(self.channels, self.width(inputs[0].sizes[2])))

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "voxel_feature", "coords", "voxel_num", "voxel_point_num")
        _check_points(inputs[0])
        expect_spec(inputs[1], Spec((inputs[0].shape[0], 4), "int32"), "the coords")
        expect_sites(inputs[0], coords=inputs[1])
        expect_count(inputs[2], of=inputs[0])
        expect_spec(inputs[3], Spec(inputs[0].shape[:1], "int32"), "voxel_point_num")
        return {"features": Spec((inputs[0].shape[0], self.channels[-1]))}

    def prepare_cpu(self, inputs: Sequence[Spec], weights: Weights) -> Callable[[Arrays], Arrays]:
        # The columns that this layer leaves out get weights of zero.
        unused = 0 if self.absolute_xyz else 3, 0 if self.distance else 1
        weights = {**weights, "weight0": np.pad(weights["weight0"], [(0, 0), unused])}
        return PointNet(weights, self.origin, self.voxel_size).of_pillars

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return self.prepare_cpu([], weights)(inputs)

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.pillar_encoder import kernels

        _, slots, features = inputs[0].sizes
        depth = max(power_of_two(features + 7), 16)
        hidden, last = (
            max(power_of_two(len(weights[f"bias{i}"])), 16) for i in (0, len(self.channels) - 1)
        )

        skipped = 0 if self.absolute_xyz else 3
        first = np.pad(weights["weight0"].T, ((skipped, 0), (0, 0)))
        layers = [padded(gpu, first, depth, hidden), padded(gpu, weights["bias0"], hidden)]
        if len(self.channels) == 2:
            layers += [
                padded(gpu, half.T, hidden, last) for half in np.hsplit(weights["weight1"], 2)
            ]
            layers.append(padded(gpu, weights["bias1"], last))
        gpu.launch(
            kernels.encode_pillars,
            gpu.target.programs(outputs[0].shape[0], BLOCK, each=16),
            points=inputs[0],
            coords=inputs[1],
            count=inputs[2],
            point_num=inputs[3],
            capacity=outputs[0].shape[0],
            layers=tuple(layers),
            output=outputs[0],
            flag=gpu.overflow_flag() if outputs[0].dtype == "float16" else None,
            ORIGIN=self.origin,
            VOXEL=self.voxel_size,
            DISTANCE=self.distance,
            SLOTS=slots,
            FEATURES=features,
            CHANNELS=self.channels[-1],
            DEPTH=depth,
            HIDDEN=hidden,
            LAST=last,
            BLOCK=BLOCK,
            GROUP=GROUP,
            warps=1 if len(self.channels) == 1 and hidden <= 64 else 4,  # to hold the weights
            stages=1,
        )


LAYERS = (EncodePillars, PillarEncoder)
