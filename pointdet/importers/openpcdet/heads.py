"""The layers from `neck` to `boxes`. Each function gives its part of the model's YAML."""

from typing import Any

from pointdet.errors import ConfigError
from pointdet.importers.openpcdet.backbones import map_stride
from pointdet.importers.openpcdet.schema import AnchorHead, Branch, CenterHead, Config, Nms


def anchor_head(config: Config, head: AnchorHead) -> dict[str, Any]:
    post, groups = config.MODEL.POST_PROCESSING, head.ANCHOR_GENERATOR_CONFIG
    if post.NMS_CONFIG is None or post.SCORE_THRESH is None:
        raise ConfigError("MODEL.POST_PROCESSING needs SCORE_THRESH and NMS_CONFIG.")
    if head.CLASS_AGNOSTIC and len(config.CLASS_NAMES) > 1:
        raise ConfigError("CLASS_AGNOSTIC is True, which is supported for one class only.")
    if len({group.align_center for group in groups}) > 1:
        raise ConfigError("align_center differs between anchors; supported: one value for all.")
    for group in groups:
        _check_stride(config, "feature_map_stride", group.feature_map_stride)
    anchors = [
        {
            "size": size,
            "z": round(group.anchor_bottom_heights[0] + size[2] / 2, 9),
            "rotations": group.anchor_rotations,
        }
        for group in groups
        for size in group.anchor_sizes
    ]
    count = sum(len(group.anchor_sizes) * len(group.anchor_rotations) for group in groups)
    bins = 0 if head.USE_DIRECTION_CLASSIFIER is None else head.NUM_DIR_BINS
    maps = [("cls", "cls", len(config.CLASS_NAMES)), ("box", "box", 7), ("dir", "dir_cls", bins)]
    layers = [
        {"name": name, "type": "conv", "inputs": "neck", "weights": f"dense_head.conv_{key}"}
        | {"channels": count * width, "kernel": 1, "bias": True}
        for name, key, width in maps
        if width
    ]
    decoder = {
        "name": "decoded",
        "type": "anchor_decoder",
        "inputs": [layer["name"] for layer in layers],
        "max_candidates": post.NMS_CONFIG.NMS_PRE_MAXSIZE,
        "placement": "centers" if groups[0].align_center else "ends",
        "direction_bins": bins,
        "direction_offset": head.DIR_OFFSET,
        "direction_limit_offset": head.DIR_LIMIT_OFFSET,
        "anchors": anchors,
    }
    layers += [decoder, _nms("boxes", post.NMS_CONFIG)]
    return {"score_threshold": post.SCORE_THRESH, "layers": layers}


def center_head(config: Config, head: CenterHead) -> dict[str, Any]:
    post, given = head.POST_PROCESSING, head.SEPARATE_HEAD_CFG
    _check_stride(config, "FEATURE_MAP_STRIDE", head.TARGET_ASSIGNER_CONFIG.FEATURE_MAP_STRIDE)
    if post.NMS_CONFIG.NMS_PRE_MAXSIZE < post.MAX_OBJ_PER_SAMPLE:
        raise ConfigError(
            "NMS_PRE_MAXSIZE is below MAX_OBJ_PER_SAMPLE, which is not supported. Make them equal."
        )
    names = ["center", "center_z", "dim", "rot", *["vel"] * ("vel" in given.HEAD_ORDER)]
    if missing := [name for name in names if name not in given.HEAD_DICT]:
        raise ConfigError(f"HEAD_DICT lacks {', '.join(missing)}, which decoding needs.")
    branches = {"hm": Branch(out_channels=0, num_conv=head.NUM_HM_CONV)}
    branches |= {name: given.HEAD_DICT[name] for name in names}
    tasks = [
        [label.replace("$", "$$") for label in labels if label in config.CLASS_NAMES]
        for labels in head.CLASS_NAMES_EACH_HEAD
    ]
    if sum(map(len, tasks)) != len(config.CLASS_NAMES) or not all(tasks):
        raise ConfigError("CLASS_NAMES_EACH_HEAD must give each of CLASS_NAMES to one head.")

    def hidden(prefix: str) -> dict[str, Any]:
        return {
            "type": "conv_bn_relu",
            "weights": f"{prefix}.0",
            "norm": f"{prefix}.1",
            "channels": head.SHARED_CONV_CHANNEL,
            "bias": head.USE_BIAS_BEFORE_NORM,
            "eps": head.BN_EPS,
        }

    branch = [
        hidden("$weights.$i") | {"repeat": "$depth"},
        {"type": "conv", "weights": "$weights.$depth", "channels": "$channels"}
        | {"padding": 1, "bias": True},
    ]
    task = [
        {"name": f"$name.{name}", "type": "branch", "inputs": "$input"}
        | {"weights": f"$weights.{name}", "depth": options.num_conv - 1}
        | {"channels": "$class_count" if name == "hm" else options.out_channels}
        for name, options in branches.items()
    ]
    decoder = {
        "name": "$name.decoded",
        "type": "center_decoder",
        "inputs": [layer["name"] for layer in task],
        "classes": "$classes",
        "max_candidates": post.MAX_OBJ_PER_SAMPLE,
        "center_range": post.POST_CENTER_LIMIT_RANGE,
    }
    layers = [{"name": "shared"} | hidden("dense_head.shared_conv")]
    layers += [
        {"name": f"task{index}", "type": "task", "inputs": "shared"}
        | {"weights": f"dense_head.heads_list.{index}", "classes": labels}
        | {"class_count": len(labels)}
        for index, labels in enumerate(tasks)
    ]
    sources = [layer["name"] for layer in layers[1:]]
    layers.append({"name": "boxes", "type": "merge_boxes", "inputs": sources})
    return {
        "score_threshold": post.SCORE_THRESH,
        # Decoding reads no other branch: they serve training alone.
        "ignore_weights": [
            f"dense_head.heads_list.{index}.{name}."
            for index in range(len(tasks))
            for name in given.HEAD_DICT
            if name not in branches
        ],
        "blocks": {
            "branch": {"parameters": dict.fromkeys(("channels", "depth")), "layers": branch},
            "task": {
                "parameters": dict.fromkeys(("classes", "class_count")),
                "layers": [*task, decoder, _nms("$name.nms", post.NMS_CONFIG)],
            },
        },
        "layers": layers,
    }


def _nms(name: str, options: Nms) -> dict[str, Any]:
    limits = {"threshold": options.NMS_THRESH, "max_boxes": options.NMS_POST_MAXSIZE}
    return {"name": name, "type": "rotated_nms", **limits}


def _check_stride(config: Config, key: str, stated: float) -> None:
    if stated != (stride := float(map_stride(config.MODEL))):
        raise ConfigError(
            f"{key} is {stated:g}, but the backbones' stride is {stride:g}. They must be equal; "
            "check that this is the file that the checkpoint was trained with."
        )
