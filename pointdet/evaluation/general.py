"""The general rules, for any classes: AP at an IoU, and by the distance between centres."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.errors import ConfigError, InputError, suggestion
from pointdet.evaluation.frames import Coverage, FramePair
from pointdet.evaluation.kitti_rules import RECALL_POINTS
from pointdet.evaluation.matching import MATCH_DISTANCE, UNMATCHED, Matcher, falling_order
from pointdet.evaluation.mistakes import Mistakes
from pointdet.evaluation.names import class_key

# nuScenes' settings: a curve has 101 points, and what lies under a tenth on either axis is noise.
DISTANCES = (0.5, 1.0, 2.0, 4.0)
ERRORS = ("translation", "scale", "orientation", "velocity")
_RECALLS = np.linspace(0, 1, 101)
_FIRST_RECALL, _MIN_PRECISION = 11, 0.1
_HALF_TURN = {"barrier"}  # looks the same from both ends
_NOT_MEASURED = {"traffic_cone": ("orientation", "velocity"), "barrier": ("velocity",)}
METRICS = ("3d", "bev", "center")
RANGES = (30.0, 50.0)  # metres at which the breakdown is cut, as in Waymo's benchmark
VEHICLE_LENGTH = 3.0  # KITTI and Waymo ask an IoU of 0.7 of vehicles, and of 0.5 of the rest
_USUAL_IOUS = (0.5, 0.7)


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


@dataclass(frozen=True, eq=False)
class Scores:
    """One class's ranked detections in a band of range, under "3d", "bev" and each distance."""

    objects: int
    rankings: dict[str | float, Ranking]

    def ap(self, metric: str) -> float:
        if metric == "center":
            return float(np.mean([self.rankings[metres].nuscenes_ap() for metres in DISTANCES]))
        return self.rankings[metric].ap40()

    def as_dict(self) -> dict[str, Any]:
        figures = {m: round(self.ap(m), 4) if self.objects else None for m in METRICS}
        return {"objects": self.objects, **figures}


@dataclass(frozen=True, eq=False)
class ClassScores:
    """All of one class's figures."""

    label: str
    min_iou: float
    detections: int
    overall: Scores
    by_range: dict[str, Scores]  # under names such as "30-50" and "50+"
    errors: dict[str, float]
    best: BestThreshold | None  # at the 3D IoU; None where nothing was found


@dataclass(frozen=True)
class GeneralEvaluation:
    """The figures by the general rules."""

    classes: list[ClassScores]
    coverage: Coverage
    other_classes: dict[str, int]  # detections of classes that have no label, by name
    mistakes: Mistakes

    def mean(self, metric: str) -> float:
        return float(np.mean([scores.overall.ap(metric) for scores in self.classes]))

    def as_dict(self) -> dict[str, Any]:
        """Returns AP from 0 to 100 under keys such as `Car_3d`, `Car_bev` and `Car_center`."""
        figures: dict[str, Any] = {}
        for scores in self.classes:
            overall = scores.overall
            own: dict[str, Any] = {metric: round(overall.ap(metric), 4) for metric in METRICS}
            for metres in DISTANCES:
                own[f"center_{metres:g}m"] = round(overall.rankings[metres].nuscenes_ap(), 4)
            own["errors"] = _rounded(scores.errors)
            own["best_f1"] = _rounded(scores.best._asdict()) if scores.best else None
            own["by_range"] = {name: part.as_dict() for name, part in scores.by_range.items()}
            figures |= {f"{scores.label}_{key}": value for key, value in own.items()}
        figures["mean"] = {metric: round(self.mean(metric), 4) for metric in METRICS}
        figures["iou"] = {scores.label: scores.min_iou for scores in self.classes}
        figures["objects"] = {scores.label: scores.overall.objects for scores in self.classes}
        figures["mistakes"] = self.mistakes.as_dict()
        return figures | {"frames": vars(self.coverage), "other_classes": self.other_classes}


