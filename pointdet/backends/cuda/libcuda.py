"""The CUDA driver's functions, through ctypes: `cu.cuMemAlloc(size)` returns an address or raises.

pip cannot see the driver, and each release of cuda-bindings serves one major version of it and is
pinned by PyTorch. These symbols are in every driver from CUDA 12.0 on, except where one is marked.
Handles and addresses are plain integers.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint8, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any

from pointdet.errors import EngineError, LimitError, PointdetError, SetupError

OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE = 2, 3, 100
MULTIPROCESSOR_COUNT, COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 16, 75, 76
MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
MEMORYTYPE_HOST, MEMORYTYPE_DEVICE, MEMORYTYPE_UNIFIED = 1, 2, 4
CAPTURE_MODE_THREAD_LOCAL, CAPTURE_MODE_RELAXED = 1, 2
STREAM_NON_BLOCKING = 1
EVENT_DISABLE_TIMING = 2
MEMHOSTALLOC_WRITECOMBINED = 4
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
PORT_PROGRAMMATIC = TYPE_PROGRAMMATIC = 1

FORKED = (
    "A process that is forked from one that has used CUDA cannot use it: start workers with "
    "multiprocessing.get_context('spawn')."
)

Handle = Address = c_uint64


def _fields(*groups: tuple[str, Any]) -> list[tuple[str, Any]]:
    return [(name, kind) for names, kind in groups for name in names.split()]


class KernelNode(ctypes.Structure):
    _fields_ = _fields(
        ("func", Handle),
        ("gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes", c_uint),
        ("kernelParams extra kern ctx", Address),
    )


class EdgeData(ctypes.Structure):
    _fields_ = _fields(("from_port to_port type", c_uint8), ("reserved", c_uint8 * 5))


class Copy2D(ctypes.Structure):
    _fields_ = _fields(
        ("srcXInBytes srcY", c_size_t),
        ("srcMemoryType", c_int),
        ("srcHost srcDevice srcArray", Address),
        ("srcPitch dstXInBytes dstY", c_size_t),
        ("dstMemoryType", c_int),
        ("dstHost dstDevice dstArray", Address),
        ("dstPitch WidthInBytes Height", c_size_t),
    )


class Copy3D(ctypes.Structure):
    _fields_ = _fields(
        ("srcXInBytes srcY srcZ srcLOD", c_size_t),
        ("srcMemoryType", c_int),
        ("srcHost srcDevice srcArray reserved0", Address),
        ("srcPitch srcHeight dstXInBytes dstY dstZ dstLOD", c_size_t),
        ("dstMemoryType", c_int),
        ("dstHost dstDevice dstArray reserved1", Address),
        ("dstPitch dstHeight WidthInBytes Height Depth", c_size_t),
    )


@dataclass(frozen=True)
class Out:
    """A parameter that the driver fills in. The caller leaves it out, and gets its value back."""

    kind: Any


# By exported symbol. Callers leave out the version, as they would in C.
SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [Out(c_int)],
    "cuGetErrorString": [c_int, Out(c_char_p)],
    "cuDeviceGet": [Out(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [Out(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [Out(Handle), c_int],
    "cuDevicePrimaryCtxRelease_v2": [c_int],
    "cuCtxPushCurrent_v2": [Handle],
    "cuCtxPopCurrent_v2": [c_void_p],
    "cuCtxGetCurrent": [Out(Handle)],
    "cuCtxGetDevice": [Out(c_int)],
    "cuMemAlloc_v2": [Out(Address), c_size_t],
    "cuMemFree_v2": [Address],
    "cuMemHostAlloc": [Out(Address), c_size_t, c_uint],
    "cuMemFreeHost": [Address],
    "cuMemGetInfo_v2": [Out(c_size_t), Out(c_size_t)],
    "cuMemGetAddressRange_v2": [Out(Address), Out(c_size_t), Address],
    "cuPointerGetAttribute": [Out(c_int), c_int, Address],  # only for attributes that are an int
    "cuMemcpyHtoD_v2": [Address, Address, c_size_t],
    "cuMemcpyDtoH_v2": [Address, Address, c_size_t],
    "cuMemcpyAsync": [Address, Address, c_size_t, Handle],
    "cuMemcpyHtoDAsync_v2": [Address, Address, c_size_t, Handle],
    "cuMemcpyDtoHAsync_v2": [Address, Address, c_size_t, Handle],
    "cuMemcpyDtoDAsync_v2": [Address, Address, c_size_t, Handle],
    "cuMemcpy2DAsync_v2": [POINTER(Copy2D), Handle],
    "cuMemsetD8Async": [Address, c_uint8, c_size_t, Handle],
    "cuStreamCreate": [Out(Handle), c_uint],
    "cuStreamDestroy_v2": [Handle],
    "cuStreamSynchronize": [Handle],
    "cuStreamWaitEvent": [Handle, Handle, c_uint],
    "cuStreamBeginCapture_v2": [Handle, c_int],
    "cuStreamEndCapture": [Handle, Out(Handle)],
    "cuEventCreate": [Out(Handle), c_uint],
    "cuEventDestroy_v2": [Handle],
    "cuEventRecord": [Handle, Handle],
    "cuEventSynchronize": [Handle],
    "cuEventElapsedTime": [Out(c_float), Handle, Handle],
    "cuModuleLoadData": [Out(Handle), c_char_p],
    "cuModuleUnload": [Handle],
    "cuModuleGetFunction": [Out(Handle), Handle, c_char_p],
    "cuFuncSetAttribute": [Handle, c_int, c_int],
    "cuLaunchKernel": [Handle, *[c_uint] * 7, Handle, Address, Address],
    "cuGraphCreate": [Out(Handle), c_uint],
    "cuGraphDestroy": [Handle],
    "cuGraphAddKernelNode_v2": [Out(Handle), Handle, c_void_p, c_size_t, POINTER(KernelNode)],
    "cuGraphAddMemcpyNode": [Out(Handle), Handle, c_void_p, c_size_t, POINTER(Copy3D), Handle],
    # From CUDA 12.3 on.
    "cuGraphAddDependencies_v2": [Handle, c_void_p, c_void_p, POINTER(EdgeData), c_size_t],
    "cuGraphInstantiateWithFlags": [Out(Handle), Handle, c_uint64],
    "cuGraphExecDestroy": [Handle],
    "cuGraphLaunch": [Handle, Handle],
}
_SYMBOLS = {symbol.partition("_")[0]: symbol for symbol in SIGNATURES}


@cache
def library() -> ctypes.CDLL:
    """Loads the driver's library. It raises an OSError where there is none."""
    return ctypes.CDLL("libcuda.so.1")


