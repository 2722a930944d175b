"""A detector whose model is a Python function, to test and to time all that surrounds it."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from pointdet import Boxes, Detector
from pointdet.backends.engine import Header
from pointdet.backends.loaded_engine import LoadedEngine
from pointdet.specs import ModelInfo


class StubDetector(Detector):
    def __init__(
        self, info: ModelInfo, detect: Callable[[np.ndarray], Boxes], **header: Any
    ) -> None:
        """`detect` gets each cloud that the model would. `header` has fields of an engine's."""
        header = {"backend": "cpu", "precision": "fp32", "built_by": "", "config": {}} | header
        header.setdefault("thresholds", dict.fromkeys(info.classes, 0.1))

        def start(points: np.ndarray, thresholds: np.ndarray) -> Callable[[], dict]:
            outputs = _as_outputs(detect(points))
            return lambda: outputs

        runtime: Any = SimpleNamespace(start=start, close=lambda: None)
        self._open(LoadedEngine(Header(info=info, outputs={}, **header), runtime), None, None)


def _as_outputs(boxes: Boxes) -> dict[str, Any]:
    columns = [boxes.centers, boxes.sizes, boxes.yaws, boxes.scores, boxes.class_ids]
    if boxes.velocities is not None:
        columns.append(boxes.velocities)
    rows = np.column_stack(columns).astype(np.float32)
    return {"boxes": rows, "dropped_point_num": boxes.dropped_points}
