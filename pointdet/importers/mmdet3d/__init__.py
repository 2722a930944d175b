"""Imports an mmdetection3d checkpoint, with the config that it holds or with another.

Version 1.0 swapped length and width and turned the heading round. Older weights load into newer
networks without complaint and then give wrong boxes, so they are refused.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pointdet.errors import ConfigError
from pointdet.importers.imported import Imported
from pointdet.importers.mmdet3d.config import parse_config
from pointdet.importers.mmdet3d.python_config import Data, parse_python_config, read_python_config
from pointdet.importers.mmdet3d.translation import Translation
from pointdet.importers.options import BoxConvention, Options
from pointdet.weights import read_checkpoint

_NEW_CAR, _OFFSET = [3.9, 1.6, 1.56], 0.7854  # upstream's KITTI anchor, and its other offset


def read_mmdet3d(path: Path | None, checkpoint: Path, options: Options) -> Imported:
    described = "intensity_max", "point_features", "classes", "box_convention", "sparse_layout"
    options.allow("mmdetection3d's models", *described)
    sources: list[Path] = []
    stored = read_checkpoint(checkpoint)
    config = parse_config(read_python_config(path, sources) if path else own_config(stored.meta))
    if not config.head.only_since_1_0:
        check_coordinates(stored.meta, options.box_convention)
    count = config.head.class_count
    known = [trained_classes(stored.meta), config.dataset.class_names]
    lists = [options.classes] if options.classes else known
    if not (classes := next((names for names in lists if len(names) == count), None)):
        raise ConfigError(
            f"its head has {count} classes, but they are given as {[*lists[-1]]!r:.300}. "
            "Name them in the order of training, as in --classes Pedestrian,Cyclist,Car."
        )
    model = Translation(
        settings={"classes": list(classes)},
        tensors=dict(stored.tensors),
        voxels=config.voxels,
        test_cfg=config.test_cfg,
    )
    config.dataset.emit(model, options)
    for key, module in config.modules.items():
        module.emit(model, key)
    model.record_sparse_layout(checkpoint, options.sparse_layout)
    return model.imported(sources)


def own_config(meta: dict[str, Any]) -> Data:
    if not isinstance(text := meta.get("cfg") or meta.get("config"), str):
        raise ConfigError(
            "it holds no config, as an mmdetection3d checkpoint would. Give the config too: "
            "pointdet import CONFIG CHECKPOINT."
        )
    return parse_python_config(text, "the checkpoint's config")


def trained_classes(meta: dict[str, Any]) -> tuple[str, ...]:
    dataset = meta.get("dataset_meta")
    keys = meta | (dataset if isinstance(dataset, dict) else {})
    names = keys.get("classes") or keys.get("CLASSES")
    listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return tuple(names or ()) if listed else ()


def check_coordinates(meta: dict[str, Any], stated: BoxConvention | None) -> None:
    """Refuses a checkpoint unless it shows, or the user says, that it is from 1.0 or later."""
    if stated not in (None, "mmdet3d"):
        raise ConfigError(
            f"--box-convention is {stated}; supported for mmdetection3d: mmdet3d, which is that "
            "of version 1.0 and later."
        )
    version = meta.get("mmdet3d_version")
    recent = isinstance(version, str) and re.match(r"[1-9]", version)
    if recent or "cfg" in meta or "mmengine_version" in meta:
        return
    # The branch that became 1.0 went on calling itself 0.x, so only its anchors tell.
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        if _has_new_anchors(meta):
            return
    if not stated:
        raise ConfigError(
            "the checkpoint does not show whether it is from before mmdetection3d 1.0, which "
            "changed the order of sizes and the heading. If it was trained with 1.0 or later, or "
            "comes from upstream's v1.0.0_models or v1.1.0_models, add --box-convention mmdet3d. "
            "Older checkpoints are not supported."
        )


def _has_new_anchors(meta: dict[str, Any]) -> bool:
    try:
        model = own_config(meta)["model"]
    except ConfigError:
        return False
    head = model.get("bbox_head") or model["pts_bbox_head"]
    sizes = [list(size) for size in head["anchor_generator"]["sizes"]]
    largest, offset = max(sizes, key=lambda size: size[0] * size[1]), head.get("dir_offset")
    if largest[0] < largest[1] or offset == _OFFSET:
        raise ConfigError(
            f"the checkpoint was trained before mmdetection3d 1.0 (it has the anchor {largest} and "
            f"dir_offset {offset}), whose boxes have other axes. That is not supported. Use one "
            "trained with 1.0 or later, such as upstream's v1.0.0_models."
        )
    return _NEW_CAR in sizes or bool(offset == -_OFFSET)
