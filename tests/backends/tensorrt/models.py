"""Models that between them use every plugin."""

from functools import cache

from pointdet.model import build_model, read_config
from tests.model.box_samples import PYRAMID_MODEL
from tests.model.head_samples import SPARSE_HEAD_MODEL
from tests.model.samples import DYNAMIC_MODEL
from tests.model.second_stage_samples import TWO_STAGE_MODEL
from tests.model.transformer_samples import QUERY_MODEL, SET_MODEL
from tests.support.networks import VOXELS, seeded_weights, small_model

ANCHORS = [{"size": [1.5, 0.8, 1], "z": 0}]
SMALLER_RANGES = {
    "pv_rcnn_kitti": [0, -6.4, -3, 12.8, 6.4, 1],
    "voxel_rcnn_kitti": [0, -6.4, -3, 12.8, 6.4, 1],
    "dsvt_waymo": [0, -7.68, -2, 15.36, 7.68, 4],
    "transfusion_nuscenes": [0, -9.6, -5, 19.2, 9.6, 3],
}


def _conv(name, channels):
    fields = {"channels": channels, "kernel": 1, "bias": True}
    return {"name": name, "type": "conv", "inputs": "map", **fields}


@cache
def anchor_model(**voxels):
    return small_model(
        VOXELS | voxels,
        {"type": "submanifold_conv", "channels": 8},
        {"type": "prelu"},
        {"name": "down", "type": "sparse_conv", "channels": 8, "stride": 2, "padding": 1},
        {"type": "bev_scatter"},
        {"name": "dense", "type": "conv", "channels": 16, "padding": 1},
        {"name": "dense_norm", "type": "group_norm", "groups": 2},
        {"name": "map", "type": "relu"},
        *[_conv("cls", 4), _conv("box", 14), _conv("dir", 4)],
        {
            "name": "decoded",
            "type": "anchor_decoder",
            "inputs": ["cls", "box", "dir"],
            "anchors": ANCHORS,
        },
        {"name": "boxes", "type": "rotated_nms", "threshold": 0.1},
    )


@cache
def center_model():
    widths = {"heat": 2, "offset": 2, "z": 1, "size": 3, "turn": 2}
    return small_model(
        VOXELS | {"voxel_size": [0.4, 0.5, 3], "output": "points"},
        {"type": "pillar_encoder", "channels": [16]},
        {"name": "map", "type": "bev_scatter"},
        *[_conv(name, channels) for name, channels in widths.items()],
        {"type": "center_decoder", "inputs": list(widths), "classes": ["a", "b"]},
        {"name": "boxes", "type": "merge_boxes"},
    )


@cache
def weighted_model():
    widths = {"cls": 4, "box": 14, "dir": 4, "iou": 2}
    return small_model(
        VOXELS,
        {"type": "radial_features"},
        {"name": "map", "type": "bev_scatter"},
        *[_conv(name, channels) for name, channels in widths.items()],
        {"type": "anchor_decoder", "inputs": list(widths), "anchors": ANCHORS},
        {"name": "boxes", "type": "weighted_nms", "min_support": 0.3},
    )


@cache
def pyramid_model():
    return small_model(*PYRAMID_MODEL)


@cache
def sparse_head_model():
    return small_model(*SPARSE_HEAD_MODEL)


@cache
def transformer_model():
    tanh, _, *sets, pool = SET_MODEL
    voxels = DYNAMIC_MODEL[0] | {"inputs": [tanh["name"], "point_size"]}
    layers = tanh, voxels, DYNAMIC_MODEL[1], *sets, pool | {"stride": [6, 1, 1]}
    *queries, attention = QUERY_MODEL[1:-4]
    # Without the norm, boxes are up to 1e24 m long, and no bound in metres means anything.
    refined = attention | {"name": "attended"}, {"name": "refined", "type": "layer_norm"}
    return small_model(*layers, *queries, *refined, *QUERY_MODEL[-4:], score_threshold=0)


@cache
def two_stage_model():
    return small_model(*TWO_STAGE_MODEL)


SMALL_MODELS = [
    two_stage_model,
    transformer_model,
    sparse_head_model,
    anchor_model,
    center_model,
    weighted_model,
    pyramid_model,
]


def shipped_model(name):
    """With its own weights if it comes with any. The slowest get a smaller range."""
    config = read_config(name)
    if name in SMALLER_RANGES:
        smaller = {"point_cloud_range": SMALLER_RANGES[name]}
        layers = (one | smaller if smaller.keys() <= one.keys() else one for one in config.layers)
        config = config.model_copy(update={"layers": tuple(layers)})
    return build_model(config, None if config.weights else seeded_weights(config))
