"""OpenPCDet's other one-stage detectors: the shipped ones, and heads against plain PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn.functional import batch_norm, conv2d

from pointdet.backends.cpu import CpuRuntime
from pointdet.boxes.overlap import rotated_nms
from pointdet.errors import ConfigError, WeightsError
from pointdet.importers.openpcdet import translate
from pointdet.importers.openpcdet.config import parse_config
from pointdet.model import build_model, read_config
from pointdet.model.network import Network
from pointdet.passes import optimise
from tests.importers import openpcdet_configs as parts
from tests.support.networks import cloud, seeded_weights, small_config

SIMPLE_PILLARS = parts.pillars([32])["VFE"] | {"NAME": "DynamicPillarVFESimple2D"}
BY_CLASS = parts.nms([0.05, 0, 0.02], [99, 99, 99], [7, 8, 9])


def config_of(settings, tensors=(), **more):
    draft = translate(parse_config(settings), dict(tensors))
    more |= {"blocks": draft.blocks, "ignore_weights": draft.ignored}
    return small_config(*draft.layers, **draft.settings, **more)


def voxelnext(**head):
    settings = parts.shipped()["centerpoint_nuscenes"]
    options = {"NAME": "VoxelNeXtHead", "SHARED_CONV_CHANNEL": 128, "KERNEL_SIZE_HEAD": 1}
    settings["MODEL"] = {
        "NAME": "VoxelNeXt",
        "VFE": {"NAME": "MeanVFE"},
        "BACKBONE_3D": {"NAME": "VoxelResBackBone8xVoxelNeXt"},
        "DENSE_HEAD": settings["MODEL"]["DENSE_HEAD"] | options | head,
    }
    return settings


def pillarnet():
    backbone = {
        "NAME": "PillarNet",
        "VFE": SIMPLE_PILLARS,
        "BACKBONE_3D": {"NAME": "PillarBackBone8x"},
    }
    backbone |= parts.bev([5, 5], [1, 2], [256, 256], [1, 2], [128, 128], NAME="BaseBEVBackboneV1")
    return parts.kitti([0, -40, -3, 70.4, 40, 1], [0.05, 0.05, 0.1], 5, backbone, 8)


@pytest.mark.parametrize(
    ("name", "make"), [("voxelnext_nuscenes", voxelnext), ("pillarnet_kitti", pillarnet)]
)
def test_a_standard_config_gives_the_shipped_model(name, make):
    def steps(config):
        network = Network(config, None)
        graph = network.build()
        places = {tensor: place for place, tensor in enumerate(graph.specs)}
        wiring = [(node.layer, [places[tensor] for tensor in node.inputs]) for node in graph.nodes]
        return wiring, list(network.weights.wanted.items())

    assert steps(config_of(make())) == steps(read_config(name))


def tiny(head):
    settings = parts.tiny() | {"CLASS_NAMES": ["a", "b", "c"]}
    settings["MODEL"] |= head
    return settings


def run(settings, **stored):
    """The boxes, the map that the head read, and a function that applies a layer of the head."""
    config = config_of(settings, stored, extra_outputs=["neck"])
    tensors = seeded_weights(config)
    thresholds = np.float32(list(config.thresholds.values()))
    found = CpuRuntime(optimise(build_model(config, tensors).graph)).start(cloud(), thresholds)()

    def apply(x, conv, norm=None, eps=1e-5, size=3):
        def get(prefix, key):
            value = tensors.get(f"dense_head.{prefix}.{key}")
            return value if value is None else torch.from_numpy(value)

        kernel = get(conv, "weight").reshape(-1, x.shape[1], size, size)
        x = conv2d(x, kernel, get(conv, "bias"), padding=size // 2)
        if norm is None:
            return x
        keys = "running_mean", "running_var", "weight", "bias"
        return batch_norm(x, *(get(norm, key) for key in keys), eps=eps).relu()

    return found["boxes"], torch.from_numpy(found["neck"][None].copy()), apply


def best_first(boxes):
    return boxes[np.argsort(-boxes[:, 7], kind="stable")]


def suppressed(boxes, threshold, limit=None):
    return boxes[rotated_nms(boxes[:, [0, 1, 3, 4, 6]], threshold)[:limit]]


def multi_head(**more):
    anchors = [parts.anchor([[1 + n, 0.5, 1]], -n, 2) for n in range(3)]
    coder = {"BOX_CODER_CONFIG": {"code_size": 9, "encode_angle_by_sincos": True}}
    branches = {"NUM_MIDDLE_CONV": 1, "NUM_MIDDLE_FILTER": 4, "REG_LIST": ["reg:6", "rest:4"]}
    options = {
        "NAME": "AnchorHeadMulti",
        "USE_MULTIHEAD": True,
        "SEPARATE_MULTIHEAD": True,
        "USE_DIRECTION_CLASSIFIER": None,
        "SHARED_CONV_NUM_FILTER": 6,
        "RPN_HEAD_CFGS": [{"HEAD_CLS_NAME": ["a"]}, {"HEAD_CLS_NAME": ["b", "c"]}],
        "SEPARATE_REG_CONFIG": branches,
        "TARGET_ASSIGNER_CONFIG": {"BOX_CODER": "ResidualCoder", **coder},
    }
    nms = parts.nms(0.1, 30, 12) | {"MULTI_CLASSES_NMS": True}
    return tiny(parts.anchor_head(anchors, nms, **options | more))


@pytest.mark.parametrize("separate", [True, False])
def test_multiple_anchor_heads_with_the_checkpoints_class_numbers(separate):
    stored = {"dense_head.rpn_heads.1.head_label_indices": np.float32([3, 2])}
    found, neck, apply = run(multi_head(SEPARATE_MULTIHEAD=separate), **stored)
    shared, by_class = apply(neck, "shared_conv.0", "shared_conv.1", 1e-3), {}
    ys, xs = np.meshgrid(np.linspace(-4, 4, 8), np.linspace(0, 9.6, 12), indexing="ij")
    for head, (groups, labels) in enumerate([([0], [0]), ([1, 2], [2, 1])]):
        prefixes = [f"rpn_heads.{head}.conv_{n}" for n in ("cls", "box.conv_reg", "box.conv_rest")]
        logits, *codes = (apply(apply(shared, f"{p}.0", f"{p}.1"), f"{p}.3") for p in prefixes)
        codes = torch.cat(codes, 1).reshape(2 * len(groups), 10, 8, 12).numpy()
        scores = logits.sigmoid().reshape(len(codes), -1, 8, 12).numpy()
        for index, (x, y, z, *size, cos, sin, vx, vy) in enumerate(codes):
            n, turn = groups[index // 2], 1.57 * (index % 2)
            diagonal, yaw = np.hypot(1 + n, 0.5), np.arctan2(sin + np.sin(turn), cos + np.cos(turn))
            box = [xs + x * diagonal, ys + y * diagonal, z + 0.5 - n]
            box += [np.exp(log) * base for log, base in zip(size, [1 + n, 0.5, 1], strict=True)]
            for label, score in zip(labels if separate else range(3), scores[index], strict=True):
                rows = np.stack([*box, yaw, score, 0 * score + label, vx, vy], 2).reshape(-1, 11)
                by_class.setdefault(label, []).append(rows)
    kept = [suppressed(best_first(np.vstack(rows))[:30], 0.1, 12) for rows in by_class.values()]
    np.testing.assert_allclose(found, best_first(np.vstack(kept)), rtol=1e-4, atol=1e-4)


def rectified_head(**post):
    head = parts.center_head([["c", "a", "b"]], 2, [-99] * 3 + [99] * 3, BY_CLASS, 40, {"iou": 1})
    options = {"USE_IOU_TO_RECTIFY_SCORE": True, "IOU_RECTIFIER": [0.2, 0.5, 0.8]}
    options["NMS_CONFIG"] = BY_CLASS | {"NMS_TYPE": "class_specific_nms"}
    head["DENSE_HEAD"]["POST_PROCESSING"] |= options | post
    return tiny(head)


def test_a_centre_head_rectifies_scores_and_suppresses_by_class():
    found, neck, apply = run(rectified_head())
    shared = apply(neck, "shared_conv.0", "shared_conv.1")
    prefixes = (f"heads_list.0.{n}" for n in ("hm", "center", "center_z", "dim", "rot", "iou"))
    maps = [apply(apply(shared, f"{p}.0.0", f"{p}.0.1"), f"{p}.1")[0].flatten(1) for p in prefixes]
    boxes = []
    for score, index in zip(*maps[0].sigmoid().ravel().topk(40), strict=True):
        channel, cell = divmod(int(index), 96)
        dx, dy, z, *size, cos, sin, iou = torch.cat(maps[1:])[:, cell].tolist()
        label = [2, 0, 1][channel]
        share = [0.2, 0.5, 0.8][label]
        rectified = float(score) ** (1 - share) * np.clip((iou + 1) / 2, 0, 1) ** share
        centre = (cell % 12 + dx) * 0.8, cell // 12 + dy - 4, z
        boxes.append([*centre, *np.exp(size), np.arctan2(sin, cos), rectified, label])
    boxes = best_first(np.array(boxes))
    kept = [suppressed(boxes[boxes[:, 8] == n], limit) for n, limit in enumerate([0.05, 0, 0.02])]
    np.testing.assert_allclose(found, best_first(np.vstack(kept)), rtol=1e-4, atol=1e-4)
    assert 9 < len(found) < 40


def test_voxelnexts_iou_branch_and_large_kernels():
    settings = voxelnext(IOU_BRANCH=True, RECTIFIER=[0.1 * n for n in range(10)])
    settings["MODEL"]["BACKBONE_3D"]["SPCONV_KERNEL_SIZES"] = [5, 3, 3, 5]
    head = settings["MODEL"]["DENSE_HEAD"]
    head["SEPARATE_HEAD_CFG"]["HEAD_DICT"]["iou"] = {"out_channels": 1, "num_conv": 2}
    head["POST_PROCESSING"]["NMS_CONFIG"] = parts.nms([0.5] * 10, [999] * 10, list(range(1, 11)))
    layers = [node.layer for node in Network(config_of(settings), None).build().nodes]
    windows = [(one.kernel[2], one.padding[2]) for one in layers if one.type == "sparse_sites"]
    assert windows == [(5, 2), (3, 1), (3, 1), (5, 2), (5, 2), (3, 1)]
    assert [one.iou_rectifier for one in layers if one.type == "decode_centers"][1] == (0.1, 0.2)
    assert [one.type for one in layers if one.type.endswith("nms")] == ["class_nms"]
    assert (layers[-1].max_per_class[-1], layers[-1].max_boxes) == (10, 55)


def changed(settings, **modules):
    return settings | {"MODEL": settings["MODEL"] | modules}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (voxelnext(DOUBLE_FLIP=True), "DOUBLE_FLIP is True: test-time flipping is not supported"),
        (voxelnext(IOU_BRANCH=True), "HEAD_DICT lacks iou"),
        (changed(voxelnext(), BACKBONE_3D={"NAME": "VoxelBackBone8x"}), "VoxelNeXt's backbones"),
        (changed(pillarnet(), VFE={"NAME": "MeanVFE"}), "needs the VFE DynamicPillarVFESimple2D"),
        (rectified_head(IOU_RECTIFIER=[0.5]), "IOU_RECTIFIER is .* for each of 3 classes"),
        (rectified_head(NMS_CONFIG=BY_CLASS), "NMS_CONFIG has lists by class"),
        (multi_head(RPN_HEAD_CFGS=[{"HEAD_CLS_NAME": ["a"]}]), "each of CLASS_NAMES to one head"),
    ],
)
def test_what_cannot_work_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        config_of(settings)


def test_an_anchor_head_on_sparse_features_is_refused():
    settings = changed(parts.shipped()["second_kitti"], MAP_TO_BEV=None, BACKBONE_2D=None)
    with pytest.raises(ConfigError, match="become one through bev_scatter"):
        Network(config_of(settings), None).build()


def test_class_numbers_that_are_not_the_configs_are_refused():
    with pytest.raises(WeightsError, match="expected 1 class numbers from 1 to 3"):
        config_of(multi_head(), {"dense_head.rpn_heads.0.head_label_indices": np.float32([4])})
