"""Builds an engine from a model."""

import re
from dataclasses import replace
from typing import Any

import pointdet
from pointdet.backends import BuildOptions, backend_module
from pointdet.backends.cuda.device import find_device, usable_device
from pointdet.backends.engine import Engine, Header
from pointdet.backends.tensorrt.library import import_tensorrt
from pointdet.errors import ConfigError
from pointdet.model import Model
from pointdet.model.fingerprint import SCHEME, fingerprint


def build_options(
    backend: str = "auto", precision: str | None = None, arch: str | None = None, **tensorrt: Any
) -> BuildOptions:
    """Returns the options for a build, with `auto` and the defaults resolved for this machine."""
    if backend == "auto":
        backend = "cuda" if arch or find_device() else "cpu"
    backend_module(backend)
    allowed = ("fp32",) if backend == "cpu" else ("fp16", "fp32")
    if precision not in (None, *allowed):
        raise ConfigError(
            f"The precision is {precision!r}; the {backend} backend has {' and '.join(allowed)}."
        )
    if arch and backend != "cuda":
        raise ConfigError(f"--arch is for the cuda backend, not {backend}. Leave it out.")
    if backend != "tensorrt" and (given := [k for k, v in tensorrt.items() if v is not None]):
        raise ConfigError(f"{', '.join(given)}: only for the tensorrt backend, not {backend}.")
    options = BuildOptions(
        backend, "fp16" if (precision or allowed[0]) == "fp16" else "fp32", **tensorrt
    )
    if backend == "cpu":
        return options
    if backend == "tensorrt":
        import_tensorrt()
    if arch is None:
        device = usable_device()
        return replace(options, arch=device.arch, multiprocessors=device.multiprocessors)
    if not (number := re.fullmatch(r"(sm_?|compute_)?(\d{1,2})\.?(\d)a?", arch.lower())):
        raise ConfigError(f"The architecture is {arch!r}; expected a name such as sm_90.")
    return replace(options, arch=int(number[2] + number[3]), ptx=number[1] == "compute_")


def build_engine(model: Model, options: BuildOptions) -> Engine:
    graph = model.graph
    header = Header.checked(
        {
            "backend": options.backend,
            "precision": options.precision,
            "info": model.info,
            "thresholds": model.config.thresholds,
            "outputs": {name: graph.specs[tensor] for name, tensor in graph.outputs.items()},
            "config": model.config.model_dump(mode="json", exclude={"weights"}),
            "built_by": pointdet.__version__,
            "earlier_fingerprints": [fingerprint(model.config, graph, n) for n in range(1, SCHEME)],
        },
        "the engine",
    )
    return Engine(header, backend_module(options.backend).build(model, options))
