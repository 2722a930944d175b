"""A frame's line of results, and the counts that a run keeps of its lines."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from pointdet.host.terminal import counted
from pointdet.results import FrameResult, encode_result, printable


class Line(NamedTuple):
    """A frame's line of JSON, with the facts that a run counts, so that it need not be parsed."""

    text: bytes
    frame: str
    labels: list[str]  # of its boxes
    error: str | None
    empty: bool
    dropped_points: int
    missing_lidars: Sequence[str]

    @classmethod
    def of(cls, result: FrameResult) -> "Line":
        boxes = result.boxes
        return cls(
            encode_result(result),
            printable(result.frame),
            [boxes.classes[class_id] for class_id in boxes.class_ids.tolist()],
            result.error and printable(result.error),
            result.empty,
            boxes.dropped_points,
            result.missing_lidars,
        )

    @classmethod
    def parsed(cls, text: bytes) -> "Line":
        line = orjson.loads(text)
        return cls(
            text,
            line["frame"],
            [box["label"] for box in line["boxes"]],
            line.get("error"),
            line.get("empty", False),
            line.get("dropped_points", 0),
            line.get("missing_lidars", ()),
        )


@dataclass
class Tally:
    """The numbers of frames, boxes and faults in a run's lines."""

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
        text = f"{counted(self.frames, 'frame', 'frames')}, "
        text += counted(self.boxes.total(), "box", "boxes")
        if len(scores := set(thresholds.values())) == 1:
            text += f" from a score of {scores.pop():g}"
        elif thresholds:
            each = (f"{score:g} for {label}" for label, score in thresholds.items())
            text += f" from scores of {', '.join(each)}"
        if self.boxes:
            text += f" ({', '.join(f'{label} {n:,}' for label, n in self.boxes.most_common())})"
        if self.empty:
            text += f"; {counted(self.empty, 'frame', 'frames')} had no points"
        if self.dropped_points:
            dropped = counted(self.dropped_points, "point", "points")
            text += f"; {dropped} dropped as not finite or without an echo"
        for topic, frames in self.missing_lidars.items():
            text += f"; {topic} is missing from {counted(frames, 'frame', 'frames')}"
        if self.failed:
            text += f"; {counted(self.failed, 'frame', 'frames')} FAILED"
        return text
