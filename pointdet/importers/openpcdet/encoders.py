"""OpenPCDet's voxel feature encoders (VFE), for voxels and for pillars."""

from typing import Annotated

from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.importers.emitters import encoders
from pointdet.importers.openpcdet.points import Voxels
from pointdet.importers.openpcdet.translation import Module, Translation


class MeanVfe(Module):
    def emit(self, model: Translation) -> None:
        _add_voxels(model)


class PillarVfe(Module):
    WITH_DISTANCE: bool
    USE_ABSLOTE_XYZ: bool
    USE_NORM: bool
    NUM_FILTERS: Annotated[tuple[int, ...], Field(min_length=1, max_length=2)]

    def emit(self, model: Translation) -> None:
        _add_voxels(model)
        encoders.pillar_encoder(
            model,
            "vfe.pfn_layers",
            self.NUM_FILTERS,
            absolute_xyz=self.USE_ABSLOTE_XYZ,
            distance=self.WITH_DISTANCE,
            norm=self.USE_NORM,
        )


class DynamicMeanVfe(Module):
    def emit(self, model: Translation) -> None:
        _add_dynamic_voxels(model)


class DynamicVfe(PillarVfe):
    """The options and layers of DynPillarVFE and DynamicVoxelVFE."""

    def emit(self, model: Translation) -> None:
        _add_dynamic_voxels(model, **{} if self.NAME == "DynamicVoxelVFE" else {"pillars": True})
        own = ["xyz", "extras"] if self.USE_ABSLOTE_XYZ else ["extras"]
        features = self.columns(own) + (["distance"] if self.WITH_DISTANCE else [])
        encoders.dynamic_encoder(
            model, "vfe.pfn_layers", self.NUM_FILTERS, features=features, norm=self.USE_NORM
        )

    def columns(self, own: list[str]) -> list[str]:
        return [*own, "from_mean", "from_center"]


class SimplePillarVfe(DynamicVfe):
    inert = "USE_CLUSTER_XYZ"  # in the configs, but OpenPCDet never reads it

    def columns(self, own: list[str]) -> list[str]:
        return ["from_center", *own]


def _add_dynamic_voxels(model: Translation, **fields: int) -> None:
    if isinstance(step := model.data.voxels, Voxels):  # Its limit is a fair starting capacity.
        fields["max_voxel_num"] = step.MAX_NUMBER_OF_VOXELS.test
    encoders.dynamic_voxels(model, model.data.POINT_CLOUD_RANGE, step.VOXEL_SIZE, **fields)


def _add_voxels(model: Translation) -> None:
    if not isinstance(step := model.data.voxels, Voxels):
        raise ConfigError(f"{step.NAME} is for dynamic encoders; this VFE needs real voxels.")
    limits = step.MAX_POINTS_PER_VOXEL, step.MAX_NUMBER_OF_VOXELS.test
    encoders.voxel_generator(model, model.data.POINT_CLOUD_RANGE, step.VOXEL_SIZE, *limits)
