"""OpenPCDet configs, put together from parts."""

import yaml


def dataset(kind, bounds, voxel, points, voxels, features=("intensity",), **more):
    columns = ["x", "y", "z", *features]
    return {
        "DATASET": kind,
        "DATA_PATH": "../data/mine",
        "DATA_AUGMENTOR": {"AUG_CONFIG_LIST": [{"NAME": "random_world_flip"}]},
        "POINT_CLOUD_RANGE": bounds,
        "POINT_FEATURE_ENCODING": {
            "encoding_type": "absolute_coordinates_encoding",
            "used_feature_list": columns,
            "src_feature_list": [*columns, "spare"],
        },
        "DATA_PROCESSOR": [
            {"NAME": "mask_points_and_boxes_outside_range", "REMOVE_OUTSIDE_BOXES": True},
            {"NAME": "shuffle_points", "SHUFFLE_ENABLED": {"train": True, "test": False}},
            {
                "NAME": "transform_points_to_voxels",
                "VOXEL_SIZE": voxel,
                "MAX_POINTS_PER_VOXEL": points,
                "MAX_NUMBER_OF_VOXELS": {"train": 7, "test": voxels},
            },
        ],
        **more,
    }


def sparse(name="VoxelBackBone8x", **more):
    return {
        "NAME": "SECONDNet",
        "VFE": {"NAME": "MeanVFE"},
        "BACKBONE_3D": {"NAME": name, **more},
        "MAP_TO_BEV": {"NAME": "HeightCompression", "NUM_BEV_FEATURES": 256},
    }


def pillars(filters, absolute=True, distance=False, norm=True):
    options = {"WITH_DISTANCE": distance, "USE_ABSLOTE_XYZ": absolute, "USE_NORM": norm}
    return {
        "NAME": "PointPillar",
        "VFE": {"NAME": "PillarVFE", "NUM_FILTERS": filters, **options},
        "MAP_TO_BEV": {"NAME": "PointPillarScatter", "NUM_BEV_FEATURES": filters[-1]},
    }


def bev(depths, strides, widths, ups, up_widths, **more):
    lists = {"LAYER_NUMS": depths, "LAYER_STRIDES": strides, "NUM_FILTERS": widths}
    lists |= {"UPSAMPLE_STRIDES": ups, "NUM_UPSAMPLE_FILTERS": up_widths}
    return {"BACKBONE_2D": {"NAME": "BaseBEVBackbone", **lists, **more}}


def nms(threshold, before, after):
    limits = {"NMS_PRE_MAXSIZE": before, "NMS_POST_MAXSIZE": after}
    return {"NMS_TYPE": "nms_gpu", "NMS_THRESH": threshold, **limits}


def anchor(sizes, bottom, stride, rotations=(0, 1.57), centred=False):
    return {
        "class_name": "any",
        "anchor_sizes": sizes,
        "anchor_rotations": list(rotations),
        "anchor_bottom_heights": [bottom],
        "align_center": centred,
        "feature_map_stride": stride,
        "matched_threshold": 0.6,
    }


def anchor_head(anchors, suppression, score=0.1, **more):
    head = {
        "NAME": "AnchorHeadSingle",
        "CLASS_AGNOSTIC": False,
        "USE_DIRECTION_CLASSIFIER": True,
        "DIR_OFFSET": 0.78539,
        "DIR_LIMIT_OFFSET": 0.0,
        "NUM_DIR_BINS": 2,
        "ANCHOR_GENERATOR_CONFIG": anchors,
        "TARGET_ASSIGNER_CONFIG": {"NAME": "ATSS", "TOPK": 9, "BOX_CODER": "ResidualCoder"},
        "LOSS_CONFIG": {"LOSS_WEIGHTS": {"cls_weight": 1}},
    }
    post = {"SCORE_THRESH": score, "EVAL_METRIC": "kitti", "NMS_CONFIG": suppression}
    return {"DENSE_HEAD": head | more, "POST_PROCESSING": post}


def center_head(tasks, stride, limits, suppression, most=500, extra=None, convs=2, **more):
    widths = {"center": 2, "center_z": 1, "dim": 3, "rot": 2} | (extra or {})
    branches = {name: {"out_channels": n, "num_conv": convs} for name, n in widths.items()}
    head = {
        "NAME": "CenterHead",
        "CLASS_NAMES_EACH_HEAD": tasks,
        "SHARED_CONV_CHANNEL": 64,
        "USE_BIAS_BEFORE_NORM": True,
        "NUM_HM_CONV": 2,
        "SEPARATE_HEAD_CFG": {"HEAD_ORDER": list(widths), "HEAD_DICT": branches},
        "TARGET_ASSIGNER_CONFIG": {"FEATURE_MAP_STRIDE": stride, "MIN_RADIUS": 2},
        "POST_PROCESSING": {
            "SCORE_THRESH": 0.1,
            "POST_CENTER_LIMIT_RANGE": limits,
            "MAX_OBJ_PER_SAMPLE": most,
            "NMS_CONFIG": suppression,
        },
    }
    return {"NAME": "CenterPoint", "DENSE_HEAD": head | more}


def config(classes, data, model):
    return {"CLASS_NAMES": classes, "DATA_CONFIG": data, "MODEL": model, "OPTIMIZATION": {"LR": 1}}


def write(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(settings))
    return path


def kitti(bounds, voxel, points, backbone, stride):
    sizes = [([3.9, 1.6, 1.56], -1.78), ([0.8, 0.6, 1.73], -0.6), ([1.76, 0.6, 1.73], -0.6)]
    head = anchor_head([anchor([size], z, stride) for size, z in sizes], nms(0.01, 4096, 500))
    data = dataset("KittiDataset", bounds, voxel, points, 40000, FOV_POINTS_ONLY=True)
    return config(["Car", "Pedestrian", "Cyclist"], data, backbone | head)


def shipped():
    """The configs that the shipped models are said to follow."""
    wide = bev([5, 5], [1, 2], [128, 256], [1, 2], [256, 256])
    deep = bev([3, 5, 5], [2, 2, 2], [64, 128, 256], [1, 2, 4], [128] * 3)
    tasks = "car|truck construction_vehicle|bus trailer|barrier|motorcycle bicycle"
    tasks = [task.split() for task in f"{tasks}|pedestrian traffic_cone".split("|")]
    limits = [-61.2, -61.2, -10, 61.2, 61.2, 10]
    grid = [-54, -54, -5, 54, 54, 3], [0.075, 0.075, 0.2], 10, 160000
    return {
        "second_kitti": kitti([0, -40, -3, 70.4, 40, 1], [0.05, 0.05, 0.1], 5, sparse() | wide, 8),
        "pointpillars_kitti": kitti(
            [0, -39.68, -3, 69.12, 39.68, 1], [0.16, 0.16, 4], 32, pillars([64]) | deep, 2
        ),
        "centerpoint_nuscenes": config(
            [label for task in tasks for label in task],
            dataset("NuScenesDataset", *grid, ["intensity", "timestamp"], MAX_SWEEPS=10),
            sparse("VoxelResBackBone8x")
            | wide
            | center_head(tasks, 8, limits, nms(0.2, 1000, 83), extra={"vel": 2}),
        ),
    }


def tiny(kind="KittiDataset", **more):
    """PointPillars on the test clouds' range."""
    data = dataset(kind, [0, -4, -1, 9.6, 4, 2], [0.4, 0.5, 3], 4, 500, **more)
    head = anchor_head([anchor([[1, 0.5, 1]], -1, 2)], nms(0.1, 200, 50))
    return config(["thing"], data, pillars([8]) | bev([1], [2], [8], [1], [8]) | head)
