"""Counts each frame's missed objects and false boxes, by the rule that the viewer marks them by."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.errors import ConfigError
from pointdet.evaluation.frames import FramePair
from pointdet.evaluation.labels import Labels
from pointdet.evaluation.matching import MATCH_DISTANCE, UNMATCHED, Matcher

SCORE_THRESHOLD = 0.3
_TRACKLESS_SCORE = 0.5  # among tracks, a box with no id was found weak, but a label scores 1
WORST = 5  # frames that a report names


def passes_threshold(boxes: Boxes, threshold: float | None, slack: float = 0) -> NDArray[np.bool_]:
    """Returns which boxes reach a threshold. None means 0.3, or for tracks all that have an id."""
    if threshold is None and boxes.track_ids is not None:
        tracked: NDArray[np.bool_] = boxes.track_ids != NO_TRACK
        return tracked | (boxes.scores >= _TRACKLESS_SCORE)
    return boxes.scores >= np.float32((SCORE_THRESHOLD if threshold is None else threshold) - slack)


class FrameMistakes(NamedTuple):
    objects: int
    missed: int
    false: int

    @property
    def total(self) -> int:
        return self.missed + self.false


@dataclass
class Mistakes:
    """The mistakes in each frame, by the results' id for it.

    A label and a box are partners if they have one class and centres within 2 m. A label without
    one is missed. A box without one is false, unless it lies where nothing was labelled.
    """

    score_threshold: float | None
    frames: dict[str, FrameMistakes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= (self.score_threshold or 0) <= 1:
            raise ConfigError(f"--score-threshold must be from 0 to 1, not {self.score_threshold}.")

    def add(self, batch: Sequence[FramePair], labels: Labels) -> None:
        kept = [pair.found[passes_threshold(pair.found, self.score_threshold)] for pair in batch]
        matcher = Matcher([pair.truth for pair in batch], kept, MATCH_DISTANCE)
        unmatched = matcher.by_distance(MATCH_DISTANCE) == UNMATCHED
        by_frame = np.split(unmatched, np.cumsum([len(boxes) for boxes in kept])[:-1])
        for pair, boxes, alone in zip(batch, kept, by_frame, strict=True):
            hits = int((~alone).sum())
            false = int((~labels.out_of_sight(pair.name, boxes[alone])).sum())
            self.frames[pair.id] = FrameMistakes(len(pair.truth), len(pair.truth) - hits, false)

    @property
    def overall(self) -> FrameMistakes:
        return FrameMistakes(*map(sum, zip(*self.frames.values(), strict=True)))

    @property
    def worst(self) -> list[str]:
        """The ids of the frames with the most mistakes, the worst first."""
        faulty = [frame for frame, mistakes in self.frames.items() if mistakes.total]
        return sorted(faulty, key=lambda frame: -self.frames[frame].total)[:WORST]

    def as_dict(self) -> dict[str, Any]:
        by_frame = {frame: mistakes._asdict() for frame, mistakes in self.frames.items()}
        return self.overall._asdict() | {"worst_frames": self.worst, "by_frame": by_frame}
