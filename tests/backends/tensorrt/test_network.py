"""TensorRT-RTX's builder takes the native layers through the production code."""

import numpy as np
import pytest

from pointdet import layers
from pointdet.backends.cpu import CpuRuntime, frame
from pointdet.backends.sample_cloud import sample_cloud
from pointdet.backends.tensorrt.preparation import prepare
from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Layer
from pointdet.graph.graph import Graph
from pointdet.model import build_model, shipped_models
from pointdet.passes import optimise
from tests.backends.tensorrt.models import anchor_model, shipped_model
from tests.support.kernel_runner import assert_close, thresholds_of
from tests.support.networks import VOXELS, cloud, seeded_weights, small_config, small_model

pytest.importorskip("torch")
from tests.backends.tensorrt.definition import CutNetwork

ROWS = [VOXELS, {"name": "rows", "type": "submanifold_conv", "channels": 4}]
MAP = [*ROWS, {"name": "map", "type": "bev_scatter"}]
UNEVEN = {"kernel": [3, 2], "stride": [2, 1], "padding": [1, 0, 2, 1]}
ON_A_MAP = [
    {"type": "conv", "channels": 6, "groups": 2, "dilation": [1, 2], "bias": True, **UNEVEN},
    {"type": "conv", "channels": 5, "relu": True},
    {"type": "conv_transpose", "channels": 6, "groups": 2, "dilation": [1, 2], **UNEVEN},
    {"type": "conv_transpose", "channels": 4, "stride": 2, "padding": 1, "output_padding": 1},
    {"type": "conv_transpose", "channels": 4, "stride": 3, "output_padding": [2, 0], "bias": True},
    {"type": "max_pool", **UNEVEN},
    {"type": "average_pool", **UNEVEN},
    {"type": "average_pool", "count_padding": True, **UNEVEN},
    {"type": "reshape", "shape": [4, -1]},
    {"type": "transpose", "axes": [2, 0, 1]},
    {"type": "scale", "axis": 2},
    {"type": "softmax"},
    {"type": "constant", "inputs": [], "shape": [24, 1, 1], "name": "each"},
    {"type": "sub", "inputs": ["each", "map"]},
]


def _on_either(source):
    return [
        {"inputs": source, **layer}
        for layer in (
            {"type": "relu"},
            {"type": "leaky_relu", "slope": 0.3},
            {"type": "sigmoid", "name": f"{source} gate"},
            {"type": "add", "inputs": [source, f"{source} gate"]},
            {"type": "mul", "inputs": [source, f"{source} gate"]},
            {"type": "concat", "inputs": [source, f"{source} gate"], "axis": 1},
            {"type": "batch_norm"},
            {"type": "slice", "axis": 1, "start": 1, "stop": 3},
            {"type": "softmax", "axis": 1},
        )
    ]


def every_native_layer():
    mixed = {"type": "concat", "inputs": ["voxels", "rows"], "axis": 1}
    listed = [*ON_A_MAP, *_on_either("map"), *_on_either("rows"), mixed]
    named = [{"name": f"y{i}", "inputs": "map", **layer} for i, layer in enumerate(listed)]
    return small_model(*MAP, *named, outputs=[layer["name"] for layer in named])


def on_cpu(model, points, names):
    """The model's own graph, so that the passes for TensorRT are checked as well."""
    # Only those passes make the tensor in which sparse heads' merged scores leave a plugin.
    nodes = (model.graph if set(names) <= model.graph.specs.keys() else prepare(model.graph)).nodes
    marked = Graph(model.graph.inputs, outputs={name: name for name in names})
    runtime = CpuRuntime(optimise(marked.rebuilt(nodes)))
    return runtime.evaluate(frame(points, thresholds_of(model)), names)


def evaluated(cut, model, points, unused_rows=0):
    """The network's outputs, and the cpu backend's values for those that are tensors."""
    inputs = [tensor.name.removeprefix("plugin ") for tensor in cut.inputs_read()]
    shown = cut.cuts | cut.interface.outputs
    tensors = on_cpu(model, points, [*inputs, *shown.values()])
    return cut.evaluate(tensors, unused_rows), {name: tensors[t] for name, t in shown.items()}


def assert_equal_to_cpu(cut, model, points, tolerance):
    found, expected = evaluated(cut, model, points)
    used = {name: found[name][(*map(slice, a.shape), ...)] for name, a in expected.items()}
    assert_close(used, expected, tolerance)
    assert not found.get("overflow", np.zeros(0)).any()
    assert (found["excess_rows"] <= 0).all()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_native_layer_builds_and_equals_the_cpu(rtx, precision):
    model = every_native_layer()
    graph = prepare(model.graph)
    assert {type(node.layer) for node in graph.nodes} >= {
        kind for kind in layers.LAYERS if issubclass(kind, Layer)
    }
    cut = CutNetwork(rtx, graph, precision)
    assert_equal_to_cpu(cut, model, cloud(), 2e-5 if precision == "fp32" else 5e-3)
    assert len(cut.serialise()) > 1000


