"""Imports TensorRT and listens to its log. The other modules take the library as `trt`."""

import ctypes
import logging
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any

from pointdet.backends.cuda.device import find_device
from pointdet.errors import EngineError, SetupError, require

OLDEST = (10, 16)
FILE_START = rb"[a-z]trt"  # of a plan or a timing cache

_log = logging.getLogger("pointdet.tensorrt")
_errors: deque[str] = deque(maxlen=3)


def extra_for_driver() -> str:
    """Returns the pip extra whose TensorRT suits the driver. The plain one is for CUDA 13."""
    with suppress(SetupError):
        if (device := find_device()) and device.cuda_version < 13000:
            return "tensorrt-cu12"
    return "tensorrt"


def import_tensorrt() -> Any:
    trt = require("tensorrt", extra_for_driver(), "The tensorrt backend")
    check_version(trt.__version__)
    return trt


def check_version(version: str) -> None:
    if tuple(map(int, version.split(".")[:2])) < OLDEST:
        raise SetupError(
            f"TensorRT is version {version}; pointdet needs {OLDEST[0]}.{OLDEST[1]} or later. "
            "Upgrade it, or use --backend cuda."
        )


@cache
def logger(trt: Any) -> Any:
    """Returns a logger that keeps errors for `succeeded`. TensorRT needs it to stay alive."""

    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                _errors.append(message)
            _log.log(logging.INFO if int(severity) <= int(warning) else logging.DEBUG, message)

    warning = trt.ILogger.Severity.WARNING
    return Logger()


def start_runtime(trt: Any) -> Any:
    """Starts TensorRT. If CUDA fails, it may return an object that crashes when used or freed."""
    _errors.clear()
    try:
        runtime = trt.Runtime(logger(trt))
    except TypeError:  # pybind11's word for a null pointer
        runtime = None
    if runtime is None or _errors:
        never_free(runtime)
        raise SetupError(
            f"TensorRT cannot start ({' '.join(_errors)}). Install the build for the CUDA version "
            "that `nvidia-smi` shows (tensorrt-cu12 or tensorrt-cu13), or use --backend cuda."
        )
    return runtime


def never_free(thing: Any) -> None:
    """Keeps an object from ever being freed, even when Python exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def succeeded(result: Any, action: str, advice: str = "Use --backend cuda.") -> Any:
    """Returns a call's result. If that is None or False, raises with the reason in the log."""
    if result is None or result is False:
        reason = " ".join(_errors) or "it gave no reason"
        _errors.clear()
        raise EngineError(f"TensorRT could not {action} ({reason}). {advice}")
    return result


def data_type(trt: Any, dtype: str) -> Any:
    return getattr(trt, dtype)  # TensorRT's names for these types are NumPy's