class GeneralScorer:
    """Matches batches of frames, and keeps of each box only what the figures need.

    `iou` is by class, with "" for every other class. A class's default IoU depends on all of its
    labels, so each batch is matched at both of the usual values.
    """

    def __init__(self, iou: Mapping[str, float], ranges: Sequence[float]) -> None:
        self._edges = [0.0, *ranges, np.inf]
        if not all(low < high for low, high in pairwise(self._edges)):
            raise ConfigError(
                f"--ranges must rise from above 0, as in 30,50; found {list(ranges)}."
            )
        if wrong := [value for value in iou.values() if not 0 < value <= 1]:
            raise ConfigError(f"--iou must be above 0 and at most 1, not {wrong[0]:g}.")
        self._stated_ious, self._has_velocities = iou, False
        self._labelled: dict[str, str] = {}  # each class's first spelling, by its key
        self._detected: dict[str, str] = {}
        # By class and by column, an array from each batch.
        self._columns: dict[str, dict[Any, list[NDArray]]] = defaultdict(lambda: defaultdict(list))

    def _min_iou(self, name: str, usual: float) -> float:
        by_key = {class_key(name): value for name, value in self._stated_ious.items()}
        return by_key.get(class_key(name), by_key.get("", usual))

    def _bands(self, centers: NDArray) -> NDArray[np.unsignedinteger]:
        """Returns the index of the band of range that each centre lies in."""
        bands = np.searchsorted(self._edges[1:], np.hypot(centers[:, 0], centers[:, 1]), "right")
        return bands.astype(np.min_scalar_type(len(self._edges)))

    def add(self, batch: Sequence[FramePair]) -> None:
        matcher = Matcher([p.truth for p in batch], [p.found for p in batch], max(DISTANCES))
        labels, found = matcher.truth, matcher.found
        partners: dict[Any, NDArray[np.intp]] = {m: matcher.by_distance(m) for m in DISTANCES}
        for usual in _USUAL_IOUS:
            floors = [self._min_iou(name, usual) for name in found.classes]
            partners |= {(m, usual): matcher.by_overlap(m, floors) for m in ("3d", "bev")}
        self._has_velocities |= labels.velocities is not None and found.velocities is not None
        label_bands, own_bands = self._bands(labels.centers), self._bands(found.centers)
        for class_id, name in enumerate(labels.classes):
            own, rows = labels.class_ids == class_id, found.class_ids == class_id
            key = class_key(name)
            for spellings, present in ((self._labelled, own), (self._detected, rows)):
                if present.any():
                    spellings.setdefault(key, name)
            columns = self._columns[key]
            columns["lengths"].append(labels.sizes[own, :2].max(axis=1))
            columns["label_bands"].append(label_bands[own])
            columns["scores"].append(found.scores[rows])
            for test, partner in partners.items():
                hits, bands = partner[rows] != UNMATCHED, own_bands[rows]
                # A hit counts where its label lies, so a pair across a boundary is no mistake.
                bands[hits] = label_bands[partner[rows][hits]]
                columns["hits", test].append(hits)
                columns["bands", test].append(bands)
            near = rows & (partners[MATCH_DISTANCE] != UNMATCHED)
            errors = pair_errors(name, labels[partners[MATCH_DISTANCE][near]], found[near])
            for error, values in errors.items():
                columns["errors", error].append(values)

    def finish(self, coverage: Coverage, mistakes: Mistakes) -> GeneralEvaluation:
        labelled, detected = list(self._labelled.values()), list(self._detected.values())
        if not labelled:
            raise InputError(
                "The frames that have results have no labelled object to score them by."
            )
        if detected and self._labelled.keys().isdisjoint(self._detected):
            raise InputError(
                f"The labels' classes {labelled!s:.300} and the results' {detected!s:.300} have no "
                "name in common. Say which are the same with --map OLD=NEW."
            )
        for name in filter(None, self._stated_ious):
            if class_key(name) not in self._labelled:
                hint = suggestion(name, labelled)
                raise ConfigError(f"--iou names {name!r}, which is no class of the labels. {hint}")
        others = {
            name: sum(map(len, self._columns[key]["scores"]))
            for key, name in self._detected.items()
            if key not in self._labelled
        }
        classes = [self._class_scores(label) for label in sorted(labelled)]
        return GeneralEvaluation(classes, coverage, others, mistakes)

    def _class_scores(self, label: str) -> ClassScores:
        columns = self._columns.pop(class_key(label))

        def column(name: Any) -> NDArray:
            return np.concatenate(columns.pop(name))

        usual = _USUAL_IOUS[int(np.median(column("lengths")) >= VEHICLE_LENGTH)]
        label_bands, scores = column("label_bands"), column("scores")
        order = falling_order(scores)
        near = np.concatenate(columns["hits", MATCH_DISTANCE])
        near_order, scores = falling_order(scores[near]), scores[order]
        names = [f"{low:g}-{high:g}".replace("-inf", "+") for low, high in pairwise(self._edges)]
        by_range = {name: Scores(int((label_bands == i).sum()), {}) for i, name in enumerate(names)}
        overall = Scores(len(label_bands), {})
        for metric in ("3d", "bev", *DISTANCES):
            test = metric if metric in DISTANCES else (metric, usual)
            hits, bands = column(("hits", test))[order], column(("bands", test))[order]
            overall.rankings[metric] = Ranking(scores, hits, overall.objects)
            for index, band in enumerate(by_range.values()):
                within = bands == index
                band.rankings[metric] = Ranking(scores[within], hits[within], band.objects)
        errors = {
            name: overall.rankings[MATCH_DISTANCE].nuscenes_error(
                column(("errors", name))[near_order]
            )
            for name in ERRORS
            if ("errors", name) in columns and (name != "velocity" or self._has_velocities)
        }
        best, min_iou = overall.rankings["3d"].best_threshold(), self._min_iou(label, usual)
        return ClassScores(label, min_iou, len(scores), overall, by_range, errors, best)


def _rounded(figures: Mapping[str, float]) -> dict[str, float]:
    return {name: round(value, 5) for name, value in figures.items()}
