"""Kernels run the optimised graph and CPU references the plain one, so the passes count too."""

import numpy as np
import pytest

from pointdet.backends.cpu import CpuRuntime
from pointdet.errors import PrecisionError
from pointdet.model import build_model
from pointdet.passes import add_backgrounds, optimise
from tests.support.kernel_runner import (
    assert_close,
    assert_kernels_equal_reference,
    run_kernels,
    run_reference,
    thresholds_of,
)
from tests.support.networks import VOXELS, cloud, small_model

BEV = (
    VOXELS,
    {
        "type": "down",
        "weights": "s",
        "channels": 8,
        "kernel": [3, 1, 1],
        "stride": [3, 1, 1],
        "padding": 0,
    },
    {"name": "bev", "type": "bev_scatter"},
)


def conv(name, **fields):
    return {"name": name, "type": "conv", "channels": 8, "padding": 1, "bias": True} | fields


def deconv(name, **fields):
    return conv(name, type="conv_transpose", **fields)


def layer(kind, *inputs, **fields):
    return {"type": kind} | ({"inputs": inputs} if inputs else {}) | fields


CONVOLUTIONS = [
    conv("a"),
    conv("a", kernel=[1, 5], padding=[0, 2], stride=[2, 1]),
    conv("a", kernel=[4, 5], padding=2),
    conv("a", stride=2, padding=[0, 1, 1, 0], groups=4),
    conv("a", dilation=[2, 3], padding=2, bias=False),
    deconv("a", kernel=2, stride=2, padding=0),
    deconv("a", kernel=1, padding=0),
    deconv("a", stride=2, output_padding=1),
    deconv("a", kernel=[4, 3], stride=[2, 3], dilation=[1, 2], groups=2),
]
NETWORKS = {
    "upsampled plain map": [
        conv("a"),
        layer("max_pool", kernel=2, stride=2),
        deconv("b", kernel=2, stride=2, padding=0),
        conv("c"),
    ],
    "neck": [
        {
            "name": "a",
            "type": "level",
            "weights": "a",
            "channels": 16,
            "stride": 1,
            "convs": [4],
            "norms": [5],
        },
        {
            "name": "b",
            "type": "level",
            "weights": "b",
            "channels": 24,
            "stride": 2,
            "convs": [4],
            "norms": [5],
        },
        {"name": "u", "type": "deblock", "weights": "u", "channels": 32, "stride": 2},
        layer("concat", "a", "u", "bev", name="neck"),
        conv("head", channels=5),
    ],
    "gate": [
        conv("a"),
        conv("b", stride=2),
        deconv("c", stride=2, output_padding=1),
        layer("add", "a", "c", name="sum"),
        conv("g", channels=1, kernel=1, padding=0),
        layer("sigmoid", name="gate"),
        layer("mul", "gate", "sum", name="gated"),
        layer("sub", "gated", "a"),
        layer("leaky_relu", slope=0.2),
        layer("batch_norm"),
        conv("head"),
    ],
    "scattered": [
        layer("sigmoid"),
        conv("a"),
        layer("relu", "bev"),
        conv("b"),
        layer("add", "a", "b"),
    ],
    "pooling": [
        layer("max_pool", kernel=3, stride=2, padding=1),
        conv("a"),
        layer("average_pool", kernel=[2, 3], padding=[1, 1, 0, 1], name="mean"),
        layer("average_pool", kernel=3, padding=1, count_padding=True),
        layer("softmax", name="shares"),
        layer("average_pool", kernel=[8, 12], name="global"),
        layer("mul", "global", "shares"),
    ],
    "shapes": [
        conv("a"),
        layer("transpose", axes=[2, 0, 1]),
        layer("slice", axis=2, start=3, stop=9, name="cut"),
        layer("constant", inputs=[], shape=[24, 1, 6], name="offset"),
        layer("concat", "cut", "offset", axis=1),
        layer("scale", axis=1),
        layer("reshape", shape=[-1, 324]),
        layer("softmax", axis=1),
    ],
}


@pytest.mark.parametrize("fields", CONVOLUTIONS)
def test_cpu_convolutions_equal_pytorch(fields):
    torch = pytest.importorskip("torch")
    model = small_model(*BEV, fields, outputs=["bev", "a"])
    found, node = run_reference(model, cloud()), model.graph.nodes[-1]
    options = {key: getattr(node.layer, key) for key in ("stride", "dilation", "groups")}
    options |= {key: torch.tensor(array) for key, array in node.weights.items()}
    source, (top, left, bottom, right) = torch.tensor(found["bev"])[None], node.layer.padding
    if fields["type"] == "conv":
        expected = torch.conv2d(
            torch.nn.functional.pad(source, (left, right, top, bottom)), **options
        )
    else:
        options |= {"padding": (top, left), "output_padding": node.layer.output_padding}
        expected = torch.conv_transpose2d(source, **options)
    np.testing.assert_allclose(found["a"], expected[0], atol=2e-5)


