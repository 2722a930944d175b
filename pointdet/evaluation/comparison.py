"""Compares two runs: box by box, as `pointdet verify` does, or by their mistakes against labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import wrap_yaw
from pointdet.boxes.agreement import BOUNDS, SHARE, Agreement, Bounds, compare_boxes
from pointdet.errors import ConfigError, InputError
from pointdet.evaluation import Evaluation, GeneralEvaluation, Labels, evaluate, open_labels
from pointdet.evaluation.frames import FramePair, in_batches, in_one_frame
from pointdet.evaluation.matching import MATCH_DISTANCE, UNMATCHED, Matcher
from pointdet.evaluation.mistakes import WORST
from pointdet.evaluation.names import ClassMap
from pointdet.evaluation.report import aligned, mistakes_heading, shown, some_frames
from pointdet.host.terminal import counted

_UNITS = {"center": "m", "size": "m", "yaw": "rad", "score": "", "velocity": "m/s"}
_FRAME_TIME = 0.1  # seconds, in which two velocities may drift apart by the bound on centres
_Ids = tuple[list[str], list[str]]  # of frames, for each of the two files


@dataclass
class Comparison:
    """How the boxes of two runs differ."""

    paths: tuple[Path, Path]
    precision: str
    bounds: Bounds
    only_in: _Ids
    failed_in: _Ids = field(default_factory=lambda: ([], []))  # in that file alone
    failed_in_both: list[str] = field(default_factory=list)
    frames: dict[str, Agreement] = field(default_factory=dict)  # those that both files have
    # The median and the largest difference between the nearest boxes of a class, matched or not.
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)
    lone_velocities: int = 0  # pairs of boxes of which only one has a velocity

    @property
    def limits(self) -> dict[str, float]:
        metres, radians, score = self.bounds.metres, self.bounds.radians, self.bounds.score
        return dict(
            zip(_UNITS, (metres, metres, radians, score, metres / _FRAME_TIME), strict=True)
        )

    @property
    def boxes(self) -> Agreement:
        frames = self.frames.values()
        return Agreement(sum(f.counted for f in frames), sum(f.missed for f in frames))

    @property
    def share(self) -> float:
        boxes = self.boxes
        return 1 - boxes.missed / max(boxes.counted, 1)

    @property
    def agrees(self) -> bool:
        return self.boxes.agrees and not any((*self.only_in, *self.failed_in, self.failed_in_both))

    @property
    def worst(self) -> dict[str, Agreement]:
        differing = [item for item in self.frames.items() if item[1].missed]
        return dict(sorted(differing, key=lambda item: -item[1].missed)[:WORST])

    def as_dict(self) -> dict[str, Any]:
        errors = {name: {"median": mid, "max": top} for name, (mid, top) in self.errors.items()}
        return {
            "agrees": self.agrees,
            "frames": len(self.frames),
            **vars(self.boxes),
            "share": self.share,
            "bounds": vars(self.bounds) | {"velocity": self.limits["velocity"]},
            "errors": errors,
            "worst_frames": [{"frame": id, **vars(boxes)} for id, boxes in self.worst.items()],
            "only_in": self.only_in,
            "failed_in": self.failed_in,
            "failed_in_both": self.failed_in_both,
        }

    def __str__(self) -> str:
        boxes = self.boxes
        lines = [
            f"Frames in both files: {len(self.frames):,}",
            f"Boxes with a score of {self.bounds.counted_from:g} or more: {boxes.counted:,}",
            f"With a match in the other file: {boxes.counted - boxes.missed:,} ({self.share:.2%}; "
            f"{SHARE:.0%} are needed, and one miss is allowed)",
        ]
        if self.errors:
            lines += ["", f"{'Difference':16}{'median':>9}{'largest':>10}{self.precision:>6} bound"]
        for name, (median, largest) in self.errors.items():
            title = f"{name} ({_UNITS[name]})" if _UNITS[name] else name
            lines.append(f"  {title:14}{median:9.5f}{largest:10.5f}{self.limits[name]:12g}")
        if worst := self.worst:
            lines += ["", "Worst frames"]
            lines += [
                f"  {id!r}: {f.missed} of {f.counted} without a match" for id, f in worst.items()
            ]
        lines += ["", *_frame_lines("only in", self.paths, self.only_in)]
        lines += _frame_lines("that failed only in", self.paths, self.failed_in)
        lines += _frame_lines("that failed in", ["both files"], [self.failed_in_both])
        if self.lone_velocities:
            lines.append(f"Boxes with a velocity in only one file: {self.lone_velocities:,}")
        return "\n".join([*lines, "They agree." if self.agrees else "They disagree."])


def _frame_lines(title: str, paths: Sequence[object], ids: Sequence[list[str]]) -> list[str]:
    named = zip(paths, ids, strict=True)
    return [f"Frames {title} {path}: {some_frames(frames)}" for path, frames in named if frames]


def _open_runs(first: Path | str, second: Path | str) -> tuple[Labels, Labels, _Ids]:
    """Returns two runs' results, and the ids of the frames that each has alone."""
    a, b = (open_labels(path, as_results=True) for path in (first, second))
    only_in = [id for id in a if id not in b.names], [id for id in b if id not in a.names]
    if len(only_in[0]) == len(a):
        raise InputError(
            f"The files have no frame in common: {first} starts with {only_in[0][0]!r} and "
            f"{second} with {only_in[1][0]!r}. Expected two runs on the same recording."
        )
    return a, b, only_in


