"""Files of many frames: bags and packet captures."""

import re
import shlex
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pointdet.errors import ConfigError, InputError, LimitError
from pointdet.frames import Frame
from pointdet.recordings.limits import MAX_FRAMES
from pointdet.recordings.records import Bytes, Extent

Place = tuple[int, ...]  # a frame's time in nanoseconds, then where its container finds it


@dataclass(frozen=True)
class Topic:
    name: str
    type: str
    messages: int


class Message(NamedTuple):
    topic: str
    logged_ns: int  # when the recorder received it
    content: Any  # with the fields of its ROS type, as rosbags deserialises it


class Container(ABC):
    """A bag or a capture, indexed when it is opened. It holds no open file, so threads share it."""

    holds: ClassVar[str]  # what it would need to have frames

    def __init__(self, path: str, layout: str | None) -> None:
        self.path, self.layout = path, layout
        self.topics: list[Topic] = []
        self.frames: dict[str, list[Place]] = {}  # of each topic that holds points, in time order
        self.damage: str | None = None  # why the file's end could not be indexed
        self.index()

    @abstractmethod
    def index(self) -> None:
        """Fills `topics` and `frames`."""

    @abstractmethod
    def read(self, topic: str, place: Place, data: Bytes | None = None) -> Frame:
        """Returns one frame. `data` is the bytes of its `extent`, if they were read ahead."""

    def extent(self, place: Place) -> Extent | None:
        """Returns where a frame's bytes lie, unless they are spread or compressed with others."""
        return None

    def messages(self, type: str, topic: str | None = None) -> Iterator[Message]:
        """Yields the messages of a ROS type, on one topic or all, in the order logged."""
        return iter(())

    @cached_property
    def span(self) -> tuple[int, int] | None:
        """The times at which its first and last frames were logged, in nanoseconds."""
        times = [place[0] for places in self.frames.values() for place in places]
        return (min(times), max(times)) if times else None

    def add_frame(self, topic: str, place: Place) -> None:
        places = self.frames.setdefault(topic, [])
        if len(places) == MAX_FRAMES:
            raise LimitError(f"it has more than {MAX_FRAMES:,} frames. Split it")
        places.append(place)


class SeveralTopicsError(ConfigError):
    """A file has more than one lidar, and none was chosen."""


def choose_topic(splits: Sequence[Container], asked: str | None) -> str | None:
    """Returns the topic asked for, or the only one with points; None if there is no such one."""
    counts: Counter[str] = Counter()
    for split in splits:
        counts.update({name: len(places) for name, places in split.frames.items()})
    if asked:
        return next((name for name in counts if name.strip("/") == asked.strip("/")), None)
    # point_cloud_transport publishes compressed copies of a topic under it, as in /points/zstd.
    for name in list(counts):
        original, _, codec = name.rpartition("/")
        if original in counts and codec in ("zstd", "zlib", "draco", "cloudini"):
            del counts[name]
    if len(counts) > 1:
        choices = ", ".join(f"{name} ({count:,} frames)" for name, count in sorted(counts.items()))
        merging = shlex.join(word for name in sorted(counts) for word in ("--topic", name))
        raise SeveralTopicsError(
            f"{splits[0].path} has several lidars: {choices}. Pick one with --topic, or merge "
            f"them, the main one first: pointdet detect {shlex.quote(_whole_bag(splits))} {merging}"
        )
    return next(iter(counts), None)


def _whole_bag(splits: Sequence[Container]) -> str:
    """Returns the path that names a bag: its one file, or the folder of its splits."""
    return splits[0].path if len(splits) == 1 else str(Path(splits[0].path).parent)


def no_such_topic(container: Container, asked: str | None) -> InputError:
    listed = [f"{t.name} ({t.type}, {t.messages:,} messages)" for t in container.topics[:40]]
    message = f"{container.path} has no {container.holds}{f' named {asked}' if asked else ''}"
    message += f" with messages. It has: {', '.join(listed)}." if listed else "."
    if container.damage:
        message += f" Also, {container.damage}."
    packets = any(re.search(r"Packet|(?<!Laser)Scan", topic.type) for topic in container.topics)
    if packets and not container.frames:
        message += (
            " To use raw packets, replay them through the sensor's driver and record its points."
        )
    return InputError(message)
