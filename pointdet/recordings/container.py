"""Files of many frames: bags and packet captures."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from pointdet.errors import LimitError
from pointdet.recordings.limits import MAX_FRAMES
from pointdet.recordings.records import Scan

Place = tuple[int, ...]  # a frame's time in nanoseconds, then where its container finds it


@dataclass(frozen=True)
class Topic:
    name: str
    type: str
    messages: int


class Container(ABC):
    """Indexed when opened. Holds no open file, so threads may read it at once."""

    holds: ClassVar[str] = "PointCloud2 topic"

    def __init__(self, path: str, layout: str | None) -> None:
        self.path, self.layout = path, layout
        self.topics: list[Topic] = []
        self.frames: dict[str, list[Place]] = {}  # of each topic that holds points, in time order
        self.damage: str | None = None  # why the file's end could not be indexed
        self.index()

    @abstractmethod
    def index(self) -> None:
        """Fill `topics` and `frames`."""

    @abstractmethod
    def read(self, topic: str, place: Place) -> Scan: ...

    def add_frame(self, topic: str, place: Place) -> None:
        places = self.frames.setdefault(topic, [])
        if len(places) == MAX_FRAMES:
            raise LimitError(f"it has more than {MAX_FRAMES:,} frames. Split it")
        places.append(place)
