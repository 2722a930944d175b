"""Greedy matching of detections to labels, for many frames and score thresholds at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pointdet.boxes import Boxes
from pointdet.boxes.overlap import paired_overlaps
from pointdet.errors import LimitError
from pointdet.evaluation.names import class_key

UNMATCHED = -1
MATCH_DISTANCE = 2.0  # metres between centres, within which nuScenes measures a detection's errors
MAX_PAIRS = 5_000_000  # that overlap or lie close, in one batch of frames
PAIRS_AT_ONCE = 200_000  # whose overlap is measured in one step


def match_boxes(
    truth: Boxes, found: Boxes, *, within: float = MATCH_DISTANCE, iou: float | None = None
) -> NDArray[np.intp]:
    """Returns the index in `truth` of each detection's partner, or `UNMATCHED`.

    Partners have one class, and centres less than `within` metres apart seen from above or, if
    `iou` is given, at least that 3D IoU.
    """
    matcher = Matcher([truth], [found], within)
    return matcher.by_distance(within) if iou is None else matcher.by_overlap("3d", iou)


def falling_order(scores: NDArray[np.float32]) -> NDArray[np.intp]:
    """Returns the indices by falling score. Of equal scores the later is first, as in nuScenes."""
    return np.argsort(scores, kind="stable")[::-1]


class Matcher:
    """Matches the boxes of many frames. Each detection, best first, takes the closest free label.

    `truth` and `found` hold all frames' boxes, with one tuple of classes, spelled as in the labels.
    """

    def __init__(self, truth: Sequence[Boxes], found: Sequence[Boxes], reach: float) -> None:
        """`reach` is the longest distance that will be asked for."""
        names: dict[str, str] = {}
        for name in dict.fromkeys(name for boxes in (*truth, *found) for name in boxes.classes):
            names.setdefault(class_key(name), name)
        self.truth, self.found = _pooled(truth, names), _pooled(found, names)
        self.frames = np.repeat(np.arange(len(found)), list(map(len, found)))
        self._labels, self._detections = self._near_pairs(truth, found, reach)
        ranking = falling_order(self.found.scores)
        turns = ranking[np.argsort(self.frames[ranking], kind="stable")]
        self._turns = np.argsort(turns)
        self._orders: dict[str, NDArray[np.intp]] = {}  # of the pairs, for each measure of cost

    def by_distance(self, metres: float) -> NDArray[np.intp]:
        """Returns, for each row of `found`, its partner's row in `truth` or `UNMATCHED`."""
        return self._match("distance", self._distances, self._distances < metres)

    def by_overlap(self, metric: str, min_iou: ArrayLike) -> NDArray[np.intp]:
        """Returns partners as `by_distance` does, at a "bev" or "3d" IoU for each class."""
        overlaps = self._overlaps[("bev", "3d").index(metric)]
        floors = np.broadcast_to(min_iou, len(self.found.classes))
        allowed = overlaps >= floors[self.found.class_ids[self._detections]]
        return self._match(metric, -overlaps, allowed)

    def _match(self, measure: str, costs: NDArray, allowed: NDArray[np.bool_]) -> NDArray[np.intp]:
        if measure not in self._orders:
            self._orders[measure] = np.lexsort((costs, self._turns[self._detections]))
        order = self._orders[measure][allowed[self._orders[measure]]]
        labels, detections = self._labels[order], self._detections[order]
        everywhere = np.ones((len(order), 1), bool)
        taken = greedy_matches(self.frames[detections], self._turns[detections], labels, everywhere)
        partners = np.full(len(self.found), UNMATCHED)
        partners[detections[taken[:, 0]]] = labels[taken[:, 0]]
        return partners

    @cached_property
    def _distances(self) -> NDArray[np.float64]:
        ours, theirs = self.truth.centers[self._labels], self.found.centers[self._detections]
        return np.linalg.norm(ours[:, :2].astype(np.float64) - theirs[:, :2], axis=1)

    @cached_property
    def _overlaps(self) -> NDArray[np.float64]:
        truth, found = self.truth.array, self.found.array
        steps = np.array_split(np.arange(len(self._labels)), 1 + len(self._labels) // PAIRS_AT_ONCE)
        parts = [paired_overlaps(truth[self._labels[s]], found[self._detections[s]]) for s in steps]
        return np.concatenate(parts, axis=1)

    def _near_pairs(
        self, truth: Sequence[Boxes], found: Sequence[Boxes], reach: float
    ) -> NDArray[np.intp]:
        """Returns (2, P) the rows of labels and detections that may overlap or be within reach."""
        ax, ay, a_radii = _circles(self.truth, reach)
        bx, by, b_radii = _circles(self.found, reach)
        a = b = slice(0, 0)
        pairs, count = [np.zeros((2, 0), np.intp)], 0
        for labelled, detected in zip(truth, found, strict=True):
            a, b = slice(a.stop, a.stop + len(labelled)), slice(b.stop, b.stop + len(detected))
            # One axis rules out most pairs, and far more cheaply than both.
            widest = a_radii[a].max(initial=0) + b_radii[b].max(initial=0)
            i, j = np.nonzero(np.abs(ax[a, None] - bx[b]) < widest)
            i, j = i + a.start, j + b.start
            near = (ax[i] - bx[j]) ** 2 + (ay[i] - by[j]) ** 2 < (a_radii[i] + b_radii[j]) ** 2
            near &= self.truth.class_ids[i] == self.found.class_ids[j]
            pairs.append(np.array([i[near], j[near]]))
            count += pairs[-1].shape[1]
            check_pair_count(count)
        return np.concatenate(pairs, axis=1)


def _circles(boxes: Boxes, reach: float) -> NDArray[np.float64]:
    """Returns (3, N) the x, y and radius of circles that hold the boxes and span `reach`."""
    diameters = np.maximum(np.linalg.norm(boxes.sizes[:, :2], axis=1), reach + 0.01)
    return np.array([boxes.centers[:, 0], boxes.centers[:, 1], diameters / 2], np.float64)


def check_pair_count(count: int) -> None:
    if count > MAX_PAIRS:
        raise LimitError(
            f"Over {MAX_PAIRS:,} pairs of a label and a detection overlap or lie close together in "
            "a few frames. Remove duplicate detections (NMS), or raise the score threshold."
        )


def _pooled(frames: Sequence[Boxes], names: dict[str, str]) -> Boxes:
    """Joins frames' boxes under the classes in `names`. Missing velocities become NaN."""
    ids = {key: index for index, key in enumerate(names)}
    numbers = {
        classes: np.array([ids[class_key(name)] for name in classes], np.int32)
        for classes in {boxes.classes for boxes in frames}
    }
    frames = [boxes for boxes in frames if len(boxes)]
    pooled = Boxes.empty(tuple(names.values()))
    if not frames:
        return pooled
    columns = {
        field: [getattr(boxes, field) for boxes in frames]
        for field in ("centers", "sizes", "yaws", "scores")
    }
    columns["class_ids"] = [numbers[boxes.classes][boxes.class_ids] for boxes in frames]
    if any(boxes.velocities is not None for boxes in frames):
        columns["velocities"] = [
            np.full((len(b), 2), np.nan, np.float32) if b.velocities is None else b.velocities
            for b in frames
        ]
    return replace(pooled, **{field: np.concatenate(parts) for field, parts in columns.items()})


def greedy_matches(
    frames: NDArray[np.intp],
    choosers: NDArray[np.intp],
    choices: NDArray[np.intp],
    allowed: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Lets each chooser in turn take its first allowed choice that is still free.

    `frames`, `choosers` and `choices` are (P,), a candidate pair each, sorted by chooser and then
    by preference. `allowed` and the result are (P, T), a column for each independent matching.
    In KITTI's rules the labels choose; in all others, the detections.
    """
    choosers = np.unique(choosers, return_inverse=True)[1]
    choices = np.unique(choices, return_inverse=True)[1]
    turns = choosers - choosers[np.searchsorted(frames, frames)]
    matched, taken = np.zeros_like(allowed), np.zeros_like(allowed)
    # Frames share no choice, so the n-th choosers of all frames can choose together.
    for rows in np.split(np.argsort(turns, kind="stable"), np.cumsum(np.bincount(turns)))[:-1]:
        free = allowed[rows] & ~taken[choices[rows]]
        starts = np.flatnonzero(np.diff(choosers[rows], prepend=-1))
        firsts = np.minimum.reduceat(np.where(free, rows[:, None], len(frames)), starts)
        chosen = np.nonzero(firsts < len(frames))
        matched[firsts[chosen], chosen[1]] = True
        taken[choices[firsts[chosen]], chosen[1]] = True
    return matched
