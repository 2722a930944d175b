"""The rules of KITTI's object benchmark: which objects count, and precision at 41 recalls."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes.overlap import paired_overlaps, share
from pointdet.errors import InputError
from pointdet.evaluation.frames import Coverage, FramePair
from pointdet.evaluation.matching import PAIRS_AT_ONCE, check_pair_count, greedy_matches
from pointdet.evaluation.mistakes import Mistakes
from pointdet.recordings.kitti import Objects

RECALL_POINTS = 41


class ClassRule(NamedTuple):
    iou: float
    loose_iou: float
    lookalike: str | None  # finding one of these is neither right nor wrong


class Difficulty(NamedTuple):
    min_height: float  # pixels
    max_occlusion: int
    max_truncation: float

    def admits(self, objects: Objects) -> NDArray[np.bool_]:
        return (
            (objects.image_heights > self.min_height)
            & (objects.occlusion <= self.max_occlusion)
            & (objects.truncation <= self.max_truncation)
        )


CLASSES = {
    "Car": ClassRule(0.7, 0.5, "van"),
    "Pedestrian": ClassRule(0.5, 0.25, "person_sitting"),
    "Cyclist": ClassRule(0.5, 0.25, None),
}
DIFFICULTIES = {
    "easy": Difficulty(40, 0, 0.15),
    "moderate": Difficulty(25, 1, 0.3),
    "hard": Difficulty(25, 2, 0.5),
}
_SCORED = [name.lower() for name in CLASSES]
_KNOWN = [*_SCORED, "van", "truck", "tram", "person", "person_sitting", "misc", "dontcare"]
# Of KITTI's own labels, 8% are more than half outside the image. In a few frames, many may be.
_MOST_TRUNCATED, _FEW_LABELS = 0.35, 10
_TRUNCATED = "a truncation above 0.5 (field 2), too many to be cut by the image's edge"
_NEVER_COUNTED = "a class, 2D height, truncation or occlusion that counts at no difficulty"


@dataclass(frozen=True, eq=False)
class Curves:
    """One class's precision under one metric, with a row for easy, moderate and hard."""

    label: str
    metric: str  # "2d", "aos" (orientation similarity), "bev" or "3d"
    min_iou: float
    objects: tuple[int, ...]  # labelled objects that count
    precision: NDArray[np.float64]  # (3, 41) at recall 0, 1/40, ..., 1

    @property
    def loose(self) -> bool:
        return self.min_iou < CLASSES[self.label].iou

    @property
    def ap40(self) -> NDArray[np.float64]:
        return 100 * self.precision[:, 1:].mean(axis=1)

    @property
    def ap11(self) -> NDArray[np.float64]:
        return 100 * self.precision[:, ::4].mean(axis=1)


@dataclass(frozen=True)
class Evaluation:
    """The figures by KITTI's rules."""

    curves: list[Curves]
    coverage: Coverage
    other_classes: dict[str, int]  # detections that the benchmark does not score, by name
    mistakes: Mistakes

    def as_dict(self) -> dict[str, Any]:
        """Returns AP for the three difficulties, under keys such as `Car_3d` and `Car_bev_r11`."""
        figures: dict[str, Any] = {}
        for curves in self.curves:
            key = f"{curves.label}_{curves.metric}{'_loose' if curves.loose else ''}"
            figures[key] = curves.ap40.round(4).tolist()
            figures[f"{key}_r11"] = curves.ap11.round(4).tolist()
        figures["objects"] = {curves.label: list(curves.objects) for curves in self.curves}
        figures["mistakes"] = self.mistakes.as_dict()
        return figures | {"frames": vars(self.coverage), "other_classes": self.other_classes}