class Driver:
    """Looks a function up when it is first used, so an older driver may lack the others."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _SYMBOLS:
            raise AttributeError(name)
        function = _bound(_SYMBOLS[name])
        setattr(self, name, function)
        return function


cu = Driver()


def _bound(symbol: str) -> Callable[..., Any]:
    function, signature = library()[symbol], SIGNATURES[symbol]
    function.argtypes = [POINTER(p.kind) if isinstance(p, Out) else p for p in signature]
    outputs = [(place, p.kind) for place, p in enumerate(signature) if isinstance(p, Out)]

    def call(*arguments: Any) -> None:
        if status := function(*arguments):
            raise error_for(status)

    def call_for_values(*arguments: Any) -> Any:
        given = list(arguments)
        for place, kind in outputs:
            given.insert(place, kind())
        call(*given)
        values = tuple(given[place].value for place, _ in outputs)
        return values if len(values) > 1 else values[0]

    return call_for_values if outputs else call


def error_for(status: int) -> PointdetError:
    if status == OUT_OF_MEMORY:
        return LimitError(
            "The GPU is out of memory. Free some (see `nvidia-smi`), or crop the cloud."
        )
    if status == NOT_INITIALIZED:
        return SetupError(f"CUDA does not start in this process. {FORKED}")
    name, reason = c_char_p(), c_char_p()  # Both stay null for a status that the driver lacks.
    library().cuGetErrorName(status, ctypes.byref(name))
    library().cuGetErrorString(status, ctypes.byref(reason))
    told = (name.value or b"error %d" % status) + b": " + (reason.value or b"unknown")
    return EngineError(f"CUDA failed with {told.decode()}. Run `pointdet doctor`.")


def handles(values: list[int]) -> ctypes.Array:
    return (Handle * len(values))(*values)
