"""How two results files differ, by the rule that `pointdet verify` holds an engine to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import wrap_yaw
from pointdet.boxes.agreement import BOUNDS, SHARE, Agreement, Bounds, compare_boxes
from pointdet.errors import ConfigError, InputError
from pointdet.evaluation.frames import check_limits
from pointdet.evaluation.matching import SAME_OBJECT, UNMATCHED, Matcher
from pointdet.evaluation.table import some_frames
from pointdet.results import FrameResult, iter_results, unique_frames

WORST = 5  # frames named
_ERRORS = {"center": "m", "size": "m", "yaw": "rad", "score": ""}
_BATCH = 500  # frames matched at once
_Pair = tuple[FrameResult, FrameResult]


@dataclass
class Comparison:
    paths: tuple[Path, Path]
    precision: str
    bounds: Bounds
    frames: dict[str, Agreement] = field(default_factory=dict)  # those that both files have
    # The median and the largest difference between the nearest boxes of a class, matched or not.
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)
    only_in: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))
    failed_in: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))  # one alone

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
        return self.boxes.agrees and not any((*self.only_in, *self.failed_in))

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
            "bounds": vars(self.bounds),
            "errors": errors,
            "worst_frames": [{"frame": id, **vars(boxes)} for id, boxes in self.worst.items()],
            "only_in": self.only_in,
            "failed_in": self.failed_in,
        }

    def __str__(self) -> str:
        boxes, bounds = self.boxes, self.bounds
        lines = [
            f"Frames in both files: {len(self.frames):,}",
            f"Boxes with a score of {bounds.counted_from:g} or more: {boxes.counted:,}",
            f"With a match in the other file: {boxes.counted - boxes.missed:,} ({self.share:.2%}; "
            f"{SHARE:.0%} are needed, and one miss is allowed)",
        ]
        if self.errors:
            lines += [
                "",
                f"{'Difference':14}{'median':>10}{'largest':>10}{self.precision:>6} bound",
            ]
            limits = bounds.metres, bounds.metres, bounds.radians, bounds.score
            for (name, unit), limit in zip(_ERRORS.items(), limits, strict=True):
                median, largest = self.errors[name]
                title = f"{name} ({unit})" if unit else name
                lines.append(f"  {title:12}{median:10.5f}{largest:10.5f}{limit:12g}")
        if worst := self.worst:
            lines += ["", "Worst frames"]
            lines += [
                f"  {id!r}: {f.missed} of {f.counted} without a match" for id, f in worst.items()
            ]
        lines.append("")
        for title, sides in (("only in", self.only_in), ("that failed only in", self.failed_in)):
            named = zip(self.paths, sides, strict=True)
            lines += [f"Frames {title} {path}: {some_frames(ids)}" for path, ids in named if ids]
        return "\n".join([*lines, "They agree." if self.agrees else "They disagree."])


def compare_results(
    first: Path | str, second: Path | str, precision: str = "fp16", min_score: float | None = None
) -> Comparison:
    """Pairs frames by id. `precision` picks the bounds; boxes under `min_score` need no match."""
    if precision not in BOUNDS:
        raise ConfigError(f"The precision is {precision!r}; expected {' or '.join(BOUNDS)}.")
    bounds = BOUNDS[precision]
    if min_score is not None:
        if not 0 <= min_score <= 1:
            raise ConfigError(f"--min-score must be from 0 to 1, not {min_score:g}.")
        bounds = replace(bounds, counted_from=min_score)
    comparison = Comparison((Path(first), Path(second)), precision, bounds)
    pairs, differences = _paired(comparison), []
    while batch := list(islice(pairs, _BATCH)):
        for a, b in batch:
            check_limits(a.frame, (), max(a.boxes, b.boxes, key=len))
            comparison.frames[a.frame] = compare_boxes(
                [a.boxes], [b.boxes], precision, bounds.counted_from
            )
            if (a.error is None) != (b.error is None):
                comparison.failed_in[a.error is None].append(a.frame)
        differences.append(_differences(batch, bounds.counted_from))
    if not comparison.frames:
        starts = [repr(ids[0]) if ids else "no frame" for ids in comparison.only_in]
        raise InputError(
            f"The files have no frame in common: {first} starts with {starts[0]} and {second} "
            f"with {starts[1]}. Expected two runs on the same recording."
        )
    for name, values in zip(_ERRORS, np.concatenate(differences, axis=1), strict=True):
        if len(values):
            comparison.errors[name] = float(np.median(values)), float(values.max())
    return comparison


def _paired(comparison: Comparison) -> Iterator[_Pair]:
    """Reads the files side by side, so only the frames that are out of step are held."""
    waiting: tuple[dict[str, FrameResult], ...] = {}, {}
    for results in zip_longest(*(unique_frames(iter_results(p), p) for p in comparison.paths)):
        for held, result in zip(waiting, results, strict=True):
            if result is not None:
                held[result.frame] = result
                if all(result.frame in side for side in waiting):
                    a, b = (side.pop(result.frame) for side in waiting)
                    alike = a.coordinate_frame == b.coordinate_frame
                    yield (a, b) if alike else (a.on_its_points(), b.on_its_points())
    comparison.only_in = list(waiting[0]), list(waiting[1])


def _differences(pairs: Sequence[_Pair], counted_from: float) -> NDArray[np.float32]:
    """(4, N) in the order of `_ERRORS`."""
    matcher = Matcher([a.boxes for a, _ in pairs], [b.boxes for _, b in pairs], SAME_OBJECT)
    partners = matcher.by_distance(SAME_OBJECT)
    a, b = matcher.truth[partners[partners != UNMATCHED]], matcher.found[partners != UNMATCHED]
    differences = [
        np.linalg.norm(a.centers - b.centers, axis=1),
        np.abs(a.sizes - b.sizes).max(axis=1),
        np.abs(wrap_yaw(a.yaws - b.yaws)),
        np.abs(a.scores - b.scores),
    ]
    return np.array(differences, np.float32)[:, np.maximum(a.scores, b.scores) >= counted_from]