class KittiScorer:
    """Scores batches of frames by KITTI's rules.

    With `checks_labels`, it refuses labels that the rules would leave out for another reason than
    being too hard. Labels that were converted from another data set often are.
    """

    def __init__(self, checks_labels: bool) -> None:
        self._checks_labels = checks_labels
        self._batches: list[Overlaps] = []
        self._detected = Counter[str]()
        self._scored_labels = 0
        self._left_out: dict[str, Counter[str]] = defaultdict(Counter)  # classes, by the reason
        self._first_left_out: dict[str, str] = {}  # a frame's name, by the reason

    def add(self, batch: Sequence[FramePair]) -> None:
        truth, found = zip(*(pair.objects for pair in batch if pair.objects), strict=True)
        self._batches.append(overlaps := Overlaps(truth, found))
        self._detected.update(name for objects in found for name in objects.names)
        labels, classes = Objects.joined(truth), overlaps.truth_classes
        scored = _is_class(classes, *_SCORED)
        self._scored_labels += int(scored.sum())
        reasons = {
            "a class that KITTI does not have": ~_is_class(classes, *_KNOWN),
            "no 2D box, whose height sets the difficulty": scored & (labels.image_heights <= 0),
            "a truncation above 1 (field 2)": scored & (labels.truncation > 1),
            "an occlusion above 3 (field 3)": scored & (labels.occlusion > 3),
            _TRUNCATED: scored & (labels.truncation > 0.5) & (labels.truncation <= 1),
            _NEVER_COUNTED: ~_is_class(classes, "dontcare"),
        }
        for reason, applies in reasons.items():
            if len(rows := np.flatnonzero(applies)):
                self._left_out[reason].update(labels.names[row] for row in rows.tolist())
                self._first_left_out.setdefault(reason, batch[overlaps.frames[rows[0]]].name)

    def finish(self, coverage: Coverage, mistakes: Mistakes) -> Evaluation:
        if self._checks_labels:
            self._check_labels()
        detected = self._detected.most_common()
        others = {name: count for name, count in detected if name.lower() not in _SCORED}
        return Evaluation(precision_curves(self._batches), coverage, others, mistakes)

    def _check_labels(self) -> None:
        reasons = dict(self._left_out)
        usual = max(_FEW_LABELS, _MOST_TRUNCATED * self._scored_labels)
        if reasons.get(_TRUNCATED, Counter()).total() <= usual:
            reasons.pop(_TRUNCATED, None)
        counted = (b.counted(label, "hard").any() for b in self._batches for label in CLASSES)
        if len(reasons) > 1 or any(counted):
            reasons.pop(_NEVER_COUNTED, None)
        findings = [
            ", ".join(f"{count:,} {name!r:.40}" for name, count in counts.most_common(10))
            + f" with {reason}, first in {self._first_left_out[reason]}.txt"
            for reason, counts in reasons.items()
        ]
        if findings:
            raise InputError(
                f"KITTI's rules would leave out these labels: {'; '.join(findings)}. Score every "
                "label with --rules general, rename classes with --map OLD=NEW, or insist with "
                "--rules kitti."
            )


def precision_curves(batches: Sequence["Overlaps"]) -> list[Curves]:
    """Returns the curves of every class under every metric, over all the batches' frames."""
    has_headings = all((batch.found_alphas != -10).all() for batch in batches)
    curves = []
    for label, rule in CLASSES.items():
        objects = {
            level: sum(int(batch.counted(label, level).sum()) for batch in batches)
            for level in DIFFICULTIES
        }
        tests = [(metric, rule.iou) for metric in ("2d", "bev", "3d")]
        for metric, iou in [*tests, ("bev", rule.loose_iou), ("3d", rule.loose_iou)]:
            precision, similarity = np.zeros((2, len(DIFFICULTIES), RECALL_POINTS))
            for row, (level, count) in enumerate(objects.items()):
                test = _Test(label, level, metric, iou)
                hit_scores = np.concatenate([batch.hit_scores(test) for batch in batches])
                thresholds = _thresholds(hit_scores, count)
                hits, false, alike = np.sum([b.counts(test, thresholds) for b in batches], axis=0)
                precision[row, : len(hits)] = _best_from_here(hits / np.maximum(hits + false, 1))
                similarity[row, : len(hits)] = _best_from_here(alike / np.maximum(hits + false, 1))
            curves.append(Curves(label, metric, iou, tuple(objects.values()), precision))
            if metric == "2d" and has_headings:
                curves.append(Curves(label, "aos", iou, tuple(objects.values()), similarity))
    return curves


class _Test(NamedTuple):
    label: str
    level: str  # of difficulty
    metric: str
    iou: float


class Overlaps:
    """A batch of frames, cut down to the overlapping pairs and the columns that the rules read."""

    def __init__(self, truth: Sequence[Objects], found: Sequence[Objects]) -> None:
        labels, detections = Objects.joined(truth), Objects.joined(found)
        self.truth_classes, self.found_classes = _classes(labels), _classes(detections)
        self.truth_alphas, self.found_alphas = labels.alphas.copy(), detections.alphas.copy()
        self.scores, self.heights = detections.scores.copy(), np.abs(detections.image_heights)
        self.admitted = {name: level.admits(labels) for name, level in DIFFICULTIES.items()}
        self.frames = _frame_numbers(truth)
        self.pairs, overlaps = _overlapping(labels, self.frames, detections, _frame_numbers(found))
        # "cover" is the share of the detection's image box that lies inside the labelled one.
        self.overlaps = dict(zip(("2d", "cover", "bev", "3d"), overlaps, strict=True))

    def counted(self, label: str, level: str) -> NDArray[np.bool_]:
        return _is_class(self.truth_classes, label) & self.admitted[level]

    def hit_scores(self, test: _Test) -> NDArray[np.float64]:
        """Returns the scores of the hits, when each label takes its highest-scoring detection."""
        judged, candidates = self._candidates(test)
        preference = self.scores[self.pairs[1, candidates]]
        a, b, matched = self._match(candidates, preference, np.array([-np.inf]))
        return self.scores[b[matched[:, 0] & self.counted(test.label, test.level)[a] & judged[b]]]

    def counts(self, test: _Test, thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns (3, T) the hits, false boxes and summed heading similarity at each threshold."""
        judged, candidates = self._candidates(test)
        closeness = self.overlaps[test.metric][candidates] * judged[self.pairs[1, candidates]]
        a, b, matched = self._match(candidates, closeness, thresholds)
        hits = matched & (self.counted(test.label, test.level)[a] & judged[b])[:, None]
        if test.metric == "2d":
            in_region = _is_class(self.truth_classes, "dontcare")[self.pairs[0]]
            judged[self.pairs[1, in_region & (self.overlaps["cover"] > test.iou)]] = False
        passing = (self.scores[judged, None] >= thresholds).sum(axis=0)
        false = passing - matched[judged[b]].sum(axis=0)
        similarity = (1 + np.cos(self.truth_alphas[a] - self.found_alphas[b])) / 2
        return np.array([hits.sum(axis=0), false, np.einsum("p,pt->t", similarity, hits)])

    def _candidates(self, test: _Test) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Returns which detections are judged, and which of the pairs may match."""
        # As in the benchmark, a small detection of any class can use up an object, unjudged.
        small = self.heights < DIFFICULTIES[test.level].min_height
        judged = _is_class(self.found_classes, test.label) & ~small
        lookalike = CLASSES[test.label].lookalike or test.label
        relevant = _is_class(self.truth_classes, test.label, lookalike)
        a, b = self.pairs
        return judged, (self.overlaps[test.metric] > test.iou) & relevant[a] & (judged | small)[b]

    def _match(
        self, candidates: NDArray[np.bool_], preference: NDArray, thresholds: NDArray[np.float64]
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.bool_]]:
        """Returns the candidate pairs' two rows, and (P, T) which match at each threshold."""
        a, b = self.pairs[:, candidates]
        order = np.lexsort((b, -preference, a))
        a, b = a[order], b[order]
        return a, b, greedy_matches(self.frames[a], a, b, self.scores[b, None] >= thresholds)


