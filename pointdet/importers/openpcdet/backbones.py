"""BACKBONE_3D, MAP_TO_BEV and BACKBONE_2D of SECOND, PointPillars and CenterPoint."""

from typing import Annotated

from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.importers.emitters import backbones
from pointdet.importers.emitters.backbones import Levels
from pointdet.importers.emitters.draft import Entry
from pointdet.importers.openpcdet.translation import Module, Translation
from pointdet.importers.section import Depth, Factor, Stride


class VoxelBackbone(Module):
    USE_BIAS: bool | None = None
    last_pad: int | tuple[int, int, int] = 0

    def emit(self, model: Translation) -> None:
        deep = self.NAME == "VoxelResBackBone8x"
        bias: Entry = {"bias": False} if deep and self.USE_BIAS is False else {}
        body = backbones.residual if deep else backbones.submanifold
        backbones.start_sparse(model, "backbone_3d")
        backbones.submanifold(model, "backbone_3d.conv_input", 16)
        body(model, "backbone_3d.conv1", 16, [0, 1] if deep else [0], **bias)
        model.features["x_conv1"] = model.name_last("stage1")
        for stage, channels in ((2, 32), (3, 64), (4, 128 if deep else 64)):
            padding = {"padding": [0, 1, 1]} if stage == 4 else {}
            backbones.downsample(model, f"backbone_3d.conv{stage}.0", channels, **padding)
            body(model, f"backbone_3d.conv{stage}", channels, [1, 2], **bias)
            model.features[f"x_conv{stage}"] = model.name_last(f"stage{stage}")
        window = {"kernel": [3, 1, 1], "stride": [2, 1, 1], "padding": self.last_pad}
        backbones.downsample(model, "backbone_3d.conv_out", 128, **window)


class MapToBev(Module):
    inert = "NUM_BEV_FEATURES"  # it follows from the grid, and the weights must fit that

    def emit(self, model: Translation) -> None:
        if ("BACKBONE_3D" in model.modules) != (self.NAME == "HeightCompression"):
            raise ConfigError(
                f"MAP_TO_BEV is {self.NAME}; expected HeightCompression after a BACKBONE_3D, and "
                "PointPillarScatter without one."
            )
        backbones.bev_scatter(model)
        model.features["spatial_features"] = model.last


class BevBackbone(Module):
    LAYER_NUMS: Annotated[tuple[Depth, ...], Field(min_length=1, max_length=16)]
    LAYER_STRIDES: tuple[Stride, ...]
    NUM_FILTERS: tuple[int, ...]
    UPSAMPLE_STRIDES: tuple[Factor, ...]
    NUM_UPSAMPLE_FILTERS: tuple[int, ...]
    USE_CONV_FOR_NO_STRIDE: bool = False

    def emit(self, model: Translation) -> None:
        count = len(self.LAYER_NUMS)
        factors, widths = self.UPSAMPLE_STRIDES, self.NUM_UPSAMPLE_FILTERS
        levels_agree = count == len(self.LAYER_STRIDES) == len(self.NUM_FILTERS)
        if not (levels_agree and count <= len(factors) == len(widths) <= count + 1):
            raise ConfigError(
                "BACKBONE_2D's lists differ in length; expected one entry for each level."
            )
        maps = self.add_levels(model, "backbone_2d.blocks")
        weights, plain = "backbone_2d.deblocks", self.USE_CONV_FOR_NO_STRIDE
        backbones.neck(model, maps, weights, widths, factors, conv_for_no_stride=plain)
        if len(factors) > count:
            last = f"{weights}.{count}", sum(widths), factors[-1]
            model.stride /= backbones.resample(model, f"up{count}", model.last, *last)
        model.features["spatial_features_2d"] = model.name_last("neck")

    def add_levels(self, model: Translation, weights: str) -> Levels:
        return backbones.levels(
            model, weights, self.NUM_FILTERS, self.LAYER_STRIDES, self.LAYER_NUMS
        )
