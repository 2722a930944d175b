"""Counts of what a run has found."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from pointdet.runs.line import Line


@dataclass
class Tally:
    frames: int = 0
    failed: int = 0
    empty: int = 0
    dropped_points: int = 0
    boxes: Counter[str] = field(default_factory=Counter)
    missing_lidars: Counter[str] = field(default_factory=Counter)  # frames that each one lacks

    def add(self, line: Line) -> None:
        self.boxes.update(line.labels)
        if line.missing_lidars:
            self.missing_lidars.update(line.missing_lidars)
        self.frames += 1
        self.failed += line.error is not None
        self.empty += line.empty
        self.dropped_points += line.dropped_points

    def __str__(self) -> str:
        return self.summary({})

    def summary(self, thresholds: Mapping[str, float]) -> str:
        """Returns the counts as a sentence. `thresholds` has each class's lowest counted score."""
        text = f"{_count(self.frames, 'frame', 'frames')}, "
        text += _count(self.boxes.total(), "box", "boxes")
        if len(scores := set(thresholds.values())) == 1:
            text += f" from a score of {scores.pop():g}"
        elif thresholds:
            each = (f"{score:g} for {label}" for label, score in thresholds.items())
            text += f" from scores of {', '.join(each)}"
        if self.boxes:
            text += f" ({', '.join(f'{label} {n:,}' for label, n in self.boxes.most_common())})"
        if self.empty:
            text += f"; {_count(self.empty, 'frame', 'frames')} had no points"
        if self.dropped_points:
            dropped = _count(self.dropped_points, "point", "points")
            text += f"; {dropped} dropped as not finite or without an echo"
        for topic, frames in self.missing_lidars.items():
            text += f"; {topic} is missing from {_count(frames, 'frame', 'frames')}"
        if self.failed:
            text += f"; {_count(self.failed, 'frame', 'frames')} FAILED"
        return text


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
