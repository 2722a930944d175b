"""Scores one frame's detections against the cars that were placed in it."""

from dataclasses import dataclass

import numpy as np

from pointdet.boxes import Boxes

MIN_SCORE = 0.3
MIN_OVERLAP = 0.5


@dataclass(frozen=True)
class FrameScore:
    frame: str
    placed: int
    errors: list[float]  # metres between the centres, for each placed car that was found
    others: int  # confident boxes that are no placed car

    def __str__(self) -> str:
        return (
            f"Frame {self.frame}: found {len(self.errors)} of {self.placed} cars, "
            f"other boxes: {self.others}"
        )


def score_frame(frame: str, found: Boxes, placed: Boxes) -> FrameScore:
    found = found[found.scores >= MIN_SCORE]
    ours, theirs = _pairs(found, placed)
    errors = np.linalg.norm(ours.centers - theirs.centers, axis=1).tolist()
    return FrameScore(frame, len(placed), errors, len(found) - len(errors))


def speed_errors(tracked: Boxes, placed: Boxes) -> list[float]:
    """Returns the error in m/s of the speed of each placed car that was tracked as an object."""
    ours, theirs = (boxes.velocities for boxes in _pairs(tracked.objects(), placed))
    if ours is None or theirs is None:
        return []
    return np.abs(np.hypot(*ours.T) - np.hypot(*theirs.T)).tolist()


def _pairs(found: Boxes, placed: Boxes) -> tuple[Boxes, Boxes]:
    """Returns the best box on each placed car that has one, and those cars."""
    cars = found[found.labels == "Car"]
    overlaps = placed.iou(cars, bev=True)
    hit = np.flatnonzero((overlaps >= MIN_OVERLAP).any(axis=1))
    return cars[np.array([row.argmax() for row in overlaps[hit]], np.intp)], placed[hit]