@pytest.mark.parametrize("name", shipped_models())
def test_shipped_models_build_and_equal_the_cpu(rtx, name):
    model = shipped_model(name)
    graph = prepare(model.graph)
    dense = [node for node in graph.nodes if isinstance(node.layer, layers.Conv)]
    half = CutNetwork(rtx, graph, "fp16")
    weights = sum(2 * node.weights["weight"].size for node in dense)
    assert len(half.serialise()) > weights
    if name != "voxelnext_nuscenes":  # Its convolutions are all sparse, and so plugins.
        assert weights > 1e5 and set(half.interface.heads) <= set(half.cuts.values())
    assert_equal_to_cpu(CutNetwork(rtx, graph, "fp32"), model, sample_cloud(model.info)[::16], 2e-5)


def test_the_plan_has_the_documented_tensors(rtx):
    cut = CutNetwork(rtx, prepare(anchor_model().graph), "fp16")
    network = cut.network
    ports = [
        *map(network.get_input, range(3)),
        *map(network.get_output, range(network.num_outputs)),
    ]
    found = {p.name: (tuple(p.shape), np.dtype(rtx.nptype(p.dtype)).name) for p in ports}
    assert found["point_data"] == ((1, 1500, 4), "float32")
    assert found["boxes"] == ((1, 500, 9), "float32")
    assert found["point_size"] == found["box_num"] == ((1,), "int32")
    assert found["cls"] == ((1, 4, 8, 12), "float16")
    assert found.keys() - cut.cuts.keys() == cut.interface.tensors.keys()
    for name, storage in cut.interface.tensors.items():
        sizes = (getattr(size, "capacity", size) for size in storage.shape)
        assert found[name] == ((1, *sizes), storage.dtype)
    assert network.get_flag(rtx.NetworkDefinitionCreationFlag.STRONGLY_TYPED)


def test_the_plan_reports_rows_past_its_capacity(rtx):
    model = small_model(VOXELS | {"max_voxel_num": 20}, MAP[-1])
    cut = CutNetwork(rtx, prepare(model.graph), "fp32")
    tensors = CpuRuntime(model.graph).trace(cloud(), thresholds_of(model))
    needed = int(tensors["voxels.voxel_num"])
    fitting = {name: a[:40] if a.shape[:1] == (needed,) else a for name, a in tensors.items()}
    assert cut.evaluate(fitting)["excess_rows"].tolist() == [400 - 1500, needed - 40]
    assert "Raise `max_voxel_num` of layer 'voxels'" in cut.interface.axes[1].refusal(needed)


@pytest.mark.parametrize("before", [ROWS, MAP], ids=["rows", "map"])
@pytest.mark.parametrize("gain", [1, -1e6])
def test_overflow_in_a_native_layer_is_flagged_but_not_in_unused_rows(rtx, before, gain):
    config = small_config(*before, {"type": "sigmoid"}, {"name": "y", "type": "batch_norm"})
    tensors = seeded_weights(config)
    model = build_model(config, tensors | {"y.weight": tensors["y.weight"] * gain})
    cut = CutNetwork(rtx, prepare(model.graph), "fp16")
    with np.errstate(invalid="ignore"):
        found, _ = evaluated(cut, model, cloud(), unused_rows=np.array(np.nan))
    assert (cut.interface.watched, found["overflow"].tolist()) == (["y"], [gain != 1])


def test_a_weight_past_fp16_is_refused(rtx):
    config = small_config(*MAP, {"name": "y", "type": "conv", "channels": 1, "kernel": 1})
    model = build_model(config, seeded_weights(config) | {"y.weight": np.full(24, 1e5, "f4")})
    with pytest.raises(PrecisionError, match=r"layer 'y', a weight is 1e\+05"):
        CutNetwork(rtx, model.graph, "fp16")


def test_an_output_may_not_take_a_name_of_the_plan(rtx):
    with pytest.raises(ConfigError, match="'overflow' has the name of another"):
        CutNetwork(rtx, small_model(*MAP, {"name": "overflow", "type": "relu"}).graph, "fp16")


@pytest.mark.filterwarnings("ignore:.*Timing cache operations:DeprecationWarning")
def test_options_reach_the_builder(rtx, tmp_path):
    graph, path = prepare(anchor_model().graph), tmp_path / "timings"
    for _ in range(2):  # The second build reads what the first wrote.
        cut = CutNetwork(
            rtx, graph, "fp32", workspace_mb=64, optimization_level=1, timing_cache=path
        )
        cut.serialise()
        assert path.stat().st_size
    config = cut.config[0]
    assert config.get_memory_pool_limit(rtx.MemoryPoolType.WORKSPACE) == 64 << 20
    assert config.builder_optimization_level == 1
    assert not config.get_flag(rtx.BuilderFlag.TF32)


def test_bad_options_are_refused(rtx, tmp_path):
    graph, notes = prepare(anchor_model().graph), tmp_path / "notes"
    notes.write_text("The builder would ignore this and write over it.")
    for options, message in [
        ({"workspace_mb": 0}, "workspace is 0 MB"),
        ({"optimization_level": 6}, "expected 0 to 5"),
        ({"timing_cache": tmp_path}, "is not a timing cache"),
        ({"timing_cache": notes}, "is not a timing cache"),
    ]:
        with pytest.raises(ConfigError, match=message):
            CutNetwork(rtx, graph, "fp16", **options)