def compare_results(
    first: Path | str, second: Path | str, precision: str = "fp16", min_score: float | None = None
) -> Comparison:
    """Compares two runs' boxes that score at least `min_score`, by the bounds for `precision`."""
    if precision not in BOUNDS:
        raise ConfigError(f"The precision is {precision!r}; expected {' or '.join(BOUNDS)}.")
    bounds = BOUNDS[precision]
    if min_score is not None:
        if not 0 <= min_score <= 1:
            raise ConfigError(f"--min-score must be from 0 to 1, not {min_score:g}.")
        bounds = replace(bounds, counted_from=min_score)
    a, b, only_in = _open_runs(first, second)
    comparison = Comparison((a.path, b.path), precision, bounds, only_in)
    batches = [_compare_batch(comparison, batch) for batch in in_batches(_paired(comparison, a, b))]
    for row, name in enumerate(_UNITS):
        values = np.concatenate([differences[row] for differences in batches])
        if len(values := values[~np.isnan(values)]):
            comparison.errors[name] = float(np.median(values)), float(values.max())
    return comparison


def _paired(comparison: Comparison, first: Labels, second: Labels) -> Iterator[FramePair]:
    """Yields the frames that both runs have, and notes in `comparison` those that failed."""
    classes = ClassMap(None)
    for frame in (frame for frame in first if frame in second.names):
        a, b = first.read(frame), second.read(frame)
        if a.error is not None and b.error is not None:
            comparison.failed_in_both.append(frame)
        elif a.error is not None or b.error is not None:
            comparison.failed_in[0 if a.error is not None else 1].append(frame)
        ours, theirs = in_one_frame(a, b, "first run", "second")
        yield FramePair(frame, frame, classes.boxes(ours), classes.boxes(theirs))


def _compare_batch(comparison: Comparison, batch: Sequence[FramePair]) -> NDArray[np.float32]:
    """Adds frames to `comparison`. Returns (5, N) the differences between nearest boxes."""
    matcher = Matcher([p.truth for p in batch], [p.found for p in batch], MATCH_DISTANCE)
    partners = matcher.by_distance(MATCH_DISTANCE)
    rows = np.flatnonzero(partners != UNMATCHED)
    a, b = matcher.truth[partners[rows]], matcher.found[rows]
    unknown = np.full((len(rows), 2), np.nan)
    ours, theirs = (unknown if side.velocities is None else side.velocities for side in (a, b))
    differences = {
        "center": np.linalg.norm(a.centers - b.centers, axis=1),
        "size": np.abs(a.sizes - b.sizes).max(axis=1),
        "yaw": np.abs(wrap_yaw(a.yaws - b.yaws)),
        "score": np.abs(a.scores - b.scores),
        "velocity": np.linalg.norm(ours - theirs, axis=1),
    }
    counted_from = comparison.bounds.counted_from
    needed = np.sum([a.scores >= counted_from, b.scores >= counted_from], axis=0)
    lone = np.isnan(ours[:, 0]) != np.isnan(theirs[:, 0])
    comparison.lone_velocities += int(np.count_nonzero(needed[lone]))
    # `compare_boxes` knows no velocities, so the pairs that differ only in those are added to it.
    *in_shape, in_speed = (differences[name] > limit for name, limit in comparison.limits.items())
    apart = (in_speed | lone) & ~np.any(in_shape, axis=0)
    misses = np.bincount(matcher.frames[rows[apart]], needed[apart], len(batch))
    for pair, more in zip(batch, misses.tolist(), strict=True):
        shapes = compare_boxes([pair.truth], [pair.found], comparison.precision, counted_from)
        comparison.frames[pair.id] = replace(shapes, missed=shapes.missed + int(more))
    return np.array(list(differences.values()), np.float32)[:, needed > 0]


