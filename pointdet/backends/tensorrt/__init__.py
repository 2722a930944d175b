"""The tensorrt backend: one plan, of TensorRT's own dense layers and ours as plugins."""

from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import NDArray

from pointdet.backends import BuildOptions, Runtime
from pointdet.backends.cuda.device import usable_device
from pointdet.backends.engine import Engine
from pointdet.backends.tensorrt.library import import_tensorrt, start_runtime
from pointdet.errors import EngineError, require
from pointdet.host.files import atomic_path

if TYPE_CHECKING:
    from pointdet.model import Model

__all__ = ["build", "load", "register_plugins", "save_plan"]


def build(model: "Model", options: BuildOptions) -> dict[str, NDArray]:
    """Returns a plan's arrays. It refuses a plan that disagrees with the cpu backend."""
    trt = import_tensorrt()
    require("triton", "tensorrt", "Building a GPU engine")
    usable_device()
    start_runtime(trt)
    from pointdet.backends.tensorrt.builder import build_plan
    from pointdet.backends.tensorrt.preparation import prepare
    from pointdet.backends.tensorrt.runtime import open_plan
    from pointdet.backends.tensorrt.self_check import check_against_cpu

    graph = prepare(model.graph)
    plan = build_plan(trt, graph, options)
    runtime = open_plan(trt, plan)
    try:
        check_against_cpu(runtime, graph, model.info, options.precision)
    finally:
        runtime.close()
    return plan.to_arrays()


def load(engine: Engine) -> Runtime:
    trt = import_tensorrt()
    usable_device()
    from pointdet.backends.tensorrt.plan import SavedPlan
    from pointdet.backends.tensorrt.runtime import open_plan

    return open_plan(trt, SavedPlan.from_arrays(engine.arrays))


def save_plan(engine: Engine, path: Path) -> None:
    """Writes what `tensorrt.Runtime.deserialize_cuda_engine` takes, after `register_plugins`."""
    from pointdet.backends.tensorrt.plan import SavedPlan

    if engine.header.backend != "tensorrt":
        raise EngineError(
            f"The engine is for the {engine.header.backend} backend, so it holds no TensorRT plan. "
            "Build one with --backend tensorrt."
        )
    with atomic_path(path) as temporary:
        SavedPlan.from_arrays(engine.arrays).data.tofile(temporary)


def register_plugins() -> None:
    """Adds every installed layer to TensorRT's plugin registry. A second call does nothing."""
    from pointdet.backends.tensorrt.plugin import registered_creators

    registered_creators(import_tensorrt())
