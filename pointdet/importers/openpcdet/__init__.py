"""An OpenPCDet config and checkpoint as one of our models."""

from pathlib import Path

import numpy as np

from pointdet.errors import ConfigError, WeightsError
from pointdet.importers.imported import Imported
from pointdet.importers.openpcdet.backbones import backbone
from pointdet.importers.openpcdet.bases import read_merged
from pointdet.importers.openpcdet.heads import anchor_head, center_head
from pointdet.importers.openpcdet.points import point_settings, tanh_layers
from pointdet.importers.openpcdet.schema import AnchorHead, parse_config
from pointdet.weights import LAYOUT_KEY, SparseLayout, detect_layout, read_weights
from pointdet.weights.layout import LAYOUT_CODES


def read_openpcdet(
    path: Path, checkpoint: Path, intensity_max: float | None, sparse_layout: SparseLayout | None
) -> Imported:
    sources: list[Path] = []
    data = read_merged(path, sources)
    if "MODEL" not in data:
        raise ConfigError(
            "it has no MODEL; expected an OpenPCDet model config. A pointdet YAML file needs no "
            "import: give it to --model."
        )
    config = parse_config(data)
    settings = {"classes": config.CLASS_NAMES, **point_settings(config.DATA_CONFIG, intensity_max)}
    layers, constants = tanh_layers(config.DATA_CONFIG)
    points = layers[-1]["name"] if layers else "point_data"
    layers += backbone(config, points, len(settings["point_features"]))
    head = config.MODEL.DENSE_HEAD
    ending = (
        anchor_head(config, head) if isinstance(head, AnchorHead) else center_head(config, head)
    )

    tensors = read_weights(checkpoint) | constants
    if config.MODEL.BACKBONE_3D:
        if not any(name.startswith("backbone_3d.") for name in tensors):
            raise WeightsError(
                f"{checkpoint} has no backbone_3d tensors, which {path.name} needs. Check that the "
                "two files belong together."
            )
        found = detect_layout(tensors)
        if found and sparse_layout not in (None, found):
            raise ConfigError(f"{checkpoint.name} is {found}. Leave out --sparse-layout.")
        if not (layout := found or sparse_layout):
            raise ConfigError(
                f"{checkpoint.name} does not show how its sparse kernels are stored. Give the "
                "original checkpoint, or add --sparse-layout spconv2 (or spconv1)."
            )
        settings["sparse_layout"] = layout
        tensors[LAYOUT_KEY] = np.array([LAYOUT_CODES[layout]], np.float32)
    settings |= {"include": ["common", "openpcdet"], **ending, "layers": layers + ending["layers"]}
    return Imported(settings, tensors, sources)
