"""PillarNet's BACKBONE_3D, which is 2D, and its BACKBONE_2D."""

from pointdet.errors import ConfigError
from pointdet.importers.emitters import backbones
from pointdet.importers.openpcdet.translation import Module, Translation
from pointdet.importers.section import Depth, Factor


def start_pillars(model: Translation, module: str) -> None:
    if model.modules["VFE"].NAME != "DynamicPillarVFESimple2D":
        raise ConfigError(f"{module} needs the VFE DynamicPillarVFESimple2D.")
    backbones.start_sparse(model, "backbone_3d", extra_z_layers=0)


class PillarBackbone(Module):
    def emit(self, model: Translation) -> None:
        deep = self.NAME == "PillarRes18BackBone8x"
        body = backbones.residual if deep else backbones.submanifold
        start_pillars(model, self.NAME)
        body(model, "backbone_3d.conv1", 32, [0, 1], kernel=[3, 3])
        for stage, channels in ((2, 64), (3, 128), (4, 256)):
            backbones.downsample(model, f"backbone_3d.conv{stage}.0", channels, kernel=[3, 3])
            body(model, f"backbone_3d.conv{stage}", channels, [1, 2], kernel=[3, 3])
        backbones.bev_scatter(model)
        model.add(
            {"type": "dense", "weights": "backbone_3d.conv5.0", "channels": 256, "stride": 2},
            {"name": "stage5", "type": "dense_residual" if deep else "dense"}
            | {"weights": "backbone_3d.conv5.$n", "channels": 256, "repeat": {"n": [1, 2]}},
        )
        model.features |= {"x_conv4": "bev", "x_conv5": "stage5"}
        model.stride *= 2


class PillarNeck(Module):
    """PillarNet's neck, whose level 1 works on the coarse map, and level 0 on both maps joined."""

    inert = "LAYER_STRIDES"  # OpenPCDet never reads it
    LAYER_NUMS: tuple[Depth, Depth]
    NUM_FILTERS: tuple[int, int]
    UPSAMPLE_STRIDES: tuple[Factor, Factor]
    NUM_UPSAMPLE_FILTERS: tuple[int, int]

    def emit(self, model: Translation) -> None:
        if not isinstance(model.modules.get("BACKBONE_3D"), PillarBackbone):
            raise ConfigError(f"{self.NAME} needs PillarBackBone8x or PillarRes18BackBone8x.")
        backbones.level(
            model, "level1", "backbone_2d.blocks.1", self.NUM_FILTERS[1], 1, self.LAYER_NUMS[1]
        )
        for index, source in enumerate([model.features["x_conv4"], "level1"]):
            shape = self.NUM_UPSAMPLE_FILTERS[index], self.UPSAMPLE_STRIDES[index]
            ratio = backbones.resample(
                model, f"up{index}", source, f"backbone_2d.deblocks.{index}", *shape
            )
        model.stride /= ratio
        model.add({"name": "up", "type": "concat", "inputs": ["up0", "up1"]})
        backbones.level(
            model, "neck", "backbone_2d.blocks.0", self.NUM_FILTERS[0], 1, self.LAYER_NUMS[0]
        )
        model.features["spatial_features_2d"] = "neck"
