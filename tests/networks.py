"""Small seeded models and clouds."""

import numpy as np

from pointdet.graph.config import BlockFile, ModelConfig
from pointdet.graph.network import Network
from pointdet.model import CONFIGS, build_model
from pointdet.settings import read_yaml

# 24 x 16 x 6 voxels: no two axes are alike, so swapping any shows.
RANGE = [0, -4, -1, 9.6, 4, 2]
VOXELS = {
    "name": "voxels",
    "type": "voxel_generator",
    "point_cloud_range": RANGE,
    "voxel_size": [0.4, 0.5, 0.5],
    "point_feature_num": 4,
    "max_point_num_per_voxel": 3,
    "max_voxel_num": 600,
}


def small_config(*layers, **settings):
    blocks = {}
    for name in ("common", "openpcdet"):
        blocks |= BlockFile.checked(read_yaml(CONFIGS / f"blocks/{name}.yaml"), name).blocks
    defaults = {"name": "small", "classes": ["a", "b"], "sparse_layout": "spconv1"}
    defaults |= {"max_points": 1500, "blocks": blocks | settings.pop("blocks", {})}
    return ModelConfig.checked({"layers": layers, **defaults, **settings}, "small")


def seeded_weights(config, seed=0):
    """Flat tensors, as from a .wts file, scaled so that activations stay near 1."""
    network = Network(config, None)
    network.build()
    rng, tensors = np.random.default_rng(seed), {}
    for name, shape in network.weights.wanted.items():
        size = int(np.prod(shape))
        if len(shape) > 1:
            outputs = shape[-1] if len(shape) == 3 else shape[0]
            values = rng.normal(0, (1.5 * outputs / size) ** 0.5, size)
        elif name.endswith(("weight", "running_var")):
            values = rng.uniform(0.6, 1.4, size)
        else:
            values = rng.normal(0, 0.2, size)
        tensors[name] = values.astype(np.float32)
    return tensors


def small_model(*layers, **settings):
    config = small_config(*layers, **settings)
    return build_model(config, seeded_weights(config))


def cloud(seed=0, count=400, features=4, clusters=4):
    """Clumps of points, one on a corner of RANGE, so voxels overfill and most of the map is empty."""
    rng = np.random.default_rng(seed)
    centers = np.vstack([RANGE[3:], rng.uniform(RANGE[:3], RANGE[3:], (clusters - 1, 3))])
    xyz = centers[rng.integers(clusters, size=count)] + rng.normal(0, 0.45, (count, 3))
    return np.column_stack([xyz, rng.random((count, features - 3))]).astype(np.float32)
