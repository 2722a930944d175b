"""The cpu backend against the plain layers, on any number of threads and on other processors."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product

import numpy as np
import pytest

from pointdet.backends.cpu import CpuRuntime
from pointdet.host import compiled
from pointdet.host.compiled import compiler
from pointdet.layers.primitives.gather_conv import GatherConv, winograd
from pointdet.passes import optimise
from pointdet.passes.tiling import tile_convolutions
from tests.conftest import ROOT
from tests.model.samples import MODELS
from tests.support.engines import write_model
from tests.support.kernel_runner import assert_close, run_reference, thresholds_of
from tests.support.networks import VOXELS, cloud, small_detector, small_model
from tests.support.processors import AVX2, NEON, SSE2, compiling_for, with_threads

# Enough points and cells that every loop has many chunks. No side of the map is whole tiles.
POINTS = cloud(count=20_000, clusters=7)
FINE = VOXELS | {"voxel_size": [9.6 / 102, 8 / 70, 1.5], "max_voxel_num": 20_000}


def conv(name, source, channels, **fields):
    fields = {"kernel": 3, "padding": 1, "bias": True} | fields
    return {"name": name, "type": "conv", "inputs": source, "channels": channels, **fields}


@cache
def maps_model():
    """Each kind of input and output that a tiled convolution can have."""
    layers = [
        FINE,
        {"type": "sparse_conv", "channels": 16, "padding": 1},
        {"name": "sparse", "type": "submanifold_conv", "channels": 32, "bias": True},
        {"name": "bev", "type": "bev_scatter"},
        conv("first", "bev", 48, relu=True),
        conv("branch", "first", 48),
        {"type": "add", "inputs": ["first", "branch"]},
        {"name": "block", "type": "relu"},
        conv("down", "block", 128, stride=2, relu=True),
        conv("wide", "down", 256, relu=True),
        conv("up", "wide", 16, type="conv_transpose", kernel=2, stride=2, padding=0),
        {"name": "both", "type": "concat", "inputs": ["block", "up"]},
        conv("unpadded", "both", 7, padding=0),
        conv("odd", "unpadded", 18),
    ]
    return small_model(*layers, outputs=["sparse", "block", "wide", "unpadded", "odd"])


def run(model, points=POINTS):
    return CpuRuntime(optimise(model.graph)).start(points, thresholds_of(model))()


def traced(model):
    return CpuRuntime(optimise(model.graph)).trace(POINTS, thresholds_of(model))


def assert_same_bits(found, expected):
    assert [name for name in expected if found[name].tobytes() != expected[name].tobytes()] == []


def test_the_model_has_the_tiled_convolutions_that_it_is_for():
    nodes = tile_convolutions(optimise(maps_model().graph))
    tiled = {n.name: n.layer for n in nodes if isinstance(n.layer, winograd.WinogradConv)}
    assert list(tiled) == ["first", "branch", "wide", "unpadded"] and tiled["branch"].residual
    assert tiled["first"].widths == (32, 32) and tiled["unpadded"].widths == (48, 16)


def test_frames_of_any_size_equal_the_plain_convolutions():
    model = maps_model()
    runtime = CpuRuntime(optimise(model.graph))
    full = np.random.default_rng(0).uniform([0, -4, -1, 0], [9.6, 4, 2, 1], (5000, 4))
    for points in (POINTS, POINTS[:0], POINTS[:1], full, cloud(3, 60, clusters=30)):
        assert_close(runtime.start(points, thresholds_of(model))(), run_reference(model, points))


def test_tiles_give_the_same_bits_however_their_stages_are_run(monkeypatch):
    monkeypatch.setattr(winograd, "CACHED_BYTES", 1 << 40)
    expected = run(maps_model())
    monkeypatch.setattr(winograd, "CACHED_BYTES", 0)
    monkeypatch.setattr(winograd, "FEWEST_TILES", 1 << 20)
    assert_same_bits(run(maps_model()), expected)


@pytest.mark.parametrize("taps", [0, 1, 5])
@pytest.mark.parametrize(
    ("widths", "channels"), [((1,), 1), ((5,), 16), ((16, 300), 24), ((64,), 100), ((7, 9), 192)]
)
def test_products_of_any_shape_equal_the_plain_one(widths, channels, taps):
    rng = np.random.default_rng(0)
    shapes = {"weight": (max(taps, 1) * sum(widths), channels), "bias": (channels,)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for count, residual, relu in product((0, 1, 7, 1001), (False, True), (False, True)):
        layer = GatherConv(
            channels=channels, widths=widths, table=taps > 0, residual=residual, relu=relu
        )
        inputs = [rng.standard_normal((50 if taps else count, w), np.float32) for w in widths]
        inputs.append(np.array(count))
        if taps:
            inputs.append(rng.integers(-50, 50, (taps * len(widths), count), np.int32).clip(-1))
        if residual:
            inputs.append(rng.standard_normal((count, channels), np.float32))
        found, expected = layer.prepare_cpu([], weights)(inputs), layer.cpu(inputs, weights)
        assert_close({"rows": found[0]}, {"rows": expected[0]})


def test_a_relu_does_not_hide_an_overflow():
    model, points = maps_model(), POINTS.copy()
    points[:, 3] = 3e38
    assert not np.isfinite(run(model, points)["wide"]).all()


@cache
def every_model():
    return [maps_model(), *(small_model(*layers) for layers in MODELS.values())]


def test_any_number_of_threads_gives_the_same_bits():
    for model in every_model():
        with with_threads(1):
            expected = traced(model)
        for count in (3, 16):
            with with_threads(count):
                assert_same_bits(traced(model), expected)


def test_threads_share_a_runtime_from_its_first_frame_on():
    model, clouds = maps_model(), [POINTS[start::7] for start in range(7)] * 3
    runtime = CpuRuntime(optimise(model.graph))
    with with_threads(3), ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda one: runtime.start(one, thresholds_of(model))(), clouds))
    for points, outputs in zip(clouds, found, strict=True):
        assert_same_bits(outputs, run(model, points))


def test_avx2_gives_the_same_tensors_and_the_same_bits_for_convolutions():
    expected = [traced(model) for model in every_model()]
    with compiling_for(AVX2):
        assert compiled.lanes() == 8
        found = [traced(model) for model in every_model()]
    assert_same_bits(found[0], expected[0])
    for tensors, wanted in zip(found, expected, strict=True):
        assert_close(tensors, wanted)


def test_a_processor_with_four_lanes_and_no_fused_multiply_add():
    with compiling_for(SSE2):
        assert_close(run(maps_model()), run_reference(maps_model(), POINTS))


def test_every_kernel_compiles_for_arm(monkeypatch):
    kernels, compile_here = {}, compiler.compiled

    def note(kernel, signature, constants):
        # A panel is a quarter as wide there.
        narrow = {"COLUMNS": 16} if "COLUMNS" in constants else {}
        kernels.setdefault(kernel, (signature, constants | narrow))
        return compile_here(kernel, signature, constants)

    monkeypatch.setattr(compiler, "compiled", note)
    monkeypatch.setattr(compiled, "_addresses", {})
    monkeypatch.setattr(compiled, "_teams", {})
    for model in every_model():
        traced(model)
    monkeypatch.setattr(compiler, "processor", lambda: NEON)
    assembly = {}
    for kernel, arguments in kernels.items():
        machine, module = compiler.optimised(compiler.kernel_ir(kernel, *arguments), NEON)
        assembly[kernel.__name__] = machine.emit_assembly(module)
    assert {"_follow", "_attend", "_search_balls", "_keep_greedily"} <= set(assembly)
    assert assembly["_convolve"].count("fmla\tv") >= 24


def test_building_and_loading_for_a_gpu_needs_no_llvmlite(tmp_path):
    pytest.importorskip("triton")
    script = """
