"""Engines kept on disk, under a digest of all that they were built from."""

import hashlib
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import distributions, entry_points
from importlib.util import find_spec
from pathlib import Path

import pointdet
from pointdet.backends import BuildOptions
from pointdet.backends.building import build_engine
from pointdet.backends.cuda.device import usable_device
from pointdet.backends.engine import Engine, load_engine
from pointdet.errors import EngineError, LimitError, WeightsError
from pointdet.graph.registry import GROUP
from pointdet.host.files import cache_folder
from pointdet.model import build_model
from pointdet.model.config import ModelConfig

CACHED_ENGINES = 32
ABANDONED_SECONDS = 3600
# The parts of pointdet that turn a YAML file and weights into an engine, with all that they import.
BUILDING_PARTS = (
    "backends frames graph layers model passes plugins weights "
    "__init__.py boxes device_functions.py errors.py host scenes settings.py specs.py"
)


def cached_engine(config: ModelConfig, options: BuildOptions) -> Engine:
    """Returns the engine that was built earlier from the very same inputs, or builds one."""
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
    """Removes the least recently used engines, and partial files left by killed processes."""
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
    """Yields the code that builds engines: ours, and that of each package that provides layers."""
    places = [Path(pointdet.__file__).with_name(part) for part in BUILDING_PARTS.split()]
    packages = {entry.module.partition(".")[0] for entry in entry_points(group=GROUP)}
    for spec in filter(None, map(find_spec, sorted(packages - {"pointdet"}))):
        places += map(Path, spec.submodule_search_locations or filter(None, [spec.origin]))
    for place in places:
        if place.is_file():
            yield place
        for root, _, names in sorted(os.walk(place, followlinks=True)):
            yield from (Path(root, name) for name in sorted(names) if name.endswith(".py"))
