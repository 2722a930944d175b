"""Imports an OpenPCDet config and its checkpoint."""

from dataclasses import replace
from pathlib import Path

from pointdet.importers.imported import Imported
from pointdet.importers.openpcdet.config import Config, parse_config, read_merged
from pointdet.importers.openpcdet.points import add_tanh, point_settings
from pointdet.importers.openpcdet.translation import Translation
from pointdet.weights import read_weights
from pointdet.weights.sparse_layout import SparseLayout
from pointdet.weights.tensors import Tensors


def read_openpcdet(
    path: Path, checkpoint: Path, intensity_max: float | None, sparse_layout: SparseLayout | None
) -> Imported:
    sources: list[Path] = []
    config = parse_config(read_merged(path, sources))
    model = translate(config, read_weights(checkpoint), intensity_max)
    model.record_sparse_layout(checkpoint, sparse_layout)
    unread = f"Passed over, as OpenPCDet does: {', '.join(map(ascii, config.unread)):.400}"
    return replace(model.imported(sources), notes=[unread] if config.unread else [])


def translate(config: Config, tensors: Tensors, intensity_max: float | None = None) -> Translation:
    model = Translation(
        settings={"classes": config.classes, **point_settings(config.data, intensity_max)},
        tensors=dict(tensors),
        data=config.data,
        post=config.post,
        modules=config.modules,
    )
    add_tanh(model, config.data)
    for module in config.modules.values():
        module.emit(model)
    return model
