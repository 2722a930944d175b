"""A frame's line, with the little that a run needs to know of it, so that it is not parsed."""

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from pointdet.results import FrameResult, encode_result, printable


class Line(NamedTuple):
    text: bytes
    frame: str
    labels: list[str]  # of its boxes
    error: str | None
    empty: bool
    dropped_points: int
    missing_lidars: Sequence[str]

    @classmethod
    def of(cls, result: FrameResult) -> "Line":
        boxes, error = result.boxes, result.error and printable(result.error)
        labels = [*map(boxes.classes.__getitem__, boxes.class_ids.tolist())]
        text, frame = encode_result(result), printable(result.frame)
        return cls(
            text, frame, labels, error, result.empty, boxes.dropped_points, result.missing_lidars
        )

    @classmethod
    def parsed(cls, text: bytes) -> "Line":
        line = orjson.loads(text)
        labels, error = [box["label"] for box in line["boxes"]], line.get("error")
        empty, dropped = line.get("empty", False), line.get("dropped_points", 0)
        return cls(
            text, line["frame"], labels, error, empty, dropped, line.get("missing_lidars", ())
        )
