"""Real plugin objects on a GPU, driven through `enqueue`, and the runtime around them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("triton")
from pointdet.backends.cpu import CpuRuntime, frame
from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.driver import Resources, context, upload
from pointdet.backends.cuda.libcuda import cu
from pointdet.backends.device_array import DeviceArray
from pointdet.backends.sample_cloud import sample_cloud
from pointdet.backends.tensorrt.builder import describe
from pointdet.backends.tensorrt.native import is_native
from pointdet.backends.tensorrt.plan import SavedPlan
from pointdet.backends.tensorrt.plugin import this_platform
from pointdet.backends.tensorrt.preparation import head_maps, prepare
from pointdet.backends.tensorrt.runtime import open_plan
from pointdet.backends.tensorrt.self_check import check_against_cpu
from pointdet.boxes import Boxes
from pointdet.boxes.agreement import compare_boxes
from pointdet.errors import EngineError, LimitError, PrecisionError
from pointdet.graph.graph import Graph
from pointdet.graph.tensors import trimmed
from pointdet.model import load_model
from pointdet.passes import lower_maps, optimise
from tests.backends.tensorrt.chain import Chain
from tests.backends.tensorrt.models import SMALL_MODELS, anchor_model
from tests.support.kernel_runner import assert_close, needs_gpu, run_reference, thresholds_of
from tests.support.networks import VOXELS, cloud, small_model

pytestmark = needs_gpu


def on_cpu(graph, points, thresholds, names):
    marked = Graph(graph.inputs, outputs={name: name for name in names}).rebuilt(graph.nodes)
    return CpuRuntime(lower_maps(marked)).evaluate(frame(points, thresholds), names)


def run_cut_chain(trt, model, batches, precision):
    """Replays one captured chain of the plan's plugins. The CPU gives the native layers' results.

    Yields each cloud's tensors that leave the chain, from the chain and from the CPU.
    """
    graph, thresholds = prepare(model.graph), thresholds_of(model)
    nodes = [node for node in graph.nodes if not is_native(node.layer)]
    chain = Chain(trt, graph, nodes, precision, len(batches[0]))
    made = {name for node in nodes for name in node.outputs}
    fed = {name for _, inputs, _ in chain.steps for name in inputs} - made
    dense = [name for node in graph.nodes if is_native(node.layer) for name in node.inputs]
    leaving = made & {*dense, *graph.outputs.values()}
    counts = {spec.rows.count for spec in graph.specs.values() if spec.rows} & made
    with context():
        addresses, stream = chain.allocate(), chain.resources.stream()
        replay = None
        for clouds in batches:
            cpu = [on_cpu(graph, points, thresholds, fed | leaving | counts) for points in clouds]
            for name in fed:
                chain.write(addresses[name], name, [tensors[name] for tensors in cpu])
            if replay is None:
                chain.enqueue(addresses, int(stream))
                cu.cuStreamSynchronize(stream)
                # This mode fails on any allocation or synchronisation.
                mode = libcuda.CAPTURE_MODE_THREAD_LOCAL
                cu.cuStreamBeginCapture(stream, mode)
                chain.enqueue(addresses, int(stream))
                captured = chain.resources.own(cu.cuStreamEndCapture(stream), cu.cuGraphDestroy)
                replay = chain.resources.own(
                    cu.cuGraphInstantiateWithFlags(captured, 0), cu.cuGraphExecDestroy
                )
            cu.cuGraphLaunch(replay, stream)
            cu.cuStreamSynchronize(stream)
            read = {name: chain.read(addresses[name], name) for name in leaving | counts}
            assert not any(chain.read(addresses[flag], flag).any() for flag in chain.flags)
            for sample, tensors in enumerate(cpu):
                lengths = {name: int(read[name][sample]) for name in counts}
                yield (
                    {
                        n: trimmed(a[sample, ...], graph.specs[n].shape, lengths)
                        for n, a in read.items()
                    },
                    {name: tensors[name] for name in read},
                )


def runtime_of(trt, model, precision, **options):
    """With the dense layers lowered, so that the whole model is plugins."""
    graph = prepare(model.graph)
    shown = graph.outputs | {name: name for name in head_maps(graph)}
    lowered = lower_maps(Graph(graph.inputs, outputs=shown).rebuilt(graph.nodes))
    lowered = replace(lowered, outputs=graph.outputs)
    chain = Chain(trt, lowered, lowered.nodes, precision)
    return chain.runtime(head_maps(graph), **options)


def as_boxes(rows):
    return Boxes.from_rows(rows, tuple("0123456789"))


@pytest.fixture
def frames(request):
    """Real frames of falling size, so that a later one would show what an earlier one left."""
    try:
        data = request.getfixturevalue("shared") / "data"
    except pytest.skip.Exception:
        street = sample_cloud(load_model("second_kitti").info)
        return [street, street[::2], street[::7]]
    paths = [min(data.glob("kitti_drive/*.bin")), *sorted(data.glob("kitti/velodyne/*.bin"))[:2]]
    return [np.fromfile(path, np.float32).reshape(-1, 4) for path in paths]


@pytest.mark.parametrize("make", SMALL_MODELS)
def test_small_chains_with_a_batch_of_three(lean, make):
    batches = [[cloud(1), cloud(2, 90), cloud(3, 0)], [cloud(4, 30), cloud(5, 0), cloud(6, 1500)]]
    results = list(run_cut_chain(lean, make(), batches, "fp32"))
    assert len(results) == 6
    for found, expected in results:
        # Equal scores, as in empty cells, may swap places where the sigmoids differ in a last bit.
        boxes = [as_boxes(side.pop("boxes.boxes")) for side in (found, expected)]
        assert compare_boxes(boxes[:1], boxes[1:], "fp32").agrees
        assert_close(found, expected, 1e-4)


def test_coords_carry_their_sample_and_odd_sizes_are_realigned(lean):
    model = small_model(
        VOXELS | {"point_feature_num": 5, "max_voxel_num": 301},
        point_features=["x", "y", "z", "intensity", "time"],
        max_points=401,
        outputs=["voxels.coords", "voxels.voxel_feature", "voxels.voxel_point_num"],
    )
    clouds = [cloud(seed, features=5) for seed in range(3)]
    for sample, (found, expected) in enumerate(run_cut_chain(lean, model, [clouds], "fp32")):
        expected["voxels.coords"][:, 0] = sample
        assert_close(found, expected)


def test_seconds_chain_on_real_frames(lean, frames):
    found_boxes, expected_boxes = [], []
    model = load_model("second_kitti")
    for found, expected in run_cut_chain(lean, model, [[points] for points in frames], "fp16"):
        found_boxes.append(as_boxes(found["boxes.boxes"]))
        expected_boxes.append(as_boxes(expected["boxes.boxes"]))
        backbone = [name for name in found if not name.startswith(("boxes", "decoded"))]
        assert "bev" in backbone
        assert_close(*({name: side[name] for name in backbone} for side in (found, expected)), 5e-3)
    agreement = compare_boxes(found_boxes, expected_boxes, "fp16")
    assert agreement.agrees and agreement.counted > 10


def test_the_runtime_takes_second_from_points_to_boxes(lean, frames):
    model = load_model("second_kitti")
    runtime, thresholds = runtime_of(lean, model, "fp16"), thresholds_of(model)
    started = [runtime.start(points, thresholds) for points in frames]
    found = [finish()["boxes"] for finish in started]
    cpu = CpuRuntime(optimise(model.graph))
    expected = [as_boxes(cpu.start(points, thresholds)()["boxes"]) for points in frames]
    agreement = compare_boxes([*map(as_boxes, found)], expected, "fp16")
    assert agreement.agrees and agreement.counted > 10
    assert [slot.graph is not None for slot in runtime.idle] == [True] * 3
    with ThreadPoolExecutor(3) as pool:
        again = pool.map(lambda points: runtime.start(points, thresholds)()["boxes"], frames * 3)
        np.testing.assert_equal(list(again), found * 3)
    check_against_cpu(runtime, prepare(model.graph), model.info, "fp16")


def test_refused_frames_do_not_spoil_the_next(lean):
    model = anchor_model(max_voxel_num=100)
    runtime, thresholds, good = runtime_of(lean, model, "fp16"), thresholds_of(model), cloud(0, 150)
    first = runtime.start(good, thresholds)()
    assert len(first["boxes"]) == first["box_num"] > 0
    scattered = np.random.default_rng(0).uniform([0, -4, -1, 0], [9, 4, 2, 1], (1000, 4))
    for points, error, message in [
        (cloud(0, 1501), LimitError, "1,501 rows.*`max_points`"),
        (scattered, LimitError, "room for 200. Raise `max_voxel_num` of layer 'voxels'"),
        (good * [1, 1, 1, 1e7], PrecisionError, "overflowed in layer"),
    ]:
        with pytest.raises(error, match=message):
            runtime.start(points, thresholds)()
        np.testing.assert_equal(runtime.start(good, thresholds)(), first)
    assert len(runtime.idle) == 1


def test_device_arrays_and_trace(lean):
    model, points = anchor_model(), cloud()
    runtime, thresholds = runtime_of(lean, model, "fp32"), thresholds_of(model)
    with context():
        resources = Resources()
        upload(address := resources.device_memory(points.nbytes), points)
    on_device = DeviceArray(address, points.shape, points.strides[0], 1, resources)
    np.testing.assert_equal(*(runtime.start(p, thresholds)() for p in (on_device, points)))
    maps = ["cls", "decoded.regression"]
    traced = runtime.trace(points, thresholds)
    assert_close({n: traced[n] for n in maps}, on_cpu(model.graph, points, thresholds, maps), 1e-4)


def test_a_plan_that_cannot_be_captured_is_enqueued_for_each_frame(lean):
    model = small_model(VOXELS, {"name": "y", "type": "prelu"})
    runtime = runtime_of(lean, model, "fp32", fail_in_capture=True)
    for points in (cloud(0), cloud(1, 50)):
        assert_close(runtime.start(points, thresholds_of(model))(), run_reference(model, points))
    assert runtime.idle[0].graph is None


def test_tensorrt_says_why_it_cannot_load_a_plan(lean):
    interface = describe(anchor_model().graph, "fp16", [], [])
    plan = SavedPlan(np.zeros(4096, np.uint8), interface, this_platform(lean, []))
    with pytest.raises(EngineError, match=r"(?s)could not load the plan \(.*Error Code.*build`"):
        open_plan(lean, plan)
