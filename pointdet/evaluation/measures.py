"""Average precision, the best threshold and nuScenes' errors, from one class's detections."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.evaluation.kitti_rules import RECALL_POINTS
from pointdet.evaluation.names import class_key

# nuScenes' settings: a curve has 101 points, and what lies under a tenth on either axis is noise.
DISTANCES = (0.5, 1.0, 2.0, 4.0)
ERRORS = ("translation", "scale", "orientation", "velocity")
_RECALLS = np.linspace(0, 1, 101)
_FIRST_RECALL, _MIN_PRECISION = 11, 0.1
_HALF_TURN = {"barrier"}  # looks the same from both ends
_NOT_MEASURED = {"traffic_cone": ("orientation", "velocity"), "barrier": ("velocity",)}


class BestThreshold(NamedTuple):
    threshold: float  # the lowest score kept
    f1: float
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class Ranking:
    """Detections by falling score, each marked as a hit or not."""

    scores: NDArray[np.float32]  # (D,) falling
    hits: NDArray[np.bool_]  # (D,)
    objects: int  # labels, of which there is at least one

    def envelope(self) -> NDArray[np.float64]:
        """Returns (41,) the best precision at a recall of at least 0, 1/40, ..., 1."""
        kept, hits = self._at_thresholds()
        best = np.append(np.maximum.accumulate((hits / kept)[::-1])[::-1], 0)
        needed = np.arange(RECALL_POINTS) * self.objects
        return best[np.searchsorted(hits * (RECALL_POINTS - 1), needed)]

    def ap40(self) -> float:
        return 100 * float(self.envelope()[1:].mean())

    def best_threshold(self) -> BestThreshold | None:
        if not self.hits.any():
            return None
        kept, hits = self._at_thresholds()
        f1 = 2 * hits / (kept + self.objects)
        best = f1.argmax()
        shares = f1[best], hits[best] / kept[best], hits[best] / self.objects
        return BestThreshold(float(self.scores[kept[best] - 1]), *map(float, shares))

    def sampled_precision(self) -> NDArray[np.float64]:
        """Returns (101,) the precision at recall 0, 0.01, ..., 1, as nuScenes samples it."""
        return self._sampled(np.cumsum(self.hits) / np.arange(1, len(self.hits) + 1))

    def nuscenes_ap(self) -> float:
        above = (self.sampled_precision()[_FIRST_RECALL:] - _MIN_PRECISION).clip(0)
        return 100 * float(above.mean()) / (1 - _MIN_PRECISION)

    def nuscenes_error(self, errors: NDArray[np.floating]) -> float:
        """Returns the hits' running mean error, averaged over the recalls reached.

        `errors` has a value for each hit, or NaN. With too few hits the result is 1.
        """
        scores = self._sampled(self.scores)
        scores = scores[_FIRST_RECALL : np.flatnonzero(scores).max(initial=0) + 1]
        if not len(scores) or np.isnan(errors).all():
            return 1.0
        means = np.nancumsum(errors, dtype=np.float64) / np.cumsum(~np.isnan(errors)).clip(1)
        return float(np.interp(scores, self.scores[self.hits][::-1], means[::-1]).mean())

    def _sampled(self, values: NDArray[np.floating]) -> NDArray[np.float64]:
        if not self.hits.any():
            return np.zeros_like(_RECALLS)
        return np.interp(_RECALLS, np.cumsum(self.hits) / self.objects, values, right=0)

    def _at_thresholds(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Counts the detections kept, and the hits among them, at each distinct score."""
        last = np.flatnonzero(np.diff(self.scores, append=-np.inf))
        return last + 1, np.cumsum(self.hits, dtype=np.intp)[last]


def pair_errors(label: str, truth: Boxes, found: Boxes) -> dict[str, NDArray[np.floating]]:
    """Returns each detection's `ERRORS` against its partner: metres, 1 - IoU, radians and m/s."""
    key = class_key(label)
    shared = np.minimum(truth.sizes, found.sizes).prod(axis=1)
    union = truth.sizes.prod(axis=1) + found.sizes.prod(axis=1) - shared
    period = np.pi if key in _HALF_TURN else 2 * np.pi
    errors = {
        "translation": np.linalg.norm((truth.centers - found.centers)[:, :2], axis=1),
        "scale": 1 - shared / union.clip(1e-30),
        "orientation": np.abs((truth.yaws - found.yaws + period / 2) % period - period / 2),
        "velocity": np.full(len(truth), np.nan, np.float32),
    }
    if truth.velocities is not None and found.velocities is not None:
        errors["velocity"] = np.linalg.norm(truth.velocities - found.velocities, axis=1)
    return {name: errors[name] for name in errors if name not in _NOT_MEASURED.get(key, ())}