@pytest.mark.parametrize("fields", CONVOLUTIONS)
def test_convolution_kernels(fields):
    norm = layer("batch_norm"), layer("relu")
    assert_kernels_equal_reference(small_model(*BEV, conv("first"), fields, *norm), cloud(1))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", NETWORKS)
def test_network_kernels(name, precision):
    assert_kernels_equal_reference(small_model(*BEV, *NETWORKS[name]), cloud(2), precision)


@pytest.mark.parametrize(
    "points", [cloud()[:0], cloud(3, clusters=2), cloud(4, 1500, clusters=300)]
)
@pytest.mark.parametrize("name", NETWORKS)
def test_passes_are_exact_on_empty_sparse_and_full_maps(name, points):
    model = small_model(*BEV, *NETWORKS[name])
    found = CpuRuntime(optimise(model.graph)).start(points, thresholds_of(model))()
    assert_close(found, run_reference(model, points))


@pytest.mark.parametrize("name", NETWORKS)
def test_background_rows_are_known_before_any_frame(name):
    model = small_model(*BEV, *NETWORKS[name])
    graph = add_backgrounds(optimise(model.graph), "fp32")
    known = {
        n.outputs[0]: n.weights["background"] for n in graph.nodes if "background" in n.weights
    }
    windowed = {n.outputs[1] for n in graph.nodes if n.layer.type == "active_window"}
    convolutions = [n for n in graph.nodes if n.layer.type == "gather_conv"]
    assert set(known) == {n.outputs[0] for n in convolutions if windowed & set(n.inputs)}
    for points in cloud(3, clusters=2), cloud(4, 1500, clusters=300):
        tensors = CpuRuntime(graph).trace(points, thresholds_of(model))
        assert_close({name: tensors[name][: len(rows)] for name, rows in known.items()}, known)


def test_a_background_past_fp16_is_left_to_the_kernel_that_reports_it():
    graph = optimise(small_model(*BEV, conv("a"), conv("b"), conv("c")).graph)
    next(node for node in graph.nodes if node.name == "b").weights["bias"][3] = 70_000
    for precision, expected in ("fp32", ["a", "b", "c"]), ("fp16", ["a"]):
        nodes = add_backgrounds(graph, precision).nodes
        assert [node.name for node in nodes if "background" in node.weights] == expected


def test_marked_tensors_survive_every_pass():
    marked = ["a.1", "a.2", "a.1.relu", "s.0", "bev", "u", "neck"]
    found = assert_kernels_equal_reference(
        small_model(*BEV, *NETWORKS["neck"], outputs=marked), cloud()
    )
    assert found["a.2"].min() < 0 == found["a.1.relu"].min()


def test_a_residual_block_adds_and_rectifies_in_its_convolution():
    model = small_model(
        *BEV,
        conv("a", stride=2),
        conv("b", relu=True),
        conv("c"),
        layer("add", "a", "c", name="sum"),
        conv("d", stride=2),
        deconv("e", kernel=2, stride=2, padding=0),
        conv("f", kernel=[1, 4], padding=[0, 2, 0, 1], inputs="sum"),
        layer("add", "f", "e"),
        layer("relu"),
    )
    graph = optimise(model.graph)
    assert not {"add", "relu"} & {node.layer.type for node in graph.nodes}
    assert [node.name for node in graph.nodes if getattr(node.layer, "residual", 0)] == ["c", "f"]
    for points in cloud()[:0], cloud(3, 9, clusters=2), cloud(4, 1500, clusters=300):
        found = CpuRuntime(graph).start(points, thresholds_of(model))()
        assert_close(found, run_reference(model, points))
    assert_kernels_equal_reference(model, cloud(3, 9, clusters=2))


def test_cells_far_from_any_point_are_skipped():
    model = small_model(*BEV, conv("a"), conv("b"))
    one_point = np.float32([[5, 0, 0, 1]])
    tensors = CpuRuntime(optimise(model.graph)).trace(one_point, thresholds_of(model))
    # The background is three copies of the interior, then also four edges and four corners.
    assert (len(tensors["a@rows"]), len(tensors["b@rows"])) == (3 + 3 * 3, 3 + 8 + 5 * 5)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "fields",
    [
        {"channels": [64]},
        {"channels": [20, 24], "absolute_xyz": False, "distance": True, "norm": False},
    ],
)
@pytest.mark.parametrize("slots", [6, 11])
def test_pillar_encoder(slots, fields, precision):
    pillars = VOXELS | {
        "voxel_size": [0.4, 0.5, 3],
        "output": "points",
        "max_point_num_per_voxel": slots,
    }
    model = small_model(pillars, layer("pillar_encoder", **fields), layer("bev_scatter"))
    assert_kernels_equal_reference(model, cloud(), precision)


def test_a_concatenation_that_narrows_to_fp16_reports_overflow():
    wide = layer("constant", inputs=[], shape=[1, 16, 24], name="wide")
    model = small_model(*BEV, wide, layer("concat", "bev", "wide", name="joined"))
    model = build_model(model.config, model.tensors | {"wide.value": np.full(384, 1e5, np.float32)})
    with pytest.raises(PrecisionError, match="'joined'"):
        run_kernels(model, cloud(), "fp16")
