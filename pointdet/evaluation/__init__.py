"""Scores results against labels: average precision, and each frame's misses and false boxes.

AP follows KITTI's rules for KITTI's labels, and general rules for any others.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pointdet.errors import ConfigError
from pointdet.evaluation.frames import Coverage, FramePair, ScoredFrames, in_batches
from pointdet.evaluation.general import RANGES, GeneralEvaluation, GeneralScorer
from pointdet.evaluation.kitti_rules import Curves, Evaluation, KittiScorer
from pointdet.evaluation.labels import Labels, open_labels
from pointdet.evaluation.matching import UNMATCHED, match_boxes
from pointdet.evaluation.mistakes import Mistakes
from pointdet.evaluation.names import ClassMap
from pointdet.recordings.kitti import calibration_beside

__all__ = [
    "UNMATCHED",
    "Coverage",
    "Curves",
    "Evaluation",
    "GeneralEvaluation",
    "Labels",
    "evaluate",
    "match_boxes",
    "open_labels",
]


def evaluate(
    results: Path | str,
    labels: Path | str,
    calib: Path | str | None = None,
    split: Path | str | None = None,
    *,
    rules: str | None = None,
    names: Mapping[str, str] | None = None,
    iou: float | Mapping[str, float] | None = None,
    ranges: Sequence[float] | None = None,
    score_threshold: float | None = None,
    skipped: Collection[str] = (),
) -> Evaluation | GeneralEvaluation:
    """Scores results against labels. Both may be in any format that `open_labels` opens.

    `split` is a file of frame ids: those frames are scored, with or without results. `rules` is
    "kitti" or "general"; by default the labels' format decides. `names` renames classes on both
    sides. The general rules take `iou`, for all classes or by class, and `ranges`, the metres at
    which the breakdown is cut. Misses and false boxes are counted from `score_threshold`, which
    does not change AP. The results' frames in `skipped` are left out.
    """
    mistakes = Mistakes(score_threshold)
    found = open_labels(results, calib, as_results=True)
    recording = None if found.camera else found.read(next(iter(found))).recording
    truth = open_labels(labels, calib, recording=recording)
    if found.camera and not calib and (truth.camera or not found.camera.calib.exists()):
        beside = truth.camera.calib if truth.camera else calibration_beside(truth.path)
        camera = replace(found.camera, calib=beside)
        found = replace(found, camera=camera, read=camera.read)
    if calib and not (truth.camera or found.camera or truth.format == "labelcloud"):
        raise ConfigError(f"The labels in {labels} are in the lidar's frame. Leave --calib out.")
    scorer: KittiScorer | GeneralScorer
    if by_kitti := _uses_kitti_rules(truth, rules, tuned=bool(ranges) or iou not in (None, {})):
        scorer = KittiScorer(checks_labels=rules != "kitti")
    else:
        by_class = iou if iou is None or isinstance(iou, Mapping) else {"": iou}
        scorer = GeneralScorer(by_class or {}, ranges or RANGES)
    frames = ScoredFrames(found, truth, Path(split) if split else None, skipped)
    classes = ClassMap(names)
    for batch in in_batches(frames.read(classes, with_objects=by_kitti)):
        mistakes.add(batch, truth)
        if truth.format == "kitti_tracking" and not by_kitti:
            batch = [_within_sight(pair, truth) for pair in batch]
        scorer.add(batch)
    classes.refuse_misspellings()
    return scorer.finish(frames.coverage, mistakes)


def _uses_kitti_rules(labels: Labels, rules: str | None, tuned: bool) -> bool:
    if rules not in (None, "kitti", "general"):
        raise ConfigError(f"The rules are {rules!r}; expected 'kitti' or 'general'.")
    if rules == "kitti" and not labels.camera:
        raise ConfigError(
            f"KITTI's rules need labels in KITTI's format, which {labels.path} does not hold. "
            "Leave --rules out."
        )
    by_kitti = rules == "kitti" or (rules is None and labels.format == "kitti")
    if by_kitti and tuned:
        raise ConfigError("KITTI's rules take no --iou or --ranges. Add --rules general.")
    return by_kitti


def _within_sight(pair: FramePair, labels: Labels) -> FramePair:
    """Leaves out the detections that match no label and lie where nothing was labelled."""
    alone = match_boxes(pair.truth, pair.found) == UNMATCHED
    return replace(pair, found=pair.found[~(alone & labels.out_of_sight(pair.name, pair.found))])