@dataclass(frozen=True)
class LabelledComparison:
    """Two runs' scores against the same labels, on the frames that both have."""

    paths: tuple[Path, Path]
    evaluations: Sequence[Evaluation | GeneralEvaluation]
    only_in: _Ids

    @property
    def changes(self) -> dict[str, int]:
        """How many more mistakes the second run makes in each frame, the greatest rise first."""
        before, after = (evaluation.mistakes.frames for evaluation in self.evaluations)
        rises = {frame: after[frame].total - before[frame].total for frame in after}
        return dict(sorted(rises.items(), key=lambda item: -item[1]))

    @property
    def worse_frames(self) -> list[str]:
        return [frame for frame, rise in self.changes.items() if rise > 0]

    @property
    def worst(self) -> list[str]:
        return self.worse_frames[:WORST]

    @property
    def is_worse(self) -> bool:
        return sum(self.changes.values()) > 0

    def as_dict(self) -> dict[str, Any]:
        first, second = (evaluation.as_dict() for evaluation in self.evaluations)
        verdict = {"worse": self.is_worse, "worse_frames": self.worse_frames}
        return verdict | {"first": first, "second": second, "only_in": self.only_in}

    def __str__(self) -> str:
        first, second = self.evaluations
        ap_before, ap_after = _ap_by_class(first), _ap_by_class(second)
        title = "3D AP, moderate" if isinstance(first, Evaluation) else "3D AP"
        precision = [[title, "A", "B", "change"]] + [
            [shown(label), f"{ap:.2f}", f"{ap_after[label]:.2f}", f"{ap_after[label] - ap:+.2f}"]
            for label, ap in ap_before.items()
        ]
        before, after, worse = first.mistakes, second.mistakes, self.worse_frames
        rows = [("All frames", before.overall, after.overall)]
        rows += [(f"  {shown(id)}", before.frames[id], after.frames[id]) for id in self.worst]
        mistakes = [["", "objects", "A missed", "B missed", "A false", "B false"]] + [
            [title, *(f"{n:,}" for n in (a.objects, a.missed, b.missed, a.false, b.false))]
            for title, a, b in rows
        ]
        if worse:
            mistakes.insert(2, ["Where B is worse"])
        frames = counted(len(after.frames), "frame", "frames")
        better = sum(rise < 0 for rise in self.changes.values())
        lines = [f"A is {self.paths[0]}, and B is {self.paths[1]}.", "", *aligned(precision)]
        lines += [mistakes_heading(after), *aligned(mistakes)]
        lines += _frame_lines("(not scored) only in", self.paths, self.only_in)
        lines += _frame_lines(
            "that failed in", self.paths, [e.coverage.failed for e in self.evaluations]
        )
        lines.append(f"B is worse in {len(worse):,} of {frames}, and better in {better:,}.")
        return "\n".join(lines)


def _ap_by_class(evaluation: Evaluation | GeneralEvaluation) -> dict[str, float]:
    if isinstance(evaluation, GeneralEvaluation):
        return {scores.label: scores.overall.ap("3d") for scores in evaluation.classes}
    strict = (curves for curves in evaluation.curves if curves.metric == "3d" and not curves.loose)
    return {curves.label: float(curves.ap40[1]) for curves in strict if curves.objects[1]}


def compare_with_labels(
    first: Path | str, second: Path | str, labels: Path | str, **options: Any
) -> LabelledComparison:
    """Scores two runs against labels. `options` are those of `evaluate`, except `split`."""
    a, b, only_in = _open_runs(first, second)
    skipped = {*only_in[0], *only_in[1]}
    evaluations = [evaluate(run.path, labels, skipped=skipped, **options) for run in (a, b)]
    return LabelledComparison((a.path, b.path), evaluations, only_in)
