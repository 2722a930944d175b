"""The layer that `verify` names is the one at fault, and healthy engines pass."""

from functools import cache

import numpy as np
import pytest

from pointdet.backends.cpu import frame
from pointdet.backends.tensorrt.preparation import head_maps, prepare
from pointdet.checks.verification import compare, describe
from pointdet.checks.verification.layers import LayerComparison, matching_rows
from pointdet.errors import InputError, PrecisionError
from pointdet.layers import Conv
from pointdet.layers.primitives.active_cells import ActiveWindow
from pointdet.layers.primitives.gather_conv import winograd
from pointdet.layers.primitives.gather_conv.cpu import in_panels
from pointdet.model import build_model
from pointdet.passes import optimise
from tests.support.engines import after, halved, position, stand_in
from tests.support.kernel_runner import interpreted_trace, open_detector, thresholds_of
from tests.support.networks import VOXELS, cloud, small_detector, small_model

model = cache(small_detector)
CLOUDS = [("a", cloud(0)), ("b", cloud(1)), ("empty", cloud()[:0])]
CONVOLUTIONS = ["s.0", "t.0", "n.0", "cls", "box + dir"]


def one_channel_scaled(weights):
    weight = weights["weight"].copy()
    weight[:, weights.get("bias", weight.sum(0)).argmax()] *= 1.2
    return weights | {"weight": weight}


def failed(verdict):
    return [layer.name for layer in verdict.layers if not layer.agrees]


def changed(layer, change, backend="cuda"):
    """The verdict on an FP32 engine in which `change` alters the layer's outputs."""
    engine = stand_in(model(), backend, "fp32")
    after(engine.engine.runtime, position(engine, layer), change)
    return compare(engine, model(), CLOUDS[:2])


def test_fp16_rounding_passes_as_fp16_and_fails_as_fp32():
    engine = stand_in(model())
    verdict = compare(engine, model(), CLOUDS)
    assert not failed(verdict) and len(verdict.layers) == len(engine.engine.runtime.graph.nodes)
    engine.precision = "fp32"
    assert failed(compare(engine, model(), CLOUDS))[0] == "s.0"


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("layer", CONVOLUTIONS)
def test_a_corrupted_layer_is_named_and_no_other(layer, precision):
    engine = stand_in(model(), "cuda", precision, **{layer: one_channel_scaled})
    verdict = compare(engine, model(), CLOUDS)
    assert failed(verdict) == [layer] and not verdict.agrees
    assert f"first layer that diverges is {layer!r}" in describe(verdict)


def test_one_wrong_value_is_found():
    def nudge(outputs):
        outputs[0].flat[outputs[0].argmax()] *= 1.001
        return outputs

    assert failed(changed("t.0", nudge)) == ["t.0"]


def test_voxel_means_are_held_to_fp32_in_an_fp16_engine():
    engine = stand_in(model())
    after(engine.engine.runtime, 0, lambda outputs: [halved(outputs[0]), *outputs[1:]])
    assert failed(compare(engine, model(), CLOUDS[:1])) == ["voxels"]


def test_a_wrong_table_is_named():
    verdict = changed("t.0.neighbours", lambda outputs: [outputs[0][::-1]])
    assert failed(verdict) == ["t.0.neighbours"] and "integers" in describe(verdict)


def test_two_cells_that_share_a_row_are_found():
    def share(outputs):
        outputs[0].flat[outputs[0].argmax()] -= 1
        return outputs

    assert failed(changed("n.0@window", share)) == ["n.0@window"]


def test_lost_and_moved_boxes_are_named():
    assert failed(changed("boxes", lambda outputs: [outputs[0][:-5], outputs[1] - 5])) == ["boxes"]
    shift = np.eye(9, dtype="f4")[1] * 0.005
    assert failed(changed("decoded", lambda outputs: [outputs[0] + shift])) == ["decoded"]


def test_an_overflow_is_named_where_it_starts():
    engine = stand_in(model(), "cuda", "fp32")
    trace = engine.trace(cloud())
    trace[engine.engine.runtime.graph.nodes[position(engine, "t.0")].outputs[0]][0, 0] = np.inf

    def refuse(*_):
        raise PrecisionError("Values overflowed")

    engine.trace, engine.engine.runtime.start = lambda _: trace, refuse
    engine.score_threshold = 0.1
    verdict = compare(engine, model(), CLOUDS[:1])
    assert failed(verdict) == ["t.0"] and verdict.refusals == ["Frame a: Values overflowed"]


def test_candidates_off_the_map_are_named():
    engine = stand_in(model(), "cuda", "fp32")
    engine.score_threshold = 0.1
    trace = engine.trace(cloud())
    trace["decoded.candidates.channels"] += 10**6
    engine.trace = lambda _: trace
    assert failed(compare(engine, model(), CLOUDS[:1]))[0] == "decoded.candidates"


