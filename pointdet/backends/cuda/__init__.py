"""The cuda backend: every layer's launches, compiled ahead of time and run as one CUDA graph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pointdet.backends import BuildOptions, Runtime
from pointdet.backends.cuda.frames import FramePlans, plans_as_arrays
from pointdet.backends.cuda.program import Program
from pointdet.backends.engine import Engine
from pointdet.errors import require

if TYPE_CHECKING:
    from pointdet.model import Model


def build(model: "Model", options: BuildOptions) -> dict[str, NDArray]:
    require("triton", "cuda", "Building a GPU engine")
    from pointdet.backends.cuda.compiler import compile_program, target_for
    from pointdet.backends.cuda.frames.plans import record_frame_plans
    from pointdet.backends.cuda.recorder import record_graph
    from pointdet.passes import add_backgrounds, optimise

    assert options.arch is not None
    target = target_for(options.arch, options.ptx)
    target = replace(target, multiprocessors=options.multiprocessors or target.multiprocessors)
    graph = add_backgrounds(optimise(model.graph), options.precision)
    record = partial(record_graph, graph, options.precision, target, 0)
    choices: Mapping[str, int] = {}
    if options.tune_on:
        from pointdet.backends.cuda.tuning import tune

        thresholds = np.array(list(model.config.thresholds.values()) or [0], np.float32)
        choices = tune(record, options, thresholds)
    recorded = record(choices)
    plans = plans_as_arrays(
        record_frame_plans(recorded, not model.info.sees_all_round, model.info.drop_own_vehicle)
    )
    return compile_program(recorded, options.arch, options.ptx).to_arrays() | plans


def load(engine: Engine) -> Runtime:
    from pointdet.backends.cuda.device import usable_device

    program = Program.from_arrays(engine.arrays)
    usable_device()
    from pointdet.backends.cuda.runtime import CudaFrameRuntime, CudaRuntime

    plans = FramePlans(engine.arrays)
    return CudaFrameRuntime(program, plans) if plans else CudaRuntime(program)
