"""2D sparse kernels, merged sites and centre heads on sparse features, against dense NumPy."""

import numpy as np
import pytest

from pointdet.checks.verification import compare
from pointdet.errors import ConfigError
from pointdet.exporter import export_model
from pointdet.importers import import_model
from pointdet.model import build_model, load_model
from pointdet.passes import optimise
from tests.model.head_samples import BRANCHES, PYRAMID, SPARSE_HEAD_MODEL, sparse_task
from tests.model.samples import layer, shapes_only
from tests.support.engines import after, position, stand_in, write_model
from tests.support.kernel_runner import (
    assert_kernels_equal_reference,
    needs_gpu,
    open_detector,
    run_reference,
)
from tests.support.networks import VOXELS, cloud, small_config, small_model


def dense(rows, coords, grid):
    """(z, y, x, channels), and where there is a site."""
    values, present = np.zeros((*grid, rows.shape[1])), np.zeros(grid, bool)
    values[*coords[:, 1:].T], present[*coords[:, 1:].T] = rows, True
    return values, present


@pytest.mark.parametrize(("count", "precision"), [(0, "fp32"), (25, "fp16")])
def test_merged_sites_are_the_sum_over_height_and_scale(count, precision):
    layers = [
        VOXELS | {"extra_z_layers": 4},
        layer("submanifold_conv", name="tall", channels=5, kernel=[1, 1]),
    ]
    layers += [one | {"channels": 5} for one in PYRAMID[1:3]]
    layers += [layer("merge_sites", "tall", "coarse", "fine", name="flat")]
    coords = {"tall": "voxels.coords"} | {
        n: f"{n}.sites.coords" for n in ("fine", "coarse", "flat")
    }
    model = small_model(*layers, outputs=[*coords, *coords.values()])
    found = assert_kernels_equal_reference(model, cloud(count=count), precision)
    total, present = np.zeros((16, 24, 5)), np.zeros((16, 24), bool)
    for name, scale in (("tall", 1), ("fine", 2), ("coarse", 4)):
        values, sites = dense(found[name], found[coords[name]], (10, 16 // scale, 24 // scale))
        total[::scale, ::scale] += values.sum(0)
        present[::scale, ::scale] |= sites.any(0)
    np.testing.assert_array_equal(found[coords["flat"]][:, 2:], np.argwhere(present))
    np.testing.assert_allclose(found["flat"], total[present], atol=1e-5)
    assert present.any() == bool(count) and not present.all()


def test_a_2d_kernel_strides_and_pads_along_y_and_x_only():
    down = layer("sparse_conv", name="down", channels=3, kernel=[3, 5], stride=2, padding=[1, 2])
    model = small_model(
        VOXELS, down, outputs=["voxels", "voxels.coords", "down", "down.sites.coords"]
    )
    found = run_reference(model, cloud())
    values, sites = dense(found["voxels"], found["voxels.coords"], (6, 16, 24))
    padded = np.pad(np.concatenate([values, sites[..., None]], 3), [(0, 0), (1, 1), (2, 2), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 5), (1, 2))[:, ::2, ::2]
    present = windows[..., 4, :, :].any((3, 4))
    kernel = model.tensors["down.weight"].reshape(3, 5, 4, 3)
    np.testing.assert_array_equal(found["down.sites.coords"][:, 1:], np.argwhere(present))
    expected = np.einsum("rcij,ijco->ro", windows[present][:, :4], kernel)
    np.testing.assert_allclose(found["down"], expected, atol=1e-5)


def two_tasks(kernel, **settings):
    tasks = [
        *sparse_task("p", "flat", ["c"], kernel),
        *sparse_task("q", "flat", ["b", "a"], kernel),
    ]
    ending = layer("merge_boxes", "p", "q", name="boxes")
    return small_model(*PYRAMID, *tasks, ending, classes=["a", "b", "c"], **settings)


def test_a_sparse_head_decodes_the_best_sites_and_rectifies_their_scores():
    names = [f"q.{branch}" for branch in BRANCHES]
    model = two_tasks([1, 1], extra_outputs=[*names, "q", "flat.sites.coords"])
    found = run_reference(model, cloud())
    logits, offset, z, size, turn, iou = (found[name] for name in names)
    expected = []
    for index in np.argsort(-logits.ravel())[:20]:
        row, channel = divmod(index, 2)
        x, y = (found["flat.sites.coords"][row, :1:-1] + offset[row]) * [0.8, 1] + [0, -4]
        share, quality = [0.6, 0.3][channel], np.clip((iou[row, 0] + 1) / 2, 0, 1)
        score = (1 + np.exp(-logits[row, channel])) ** (share - 1) * quality**share
        yaw = np.arctan2(turn[row, 1], turn[row, 0])
        expected.append([x, y, *z[row], *np.exp(size[row]), yaw, score, 1 - channel])
    expected.sort(key=lambda box: -box[7])
    np.testing.assert_allclose(found["q"], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("kernel", "count"), [([1, 1], 100), ([3, 3], 100), ([3, 3], 0)])
def test_sparse_heads_share_their_score_layers_and_regress_only_at_candidates(kernel, count):
    model = two_tasks(kernel)
    boxes = assert_kernels_equal_reference(model, cloud(count=count))["boxes"]
    assert len(boxes) > 20 if count else not len(boxes)
    graph = optimise(model.graph)
    heads = [n for n in graph.nodes if n.layer.type == "gather_conv"][2:]
    shapes = sorted(graph.specs[node.outputs[0]].sizes for node in heads)
    assert shapes == [(20, 9), (20, 9), (20, 40), (20, 40), (96, 3), (96, 16)]


def test_a_marked_regression_is_computed_everywhere_and_then_gathered():
    model = small_model(*SPARSE_HEAD_MODEL, extra_outputs=["task.size"])
    assert "gather_sites" in {node.layer.type for node in optimise(model.graph).nodes}
    assert len(assert_kernels_equal_reference(model, cloud(count=30))["boxes"]) > 2


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([layer("merge_sites", "coarse", "fine")], "Put the finest grid first"),
        ([layer("merge_sites", "voxels", "fine")], "features of one width"),
        ([layer("bev_scatter"), layer("merge_sites")], "expected sparse features"),
        (sparse_task("t", "fine", ["a"], [1, 1]), "3 cells high; expected a flat one"),
        (sparse_task("t", "flat", ["a"], [1, 1], iou_rectifier=[1, 1]), "expected 1, one for each"),
        (sparse_task("t", "flat", ["a"], [1, 1], iou_rectifier=[]), "if there is an iou_rectifier"),
    ],
)
def test_what_does_not_fit_is_refused(layers, message):
    with pytest.raises(ConfigError, match=message):
        shapes_only(*PYRAMID, *layers)


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_verify_passes_a_healthy_engine_and_fails_a_wrong_sum(backend):
    model, clouds = two_tasks([3, 3]), [("some", cloud()), ("none", cloud(count=0))]
    engine = stand_in(model, backend, "fp32")
    assert compare(engine, model, clouds).agrees
    after(engine.engine.runtime, position(engine, "flat"), lambda outputs: [1.1 * outputs[0]])
    assert not compare(engine, model, clouds).agrees


def test_an_exported_model_comes_back_with_the_same_boxes(tmp_path):
    model = small_model(*SPARSE_HEAD_MODEL)
    export_model(write_model(tmp_path, model), out=tmp_path / "model.onnx")
    again = load_model(import_model(tmp_path / "model.onnx", out=tmp_path / "again.yaml").yaml)
    np.testing.assert_array_equal(*(run_reference(m, cloud())["boxes"] for m in (again, model)))


@needs_gpu
def test_a_frame_past_the_capacities_gives_the_same_bits():
    model, points = small_model(*SPARSE_HEAD_MODEL), cloud(count=1400, clusters=30)
    limits = {"sparse_conv": {"max_sites": 9}, "merge_sites": {"max_sites": 3}}
    layers = [one | limits.get(one["type"], {}) for one in SPARSE_HEAD_MODEL]
    tight = build_model(small_config(*layers), model.tensors)
    found, expected = (open_detector(m, "cuda", "fp16").tensors([points]) for m in (tight, model))
    np.testing.assert_equal(found, expected)
