"""Both convolution kernels on seeded tables, at the shapes and counts where their work divides."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest

from pointdet.backends.cuda.recorder import record_graph
from pointdet.graph import Rows, Spec
from pointdet.graph.graph import Graph
from pointdet.graph.launches import Target
from pointdet.graph.tensors import resolve
from pointdet.layers.primitives import gather_conv
from pointdet.layers.primitives.gather_conv.hopper import choose_schedule
from tests.support.kernel_runner import needs_gpu

H100 = Target(90, 132, 227 << 10)
SOURCE_ROWS = 3000


class Case(NamedTuple):
    capacity: int
    taps: int  # 0: no table
    widths: tuple
    channels: int
    options: tuple = ("relu",)


CASES = [
    Case(140_000, 27, (16,), 16, ("relu", "residual")),
    Case(40_000, 27, (32,), 24),
    Case(70_000, 27, (64,), 64, ("residual",)),
    Case(30_000, 5, (32,), 40),
    Case(40_000, 9, (128, 128), 128),
    Case(20_000, 9, (64, 64, 64), 200, ()),
    Case(30_000, 9, (128, 128), 256, ("relu", "residual")),
    Case(20_000, 3, (192,), 136),
    Case(20_000, 1, (256, 256), 18, ("wide",)),
    Case(20_000, 9, (384,), 1, ("wide",)),
    Case(3_000, 0, (256,), 2048),
    Case(20_000, 0, (16,), 100),
]


def graph_of(case):
    rows = Rows("count", case.capacity)
    sources = Rows("sources", SOURCE_ROWS) if case.taps else rows
    inputs = {f"source{i}": Spec((sources, width)) for i, width in enumerate(case.widths)}
    inputs["count"] = Spec((), "int32")
    if case.taps:
        inputs["table"] = Spec((case.taps * len(case.widths), rows), "int32")
    if "residual" in case.options:
        inputs["residual"] = Spec((rows, case.channels))
    fields = {"channels": case.channels, "widths": case.widths, "table": case.taps > 0}
    layer = gather_conv.GatherConv(bias=True, **fields, **dict.fromkeys(case.options, True))
    rng, graph = np.random.default_rng(0), Graph(inputs)
    shapes = layer.weight_shapes(list(inputs.values()))
    weights = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in shapes.items()}
    graph.add(
        "conv", layer, list(inputs), {n: w.astype("f2").astype("f4") for n, w in weights.items()}
    )
    return graph


def seeded_inputs(graph):
    rng, arrays = np.random.default_rng(1), {}
    for name, spec in graph.inputs.items():
        if spec.dtype == "int32":
            arrays[name] = rng.integers(-SOURCE_ROWS, SOURCE_ROWS, spec.sizes, np.int32).clip(-1)
        else:
            arrays[name] = rng.standard_normal(spec.sizes, np.float32).astype(np.float16)
    return arrays


def cpu_reference(graph, arrays, count):
    (node,) = graph.nodes
    arrays = {n: a.astype("f4") if a.dtype == "f2" else a for n, a in arrays.items()}
    arrays["count"] = np.array(count)
    if "table" in arrays:
        arrays["table"] = arrays["table"][:, :count]
    return node.layer.cpu([arrays[name] for name in node.inputs], node.weights)[0]


def run_on_gpu(program, arrays, count, multiprocessors):
    """The output, which starts as NaN, and whether it overflowed."""
    from pointdet.backends.cuda.driver import Resources, context, upload
    from pointdet.backends.cuda.launcher import LoadedProgram
    from pointdet.backends.cuda.libcuda import cu

    loaded, plan, resources = LoadedProgram(program), program.plan, Resources()
    loaded.multiprocessors = multiprocessors
    stored = plan.buffers[plan.tensors["conv"]]
    output = np.full([resolve(size) for size in stored.shape], np.nan, stored.dtype)
    arrays = arrays | {"count": np.array(count, np.int32), "conv": output}
    flags = {index: np.zeros((), np.int32) for index in plan.flags}
    buffers = {plan.tensors[name]: array for name, array in arrays.items()} | flags
    with context():
        addresses = {i: resources.device_memory(array.nbytes) for i, array in buffers.items()}
        for index, array in buffers.items():
            upload(addresses[index], array)
        loaded.bind(plan.launches[0], addresses, {}).run(0)
        for index in (plan.tensors["conv"], *flags):
            array = buffers[index]
            cu.cuMemcpyDtoH(array.ctypes.data, addresses[index], array.nbytes)
    return output, any(flags.values())


@pytest.fixture(params=["chosen", "portable", "turing"])
def compiled(request, monkeypatch):
    from pointdet.backends.cuda.compiler import compile_program, target_for
    from pointdet.backends.cuda.device import usable_device

    if request.param == "portable":
        monkeypatch.setattr(gather_conv, "choose_schedule", lambda *_, **__: None)
    ptx = request.param == "turing"
    target = target_for(75 if ptx else usable_device().arch)
    return lambda graph: compile_program(record_graph(graph, "fp16", target), ptx=ptx)


@needs_gpu
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("case", [CASES[i] for i in (0, 3, 6, 8, 11)], ids=str)
def test_all_the_tiles_that_tuning_tries_give_the_same_bits(case, precision):
    from pointdet.backends.cuda.compiler import compile_program, target_for

    graph, target, outputs = graph_of(case), target_for(80), []
    arrays = seeded_inputs(graph)
    if precision == "fp32":
        arrays = {n: a.astype("f4") if a.dtype == "f2" else a for n, a in arrays.items()}
    for choice in range(record_graph(graph, precision, target).candidates["conv"]):
        recording = record_graph(graph, precision, target, choices={"conv": choice})
        program = compile_program(recording, ptx=True)
        outputs.append(run_on_gpu(program, arrays, case.capacity, 132)[0].tobytes())
    assert len(outputs) > 1 and len(set(outputs)) == 1


@needs_gpu
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_row_in_use_is_written_and_no_other(case, compiled):
    graph = graph_of(case)
    program, arrays = compiled(graph), seeded_inputs(graph)
    expected = cpu_reference(graph, arrays, case.capacity)
    # One consumer, some consumers, several rounds, and a count past the capacity.
    counts = 0, 1, 65, 132 * 64 + 1, case.capacity // 2 + 7, case.capacity + 99
    whole, _ = run_on_gpu(program, arrays, case.capacity, 132)
    np.testing.assert_allclose(whole, expected, rtol=1e-3, atol=1e-4)
    for multiprocessors in (16, 114, 132):
        for count in counts:
            found, overflowed = run_on_gpu(program, arrays, count, multiprocessors)
            assert found[:count].tobytes() == whole[:count].tobytes(), (count, multiprocessors)
            assert np.isnan(found[count:]).all() and not overflowed


@needs_gpu
@pytest.mark.parametrize("case", [case for case in CASES if case.taps], ids=str)
def test_background_rows_are_the_same_whether_copied_or_computed(case, compiled):
    graph = graph_of(case)
    arrays, known = seeded_inputs(graph), 1_301
    whole, _ = run_on_gpu(compiled(graph), arrays, case.capacity, 132)
    graph.nodes[0].weights["background"] = whole[:known]
    program = compiled(graph)
    for multiprocessors, count in product((16, 132), (known, known + 1, case.capacity // 2)):
        found, _ = run_on_gpu(program, arrays, count, multiprocessors)
        assert found[:count].tobytes() == whole[:count].tobytes(), (count, multiprocessors)
        assert np.isnan(found[count:]).all()


@needs_gpu
@pytest.mark.parametrize("options", [(), ("relu",)])
def test_one_value_that_overflows_counts_but_only_in_a_row_in_use(options, compiled):
    graph = graph_of(Case(20_000, 0, (64,), 128, options))
    graph.nodes[0].weights["weight"][:] = 2 * np.eye(64, 128)
    program = compiled(graph)
    for column, value in product((20, 45), (32_000, 40_000, -40_000, np.nan)):
        arrays = seeded_inputs(graph)
        arrays["source0"][9_001, column] = value
        fits = value == 32_000 or (value < 0 and "relu" in options)
        overflowed = [run_on_gpu(program, arrays, count, 132)[1] for count in (9_001, 9_002)]
        assert overflowed == [False, not fits], (column, value)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_h100_takes_these_shapes_within_its_registers(case):
    layer = case.capacity, max(case.taps, 1), case.widths, case.channels, "float16"
    schedule = choose_schedule(H100, *layer, dense=True)
    assert schedule.launch_registers * 128 * (schedule.consumers + 1) <= 1 << 16


@pytest.mark.parametrize(
    ("widths", "channels", "dtype"),
    [
        ((40,), 64, "float16"),
        ((8,), 64, "float16"),
        ((64, 128), 64, "float16"),
        ((32, 32), 64, "float16"),
        ((64,), 2049, "float16"),
        ((64,), 64, "float32"),
    ],
)
def test_other_shapes_are_left_to_the_portable_kernel(widths, channels, dtype):
    assert choose_schedule(H100, 20_000, 9, widths, channels, dtype) is None
