"""Draws an evaluation's precision-recall curves."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError, require
from pointdet.evaluation import Evaluation, GeneralEvaluation
from pointdet.evaluation.general import DISTANCES
from pointdet.evaluation.kitti_rules import CLASSES, DIFFICULTIES
from pointdet.evaluation.report import shown
from pointdet.host.outputs import check_output, output_file

MAX_ROWS = 30  # classes drawn
# A title, and precision from recall 0 to 1 under each line's legend.
_Panel = tuple[str, dict[str, NDArray[np.float64]]]


def save_plot(evaluation: Evaluation | GeneralEvaluation, path: Path) -> None:
    """Writes a grid of plots, with a row for each class and a column for each metric."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ConfigError(f"Cannot draw to {path}. Name a .png, .svg or .pdf file.")
    check_output(path, overwrite=True)
    figures = require("matplotlib.figure", "plot", "Drawing precision-recall plots")
    by_kitti = isinstance(evaluation, Evaluation)
    rows = _kitti_rows(evaluation) if isinstance(evaluation, Evaluation) else _rows(evaluation)
    if len(rows) > MAX_ROWS:
        raise ConfigError(
            f"A plot holds {MAX_ROWS} classes, not {len(rows)}. Merge some with --map."
        )
    figure = figures.Figure(figsize=(3.6 * len(rows[0]), 3 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), sharex=True, sharey=True, squeeze=False)
    for axes, (title, lines) in zip(grid.flat, (p for row in rows for p in row), strict=True):
        for legend, precision in lines.items():
            axes.plot(np.linspace(0, 1, len(precision)), precision, label=legend)
        axes.set_title(title, parse_math=False)
        axes.legend(loc="lower left", fontsize="small")
        axes.grid(alpha=0.3)
    grid[0, 0].set(xlim=(0, 1), ylim=(0, 1.02))
    figure.supxlabel("Recall")
    figure.supylabel("Precision (AOS: orientation similarity)" if by_kitti else "Precision")
    points = " at 40 recall points" if by_kitti else " in each legend"
    figure.suptitle(f"{evaluation.coverage.scored:,} frames; AP{points}")
    with output_file(path, overwrite=True) as draft:
        figure.savefig(draft)


def _kitti_rows(evaluation: Evaluation) -> list[list[_Panel]]:
    rows: dict[str, list[_Panel]] = {label: [] for label in CLASSES}
    for curves in (curves for curves in evaluation.curves if not curves.loose):
        levels = zip(DIFFICULTIES, curves.ap40, curves.precision, strict=True)
        title = f"{curves.label}, {curves.metric.upper()} at IoU {curves.min_iou}"
        rows[curves.label].append(
            (title, {f"{level} {ap:.1f}": line for level, ap, line in levels})
        )
    return list(rows.values())


def _rows(evaluation: GeneralEvaluation) -> list[list[_Panel]]:
    rows = []
    for scores in evaluation.classes:
        label, row = shown(scores.label), []
        parts = {"all": scores.overall} | {f"{k} m": v for k, v in scores.by_range.items()}
        for metric in ("3d", "bev"):
            ranked = {name: part.rankings[metric] for name, part in parts.items() if part.objects}
            lines = {f"{name}: {r.ap40():.1f}": r.envelope() for name, r in ranked.items()}
            row.append((f"{label}, {metric.upper()} at IoU {scores.min_iou:g}", lines))
        ranked = {f"within {metres:g} m": scores.overall.rankings[metres] for metres in DISTANCES}
        lines = {
            f"{name}: {r.nuscenes_ap():.1f}": r.sampled_precision() for name, r in ranked.items()
        }
        rows.append([*row, (f"{label}, centre distance", lines)])
    return rows
