"""From a model to an engine, directly or through the cache."""

import hashlib
import os
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import distributions, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

import pointdet
from pointdet.backends import BuildOptions, backend_module
from pointdet.backends.cuda.device import find_device, usable_device
from pointdet.backends.tensorrt.library import import_tensorrt
from pointdet.engine import Engine, Header, load_engine
from pointdet.errors import ConfigError, EngineError, LimitError, WeightsError
from pointdet.graph.config import ModelConfig
from pointdet.graph.registry import GROUP
from pointdet.model import Model, build_model

CACHED_ENGINES = 32
ABANDONED_SECONDS = 3600


def build_options(
    backend: str = "auto", precision: str | None = None, arch: str | None = None, **tensorrt: Any
) -> BuildOptions:
    """Settles what `auto` and the defaults mean on this machine."""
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
        return replace(options, arch=usable_device().arch)
    if not (number := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)a?", arch.lower())):
        raise ConfigError(f"The architecture is {arch!r}; expected a name such as sm_90.")
    return replace(options, arch=int(number[1] + number[2]))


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
        },
        "the engine",
    )
    return Engine(header, backend_module(options.backend).build(model, options))


def cache_folder() -> Path:
    return Path(os.environ.get("POINTDET_CACHE") or user_cache_path("pointdet"))


def cached_engine(config: ModelConfig, options: BuildOptions) -> Engine:
    """An engine built earlier from the very same inputs, or a new one."""
    key = _cache_key(config, options)
    path = cache_folder() / f"{key}.engine"
    with suppress(EngineError, LimitError):
        engine = load_engine(path)
        with suppress(OSError):
            os.utime(path)
        return replace(
            engine, header=engine.header.model_copy(update={"thresholds": config.thresholds})
        )
    engine = build_engine(build_model(config), options)
    if _cache_key(config, options) != key:  # Training has saved new weights meanwhile, say.
        return engine
    try:
        engine.save(path)
        _evict(path.parent)
    except OSError as error:
        message = f"The engine is not cached ({error}). Set POINTDET_CACHE to a writable folder."
        warnings.warn(message, stacklevel=2)
    return engine


def _evict(folder: Path) -> None:
    """Removes the least recently used engines, and what killed processes left half written."""
    name = "[0-9a-f]" * 64 + ".engine"
    with suppress(OSError):  # Another process is doing the same.
        for path in sorted(folder.glob(name), key=os.path.getmtime)[:-CACHED_ENGINES]:
            path.unlink()
        for path in folder.glob(f".*.{name}"):
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                path.unlink()


def _cache_key(config: ModelConfig, options: BuildOptions) -> str:
    compilers = ["triton"]
    if options.backend == "tensorrt":
        compilers += ["tensorrt", "tensorrt-cu12", "tensorrt-cu13"]
    versions = [package.version for name in compilers for package in distributions(name=name)]
    device = usable_device().name if options.backend == "tensorrt" else None
    settings = config.model_dump_json(exclude={"score_threshold", "weights"})
    digest = hashlib.sha256(repr((settings, options, versions, device)).encode())
    for path in [*map(Path, config.weights), *_source_files()]:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise WeightsError(f"Cannot read {path}: {error.strerror}.") from None
    return digest.hexdigest()


def _source_files() -> Iterator[Path]:
    """The code of pointdet and of every package that provides layers."""
    packages = {entry.module.partition(".")[0] for entry in entry_points(group=GROUP)}
    for package in sorted(packages | {"pointdet"}):
        spec = find_spec(package)
        if spec and spec.origin and not spec.submodule_search_locations:
            yield Path(spec.origin)
        for folder in (spec and spec.submodule_search_locations) or ():
            for root, _, names in sorted(os.walk(folder, followlinks=True)):
                yield from (Path(root, name) for name in sorted(names) if name.endswith(".py"))
