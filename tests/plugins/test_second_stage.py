"""Each layer of a second stage against plain loops, and its kernels against the CPU."""

from functools import cache

import numpy as np
import pytest

from pointdet.backends.cpu import CpuRuntime, frame
from pointdet.checks.verification.layers import LayerComparison
from pointdet.errors import ConfigError, PrecisionError
from pointdet.model import build_model
from pointdet.passes import optimise
from tests.model.second_stage_samples import TWO_STAGE_MODEL
from tests.support.kernel_runner import (
    assert_kernels_equal_reference,
    interpreted_trace,
    needs_gpu,
    run_kernels,
    run_reference,
    thresholds_of,
)
from tests.support.networks import RANGE, VOXELS, cloud, small_model

POINTS = cloud(count=300)
INSIDE = ["described.table", "near.table", "sites.table", "near", "sites", "sampled", "refined"]


def changed(settings=(), **changes):
    layers = [layer | changes.get(layer["name"], {}) for layer in TWO_STAGE_MODEL]
    return small_model(*layers, **{"max_points": 300} | dict(settings))


def traced(model):
    return model, CpuRuntime(model.graph).trace(POINTS, thresholds_of(model))


@cache
def larger():
    return traced(
        changed(
            keypoints={"samples": 40},
            near={"radius": 1.2},
            decoded={"max_candidates": 60},
            proposals={"max_boxes": 12},
            sites={"reach": [1, 2, 1], "radius": 1.3, "neighbours": 7},
        )
    )


def normed(model, prefix, number, values):
    """A linear layer without a bias, and the batch norm after it."""
    scale, shift, mean, variance = (
        model.tensors[f"{prefix}.{number + 1}.{key}"]
        for key in ("weight", "bias", "running_mean", "running_var")
    )
    values = values @ model.tensors[f"{prefix}.{number}.weight"].reshape(len(scale), -1).T
    return (values - mean) / np.sqrt(variance + 1e-5) * scale + shift


def abstracted(model, prefix, centers, points, features, radius):
    rows, sizes = [], []
    for center in centers:
        inside = np.linalg.norm(points - center, axis=1) < radius
        values = np.hstack([points - center, features])[inside][:3]
        values = values if len(values) else np.zeros((1, values.shape[1]))
        rows.append(normed(model, prefix, 3, normed(model, prefix, 0, values).clip(0)).max(0))
        sizes.append(inside.sum())
    return np.clip(rows, 0, None), sizes


def rotation(yaw):
    return np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_set_abstraction_takes_the_first_points_in_the_ball():
    model, t = larger()
    inputs = t["grid.points"], t["keypoints.points"], t["described"]
    expected, sizes = abstracted(model, "near", *inputs, 1.2)
    assert min(sizes) == 0 and max(sizes) > 3
    close(t["near"], expected)


def test_set_abstraction_tries_voxels_as_the_points_reach_them():
    model, t = larger()
    rows = {tuple(site[:0:-1]): row for row, site in enumerate(t["voxels.coords"])}
    cells = np.floor((POINTS[:, :3] - RANGE[:3]) / VOXELS["voxel_size"])
    cells = [cell for cell in dict.fromkeys(map(tuple, cells)) if cell in rows]
    centers = (np.array(cells) + 0.5) * VOXELS["voxel_size"] + RANGE[:3]
    features = t["voxels.voxel_feature"][[rows[cell] for cell in cells]]
    expected, _ = abstracted(model, "described", t["keypoints.points"], centers, features, 1.1)
    close(t["described"], expected)


def test_set_abstraction_reads_the_further_columns_of_points():
    model, t = traced(changed(described={"inputs": ["keypoints", "cloud"]}))
    points, features = np.split(t["cloud.points"], [3], 1)
    expected, _ = abstracted(model, "described", t["keypoints.points"], points, features, 1.1)
    close(t["described"], expected)