import sys
sys.modules["llvmlite"] = sys.modules["numba"] = None
import pointdet.backends.cuda.runtime, pointdet.cli.detect_command, pointdet.detector
from pointdet.backends.cuda.compiler import target_for
from pointdet.backends.cuda.recorder import record_graph
from pointdet.model import load_model
from pointdet.passes import add_backgrounds, optimise
graph = add_backgrounds(optimise(load_model(sys.argv[1]).graph), "fp16")
assert any("background" in node.weights for node in graph.nodes)
record_graph(graph, "fp16", target_for(90))
"""
    model = write_model(tmp_path, small_detector())
    subprocess.run([sys.executable, "-c", script, model], check=True, cwd=ROOT)


def test_the_cpu_backend_needs_neither_onnx_runtime_nor_scipy():
    script = """
import sys
sys.modules["onnx"] = sys.modules["onnxruntime"] = sys.modules["scipy"] = None
from pointdet.backends.cpu import CpuRuntime
from pointdet.passes import optimise
from tests.model.samples import MODELS
from tests.support.networks import cloud, np, small_model
for layers in MODELS.values():
    CpuRuntime(optimise(small_model(*layers).graph)).start(cloud(), np.float32([0.1, 0.1]))()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_frames_in_flight_run_side_by_side_with_the_same_bits(monkeypatch):
    model, teams = maps_model(), []
    runtime, clouds = CpuRuntime(optimise(model.graph)), [POINTS[n::5] for n in range(5)]
    alone = [run(model, points) for points in clouds]
    monkeypatch.setattr(compiled, "thread_limit", lambda: 3)
    monkeypatch.setattr(compiled, "SMALL_TEAM", 1)
    monkeypatch.setattr(compiled, "small_teams", cache(compiled.small_teams.__wrapped__))
    runtime.steps[0] = lambda inputs, step=runtime.steps[0]: (
        teams.append(compiled._team()) or step(inputs)
    )
    started = [runtime.start(points, thresholds_of(model)) for points in clouds]
    for finish, expected in zip(started, alone, strict=True):
        assert_same_bits(finish(), expected)
    runtime.start(POINTS, thresholds_of(model))  # Dropped, as a frame's passes are after an error.
    runtime.start(POINTS, thresholds_of(model))()
    assert [team is compiled._team() for team in teams] == [True, *[False] * 4, True, True]
    assert {team.size for team in teams[1:5]} == {1}
