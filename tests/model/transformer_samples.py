"""Small models of the transformer layers."""

from tests.support.networks import VOXELS

WINDOW = {"window": [3, 5, 6], "shift": [1, 2, 3]}
FEATURES = [VOXELS, {"name": "x", "type": "linear", "channels": 24}]

SET_MODEL = [
    {"name": "squashed", "type": "tanh", "columns": [3]},
    FEATURES[0] | {"inputs": ["squashed", "point_size"]},
    FEATURES[1],
    {"name": "sets", "type": "window_sets", "size": 7, "axis": "x", **WINDOW},
    {"name": "placed", "type": "window_embedding", "inputs": "x", **WINDOW},
    {"name": "seen", "type": "attention", "inputs": ["placed", "placed", "x", "sets"], "heads": 2},
    {"name": "norm", "type": "layer_norm", "inputs": ["seen", "x"]},
    {"name": "bent", "type": "gelu"},
    {"name": "pooled", "type": "attention_pool", "stride": [3, 1, 2], "heads": 2},
]

BRANCHES = ["logits", "xy", "z", "size", "turn"]
QUERY_MODEL = [
    VOXELS | {"voxel_size": [0.4, 0.5, 3]},
    {"name": "bev", "type": "bev_scatter"},
    {"name": "map", "type": "conv", "channels": 16, "padding": 1, "bias": True},
    {"name": "heat", "type": "conv", "channels": 2, "padding": 1},
    {"name": "peaks", "type": "heat_peaks", "inputs": ["heat", "map"], "count": 20, "crowded": "b"},
    {"name": "queries", "type": "class_embedding", "inputs": ["peaks", "peaks.channels"]},
    {"name": "all", "type": "map_cells", "inputs": "map"},
    {"name": "keys", "type": "cell_embedding", "inputs": ["all", "all.cells"], "channels": 16},
    {"name": "refined", "type": "attention", "inputs": ["queries", "keys"], "heads": 1},
    {"name": "$n", "type": "linear", "inputs": "refined", "channels": "$width", "fp32": True}
    | {"repeat": {"n": BRANCHES, "width": [2, 2, 1, 3, 2]}},
    {"name": "decoded", "type": "query_decoder", "inputs": ["peaks.cells", *BRANCHES]},
    {"name": "confident", "type": "threshold_boxes"},
    {"name": "boxes", "type": "merge_boxes"},
]