def test_voxel_pool_takes_the_first_sites_in_the_window_and_the_ball():
    model, t = larger()
    size, sites = np.multiply(VOXELS["voxel_size"], 2), t["down.sites.coords"][:, :0:-1]
    features, sizes = normed(model, "sites.mlps_in.0", 0, t["down"]), []
    for center, found in zip(t["grid.points"], t["sites"], strict=True):
        offsets = (sites + 0.5) * size + RANGE[:3] - center
        inside = (np.abs(sites - (center - RANGE[:3]) // size) <= [1, 2, 1]).all(1)
        inside &= np.linalg.norm(offsets, axis=1) <= 1.3
        own = (features[inside][:7], offsets[inside][:7]) if inside.any() else (0, np.zeros((1, 3)))
        pooled = (own[0] + normed(model, "sites.mlps_pos.0", 0, own[1])).clip(0).max(0)
        close(found, normed(model, "sites.mlps_out.0", 0, pooled).clip(0))
        sizes.append(inside.sum())
    assert min(sizes) == 0 and max(sizes) > 7


def test_a_volume_has_the_middles_of_its_cells():
    _, t = larger()
    corners = [(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]
    boxes = t["proposals.boxes"]
    expected = [b[:3] + rotation(b[6]) @ (b[3:6] * c / 4) for b in boxes for c in corners]
    close(t["grid.points"], expected)


def test_a_sampled_footprint_equals_pytorchs_affine_grid():
    torch = pytest.importorskip("torch")
    _, t = traced(changed(grid={"shape": "footprint", "size": 3}, proposals={"max_boxes": 6}))
    channels, height, width = t["bev"].shape
    metres = np.multiply(VOXELS["voxel_size"][:2], 2) * [width - 1, height - 1]
    for box, found in zip(t["proposals.boxes"], t["sampled"].reshape(-1, 9, channels), strict=True):
        turn = (box[3:5] / metres)[:, None] * rotation(box[6])[:2, :2]
        theta = torch.tensor(np.column_stack([turn, 2 * (box[:2] - RANGE[:2]) / metres - 1]))
        grid = torch.nn.functional.affine_grid(theta[None].float(), [1, 1, 3, 3], True)
        bev = torch.tensor(t["bev"])[None]
        sampled = torch.nn.functional.grid_sample(bev, grid, align_corners=True)
        close(found, sampled.reshape(channels, 9).T)


def test_zero_edges_blank_the_points_that_lack_a_cell():
    points = {"type": "sample_map", "inputs": ["point_data", "bev"]}
    layers = points | {"name": "fade"}, points | {"name": "zero", "edges": "zero"}
    model = small_model(
        VOXELS, TWO_STAGE_MODEL[2], *layers, outputs=["fade", "zero"], max_points=300
    )
    found = assert_kernels_equal_reference(model, POINTS)
    inner = ((POINTS[:, :2] >= [0, -4]) & (POINTS[:, :2] < [9.2, 3.5])).all(1)
    assert found["fade"][~inner].any()
    np.testing.assert_array_equal(found["zero"], found["fade"] * inner[:, None])


@pytest.mark.parametrize("order", ["points", "channels"])
def test_grid_linear_flattens_in_either_order(order):
    model, t = traced(changed(flat={"order": order}))
    joined = np.hstack([t["near"], t["sites"], t["sampled"]]).reshape(3, 8, -1)
    flat = (joined if order == "points" else joined.swapaxes(1, 2)).reshape(3, -1)
    weight = model.tensors["flat.weight"].reshape(7, -1)
    close(t["flat"], flat @ weight.T + model.tensors["flat.bias"])


def test_a_norm_and_a_relu_fold_into_grid_linear():
    end = [layer["name"] for layer in TWO_STAGE_MODEL].index("flat") + 1
    after = {"type": "batch_norm"}, {"name": "out", "type": "relu"}
    model = small_model(*TWO_STAGE_MODEL[:end], *after)
    fused = optimise(model.graph)
    assert fused.nodes[-1].layer.type == "split_linear"
    found = CpuRuntime(fused).start(POINTS, thresholds_of(model))()
    close(found["out"], run_reference(model, POINTS)["out"])


def test_an_overflow_between_the_two_layers_is_refused():
    centers = {"type": "farthest_points", "inputs": "point_data", "name": "at", "samples": 1}
    pool = {"name": "pool", "type": "set_abstraction", "inputs": ["at", "point_data"]}
    model = small_model(centers, pool | {"radius": 1, "channels": [2, 2]}, max_points=20)
    weights = {"pool.1.bias": np.float32([1e5, 0]), "pool.3.weight": np.float32([-1] * 4)}
    with pytest.raises(PrecisionError, match="pool"):
        run_kernels(build_model(model.config, model.tensors | weights), POINTS[:20], "fp16")


def test_codes_apply_in_the_frame_of_the_proposal():
    _, t = larger()
    rows = zip(t["proposals.boxes"], t["flat"], t["logits"], t["refined"], strict=True)
    for box, code, logit, found in rows:
        diagonal = np.hypot(box[3], box[4])
        close(found[:3], box[:3] + rotation(box[6]) @ (code[:3] * [diagonal, diagonal, box[5]]))
        close(found[3:6], box[3:6] * np.exp(code[3:6]))
        close(rotation(found[6]), rotation(box[6] + code[6]))
        close(found[7:], [1 / (1 + np.exp(-logit[0])), box[8]])


def test_the_users_threshold_only_filters_the_result():
    every = run_reference(changed(settings={"score_threshold": 0}), POINTS)["boxes"]
    threshold = float(every[:2, 7].mean())
    found = run_reference(changed(settings={"score_threshold": threshold}), POINTS)["boxes"]
    assert len(every) == 3
    np.testing.assert_array_equal(found, every[:1])


@pytest.mark.parametrize("count", [300, 0])
def test_kernels(count):
    assert_kernels_equal_reference(changed(settings={"extra_outputs": INSIDE}), POINTS[:count])


def test_queries_across_words_of_the_index_and_runs_of_points():
    fine = VOXELS | {"voxel_size": [0.1, 0.25, 0.5], "max_voxel_num": 900}
    centers = {"name": "centers", "type": "farthest_points", "inputs": "point_data", "samples": 7}
    pool = {"radius": 1.4, "neighbours": 64, "channels": [2, 2], "inputs": ["centers", "voxels"]}
    window = pool | {"name": "window", "type": "voxel_pool", "stride": 1, "reach": [2, 4, 15]}
    ball = pool | {"name": "ball", "type": "set_abstraction"}
    model = small_model(fine, centers, window, ball, outputs=["window.table", "ball.table"])
    for table in assert_kernels_equal_reference(model, cloud(count=900, clusters=6)).values():
        assert (table[-1] >= 0).any() and (table[-1] < 0).any()


@needs_gpu
def test_a_frame_that_outgrows_every_buffer():
    model = changed(settings={"extra_outputs": INSIDE}, voxels={"max_voxel_num": 20})
    assert_kernels_equal_reference(model, cloud(count=40_000, clusters=30))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sites": {"stride": 4}}, "have the stride 2 in y"),
        ({"sites": {"reach": 16}}, "the limit is 15 cells"),
        ({"near": {"inputs": ["grid", "cloud", "described"]}}, "the same rows"),
        ({"near": {"inputs": ["grid", "bev"]}}, "expected points"),
        ({"flat": {"inputs": ["decoded", "near"]}}, "made for another tensor"),
        ({"flat": {"inputs": ["proposals", "described"]}}, "count of a box_grid"),
        ({"refined": {"inputs": ["proposals", "flat"]}}, "the logits"),
    ],
)
def test_refusals(changes, words):
    with pytest.raises(ConfigError, match=words):
        changed(**changes)


def test_verify_accepts_each_layer_of_the_kernels_own_trace():
    model = changed(
        described={"inputs": ["keypoints", "cloud"]},
        grid={"shape": "footprint"},
        refined={"inputs": ["proposals", "logits"]},
    )
    layers = LayerComparison(optimise(model.graph), "fp16")
    trace = interpreted_trace(model, POINTS, "fp16")
    layers.add_frame(frame(POINTS, thresholds_of(model)), trace)
    assert [layer.name for layer in layers.results if not layer.agrees] == []
    assert layers.results[-1].rows.counted == 3
