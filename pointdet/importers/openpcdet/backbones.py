"""The layers from points to the map that a head reads, which is named `neck`."""

from fractions import Fraction
from typing import Any

from pointdet.errors import ConfigError
from pointdet.importers.openpcdet.schema import (
    BevBackbone,
    Config,
    Model,
    PillarVfe,
    SparseBackbone,
    Voxels,
)

Entries = list[dict[str, Any]]

SPARSE_STRIDE = 8
SHIPPED_DEPTH = 5  # of the `level` block


def backbone(config: Config, points: str, features: int) -> Entries:
    model, data = config.MODEL, config.DATA_CONFIG
    steps = [step for step in data.DATA_PROCESSOR if isinstance(step, Voxels)]
    if len(steps) != 1:
        raise ConfigError(
            f"DATA_PROCESSOR has {len(steps)} transform_points_to_voxels steps; expected one."
        )
    voxels = {
        "name": "voxels",
        "type": "voxel_generator",
        "inputs": [points, "point_size"],
        "point_cloud_range": data.POINT_CLOUD_RANGE,
        "voxel_size": steps[0].VOXEL_SIZE,
        "point_feature_num": features,
        "max_point_num_per_voxel": steps[0].MAX_POINTS_PER_VOXEL,
        "max_voxel_num": steps[0].MAX_NUMBER_OF_VOXELS.test,
    }
    layers = [voxels]
    if isinstance(vfe := model.VFE, PillarVfe):
        voxels["output"] = "points"
        layers.append(
            {
                "name": "pillars",
                "type": "pillar_encoder",
                "weights": "vfe.pfn_layers",
                "channels": vfe.NUM_FILTERS,
                "absolute_xyz": vfe.USE_ABSLOTE_XYZ,
                "distance": vfe.WITH_DISTANCE,
                "norm": vfe.USE_NORM,
            }
        )
    if (model.BACKBONE_3D is None) != (model.MAP_TO_BEV.NAME == "PointPillarScatter"):
        raise ConfigError(
            f"MAP_TO_BEV is {model.MAP_TO_BEV.NAME}; expected HeightCompression after a "
            "BACKBONE_3D, and PointPillarScatter without one."
        )
    if model.BACKBONE_3D:
        voxels["extra_z_layers"] = 1
        layers += _sparse(model.BACKBONE_3D)
    layers.append({"name": "bev", "type": "bev_scatter"})
    layers += _dense(model.BACKBONE_2D) if model.BACKBONE_2D else []
    layers[-1]["name"] = "neck"
    return layers


def map_stride(model: Model) -> Fraction:
    """How many voxels, along x or y, make one cell of `neck`."""
    stride = Fraction(SPARSE_STRIDE if model.BACKBONE_3D else 1)
    if bev := model.BACKBONE_2D:
        ups = bev.UPSAMPLE_STRIDES
        stride *= bev.LAYER_STRIDES[0]
        for up in (ups[0], *ups[len(bev.LAYER_NUMS) :]):
            stride /= _ratio(up)
    return stride


def _ratio(stride: float) -> Fraction:
    return Fraction(round(stride)) if stride >= 1 else Fraction(1, round(1 / stride))


def _sparse(options: SparseBackbone) -> Entries:
    def entry(kind: str, prefix: str, channels: int, **more: Any) -> dict[str, Any]:
        if kind == "residual" and options.USE_BIAS is False:
            more["bias"] = False
        return {"type": kind, "weights": f"backbone_3d.{prefix}", "channels": channels, **more}

    residual = options.NAME == "VoxelResBackBone8x"
    body = "residual" if residual else "subm"
    layers = [
        entry("subm", "conv_input", 16),
        entry(body, "conv1.$n", 16, repeat={"n": [0, 1] if residual else [0]}),
    ]
    for stage, channels in ((2, 32), (3, 64), (4, 128 if residual else 64)):
        padding = {"padding": [0, 1, 1]} if stage == 4 else {}
        layers.append(entry("down", f"conv{stage}.0", channels, **padding))
        layers.append(entry(body, f"conv{stage}.$n", channels, repeat={"n": [1, 2]}))
    last = {"kernel": [3, 1, 1], "stride": [2, 1, 1], "padding": options.last_pad}
    return [*layers, entry("down", "conv_out", 128, **last)]


def _dense(options: BevBackbone) -> Entries:
    count, ups, widths = (
        len(options.LAYER_NUMS),
        options.UPSAMPLE_STRIDES,
        options.NUM_UPSAMPLE_FILTERS,
    )
    if not count == len(options.LAYER_STRIDES) == len(options.NUM_FILTERS) or not (
        count <= len(ups) == len(widths) <= count + 1
    ):
        raise ConfigError(
            "BACKBONE_2D's lists differ in length; expected one entry for each level."
        )
    layers = []
    for index, depth in enumerate(options.LAYER_NUMS):
        convs = range(4, 4 + 3 * depth, 3)
        numbers = {"convs": [*convs], "norms": [conv + 1 for conv in convs]}
        layers.append(
            {
                "name": f"level{index}",
                "type": "level",
                "weights": f"backbone_2d.blocks.{index}",
                "channels": options.NUM_FILTERS[index],
                "stride": options.LAYER_STRIDES[index],
                **({} if depth == SHIPPED_DEPTH else numbers),
            }
        )
    for index in range(count):
        stride = ups[index]
        shrinks = stride < 1 or (stride == 1 and options.USE_CONV_FOR_NO_STRIDE)
        layers.append(_deblock(index, f"level{index}", widths[index], stride, shrinks))
    if count > 1:
        layers.append({"name": "up", "type": "concat", "inputs": [f"up{i}" for i in range(count)]})
    if len(ups) > count:
        layers.append(_deblock(count, str(layers[-1]["name"]), sum(widths), ups[-1], False))
    return layers


def _deblock(index: int, source: str, width: int, stride: float, shrinks: bool) -> dict[str, Any]:
    prefix, ratio = f"backbone_2d.deblocks.{index}", _ratio(stride)
    entry = {"name": f"up{index}", "type": "deblock", "inputs": source, "weights": prefix}
    if not shrinks:
        return entry | {"channels": width, "stride": stride if stride % 1 else round(stride)}
    plain = {"type": "conv_bn_relu", "weights": f"{prefix}.0", "norm": f"{prefix}.1"}
    window = {"kernel": ratio.denominator, "stride": ratio.denominator, "padding": 0}
    return entry | plain | {"channels": width, **window}
