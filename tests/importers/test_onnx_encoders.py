"""Pillar encoders as exporters really write them, against ONNX Runtime on a cloud's pillars."""

import copy

import numpy as np
import onnx
import pytest
import torch
from onnx.helper import make_node
from torch import nn

from pointdet.errors import ConfigError
from pointdet.model import build_model, read_config
from tests.importers.pair_samples import SLOTS, WIDTHS, Encoder, head_file, parameters
from tests.importers.samples import noise, onnx_model, seeded, torch_export
from tests.importers.test_fuzz import alter, survives
from tests.importers.test_onnx_pair import OPTIONS, USUAL, imported, pillar_inputs, run
from tests.support.kernel_runner import run_reference
from tests.support.networks import cloud

PILLARS = 400
NINE = OPTIONS | {"encoder_inputs": USUAL[9].split(",")}


def rows(pillars):
    return pillars


def planes(pillars):
    """(1, features, pillars, points), for 1x1 convolutions."""
    return np.ascontiguousarray(pillars.transpose(2, 0, 1)[None])


def assert_agrees(folder, path, arrange, shape, center_axes=2, **options):
    """`shape` is the file's pillars, points and features, and `arrange` lays them out for it."""
    count, slots, width = shape
    features = ["x", "y", "z", "intensity", "time"][: width - 3 - center_axes]
    options |= {"point_features": features, "sweeps": 1}
    options["encoder_inputs"] = USUAL[7 + center_axes].split(",")
    written = imported(folder, path, **OPTIONS | options)
    points = cloud(count=1500, features=len(features))
    places, inputs = pillar_inputs(points, slots, width, axes=center_axes)
    padded = np.pad(inputs, ((0, count - len(inputs)), (0, 0), (0, 0)))
    expected = np.squeeze(run(path, arrange(padded))[0])
    expected = (expected if len(expected) == count else expected.T)[: len(inputs)]
    found = run_reference(build_model(read_config(written.yaml)), points)["bev"][:, *places.T].T
    assert expected.max() > 0
    np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


REAL = {
    "published/pts_voxel_encoder_centerpoint.onnx": (rows, (PILLARS, 32, 9), 2),
    "published/gather_pfe.onnx": (rows, (30000, 20, 11), 3),
    "published/squeeze_pfe.onnx": (lambda pillars: pillars[..., None], (40000, 32, 10), 3),
    "published/conv_pfe.onnx": (planes, (5268, 20, 10), 2),
    "published/conv_pfn.onnx": (planes, (8694, 32, 10), 3),
    "zoo/onnx/centerpoint_pfe.onnx": (rows, (5268, 20, 10), 2),
    "zoo/onnx/mmdet3d_pfe.onnx": (rows, (40000, 20, 10), 3),
}


@pytest.mark.parametrize("name", list(REAL))
def test_real_encoders(tmp_path, shared, name):
    arrange, shape, center_axes = REAL[name]
    assert_agrees(tmp_path, shared / name, arrange, shape, center_axes, points_per_pillar=shape[1])


@pytest.mark.parametrize("name", ["centerpoint_ml_package", "autoware_byclass"])
def test_autowares_own_files_give_its_points_and_thresholds(tmp_path, shared, name):
    files = "pts_voxel_encoder_centerpoint.onnx", "centerpoint_common.param.yaml"
    config = imported(
        tmp_path, *(shared / "published" / file for file in (*files, f"{name}.param.yaml"))
    ).config
    assert config.layers[0]["max_point_num_per_voxel"] == 32
    assert config.thresholds == dict.fromkeys(
        ["CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN"], 0.35
    )


class Net(nn.Module):
    """Layers for `compute` to use as it likes."""

    def __init__(self, compute):
        super().__init__()
        self.compute, self.norm = compute, nn.BatchNorm1d(9)
        self.first, self.plain, self.wide = nn.Linear(9, 8), nn.Linear(8, 6), nn.Linear(16, 6)
        self.line, self.plane = nn.Conv1d(9, 8, 1), nn.Conv2d(9, 8, 1)

    def forward(self, x):
        return self.compute(self, x)


def exported(folder, compute, arrange=rows, **options):
    example = arrange(noise(PILLARS, SLOTS, 9))
    return torch_export(seeded(Net(compute)), example, folder / "encoder.onnx", **options)


def channels_first(pillars):
    return np.ascontiguousarray(pillars.transpose(0, 2, 1))


def maxima_first(net, x):
    x = net.first(x).relu()
    return net.wide(torch.cat([x.amax(1, keepdim=True).expand_as(x), x], 2)).relu().amax(1)


def pooled_in_two_steps(net, x):
    x = nn.functional.max_pool2d(net.plane(x).relu(), (1, 3))
    return nn.functional.max_pool2d(x, (1, 2))


