"""Runs a model's kernels: on the GPU where there is one, else in Triton's interpreter."""

import random

import numpy as np
import pytest

from pointdet import Detector
from pointdet.backends.building import build_engine, build_options
from pointdet.backends.cpu import CpuRuntime, frame
from pointdet.backends.cuda.device import find_device
from pointdet.errors import PrecisionError, SetupError
from pointdet.graph.tensors import trimmed
from pointdet.model import build_model
from pointdet.passes import optimise
from tests.support.interpreter import interpreted, launch_kernel

try:
    HAS_GPU = find_device() is not None
except SetupError:
    HAS_GPU = False
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")


def thresholds_of(model):
    return np.array(list(model.config.thresholds.values()) or [0], np.float32)


def open_detector(model, backend, precision=None):
    return Detector.from_engine(build_engine(model, build_options(backend, precision)))


def run_reference(model, points):
    """The outputs of the layers' CPU references, with no graph pass applied."""
    return CpuRuntime(model.graph, reference=True).start(points, thresholds_of(model))()


def run_kernels(model, points, precision="fp32"):
    if HAS_GPU:
        with open_detector(model, "cuda", precision) as detector:
            return detector.engine.runtime.start(points, thresholds_of(model))()
    job = model.config.model_dump(), dict(model.tensors), points, precision
    return interpreted(_interpret, *job)


def interpreted_trace(model, points, precision):
    job = model.config.model_dump(), dict(model.tensors), points, precision, True
    return interpreted(_interpret, *job)


def assert_close(found, expected, tolerance=2e-5):
    """Integers are equal; floats are within `tolerance` of the tensor's largest value."""
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert found[name].shape == wanted.shape, name
        slack = tolerance * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(found[name], wanted, rtol=0, atol=slack, err_msg=name)


def assert_kernels_equal_reference(model, points, precision="fp32"):
    expected = run_reference(model, points)
    tolerance = 2e-5 if precision == "fp32" else 5e-3
    assert_close(run_kernels(model, points, precision), expected, tolerance)
    return expected


def _interpret(settings, tensors, points, precision, keep_all=False):
    """Starts from a dirty arena and takes launches in a shuffled order that the plan allows."""
    from pointdet.backends.cuda.arena import Arena
    from pointdet.backends.cuda.compiler import target_for
    from pointdet.backends.cuda.recorder import record_graph
    from pointdet.model.config import ModelConfig

    model = build_model(ModelConfig.checked(settings, "test"), tensors)
    recording = record_graph(optimise(model.graph), precision, target_for(87))
    plan = recording.plan
    arena = Arena(plan, recording.constants, {}, keep_all)
    memory = np.full(arena.size, 0x7F, np.uint8)
    memory[arena.zeroed.start : arena.zeroed.stop] = 0
    arrays = {index: place.view(memory) for index, place in arena.places.items()}
    for name, values in frame(points, thresholds_of(model)).items():
        arrays[plan.tensors[name]].reshape(-1)[: values.size] = values.ravel()

    addresses = {i: array.ctypes.data for i, array in (arrays | recording.constants).items()}
    done, shuffle = set(), random.Random(0)
    while len(done) < len(plan.launches):
        waiting = [i for i in range(len(plan.launches)) if i not in done]
        index = shuffle.choice([i for i in waiting if done.issuperset(plan.launches[i].after)])
        launch_kernel(recording.sources, plan.launches[index], addresses)
        done.add(index)

    counts = {name: int(arrays[plan.tensors[name]]) for name in plan.variable_axes}
    for flag, layer in plan.flags.items():
        if arrays[flag]:
            raise PrecisionError(f"Values overflowed in layer {layer!r}")
    outputs = {name: plan.tensors[tensor] for name, tensor in plan.outputs.items()}
    outputs = plan.tensors if keep_all else outputs
    return {n: trimmed(arrays[i], plan.buffers[i].shape, counts).copy() for n, i in outputs.items()}
