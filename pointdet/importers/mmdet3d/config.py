"""Checks an mmdetection3d config, and names everything in it that cannot be imported."""

from dataclasses import dataclass
from typing import Any

from pointdet.errors import ConfigError
from pointdet.importers.mmdet3d import backbones, bevfusion, encoders
from pointdet.importers.mmdet3d.dataset import Dataset
from pointdet.importers.mmdet3d.heads import Anchor3DHead, CenterHead
from pointdet.importers.mmdet3d.python_config import Data
from pointdet.importers.mmdet3d.translation import Head, Module, Voxels
from pointdet.importers.section import Section, parse, refusal, unsupported

DETECTORS = (
    *("VoxelNet", "DynamicVoxelNet", "MVXFasterRCNN", "DynamicMVXFasterRCNN"),
    *("CenterPoint", "BEVFusion"),
)
# In the order that they run. Detectors that could take images too put pts_ before each key.
MODULES: dict[str, dict[str, type[Module]]] = {
    "voxel_encoder": {
        "HardSimpleVFE": encoders.HardSimpleVFE,
        "DynamicSimpleVFE": encoders.DynamicSimpleVFE,
        "HardVFE": encoders.PointNet,
        "DynamicVFE": encoders.PointNet,
        "PillarFeatureNet": encoders.PillarFeatureNet,
        "DynamicPillarFeatureNet": encoders.PillarFeatureNet,
    },
    "middle_encoder": {
        "PointPillarsScatter": backbones.PointPillarsScatter,
        "SparseEncoder": backbones.SparseEncoder,
        "BEVFusionSparseEncoder": bevfusion.TransposedEncoder,
    },
    "backbone": {"SECOND": backbones.Second},
    "neck": {"SECONDFPN": backbones.SecondFpn, "FPN": backbones.Fpn},
    "bbox_head": {
        "Anchor3DHead": Anchor3DHead,
        "FreeAnchor3DHead": Anchor3DHead,  # It differs only in training.
        "CenterHead": CenterHead,
        "TransFusionHead": bevfusion.TransFusionHead,
    },
}
_OTHER_KEYS = "type data_preprocessor voxel_layer train_cfg test_cfg init_cfg pretrained"
_VOXELS = (
    "model.data_preprocessor.voxel_layer",
    "model.data_preprocessor.voxelize_cfg",
    "model.voxel_layer",  # before 1.1
    "model.pts_voxel_layer",
)
_DATASETS = ("test_dataloader.dataset", "val_dataloader.dataset", "data.test")
_TEST = ("model.test_cfg.pts", "model.test_cfg", "test_cfg.pts", "test_cfg")


@dataclass(frozen=True)
class Config:
    dataset: Dataset
    voxels: Voxels
    modules: dict[str, Module]  # by their keys in `model`
    head: Head
    test_cfg: Section


def parse_config(data: Data) -> Config:
    data = _plain(data)
    if not isinstance(model := data.get("model"), dict):
        raise ConfigError("it has no `model`; expected the config of an mmdetection3d detector.")
    if model.get("type") not in DETECTORS:
        raise refusal([unsupported("model.type", model.get("type"), DETECTORS)])
    known = (*_OTHER_KEYS.split(), *MODULES)
    problems = [
        f"model.{key} is not supported"
        for key, value in model.items()
        if value is not None and str(key).removeprefix("pts_") not in known
    ]
    modules, head = {}, None
    for role, kinds in MODULES.items():
        key = f"pts_{role}" if f"pts_{role}" in model else role
        name = options.get("type") if isinstance(options := model.get(key), dict) else None
        if not isinstance(name, str) or name not in kinds:
            problems.append(unsupported(f"model.{key}", name, tuple(kinds)))
        elif module := parse(kinds[name], options, f"model.{key}", problems):
            modules[key] = module
            head = module if isinstance(module, Head) else None
    own = bevfusion.TransposedEncoder | bevfusion.TransFusionHead  # whose maps' rows are x
    found = sum(isinstance(module, own) for module in modules.values())
    if not problems and found != (2 if model["type"] == "BEVFusion" else 0):
        problems.append("BEVFusion, its sparse encoder and TransFusionHead must come together")
    voxels = parse(Voxels, *_first(data, _VOXELS), problems)
    dataset = parse(Dataset, *_first(data, _DATASETS), problems)
    places = (f"model.{key}.test_cfg", *_TEST)
    test_cfg = head and parse(head.test_options, *_first(data, places), problems)
    if problems or not (voxels and dataset and head and test_cfg):
        raise refusal(problems)
    return Config(dataset, voxels, modules, head, test_cfg)


def _first(data: Data, places: tuple[str, ...]) -> tuple[Any, str]:
    """Returns the first of the dotted `places` that `data` has, as its value and its place."""
    for place in places:
        value: Any = data
        for key in place.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value, place
    return {}, places[0]


def _plain(value: Any, key: Any = None) -> Any:
    """Removes scopes from types, so that `mmdet.FPN` and `mmdet.models.necks.FPN` become `FPN`."""
    if isinstance(value, dict):
        return {name: _plain(item, name) for name, item in value.items() if name != "_scope_"}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.rpartition(".")[2] if key == "type" and isinstance(value, str) else value
