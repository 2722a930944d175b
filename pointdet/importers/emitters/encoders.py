"""Emits the start of a model: its point format, its voxels or pillars, and their encoder."""

from collections.abc import Sequence
from typing import Any

from pointdet.errors import ConfigError
from pointdet.importers.emitters.draft import Draft, Entry

# By the name of the dataset's class, on which the frameworks agree.
_DATASETS: dict[str, dict[str, Any]] = {
    "KittiDataset": {"ground_z": -1.73, "intensity_max": 1},
    "NuScenesDataset": {"ground_z": -1.84, "intensity_max": 255, "max_points": 400_000},
    "WaymoDataset": {"ground_z": 0, "intensity_max": 1},
}
DYNAMIC_CAPACITY = 60_000  # voxels at first; buffers grow


def point_format(
    dataset: str, features: Sequence[str], sweeps: int, intensity_max: float | None
) -> dict[str, Any]:
    """Returns the settings that describe the points of a model trained on `dataset`."""
    settings = {"point_features": list(features), **_DATASETS.get(dataset, {}), "sweeps": sweeps}
    if intensity_max is not None:
        settings["intensity_max"] = intensity_max
    if "intensity" in features and "intensity_max" not in settings:
        raise ConfigError(
            f"the scale of intensity in a {dataset!r:.80} is not in its config. Add "
            "--intensity-max 1 or --intensity-max 255, whichever your training data had."
        )
    return settings


def tanh(draft: Draft, names: Sequence[str]) -> None:
    """Adds a layer that passes the named point features through tanh."""
    features = draft.settings["point_features"]
    if columns := [column for column, name in enumerate(features) if name in names]:
        draft.add({"name": "tanh", "type": "tanh", "inputs": "point_data", "columns": columns})


def voxel_generator(
    draft: Draft,
    point_cloud_range: Sequence[float],
    voxel_size: Sequence[float],
    max_points: int,
    max_voxels: int,
    **fields: Any,
) -> None:
    """Adds the layer `voxels`, the mean of each voxel's first `max_points` points."""
    limits = {"max_point_num_per_voxel": max_points, "max_voxel_num": max_voxels}
    _add_grid(draft, "voxel_generator", point_cloud_range, voxel_size, limits | fields)


def dynamic_voxels(
    draft: Draft, point_cloud_range: Sequence[float], voxel_size: Sequence[float], **fields: Any
) -> None:
    """Adds the layer `voxels`, the mean of all of each voxel's points."""
    fields = {"max_voxel_num": DYNAMIC_CAPACITY} | fields
    _add_grid(draft, "dynamic_voxels", point_cloud_range, voxel_size, fields)


def _add_grid(
    draft: Draft, kind: str, bounds: Sequence[float], size: Sequence[float], fields: Entry
) -> None:
    entry = {"name": "voxels", "type": kind, "inputs": [draft.last, "point_size"]}
    grid = {"point_cloud_range": bounds, "voxel_size": size}
    draft.add(entry | grid | {"point_feature_num": len(draft.settings["point_features"])} | fields)


def pillar_encoder(draft: Draft, weights: str, channels: Sequence[int], **fields: Any) -> None:
    """Adds the layer `pillars`, and makes `voxels` give it the points instead of their mean."""
    draft.layer("voxels")["output"] = "points"
    entry = {"name": "pillars", "type": "pillar_encoder", "weights": weights}
    draft.add(entry | {"channels": channels, **fields})


def dynamic_encoder(draft: Draft, weights: str, channels: Sequence[int], **fields: Any) -> None:
    """Adds the layer `pillars`, which encodes the points of dynamic `voxels`."""
    entry = {"name": "pillars", "type": "dynamic_encoder", "weights": weights}
    draft.add(entry | {"channels": channels, **fields})