def _best_from_here(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.maximum.accumulate(values[::-1])[::-1]


def _thresholds(hit_scores: NDArray[np.float64], objects: int) -> NDArray[np.float64]:
    """Returns the score nearest to each recall point. A hit serves at most one of the points."""
    thresholds, target = [], 0.0
    for rank, score in enumerate(np.sort(hit_scores)[::-1].tolist(), 1):
        if rank == len(hit_scores) or (rank + 1) / objects - target >= target - rank / objects:
            thresholds.append(score)
            target += 1 / (RECALL_POINTS - 1)
    return np.array(thresholds)


def _classes(objects: Objects) -> NDArray[np.int8]:
    """Returns each object's index in `_KNOWN`, or -1."""
    indices = {name: index for index, name in enumerate(_KNOWN)}
    return np.array([indices.get(name.lower(), -1) for name in objects.names], np.int8)


def _is_class(classes: NDArray[np.int8], *names: str) -> NDArray[np.bool_]:
    return np.any([classes == _KNOWN.index(name.lower()) for name in names], axis=0)


def _frame_numbers(frames: Sequence[Objects]) -> NDArray[np.intp]:
    return np.repeat(np.arange(len(frames)), [len(objects) for objects in frames])


def _overlapping(
    truth: Objects, truth_frames: NDArray[np.intp], found: Objects, found_frames: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Returns (2, P) the rows of each pair that could match, and (4, P) its overlaps."""
    floor = min(rule.loose_iou for rule in CLASSES.values())
    firsts = np.searchsorted(found_frames, truth_frames)
    counts = np.searchsorted(found_frames, truth_frames, side="right") - firsts
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // PAIRS_AT_ONCE)) + 1
    truth_boxes, found_boxes = _upright(truth), _upright(found)
    pairs, overlaps = [], []
    for rows in np.split(np.arange(len(truth)), cuts):
        a = np.repeat(rows, counts[rows])
        b = firsts[a] + np.arange(len(a)) - np.searchsorted(a, a)
        in_image = _image_overlaps(truth.image_boxes[a], found.image_boxes[b])
        measured = np.stack([*in_image, *paired_overlaps(truth_boxes[a], found_boxes[b])])
        kept = (measured > floor).any(axis=0)
        pairs.append([a[kept], b[kept]])
        overlaps.append(measured[:, kept])
        check_pair_count(sum(part.shape[1] for part in overlaps))
    return np.concatenate(pairs, axis=1), np.concatenate(overlaps, axis=1)


def _image_overlaps(labels: NDArray, detections: NDArray) -> tuple[NDArray, NDArray]:
    """Returns the IoU of paired image boxes, and the share of the detection inside the label."""
    sides = np.minimum(labels, detections)[:, 2:] - np.maximum(labels, detections)[:, :2]
    shared = sides.clip(0).prod(axis=1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (labels, detections)]
    return share(shared, areas[0] + areas[1] - shared), share(shared, areas[1])


def _upright(objects: Objects) -> NDArray[np.float64]:
    """Returns (N, 7) the objects as boxes on the camera's x, z and -y axes."""
    sizes = objects.sizes.clip(0)  # an object with only an image box has the size -1
    x, y, z = objects.bottoms.T
    return np.column_stack([x, z, sizes[:, 2] / 2 - y, sizes, -objects.rotations])
