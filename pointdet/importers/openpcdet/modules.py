"""The detectors and modules that can be imported, by OpenPCDet's names for them."""

from pointdet.importers.openpcdet import encoders
from pointdet.importers.openpcdet.anchor_heads import AnchorHead
from pointdet.importers.openpcdet.backbones import BevBackbone, MapToBev, VoxelBackbone
from pointdet.importers.openpcdet.center_heads import CenterHead, TransFusionHead
from pointdet.importers.openpcdet.dsvt import Dsvt, ResidualBevBackbone, Scatter3d
from pointdet.importers.openpcdet.keypoints import KeypointHead, Keypoints, PointHead
from pointdet.importers.openpcdet.multi_heads import MultiHead
from pointdet.importers.openpcdet.pillarnet import PillarBackbone, PillarNeck
from pointdet.importers.openpcdet.roi_heads import IouHead, VoxelHead
from pointdet.importers.openpcdet.translation import Module
from pointdet.importers.openpcdet.voxelnext import NextBackbone2d, NextBackbone3d, NextHead

# MODEL.NAME. At inference, each of these runs its modules in turn and does nothing else.
DETECTORS = (
    "SECONDNet",
    "PointPillar",
    "TransFusion",
    "CenterPoint",
    "PillarNet",
    "VoxelNeXt",
    "SECONDNetIoU",
    "VoxelRCNN",
    "PVRCNN",
)

# The keys are in the order that OpenPCDet runs them, but for PFE, which the first stage ignores.
MODULES: dict[str, dict[str, type[Module]]] = {
    "VFE": {
        "MeanVFE": encoders.MeanVfe,
        "PillarVFE": encoders.PillarVfe,
        "DynMeanVFE": encoders.DynamicMeanVfe,
        "DynPillarVFE": encoders.DynamicVfe,
        "DynamicVoxelVFE": encoders.DynamicVfe,
        "DynamicPillarVFESimple2D": encoders.SimplePillarVfe,
    },
    "BACKBONE_3D": {
        "DSVT": Dsvt,
        "VoxelBackBone8x": VoxelBackbone,
        "VoxelResBackBone8x": VoxelBackbone,
        "VoxelResBackBone8xVoxelNeXt": NextBackbone3d,
        "VoxelResBackBone8xVoxelNeXt2D": NextBackbone2d,
        "PillarBackBone8x": PillarBackbone,
        "PillarRes18BackBone8x": PillarBackbone,
    },
    "MAP_TO_BEV": {
        "HeightCompression": MapToBev,
        "PointPillarScatter": MapToBev,
        "PointPillarScatter3d": Scatter3d,
    },
    "BACKBONE_2D": {
        "BaseBEVBackbone": BevBackbone,
        "BaseBEVBackboneV1": PillarNeck,
        "BaseBEVResBackbone": ResidualBevBackbone,
    },
    "DENSE_HEAD": {
        "AnchorHeadSingle": AnchorHead,
        "AnchorHeadMulti": MultiHead,
        "CenterHead": CenterHead,
        "VoxelNeXtHead": NextHead,
        "TransFusionHead": TransFusionHead,
    },
    "PFE": {"VoxelSetAbstraction": Keypoints},
    "POINT_HEAD": {"PointHeadSimple": PointHead},
    "ROI_HEAD": {
        "SECONDHead": IouHead,
        "VoxelRCNNHead": VoxelHead,
        "PVRCNNHead": KeypointHead,
    },
}