def test_boxes_that_only_an_ordinary_run_gets_wrong_fail():
    engine = stand_in(model(), "cuda", "fp32")
    start = engine.engine.runtime.start
    engine.engine.runtime.start = lambda points, thresholds: start(points[::2], thresholds)
    verdict = compare(engine, model(), CLOUDS)
    assert not verdict.agrees and "no single layer" in describe(verdict)


@pytest.mark.parametrize(("corrupted", "named"), [(None, []), ("t.0", ["cls", "box + dir"])])
def test_an_engine_that_shows_only_its_heads(corrupted, named):
    engine = stand_in(model(), "tensorrt", "fp32", **{str(corrupted): one_channel_scaled})
    graph, trace = prepare(model().graph), engine.trace
    shown = [*head_maps(graph), *graph.outputs.values()]
    engine.trace = lambda points: {name: trace(points)[name] for name in shown}
    verdict = compare(engine, model(), CLOUDS)
    assert len(failed(verdict)) == len(named) and failed(verdict)[:1] == named[:1]
    assert verdict.agrees != bool(named) and verdict.layers[-1].rows.counted > 10
    assert ("may be earlier" in describe(verdict)) == bool(named)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_engine_from_other_passes_is_compared_by_the_models_own_tensors(precision, monkeypatch):
    def verdict(**changes):
        with monkeypatch.context() as patch:
            patch.setattr("pointdet.passes.merge_branches", lambda graph: graph)
            engine = stand_in(model(), "cuda", precision, **changes)
        return compare(engine, model(), CLOUDS)

    assert verdict().agrees
    assert {"s.0", "cls", "decoded", "boxes"} <= {layer.name for layer in verdict().layers}
    assert failed(verdict(**{"t.0": one_channel_scaled})) == ["t.0"]


def test_a_fault_in_the_cpus_own_convolution_is_named(monkeypatch):
    monkeypatch.setattr(winograd, "in_panels", lambda weight: in_panels(weight * np.float32(1.01)))
    verdict = compare(open_detector(model(), "cpu"), model(), CLOUDS)
    assert failed(verdict) == ["n.0"]


def test_a_fault_in_a_graph_pass_shows_in_the_boxes(monkeypatch):
    assert compare(open_detector(model(), "cpu"), model(), CLOUDS).agrees
    monkeypatch.setattr(Conv, "scale_outputs", lambda self, weight, scale: weight)
    verdict = compare(open_detector(model(), "cpu"), model(), CLOUDS)
    assert not failed(verdict) and not verdict.agrees and "graph pass" in describe(verdict)


def test_a_model_without_boxes_and_a_recording_without_frames():
    voxels = small_model(VOXELS)
    verdict = compare(stand_in(voxels), voxels, CLOUDS)
    assert verdict.agrees and verdict.boxes is None and len(verdict.layers) == 1
    with pytest.raises(InputError, match="no points"):
        compare(stand_in(voxels), voxels, [])


def test_rows_match_in_any_order_but_only_once():
    cells, scores = np.arange(50_000, 50_200, dtype="i4"), np.linspace(0, 1, 200, dtype="f4")
    assert matching_rows([cells[::-1], scores[::-1] + 1e-5], [cells, scores]).missed == 0
    assert matching_rows([cells + 1, 0 * scores], [cells, 0 * scores]).missed == 1
    assert matching_rows([cells[[0, 0, 0]]], [cells[:3]]).missed == 2
    assert matching_rows([scores[::-1] / 50], [scores / 50]).missed == 0  # closer than the slack


def test_active_rows_may_come_in_any_order():
    engine, rng = stand_in(model()), np.random.default_rng(0)
    node = engine.engine.runtime.graph.nodes[position(engine, "n.0@window")]
    assert isinstance(node.layer, ActiveWindow)

    def shuffle(outputs):
        cell_rows, table, count = outputs
        first = node.layer.background
        order = np.concatenate([np.arange(first), first + rng.permutation(count - first)])
        return [np.argsort(order).astype("i4")[cell_rows], table[:, order], count]

    plain = engine.trace(cloud())[node.outputs[0]]
    after(engine.engine.runtime, position(engine, node.name), shuffle)
    assert (engine.trace(cloud())[node.outputs[0]] != plain).any()
    assert not failed(compare(engine, model(), CLOUDS))


@pytest.mark.parametrize(("precision", "corrupted"), [("fp16", []), ("fp32", ["t.0"])])
def test_the_kernels_own_trace(precision, corrupted):
    healthy, points = small_detector({"candidates": 64}), cloud(count=150)
    changes = {f"{name}.weight": healthy.tensors[f"{name}.weight"] * 1.01 for name in corrupted}
    trace = interpreted_trace(
        build_model(healthy.config, healthy.tensors | changes), points, precision
    )
    layers = LayerComparison(optimise(healthy.graph), precision)
    layers.add_frame(frame(points, thresholds_of(healthy)), trace)
    assert [layer.name for layer in layers.results if not layer.agrees] == corrupted
    assert layers.results[-1].rows.counted > 3 and all(layer.alone for layer in layers.results)
