"""Average precision by the rules of KITTI's object benchmark."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointdet.evaluation.frames import Coverage, load_frames
from pointdet.evaluation.precision import CLASSES, Curves, precision_curves

__all__ = ["Coverage", "Curves", "Evaluation", "evaluate"]


@dataclass(frozen=True)
class Evaluation:
    curves: list[Curves]
    coverage: Coverage
    other_classes: dict[str, int]  # detections that the benchmark does not score, by name

    def as_dict(self) -> dict[str, Any]:
        """AP for easy, moderate and hard under keys such as `Car_3d` and `Car_bev_loose_r11`."""
        figures: dict[str, Any] = {}
        for curves in self.curves:
            key = f"{curves.label}_{curves.metric}{'_loose' if curves.loose else ''}"
            figures[key] = curves.ap40.round(4).tolist()
            figures[f"{key}_r11"] = curves.ap11.round(4).tolist()
        figures["objects"] = {curves.label: list(curves.objects) for curves in self.curves}
        figures["frames"] = vars(self.coverage)
        figures["other_classes"] = self.other_classes
        return figures


def evaluate(
    results: Path | str,
    labels: Path | str,
    calib: Path | str | None = None,
    split: Path | str | None = None,
) -> Evaluation:
    """Score a JSON Lines file, or a folder of KITTI result files, against a folder of labels.

    JSON Lines need `calib`, which defaults to the folder `calib` beside `labels`. `split` is a
    file of frame ids: those frames are scored, with or without results.
    """
    truth, found, coverage = load_frames(
        Path(results), Path(labels), Path(calib) if calib else None, Path(split) if split else None
    )
    names = Counter(name for objects in found for name in objects.names)
    others = {name: n for name, n in names.most_common() if name.capitalize() not in CLASSES}
    return Evaluation(precision_curves(truth, found), coverage, others)
