"""mmdetection3d's `voxel_encoder`, which turns points into a row of features for each voxel."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from pointdet.errors import ConfigError
from pointdet.importers.emitters import encoders as emit
from pointdet.importers.emitters.draft import unless_default
from pointdet.importers.mmdet3d.translation import USUAL_NORM, Module, Norm, Translation
from pointdet.importers.section import Range, Size


def _add_voxels(model: Translation, encoder: str) -> None:
    voxels = model.voxels
    dynamic = -1 in (voxels.max_num_points, voxels.max_voxels)
    if dynamic != encoder.startswith("Dynamic"):
        raise ConfigError(
            f"the voxel layer's max_num_points is {voxels.max_num_points}, which does not suit "
            f"{encoder}. It is -1 for the dynamic encoders, and only for them."
        )
    grid = list(voxels.point_cloud_range), list(voxels.voxel_size)
    crop: dict[str, Any] = {"crop": model.crop} if model.crop else {}
    if dynamic:
        emit.dynamic_voxels(model, *grid, **crop)
    else:
        limit = voxels.max_voxels if isinstance(voxels.max_voxels, int) else voxels.max_voxels[1]
        emit.voxel_generator(model, *grid, voxels.max_num_points, limit, **crop)


class HardSimpleVFE(Module):
    num_features: Annotated[int, Field(ge=3)] = 4

    def emit(self, model: Translation, key: str) -> None:
        if self.num_features < len(model.settings["point_features"]):
            if model.layers:
                raise ConfigError(f"{key}.num_features leaves out columns that were normalised.")
            del model.settings["point_features"][self.num_features :]
        _add_voxels(model, self.type)


class DynamicSimpleVFE(Module):
    inert = f"{Module.inert} voxel_size point_cloud_range"

    def emit(self, model: Translation, key: str) -> None:
        _add_voxels(model, self.type)


class PointNet(Module):
    """The options of HardVFE and DynamicVFE, which the pillar feature nets share."""

    feat_channels: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=2)]
    with_distance: bool = False
    with_cluster_center: bool = False
    with_voxel_center: bool = False
    # The centres come from these two, even where they are not the voxel layer's.
    voxel_size: Size = (0.2, 0.2, 4)
    point_cloud_range: Range = (0, -40, -3, 70.4, 40, 1)
    norm_cfg: Norm = USUAL_NORM
    mode: Literal["max"] = "max"
    fusion_layer: None = None
    return_point_feats: Literal[False] = False

    def features(self, key: str) -> list[str]:
        optional = {
            "from_mean": self.with_cluster_center,
            "from_center": self.with_voxel_center,
            "distance": self.with_distance,
        }
        return ["xyz", "extras", *(name for name, used in optional.items() if used)]

    def emit(self, model: Translation, key: str) -> None:
        _add_voxels(model, self.type)
        weights = f"{key}.{'pfn' if 'Pillar' in self.type else 'vfe'}_layers"
        channels, voxels = list(self.feat_channels), model.voxels
        if self.type != "PillarFeatureNet":  # which alone counts the maximum in a layer's width
            channels[:-1] = [2 * width for width in channels[:-1]]
        usual = {"features": ["xyz", "extras", "from_mean", "from_center"], "eps": USUAL_NORM.eps}
        fields = unless_default(usual, features=self.features(key), eps=self.norm_cfg.eps)
        if self.with_voxel_center:
            grid = {"origin": voxels.point_cloud_range[:3], "voxel_size": voxels.voxel_size}
            own = {"origin": self.point_cloud_range[:3], "voxel_size": self.voxel_size}
            fields |= unless_default(grid, **own)
        if not self.type.startswith("Dynamic"):
            emit.pillar_encoder(model, weights, channels, **fields)
            return
        for name in fields.keys() & {"origin", "voxel_size"}:
            voxels.check(f"{key}'s {name}", own[name], grid[name])
            del fields[name]
        emit.dynamic_encoder(model, weights, channels, **fields)
        numbered = re.compile(rf"({re.escape(weights)}\.\d+)\.([01])\.")
        model.tensors = {
            numbered.sub(lambda m: f"{m[1]}.{('linear', 'norm')[int(m[2])]}.", name): tensor
            for name, tensor in model.tensors.items()
        }


class PillarFeatureNet(PointNet):
    feat_channels: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=2)] = (64,)
    with_cluster_center: bool = True
    with_voxel_center: bool = True
    legacy: bool = True

    def features(self, key: str) -> list[str]:
        features = super().features(key)
        if self.legacy and self.with_voxel_center and self.type == "PillarFeatureNet":
            if self.with_distance:
                raise ConfigError(f"{key}.with_distance is supported only with legacy=False.")
            features[0] = "from_center"  # It subtracts the centre in place.
        return features
