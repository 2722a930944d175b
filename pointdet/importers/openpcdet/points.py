"""What OpenPCDet's dataset classes do to points before the network sees them."""

from typing import Any

import numpy as np

from pointdet.errors import ConfigError
from pointdet.importers.openpcdet.schema import Data
from pointdet.weights import Tensors

_DATASETS: dict[str, dict[str, Any]] = {
    "KittiDataset": {"ground_z": -1.73, "intensity_max": 1},
    "NuScenesDataset": {"ground_z": -1.84, "intensity_max": 255, "max_points": 400_000},
    "WaymoDataset": {"ground_z": 0, "intensity_max": 1},
}


def point_settings(data: Data, intensity_max: float | None) -> dict[str, Any]:
    encoding, sequence = data.POINT_FEATURE_ENCODING, data.SEQUENCE_CONFIG
    used = [name for name in encoding.used_feature_list if name not in ("x", "y", "z")]
    features = ["x", "y", "z", *("time" if name == "timestamp" else name for name in used)]
    sweeps = 1 - sequence.SAMPLE_OFFSET[0] if sequence.ENABLED else data.MAX_SWEEPS
    if encoding.filter_sweeps:
        sweeps = min(sweeps, encoding.max_sweeps or sweeps)
    settings = {"point_features": features, **_DATASETS.get(data.DATASET, {}), "sweeps": sweeps}
    if intensity_max is not None:
        settings["intensity_max"] = intensity_max
    if "intensity" in features and "intensity_max" not in settings:
        raise ConfigError(
            f"the scale of intensity in a {data.DATASET!r:.80} is not in its config. Add "
            "--intensity-max 1 or --intensity-max 255, whichever your training data had."
        )
    return settings


def tanh_layers(data: Data) -> tuple[list[dict[str, Any]], Tensors]:
    """Waymo's loader passes some columns through tanh, which is 2 * sigmoid(2 * x) - 1."""
    if data.DATASET != "WaymoDataset":
        if data.POINTS_TANH_DIM:
            raise ConfigError("POINTS_TANH_DIM is supported for a WaymoDataset only.")
        return [], {}
    stored = {3: "intensity", 4: "elongation"}
    columns = (3,) if data.POINTS_TANH_DIM is None else data.POINTS_TANH_DIM
    names = [stored[column] for column in columns if column in stored]
    features = point_settings(data, None)["point_features"]
    chosen = np.array([name in names for name in features], np.float32)
    if not chosen.any():
        return [], {}
    factors = {
        "doubled": (2 * chosen, 0 * chosen),
        "columns": (2 * chosen, -chosen),
        "others": (1 - chosen, 0 * chosen),
    }
    tensors = {
        f"tanh.{name}.{key}": value
        for name, pair in factors.items()
        for key, value in zip(("weight", "bias"), pair, strict=True)
    }
    layers: list[dict[str, Any]] = [
        {"name": "tanh.doubled", "type": "scale", "inputs": "point_data", "axis": 1},
        {"name": "tanh.sigmoid", "type": "sigmoid"},
        {"name": "tanh.columns", "type": "scale", "axis": 1},
        {"name": "tanh.others", "type": "scale", "inputs": "point_data", "axis": 1},
        {"name": "tanh", "type": "add", "inputs": ["tanh.columns", "tanh.others"]},
    ]
    return layers, tensors
