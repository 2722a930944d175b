"""Reads an OpenPCDet config with its base files, and names all that cannot be imported."""

import os
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from pointdet.errors import ConfigError, LimitError
from pointdet.importers.openpcdet import encoders, roi_heads
from pointdet.importers.openpcdet.anchor_heads import AnchorHead, MultiHead
from pointdet.importers.openpcdet.backbones import BevBackbone, MapToBev, VoxelBackbone
from pointdet.importers.openpcdet.center_heads import CenterHead, TransFusionHead
from pointdet.importers.openpcdet.dsvt import Dsvt, ResidualBevBackbone, Scatter3d
from pointdet.importers.openpcdet.pillarnet import PillarBackbone, PillarNeck
from pointdet.importers.openpcdet.points import Data
from pointdet.importers.openpcdet.translation import Module, PostProcessing
from pointdet.importers.openpcdet.voxelnext import NextBackbone2d, NextBackbone3d, NextHead
from pointdet.importers.section import Section, parse, refusal, unsupported
from pointdet.settings import read_yaml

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
    "PFE": {"VoxelSetAbstraction": roi_heads.Keypoints},
    "POINT_HEAD": {"PointHeadSimple": roi_heads.PointHead},
    "ROI_HEAD": {
        "SECONDHead": roi_heads.IouHead,
        "VoxelRCNNHead": roi_heads.VoxelHead,
        "PVRCNNHead": roi_heads.KeypointHead,
    },
}
BASE = "_BASE_CONFIG_"
MAX_FILES = 16


class _Model(Section):
    inert = " ".join(MODULES)  # Each is parsed by its own class.
    NAME: str
    POST_PROCESSING: PostProcessing = PostProcessing()


class _File(Section):
    inert = "OPTIMIZATION HOOK"
    refused = ""
    CLASS_NAMES: tuple[str, ...]
    DATA_CONFIG: Data
    MODEL: _Model


@dataclass(frozen=True)
class Config:
    classes: tuple[str, ...]
    data: Data
    post: PostProcessing
    modules: dict[str, Module]
    unread: list[str]  # keys that OpenPCDet itself never reads


def parse_config(data: dict[str, Any]) -> Config:
    if not isinstance(model := data.get("MODEL"), dict):
        raise ConfigError(
            "it has no MODEL; expected an OpenPCDet model config. A pointdet YAML file needs no "
            "import: give it to --model."
        )
    problems: list[str] = []
    if model.get("NAME") not in DETECTORS:
        detector = unsupported("MODEL.NAME", model.get("NAME"), DETECTORS)
        raise refusal([detector], "If a fork only renamed one of those, change it in a copy.")
    modules = {}
    for key, kinds in MODULES.items():
        if (options := model.get(key)) is None:
            continue
        name = options.get("NAME") if isinstance(options, dict) else None
        if not isinstance(name, str) or name not in kinds:
            problems.append(unsupported(f"MODEL.{key}", name, tuple(kinds)))
        elif module := parse(kinds[name], options, f"MODEL.{key}", problems):
            modules[key] = module
    if model.get("VFE") is None:
        problems.append("MODEL.VFE is missing")
    if model.get("DENSE_HEAD") is None and model.get("POINT_HEAD") is None:
        problems.append("MODEL.DENSE_HEAD is missing")
    file = parse(_File, data, "", problems)
    if problems or file is None:
        raise refusal(problems)
    unread = [*map(str, _File.unknown_keys(data))]
    unread += [f"DATA_CONFIG.{key}" for key in Data.unknown_keys(data["DATA_CONFIG"])]
    return Config(file.CLASS_NAMES, file.DATA_CONFIG, file.MODEL.POST_PROCESSING, modules, unread)


def read_merged(path: Path, files: list[Path]) -> dict[str, Any]:
    """Returns a config merged with its bases, and appends each file that it reads to `files`."""
    files.append(path)
    if len(files) > MAX_FILES:
        raise LimitError(f"{BASE} leads to more than {MAX_FILES} files. Does one name itself?")
    data = read_yaml(path)
    if not isinstance(data, dict):
        raise ConfigError(f"{path.name} holds no keys; expected an OpenPCDet config.")
    return _merged({}, data, path, files)


def _merged(old: Any, new: dict[str, Any], path: Path, files: list[Path]) -> dict[str, Any]:
    """Merges `new` into `old` as OpenPCDet does: mappings key by key, and lists as a whole."""
    result = dict(old) if isinstance(old, dict) else {}
    if BASE in new:
        result |= read_merged(_find_base(str(new[BASE]), path), files)
    for key, value in new.items():
        nested = isinstance(value, dict)
        result[key] = _merged(result.get(key), value, path, files) if nested else value
    result.pop(BASE, None)
    return result


def _find_base(base: str, path: Path) -> Path:
    """Returns a base file's path. OpenPCDet's paths start at its tools folder.

    That folder may lie above or beside `path`. A path from another machine is found by its longest
    end that exists here.
    """
    folders, parts = [*path.resolve().parents, Path()], PureWindowsPath(base).parts
    ends = [base, *("/".join(parts[-length:]) for length in range(min(len(parts) - 1, 8), 1, -1))]
    places = [folder / tools / end for end in ends for folder in folders for tools in ("", "tools")]
    for place in [*places, path.parent / PureWindowsPath(base).name]:
        if os.path.isfile(place) and not place.samefile(path):  # noqa: PTH113 (any name is safe)
            return place
    raise ConfigError(
        f"{BASE} is {base!r:.200}, which is not in any folder above {path.name}. Copy that file "
        "next to it, or import from inside your OpenPCDet checkout."
    )
