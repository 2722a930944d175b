"""What the driver may do but no test machine does, on a mock of it."""

import ctypes
from collections import defaultdict
from functools import cache
from threading import current_thread
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from pointdet.backends.cuda import copiers, driver, launcher, libcuda, runtime, upload
from pointdet.backends.cuda.arena import Placed
from pointdet.backends.cuda.device_points import await_producer
from pointdet.backends.cuda.launcher import BoundLaunch
from pointdet.backends.cuda.program import Kernel, Launch, LaunchPlan
from pointdet.backends.device_array import DeviceArray
from pointdet.errors import EngineError, SetupError


@pytest.fixture
def mock(monkeypatch):
    """A context's handle is 10 times its number plus its GPU's; an address names its GPU."""

    def define(**calls):
        for name, call in calls.items():
            monkeypatch.setitem(vars(libcuda.cu), name, call)

    contexts = [0]
    define(
        cuInit=lambda flags: None,
        cuDeviceGet=lambda ordinal: ordinal,
        cuDevicePrimaryCtxRetain=lambda device: 10 + device,
        cuCtxPushCurrent=contexts.append,
        cuCtxPopCurrent=lambda _: contexts.pop(),
        cuCtxGetCurrent=lambda: contexts[-1],
        cuCtxGetDevice=lambda: contexts[-1] % 10,
        cuPointerGetAttribute=lambda attribute, address: address,
    )
    driver.context.cache_clear()
    yield SimpleNamespace(define=define, contexts=contexts)
    driver.context.cache_clear()


@pytest.mark.parametrize(
    ("current", "gpu", "expected"), [(10, 1, 11), (11, 0, 10), (0, 1, 11), (20, 0, 20), (20, 1, 11)]
)
def test_the_stream_awaited_is_on_the_arrays_own_gpu(mock, current, gpu, expected):
    awaited = []
    mock.define(cuStreamSynchronize=lambda stream: awaited.append(mock.contexts[-1]))
    mock.contexts.append(current)
    await_producer(DeviceArray(gpu, (5, 4), 16, 1, None))
    assert awaited == [expected] and mock.contexts == [0, current]


def test_a_cloud_may_be_reused_though_the_driver_reads_it_late(mock, monkeypatch):
    copies, order = [], []

    def wait(_):
        order.append("wait")
        for copy in copies:
            ctypes.memmove(*copy)
        copies.clear()

    mock.define(
        cuMemcpyHtoDAsync=lambda target, source, size, _: copies.append((target, source, size)),
        cuEventRecord=lambda event, stream: None,
        cuEventSynchronize=wait,
        cuStreamSynchronize=wait,
    )
    count, memory = 40_000, np.zeros(4 + 4 * 40_000, np.float32)
    resources = SimpleNamespace(pinned_memory=lambda size: np.zeros(size, "u1"), event=lambda: 0)
    places = Placed(16, (count, 4), "float32"), Placed(0, (), "int32"), Placed(4, (1,), "float32")
    sender = upload.Upload(resources, 0, memory.ctypes.data, places)
    slot = Mock(upload=sender, launch=lambda alone: order.append("launch"))
    monkeypatch.setattr(runtime, "LoadedProgram", lambda program: None)
    monkeypatch.setattr(runtime.SlotPool, "new_slot", lambda *_: slot)
    axes = {"point_size": SimpleNamespace(capacity=count)}
    running = runtime.CudaRuntime(SimpleNamespace(plan=SimpleNamespace(variable_axes=axes)))
    points = np.ones((count, 4), np.float32)
    running.start(points, np.zeros(1, np.float32))
    assert order == ["launch", "wait"]
    points[:] = 2
    wait(None)
    assert (memory[4:] == 1).all()


