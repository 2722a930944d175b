"""A recording, and how a run's files are grouped into recordings."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pointdet.recordings.container import Container, Message, Topic
from pointdet.recordings.formats import unreadable, without_suffix
from pointdet.recordings.names import unique_names
from pointdet.recordings.splits import listed_splits

# Recorders number their splits, and `rosbag record` also puts the time of each in its name.
_SPLIT_NUMBER = re.compile(r"(_?\d{4}(-\d\d){5})?_\d+$")
_LONGEST_PAUSE_NS = 5 * 10**9  # between two splits, which a recorder writes one after the other


@dataclass(frozen=True, eq=False)
class Recording:
    """One sensor's unbroken recording: a bag with its splits, a capture, or a folder of frames."""

    name: str  # of the bag, capture or folder, with leading folders where names repeat
    frames: range  # its frames' indices among all of a run's inputs
    files: Sequence[str] = field(default=(), repr=False)
    containers: Sequence[Container] = field(default=(), repr=False)
    topic: str = ""  # of its main lidar, in a bag or capture

    @property
    def topics(self) -> list[Topic]:
        """Every topic of a bag or capture, lidar or not, counted over its splits."""
        counts: Counter[tuple[str, str]] = Counter()
        for container in self.containers:
            for topic in container.topics:
                counts[topic.name, topic.type] += topic.messages
        return [Topic(name, kind, count) for (name, kind), count in counts.items()]

    def messages(self, type: str, topic: str | None = None) -> Iterator[Message]:
        """Yields a bag's messages of a ROS type, such as "tf2_msgs/msg/TFMessage", as logged."""
        for container in self.containers:
            try:
                yield from container.messages(type, topic)
            except Exception as error:
                raise unreadable(container.path, error) from None


class Group(NamedTuple):
    prefix: str  # a path that the files share; it ends in a separator if it is a folder
    files: list[str]


def group_files(files: Sequence[str], opened: Mapping[str, object]) -> list[Group]:
    """Returns the files of each recording. `opened` has each container, or else its error."""
    containers = {file: found for file, found in opened.items() if isinstance(found, Container)}
    splits = cache(lambda folder: {Path(split).name for split in listed_splits(folder)})
    groups: list[Group] = []
    for file in files:
        folder = file[: file.rfind(os.sep) + 1]
        prefix, earlier = folder or f".{os.sep}", groups[-1] if groups else Group("", [])
        if file in opened and file[len(folder) :] not in splits(folder):
            prefix = _SPLIT_NUMBER.sub("", without_suffix(file)) + "_"
            joins = prefix == earlier.prefix and not _is_break(earlier.files, file, containers)
        else:
            joins = prefix == earlier.prefix and (file in opened) == (earlier.files[0] in opened)
        if joins:
            earlier.files.append(file)
        else:
            groups.append(Group(prefix, [file]))
    return groups


def _is_break(earlier: list[str], file: str, containers: Mapping[str, Container]) -> bool:
    """Returns whether a file starts a new recording: drive_2.bag need not continue drive_1.bag."""
    if file not in containers:
        return False
    spans = [containers[name].span if name in containers else None for name in earlier]
    last = next((span for span in reversed(spans) if span), None)
    if not (last and (span := containers[file].span)):
        return False
    pause = span[0] - last[1]
    return pause <= 0 or (pause > _LONGEST_PAUSE_NS and spans[-1] is not None)


def group_names(groups: Sequence[Group]) -> list[str]:
    paths = [
        f"{os.path.abspath(prefix)}.folder" if prefix.endswith(os.sep) else members[0]  # noqa: PTH100
        for prefix, members in groups
    ]
    distinct = list(dict.fromkeys(paths))
    short = dict(zip(distinct, unique_names(distinct), strict=True))
    names, seen = [], Counter[str]()
    for path in paths:  # a folder comes again if other files are named between its own
        seen[path] += 1
        name = short[path].removesuffix(".folder")
        names.append(name if seen[path] == 1 else f"{name} ({seen[path]})")
    return names
