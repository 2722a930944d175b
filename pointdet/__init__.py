"""3D object detection on lidar. Start with `Detector`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointdet.boxes import Boxes
    from pointdet.detector import Detector
    from pointdet.errors import PointdetError
    from pointdet.live import LiveDetector

__all__ = ["Boxes", "Detector", "LiveDetector", "PointdetError"]
__version__ = "0.2.0"

# ONNX Runtime reports to Microsoft unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_MODULES = {
    "Boxes": "boxes",
    "Detector": "detector",
    "LiveDetector": "live",
    "PointdetError": "errors",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `pointdet --help` does not wait for NumPy.
    if name not in _MODULES:
        raise AttributeError(f"module 'pointdet' has no attribute {name!r}")
    return getattr(import_module(f"pointdet.{_MODULES[name]}"), name)