@pytest.fixture
def shared_upload(mock, monkeypatch):
    """An upload that always uses its threads, and a driver that copies only when it is awaited."""
    queued, threads = defaultdict(list), set()

    def enqueue(target, source, size, stream):
        threads.add(current_thread().name)
        queued[stream].append((target, source, size))

    def wait(stream):
        for copy in queued.pop(stream, ()):
            ctypes.memmove(*copy)

    mock.define(
        cuMemcpyHtoDAsync=enqueue,
        cuStreamSynchronize=wait,
        cuEventRecord=lambda event, stream: None,
        cuEventSynchronize=lambda event: wait(0),
    )
    monkeypatch.setattr(upload, "SHARED_SECONDS", 0)
    # Threads of its own, so that no other test gets those that have the mock's context.
    monkeypatch.setattr(copiers, "_queues", cache(copiers._queues.__wrapped__))
    memory, streams = np.full((1 + 100_001, 4), -1, np.float32), iter(range(1, 9))
    resources = SimpleNamespace(
        pinned_memory=lambda size, write_only=False: np.zeros(size, "u1"),
        event=lambda: 0,
        stream=lambda: next(streams),
    )
    places = Placed(16, (100_000, 4), "float32"), Placed(0, (), "int32"), Placed(4, (1,), "float32")
    sender = upload.Upload(resources, 0, memory.ctypes.data, places)

    def send(count):
        """Returns the points that were sent, and the rows that the device then holds."""
        points = np.random.default_rng(count).random((count, 4), np.float32)
        memory[:] = -1
        sender.send(points, np.zeros(1, np.float32))
        sender.release_source()
        return points, memory[1:]

    return SimpleNamespace(send=send, threads=threads, wait=wait)


def test_threads_bring_every_point_of_a_large_cloud_and_no_more(shared_upload):
    for count in (100_000, 32_769, 99_999, 65_536):
        points, arrived = shared_upload.send(count)
        np.testing.assert_array_equal(arrived[:count], points)
        assert (arrived[count:] == -1).all()
    assert shared_upload.threads == {current_thread().name, "pointdet-copier"}


def test_a_copying_threads_error_reaches_the_caller_and_the_thread_lives_on(mock, shared_upload):
    def fail(stream):
        shared_upload.wait(stream)
        raise EngineError("the copy failed")

    mock.define(cuStreamSynchronize=fail)
    with pytest.raises(EngineError, match="the copy failed"):
        shared_upload.send(50_000)
    mock.define(cuStreamSynchronize=shared_upload.wait)
    shared_upload.wait(0)  # A runtime would drop the failed slot, with its unfinished copy.
    points, arrived = shared_upload.send(60_000)
    np.testing.assert_array_equal(arrived[:60_000], points)


def test_a_frame_shares_the_gpu_only_while_several_others_are_in_flight(mock, monkeypatch):
    alone = []

    def new_slot(self, capacities):
        return Mock(launch=alone.append, wait=dict, capacities=capacities)

    monkeypatch.setattr(runtime.SlotPool, "new_slot", new_slot)
    axes = {"point_size": SimpleNamespace(capacity=9)}
    running = runtime.SlotPool(None, SimpleNamespace(variable_axes=axes), None)
    for finish in [running.start(None, None) for _ in range(5)]:
        finish()
    running.start(None, None)()
    assert alone == [True, True, True, False, False, True]


@pytest.mark.parametrize(("version", "early"), [(12020, []), (12030, [(0, 1)])])
def test_programmatic_edges_need_the_driver_and_the_kernel(mock, version, early):
    nodes, ordinary, programmatic = [], [], []

    def add_node(graph, after, count, *_):
        ordinary.extend((after[place], len(nodes)) for place in range(count))
        nodes.append(len(nodes))
        return nodes[-1]

    mock.define(
        cuDriverGetVersion=lambda: version,
        cuGraphAddKernelNode=add_node,
        cuGraphAddMemcpyNode=add_node,
        cuGraphAddDependencies=lambda graph, a, b, edge, _: programmatic.append((a[0], b[0])),
        **dict.fromkeys(["cuGraphCreate", "cuGraphInstantiateWithFlags"], lambda *_: 1),
        **dict.fromkeys(["cuGraphDestroy", "cuGraphExecDestroy"]),
    )
    launches = [BoundLaunch(Kernel("k", 32, 0, n < 2), 1, (1, 1, 1), []) for n in range(3)]
    chain = [Launch("layer", 0, (1,), (), after) for after in [(), (0,), (1,)]]
    plan = LaunchPlan([], chain, {}, [], {}, {})
    launcher.instantiate(SimpleNamespace(own=lambda *_: 1), launches, plan, (0, 0, 4))
    assert programmatic == early and sorted(ordinary + early) == [(0, 1), (1, 2), (2, 3)]


def test_a_forked_process_is_told_to_spawn():
    error = libcuda.error_for(libcuda.NOT_INITIALIZED)
    assert isinstance(error, SetupError) and "spawn" in str(error)
