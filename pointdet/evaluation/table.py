"""An evaluation as text."""

from itertools import groupby

from pointdet.evaluation import Coverage, Evaluation
from pointdet.evaluation.precision import DIFFICULTIES


def format_table(evaluation: Evaluation) -> str:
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
    lines += ["", *_coverage_lines(evaluation.coverage)]
    if others := [f"{name!r} {count:,}" for name, count in evaluation.other_classes.items()]:
        lines.append(f"Detections of other classes (not scored): {', '.join(others[:20])}")
    if any(0 < count <= 40 for curves in evaluation.curves for count in curves.objects):
        lines.append("Where 40 objects or fewer count, AP cannot reach 100.")
    return "\n".join(lines)


def _coverage_lines(coverage: Coverage) -> list[str]:
    lines = [f"Frames scored: {coverage.scored:,}"]
    no_results = "scored as all missed" if coverage.has_split else "not scored; see --split"
    for title, frames in (
        ("without labels (not scored)", coverage.without_labels),
        (f"without results ({no_results})", coverage.without_results),
        ("that failed in detection (scored as all missed)", coverage.failed),
        ("outside the split (not scored)", coverage.outside_split),
    ):
        if frames:
            examples = ", ".join(map(repr, frames[:3])) + (", ..." if len(frames) > 3 else "")
            lines.append(f"Frames {title}: {len(frames):,} ({examples})")
    return lines
