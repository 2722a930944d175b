"""A generated cloud that suits any model, for checking and tuning an engine as it is built."""

import numpy as np
from numpy.typing import NDArray

from pointdet.scenes import street_drive
from pointdet.scenes.lidar import GROUND_Z
from pointdet.specs import ModelInfo

FEWEST_POINTS = 1000


def sample_cloud(info: ModelInfo) -> NDArray[np.float32]:
    """Returns the demo's street as the model takes it, or random points if it sees little of it."""
    street = next(street_drive(1))[0]
    street[:, 2] += 0 if info.ground_z is None else info.ground_z - GROUND_Z
    if info.point_cloud_range:
        low, high = np.reshape(info.point_cloud_range, (2, 3))
        street = street[((street[:, :3] >= low) & (street[:, :3] < high)).all(1)]
        if len(street) < FEWEST_POINTS:
            rng = np.random.default_rng(0)
            street = rng.uniform([*low, 0], [*high, 1], (FEWEST_POINTS, 4)).astype(np.float32)
    points = np.zeros((len(street), len(info.point_features)), np.float32)
    points[:, :3] = street[:, :3]
    if "intensity" in info.point_features:
        points[:, info.point_features.index("intensity")] = street[:, 3] * info.intensity_max
    return points
