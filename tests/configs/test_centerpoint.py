"""CenterPoint's head, on the points that recorded results cannot check."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional

from pointdet import Detector
from pointdet.boxes.agreement import compare_boxes
from pointdet.model import read_config
from pointdet.weights import read_weights, write_wts
from tests.configs.variants import (
    BACKENDS,
    as_boxes,
    greedy_nms,
    rectangles,
    relative_error,
    uniform_cloud,
    variant,
)
from tests.support.networks import seeded_weights
from tools.reference import Reference

MODEL = "centerpoint_nuscenes"
RANGE = [-9.6, -7.2, -5, 9.6, 7.2, 3]  # 32 x 24 cells, so even one class has over 500
TASKS = [
    ["car"],
    ["truck", "construction_vehicle"],
    ["bus", "trailer"],
    ["barrier"],
    ["motorcycle", "bicycle"],
    ["pedestrian", "traffic_cone"],
]
CLASSES = tuple(label for task in TASKS for label in task)
BRANCHES = ["hm", "center", "center_z", "dim", "rot", "vel"]
HEADS = [f"task{task}.{branch}" for task in range(6) for branch in BRANCHES]
DECODED = [f"task{task}.decoded" for task in range(6)]
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("centerpoint")
    path = variant(folder, MODEL, voxels={"point_cloud_range": RANGE})
    tensors = seeded_weights(read_config(path))
    for name in tensors:
        if name.startswith("dense_head") and name.endswith("running_var"):
            # Variances this small make the batch norm's epsilon matter.
            tensors[name] *= 1e-4
            tensors[name.replace("running_var", "weight")] *= 1e-2
        elif name.endswith("hm.1.weight"):
            kernels = tensors[name].reshape(-1, 64, 9)
            kernels[1:] = kernels[0, :, ::-1]  # With equal means, neither class takes every place.
        elif name.endswith("hm.1.bias"):
            tensors[name][:] = 0
    tensors["dense_head.heads_list.0.dim.1.bias"] += 1.5  # Few cars outlive NMS.
    tensors["dense_head.heads_list.3.center_z.1.bias"] += 10  # Some barriers are out of range.
    write_wts(folder / "seeded.wts", tensors)
    points = uniform_cloud(RANGE, 1500, 5)
    expected = Reference(read_config(path), tensors).tensors(points, ["neck", *HEADS])
    files = path, folder / "seeded.wts"
    return SimpleNamespace(files=files, tensors=tensors, points=points, expected=expected)


@pytest.fixture(scope="module")
def trained(shared):
    weights = shared / f"weights/{MODEL}.pth"
    points = np.fromfile(shared / "data/nuscenes/nuscenes_10sweeps.bin", np.float32).reshape(-1, 5)
    expected = Reference(read_config(MODEL), read_weights(weights)).tensors(points, HEADS)
    return SimpleNamespace(files=(MODEL, weights), points=points, expected=expected)


@pytest.mark.parametrize(("backend", "precision"), BACKENDS)
@pytest.mark.parametrize("weights", ["seeded", "trained"])
def test_head_outputs_equal_the_reference(request, weights, backend, precision):
    case = request.getfixturevalue(weights)
    with Detector(*case.files, backend, precision=precision, outputs=HEADS) as detector:
        found = detector.tensors([case.points])
    errors = {name: relative_error(found[name][0], case.expected[name]) for name in HEADS}
    assert max(errors.values()) < TOLERANCES[precision], errors


def plain_head(neck, tensors):
    """Each task's branches. The batch norms have PyTorch's default epsilon, as upstream's do."""

    def take(prefix, *keys):
        return [torch.from_numpy(tensors[f"dense_head.{prefix}.{key}"]) for key in keys]

    def conv(source, prefix):
        weight, bias = take(prefix, "weight", "bias")
        return functional.conv2d(source, weight.view(len(bias), -1, 3, 3), bias, padding=1)

    def cbr(source, prefix):
        norm = take(f"{prefix}.1", "running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(conv(source, f"{prefix}.0"), *norm).relu()

    shared = cbr(torch.from_numpy(neck)[None], "shared_conv")
    prefixes = [[f"heads_list.{task}.{branch}" for branch in BRANCHES] for task in range(6)]
    return [[conv(cbr(shared, f"{p}.0"), f"{p}.1")[0].numpy() for p in task] for task in prefixes]


def plain_decoding(labels, heat, *branches):
    """One task's boxes: the best 500, those of them in range, and what NMS keeps."""
    best = np.argsort(-heat, None)[:500]
    kinds, rows, columns = np.unravel_index(best, heat.shape)
    offset, z, size, rotation, velocity = (branch[:, rows, columns].T for branch in branches)
    xy = (np.column_stack([columns, rows]) + offset) * 8 * 0.075 + RANGE[:2]
    scores, yaws = 1 / (1 + np.exp(-heat.flat[best])), np.arctan2(rotation[:, 1], rotation[:, 0])
    ids = [CLASSES.index(labels[kind]) for kind in kinds]
    boxes = np.column_stack([xy, z, np.exp(size), yaws, scores, ids, velocity])
    boxes = boxes[(scores > 0.1) & (np.abs(boxes[:, :3]) <= [61.2, 61.2, 10]).all(1)]
    return boxes, boxes[greedy_nms(rectangles(boxes[:, :2], boxes[:, 3:5], boxes[:, 6]), 0.2, 83)]


@pytest.fixture(scope="module")
def plain(seeded):
    heads = plain_head(seeded.expected["neck"], seeded.tensors)
    tasks = [plain_decoding(labels, *maps) for labels, maps in zip(TASKS, heads, strict=True)]
    candidates, kept = zip(*tasks, strict=True)
    boxes = as_boxes(np.concatenate(kept), CLASSES)
    return SimpleNamespace(heads=heads, candidates=candidates, kept=kept, boxes=boxes)


def test_the_head_has_upstreams_epsilon(seeded, plain):
    found = Detector(*seeded.files, "cpu", outputs=HEADS).tensors([seeded.points])
    for name, expected in zip(HEADS, (m for task in plain.heads for m in task), strict=True):
        assert relative_error(found[name][0], expected) < 1e-4, name


def test_the_scene_reaches_every_class_and_limit(plain):
    assert set(plain.boxes.labels) == set(CLASSES)
    assert len(plain.candidates[0]) == 500 and len(plain.kept[0]) < 83
    assert 0 < len(plain.candidates[3]) < 500
    assert max(map(len, plain.kept)) == 83


@pytest.mark.parametrize(("backend", "precision"), BACKENDS[:2])
def test_boxes_equal_plain_decoding(seeded, plain, backend, precision):
    with Detector(*seeded.files, backend, precision=precision, outputs=DECODED) as detector:
        boxes, decoded = detector(seeded.points), detector.tensors([seeded.points])
    counts = [np.count_nonzero(decoded[name][0, :, 7] > 0) for name in DECODED]
    assert counts == [len(task) for task in plain.candidates]
    assert_same_boxes(boxes, plain.boxes)


def test_the_reference_equals_plain_decoding(seeded, plain):
    reference = Reference(read_config(seeded.files[0]), seeded.tensors)
    assert_same_boxes(reference(seeded.points), plain.boxes)


def assert_same_boxes(found, expected):
    assert compare_boxes([found], [expected], "fp32", counted_from=0).missed == 0
    matches = np.linalg.norm(found.centers[:, None] - expected.centers, axis=2).argmin(1)
    np.testing.assert_allclose(found.velocities, expected.velocities[matches], atol=1e-3)
