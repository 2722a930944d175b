"""Checks this machine's set-up, and says how to fix what is wrong."""

import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, requires, version
from importlib.util import find_spec
from typing import Literal

from packaging.requirements import Requirement

import pointdet
from pointdet.backends.tensorrt.library import extra_for_driver
from pointdet.errors import PointdetError, install_command
from pointdet.host.processes import failure_of

State = Literal["ok", "absent", "broken"]
Result = tuple[State, str]

# What each extra is for, and the modules that it brings.
EXTRAS = {
    "cuda": ("building GPU engines", ["triton"]),
    "tensorrt": ("the tensorrt backend", ["tensorrt"]),
    "formats": (
        "bags, MCAP, LAS and packet captures",
        [
            *("dpkt", "laspy", "lazrs", "lz4.frame", "mcap.reader", "mcap.writer"),
            *("rosbags.rosbag1.reader", "rosbags.typesys", "velodyne_decoder", "zstandard"),
        ],
    ),
    "viewer": ("the 3D window", ["open3d"]),
    "video": ("writing MP4 files", ["av"]),
    "parquet": ("writing Parquet files", ["pyarrow.dataset", "pyarrow.parquet"]),
    "plot": ("precision-recall plots", ["matplotlib.figure"]),
    "ray": ("running on a cluster", ["ray"]),
    "ros": ("the ROS 2 node", ["cyclonedds.core", "rosbags.typesys"]),
}
# A model that needs no weights and compiles in a few seconds.
_TRIAL_LAYER = {
    "type": "voxel_generator",
    "point_cloud_range": [0, 0, 0, 1, 1, 1],
    "voxel_size": [0.1, 0.1, 0.1],
    "point_feature_num": 4,
    "max_point_num_per_voxel": 4,
    "max_voxel_num": 1000,
}


@dataclass(frozen=True)
class Finding:
    subject: str
    state: State
    detail: str

    def __str__(self) -> str:
        return f"{self.state:6}  {self.subject:14}  {self.detail}"


def examine() -> Iterator[Finding]:
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield Finding("pointdet", "ok", f"{pointdet.__version__} on {system}")
    gpu = _checked("GPU", _gpu)
    yield gpu
    with ThreadPoolExecutor(4) as pool:
        yield from pool.map(lambda name: _checked(f"extra {name}", partial(_extra, name)), EXTRAS)
    yield _checked("lidar odometry", _odometry)
    yield _checked("layer plugins", _plugins)
    yield _checked("cache", _cache)
    if gpu.state == "ok":
        yield _checked("GPU trial", _trial)


def _checked(subject: str, check: Callable[[], Result]) -> Finding:
    try:
        return Finding(subject, *check())
    except PointdetError as error:
        return Finding(subject, "broken", str(error))
    except Exception as error:  # A damaged package can raise anything; the other checks go on.
        advice = "Reinstall pointdet and the package at fault."
        return Finding(subject, "broken", f"{type(error).__name__}: {error}. {advice}")


def _gpu() -> Result:
    from pointdet.backends.cuda.device import MIN_ARCH, find_device, usable_device

    if find_device() is None:
        return "absent", (
            f"Models will run on the CPU. For an NVIDIA GPU (sm_{MIN_ARCH} or newer), check "
            "`nvidia-smi` and CUDA_VISIBLE_DEVICES; start a container with `--gpus all`."
        )
    device = usable_device()
    return "ok", f"{device.name}, sm_{device.arch}; the driver supports CUDA {device.cuda_release}"


def _extra(name: str) -> Result:
    purpose, modules = EXTRAS[name]
    name = extra_for_driver() if name == "tensorrt" else name
    install = f"Run: {install_command(name)}"
    if missing := [module for module in modules if not _is_installed(module)]:
        return "absent", f"No {', '.join(missing)}, for {purpose}. {install}"
    versions = []
    for wanted in map(Requirement, requires("pointdet") or ()):
        marker = wanted.marker if "extra" in str(wanted.marker) else None
        if wanted.name != "pointdet" and marker and marker.evaluate({"extra": name}):
            try:
                versions.append(f"{wanted.name} {version(wanted.name)}")
            except PackageNotFoundError:  # The module comes from a package of another name.
                continue
            if not wanted.specifier.contains(version(wanted.name), prereleases=True):
                return "broken", f"Found {versions[-1]}; expected {wanted.specifier}. {install}"
    if problem := failure_of(f"import {', '.join(modules)}"):
        return "broken", f"Installed, but importing it fails ({problem}). {install}"
    return "ok", f"For {purpose}: {', '.join(versions or modules)}"


def _is_installed(module: str) -> bool:
    """Returns whether a module's package exists. Importing a damaged one could kill the process."""
    return find_spec(module.partition(".")[0]) is not None


def _odometry() -> Result:
    from pointdet.sensor.odometry import HOW_TO_INSTALL

    if not _is_installed("kiss_icp"):
        return "absent", f"It is unavailable. {HOW_TO_INSTALL}"
    if problem := failure_of("import kiss_icp.registration"):
        return "broken", f"Importing KISS-ICP fails ({problem}). Reinstall kiss-icp."
    return "ok", f"For recordings without poses: kiss-icp {version('kiss-icp')}"


def _plugins() -> Result:
    from pointdet.graph.registry import layer_types

    types = layer_types()
    others = [name for name, layer in types.items() if layer.__module__.split(".")[0] != "pointdet"]
    return "ok", f"{len(types)} layer types; from other packages: {', '.join(others) or 'none'}"


def _cache() -> Result:
    from pointdet.backends.engine_cache import cache_folder

    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        advice = "Set POINTDET_CACHE to a writable folder."
        return "broken", f"Cannot write to {folder}: {error.strerror}. {advice}"
    if os.name == "posix" and folder.stat().st_mode & 0o002:
        advice = "Set POINTDET_CACHE to a folder of your own, or run chmod o-w on it."
        return "broken", f"Any user can write to {folder}, and engines hold code. {advice}"
    sizes = [path.stat().st_size for path in folder.glob("*.engine")]
    return "ok", f"{folder}: {len(sizes)} engines, {sum(sizes) / 1e6:.0f} MB"


def _trial() -> Result:
    import numpy as np

    from pointdet.backends.building import build_engine, build_options
    from pointdet.checks.verification import compare
    from pointdet.detector import Detector
    from pointdet.model import build_model
    from pointdet.model.config import ModelConfig

    if not _is_installed("triton"):
        return "absent", "It needs the cuda extra. Try a saved engine with `pointdet verify`."
    model = build_model(ModelConfig.checked({"layers": [_TRIAL_LAYER]}, "the trial model"))
    points = np.random.default_rng(0).random((2000, 4), np.float32)
    with Detector.from_engine(build_engine(model, build_options("cuda"))) as detector:
        verdict = compare(detector, model, [("trial", points)])
    if not verdict.agrees:
        return "broken", "The GPU's voxels differ from the CPU's. Update the driver."
    return "ok", "A voxel generator compiled, ran and agreed with the CPU"