FORMS = {
    "gather": (lambda n, x: n.first(x).relu().max(1, keepdim=True)[0][:, 0], rows),
    "fourth axis": (lambda n, x: n.first(x.squeeze(3)).relu().amax(1), lambda p: p[..., None]),
    "batch axis": (lambda n, x: n.first(x).relu().amax(2), lambda p: p[None]),
    "conv2d": (pooled_in_two_steps, planes),
    "conv1d after a norm": (lambda n, x: n.line(n.norm(x)).relu().amax(2), channels_first),
    "gemm": (lambda n, x: n.first(x.flatten(0, 1)).relu().view(-1, SLOTS, 8).amax(1), rows),
    "relu last": (lambda n, x: n.first(x / 3 - 1).amax(1).clamp(min=0).T, rows),
    "top one": (lambda n, x: n.first(x).relu().topk(1, 1)[0], rows),
    "no maxima between": (lambda n, x: n.plain(n.first(x).relu()).relu().amax(1), rows),
    "maxima first": (maxima_first, rows),
}


@pytest.mark.parametrize("form", list(FORMS))
def test_other_ways_to_write_an_encoder(tmp_path, form):
    compute, arrange = FORMS[form]
    assert_agrees(tmp_path, exported(tmp_path, compute, arrange), arrange, (PILLARS, SLOTS, 9))


def test_nodes_may_be_out_of_order(tmp_path):
    model = onnx.load(path := exported(tmp_path, maxima_first))
    model.graph.node.reverse()
    onnx.save(model, path)
    assert_agrees(tmp_path, path, rows, (PILLARS, SLOTS, 9))


def test_an_open_number_of_points_is_autowares_or_is_asked_for(tmp_path):
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "pillars", 1: "points"}}}
    path = torch_export(seeded(Encoder(9, 4, 8)), noise(7, SLOTS, 9), tmp_path / "e.onnx", **axes)
    with pytest.raises(ConfigError, match=r"values:\n  --points-per-pillar 32 [^\n]*$"):
        imported(tmp_path, path, **NINE)
    assert_agrees(tmp_path, path, rows, (PILLARS, 3, 9), points_per_pillar=3)
    voxels = imported(tmp_path, path, *parameters(tmp_path)).config.layers[0]
    assert voxels["max_point_num_per_voxel"] == 32


@pytest.mark.parametrize(("points", "message"), [(5, "the file fixes 6"), (10**9, "2 to 256")])
def test_points_per_pillar_must_fit(tmp_path, points, message):
    with pytest.raises(ConfigError, match=message):
        imported(tmp_path, exported(tmp_path, maxima_first), **NINE, points_per_pillar=points)


def masked(net, x):
    return (net.first(x).relu() * (x.abs().sum(2, keepdim=True) > 0)).amax(1)


def three_layers(net, x):
    return net.wide(net.first(x).relu().repeat(1, 1, 2)).relu().matmul(net.plain.weight).relu()


REFUSED = {
    "mean": (lambda n, x: n.first(x).relu().mean(1), "output for it is not.*ReduceMean"),
    "relu6": (lambda n, x: n.first(x).clamp(0, 6).amax(1), "output for it is not.*Clip"),
    "sigmoid": (lambda n, x: n.first(x).sigmoid().amax(1), "0 linear layers.*Sigmoid"),
    "scaled afterwards": (lambda n, x: n.first(x).relu().amax(1) * 1.001, "output for it is not"),
    "some points": (lambda n, x: n.first(x).relu()[:, 1:].amax(1), "output for it is not"),
    "pillars reordered": (lambda n, x: n.first(x).relu().amax(1).flip(0), "output for it is not"),
    "padding masked": (masked, "output for it is not"),
    "three layers": (three_layers, "3 linear layers"),
    "two outputs": (lambda n, x: (n.first(x).relu().amax(1), x + 1), "expected one of each"),
}


@pytest.mark.parametrize("form", list(REFUSED))
def test_what_computes_something_else_is_refused_as_an_encoder(tmp_path, form):
    compute, reason = REFUSED[form]
    path = exported(tmp_path, compute)
    for files in ([path], [head_file(tmp_path, WIDTHS.values()), path]):
        with pytest.raises(ConfigError, match=f"encoder.onnx, as a pillar encoder: .*{reason}"):
            imported(tmp_path, *files, **NINE)
    assert not list(tmp_path.glob("mine.*"))


def test_a_convolutional_encoder_is_not_taken_for_a_dense_network(tmp_path):
    path = exported(tmp_path, pooled_in_two_steps, planes)
    with pytest.raises(ConfigError, match="--point-cloud-range"):
        imported(tmp_path, path)
    assert imported(tmp_path, path, shapes=[(9, 12, 12)]).inputs
    pooling = exported(tmp_path, lambda n, x: nn.functional.max_pool2d(n.plane(x), 2), planes)
    assert imported(tmp_path, pooling).inputs


def test_an_encoder_too_large_to_try_is_refused(tmp_path):
    nodes = [make_node("MatMul", ["x", "w"], ["z"]), make_node("Relu", ["z"], ["y"])]
    onnx.save(onnx_model(nodes, (10**9, 32, 9), w=noise(9, 8)), path := tmp_path / "huge.onnx")
    with pytest.raises(ConfigError, match="would hold more than"):
        imported(tmp_path, path, **NINE)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_damaged_encoder_gives_a_model_or_one_of_our_errors(tmp_path):
    path = torch_export(seeded(Encoder(9, 4, 8)), noise(7, SLOTS, 9), tmp_path / "e.onnx")
    original = onnx.load(path)

    def attempt(rng):
        alter(model := copy.deepcopy(original), rng)
        path.write_bytes(model.SerializeToString())
        imported(tmp_path, path, **NINE)

    survives(attempt)
