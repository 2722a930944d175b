"""Finds the GPU, or says why it cannot be used."""

import ctypes
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pointdet.backends.cuda import libcuda
from pointdet.backends.cuda.libcuda import FORKED, cu
from pointdet.errors import SetupError

MIN_ARCH = 75
OLDEST_DRIVER = 12020  # r535
_DEVICE_FILES, _CARDS = Path("/dev"), Path("/sys/bus/pci/devices")
_HIDING = ("", "-1", "none", "nodevfiles")  # values of CUDA_VISIBLE_DEVICES that ask for no GPU
_OR_CPU = "Or run the model, not an engine built for a GPU, with --backend cpu."


@dataclass(frozen=True)
class Device:
    name: str
    arch: int
    cuda_version: int  # the driver's: 13000 for CUDA 13.0
    multiprocessors: int
    shared_memory: int = 0  # bytes that one block may ask for

    @property
    def cuda_release(self) -> str:
        return release_of(self.cuda_version)


def release_of(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"


def _gpus_hidden() -> bool:
    """Returns whether CUDA_VISIBLE_DEVICES asks for no GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip().lower() in _HIDING


def visible_gpus() -> list[str]:
    """Returns the name of each usable GPU, as CUDA_VISIBLE_DEVICES takes it."""
    if find_device() is None:
        return []
    count = ctypes.c_int()
    libcuda.library().cuDeviceGetCount(ctypes.byref(count))
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[: count.value] if named else [str(n) for n in range(count.value)]


@cache
def find_device() -> Device | None:
    """Returns the first visible GPU, or None if there is none. It raises if the driver fails."""
    if _gpus_hidden():
        return None
    try:
        status = libcuda.library().cuInit(0)
        problem = f"its driver fails to start (CUDA error {status}). Check `nvidia-smi`"
    except OSError:
        status, problem = None, "libcuda.so.1 cannot be loaded. Install NVIDIA's driver"
    if status == 0:
        return _describe()
    if status == libcuda.NOT_INITIALIZED:
        problem = f"CUDA does not start in this process. {FORKED} Otherwise check `nvidia-smi`"
    if status == libcuda.NO_DEVICE:  # also what a kernel module that is not loaded looks like
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f" and CUDA_VISIBLE_DEVICES, which is {visible!r}"
        problem = f"CUDA sees none. Check `nvidia-smi`{hint}"
    if _has_hardware():
        raise SetupError(f"This machine has an NVIDIA GPU, but {problem}. {_OR_CPU}")
    return None


def _has_hardware() -> bool:
    """Returns whether this process should have an NVIDIA GPU.

    A card with a working driver but no device file was kept from this container on purpose.
    """
    if any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return True
    return any(
        (card / "vendor").read_text().strip() == "0x10de"
        and (card / "class").read_text().startswith("0x03")
        and (card / "driver").resolve().name in ("driver", "nouveau")
        for card in _CARDS.glob("*")
    )


def _describe() -> Device:
    gpu, name = cu.cuDeviceGet(0), ctypes.create_string_buffer(256)
    cu.cuDeviceGetName(name, len(name), gpu)
    major = cu.cuDeviceGetAttribute(libcuda.COMPUTE_CAPABILITY_MAJOR, gpu)
    minor = cu.cuDeviceGetAttribute(libcuda.COMPUTE_CAPABILITY_MINOR, gpu)
    multiprocessors = cu.cuDeviceGetAttribute(libcuda.MULTIPROCESSOR_COUNT, gpu)
    shared = cu.cuDeviceGetAttribute(libcuda.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu)
    arch, version = major * 10 + minor, cu.cuDriverGetVersion()
    return Device(name.value.decode(), arch, version, multiprocessors, shared)


def usable_device() -> Device:
    """Returns the first visible GPU, or raises a SetupError that says why it cannot be used."""
    if (device := find_device()) is None:
        raise SetupError(
            "No NVIDIA GPU is visible. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. "
            f"{_OR_CPU} To build an engine for another machine, give --arch."
        )
    if device.arch < MIN_ARCH:
        raise SetupError(
            f"The {device.name} is sm_{device.arch}; pointdet needs sm_{MIN_ARCH} or newer. "
            f"Use a newer GPU. {_OR_CPU}"
        )
    if device.cuda_version < OLDEST_DRIVER:
        raise SetupError(
            f"The driver supports CUDA {device.cuda_release}; pointdet needs 12.2, which came with "
            f"r535 and JetPack 6. Update the driver. {_OR_CPU}"
        )
    return device
