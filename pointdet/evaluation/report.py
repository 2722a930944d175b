"""Formats an evaluation as the tables that `pointdet eval` prints."""

import math
from collections.abc import Sequence
from itertools import groupby

from pointdet.evaluation import Coverage, Evaluation, GeneralEvaluation
from pointdet.evaluation.general import METRICS, ClassScores, Scores
from pointdet.evaluation.kitti_rules import DIFFICULTIES
from pointdet.evaluation.mistakes import SCORE_THRESHOLD, Mistakes

_ERRORS = {"translation": "centre m", "scale": "size", "orientation": "yaw rad", "velocity": "m/s"}


def format_table(evaluation: Evaluation | GeneralEvaluation) -> str:
    if isinstance(evaluation, GeneralEvaluation):
        return _general_table(evaluation)
    levels = "".join(f"{level:>10}" for level in DIFFICULTIES)
    lines = [f"{'':16}{'AP, 40 recall points':>30}{'AP, 11 recall points':>30}"]
    lines.append(f"{'IoU':>16}{levels}{levels}")
    for label, group in groupby(evaluation.curves, lambda curves: curves.label):
        rows = list(group)
        counts = rows[0].objects
        lines.append(f"{label} ({' / '.join(f'{count:,}' for count in counts)} objects)")
        for curves in rows:
            figures = zip([*curves.ap40, *curves.ap11], counts * 2, strict=True)
            cells = "".join(f"{ap:10.2f}" if count else f"{'-':>10}" for ap, count in figures)
            lines.append(f"  {curves.metric.upper():8}{curves.min_iou:6.2f}{cells}")
    lines += ["", *_mistake_lines(evaluation.mistakes)]
    lines += _coverage_lines(evaluation.coverage, evaluation.other_classes)
    if any(0 < count <= 40 for curves in evaluation.curves for count in curves.objects):
        lines.append("Where 40 objects or fewer count, AP cannot reach 100.")
    return "\n".join(lines)


def _general_table(evaluation: GeneralEvaluation) -> str:
    classes = evaluation.classes
    precision = [["", "objects", "IoU", "3D AP", "BEV AP", "centre AP"]]
    for scores in classes:
        precision.append(_ap_row(shown(scores.label), f"{scores.min_iou:.2f}", scores.overall))
        parts = scores.by_range.items()
        precision += [_ap_row(f"  {name} m", "", part) for name, part in parts if part.objects]
    precision.append(["Mean", "", "", *(f"{evaluation.mean(metric):.2f}" for metric in METRICS)])
    names = [name for name in _ERRORS if any(name in scores.errors for scores in classes)]
    errors = [["Errors", *map(_ERRORS.__getitem__, names)]] + [
        [shown(s.label), *(f"{s.errors[name]:.3f}" if name in s.errors else "-" for name in names)]
        for s in classes
    ]
    best = [["Best F1 in 3D", "score", "F1", "precision", "recall"], *map(_best_row, classes)]
    lines = [*aligned(precision, errors, best), *_mistake_lines(evaluation.mistakes)]
    lines += _coverage_lines(evaluation.coverage, evaluation.other_classes)
    if unseen := [repr(scores.label) for scores in classes if not scores.detections]:
        lines.append(f"Classes never detected (scored as 0; see --map): {', '.join(unseen)}")
    return "\n".join(lines)


def aligned(*tables: Sequence[Sequence[object]]) -> list[str]:
    """Returns the lines of tables that share their columns, with a blank line after each table."""
    width = max(len(str(row[0])) for table in tables for row in table)
    lines = []
    for table in tables:
        lines += [f"{row[0]:{width}}" + "".join(f"{cell:>11}" for cell in row[1:]) for row in table]
        lines.append("")
    return lines


def mistakes_heading(mistakes: Mistakes) -> str:
    threshold = mistakes.score_threshold
    boxes = f"{SCORE_THRESHOLD:g}, or in a track" if threshold is None else f"{threshold:g}"
    return f"Misses and false boxes, by centres within 2 m, from a score of {boxes}"


def _mistake_lines(mistakes: Mistakes) -> list[str]:
    rows = [("All frames", mistakes.overall)]
    rows += [(f"  {shown(frame)}", mistakes.frames[frame]) for frame in mistakes.worst]
    table = [[title, *(f"{count:,}" for count in counts)] for title, counts in rows]
    if mistakes.worst:
        table.insert(1, ["Worst frames"])
    return [mistakes_heading(mistakes), *aligned([["", "objects", "missed", "false"], *table])]


def _ap_row(title: str, iou: str, scores: Scores) -> list[str]:
    return [title, f"{scores.objects:,}", iou, *(f"{scores.ap(metric):.2f}" for metric in METRICS)]


def _best_row(scores: ClassScores) -> list[str]:
    if scores.best is None:
        return [shown(scores.label), "-", "-", "-", "-"]
    # Rounded down, so that as a threshold it keeps the box that it is the score of.
    threshold = math.floor(round(scores.best.threshold * 1000, 2)) / 1000
    return [shown(scores.label), *(f"{value:.3f}" for value in (threshold, *scores.best[1:]))]


def shown(name: str) -> str:
    """Returns a user's text as it is, or quoted if it holds characters that cannot be printed."""
    return name if name.isprintable() else repr(name)


def some_frames(frames: Sequence[str]) -> str:
    """Returns the number of frames, with the first few ids."""
    examples = ", ".join(map(repr, frames[:3])) + (", ..." if len(frames) > 3 else "")
    return f"{len(frames):,} ({examples})"


def _coverage_lines(coverage: Coverage, other_classes: dict[str, int]) -> list[str]:
    lines = [f"Frames scored: {coverage.scored:,}"]
    no_results = "scored as all missed" if coverage.has_split else "not scored; see --split"
    for title, frames in (
        ("without labels (not scored)", coverage.without_labels),
        (f"without results ({no_results})", coverage.without_results),
        ("that failed in detection (scored as all missed)", coverage.failed),
        ("with no row in the labels (scored as having no objects)", coverage.without_rows),
        ("outside the split (not scored)", coverage.outside_split),
    ):
        if frames:
            lines.append(f"Frames {title}: {some_frames(frames)}")
    if others := [f"{name!r} {count:,}" for name, count in other_classes.items()]:
        lines.append(f"Detections of other classes (not scored): {', '.join(others[:20])}")
    return lines
