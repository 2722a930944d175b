"""Where each frame of a list of files lies."""

from collections import Counter
from pathlib import Path

from pointdet.errors import ConfigError, InputError, LimitError, PointdetError
from pointdet.recordings.container import Container, Place
from pointdet.recordings.formats import is_container, reader_for, takes_layout, unreadable
from pointdet.recordings.names import unique_names
from pointdet.recordings.parts import Recording, group_files, group_names
from pointdet.recordings.splits import listed_splits
from pointdet.recordings.topics import choose_topic, no_such_topic

# A file of one frame, a frame within a container, or why a container's frames are missing.
Source = str | tuple[Container, str, Place] | PointdetError


class FrameIndex:
    """Each frame's id and source, and the parts that the frames make up."""

    def __init__(self, files: list[str], topic: str | None, layout: str | None) -> None:
        self.ids: list[str] = []
        self.sources: list[Source] = []
        self.parts: list[Recording] = []
        self.notes: list[str] = []
        self._topic, self._names = topic, dict(zip(files, unique_names(files), strict=True))
        self._opened = {file: _try_container(file, layout) for file in files if is_container(file)}
        if topic and not self._opened:
            raise ConfigError(
                f"--topic picks a lidar in a bag or capture, but {files[0]} is a file of one "
                "frame. Leave it out."
            )
        if layout and not any(map(takes_layout, files)):
            self.notes.append(f"The layout is not used: {files[0]} names its own fields.")
        groups = group_files(files, self._opened)
        for group, name in zip(groups, group_names(groups), strict=True):
            self._add_part(name, group.files)
        self._check()

    def _add_part(self, name: str, files: list[str]) -> None:
        splits = [found for found in map(self._opened.get, files) if isinstance(found, Container)]
        start, chosen = len(self.ids), choose_topic(splits, self._topic)
        for file in files:
            if file not in self._opened:
                self.ids.append(self._names[file])
                self.sources.append(file)
            elif frames := _frames_in(self._opened[file], chosen, self._topic):
                self.ids += [f"{self._names[file]}_{number:06d}" for number in range(len(frames))]
                self.sources += frames
            else:
                self.notes.append(f"{file} has no messages on {chosen}.")
        containers = [*_first_split(splits), *splits]
        self.parts.append(Recording(name, range(start, len(self.ids)), files, containers))

    def _check(self) -> None:
        first = self.sources[0]
        if isinstance(first, PointdetError) and all(
            isinstance(s, PointdetError) for s in self.sources
        ):
            raise first
        if len(set(self.ids)) < len(self.ids):
            [(twice, _)] = Counter(self.ids).most_common(1)
            raise InputError(
                f"Two frames would have the id {twice}. Give each file once, or rename one."
            )


def open_container(path: str, layout: str | None = None) -> Container:
    try:
        if not Path(path).is_file():
            raise InputError("it is not a regular file")
        return reader_for(path, layout).Reader(path, layout)
    except BaseException as error:
        raise unreadable(path, error) from None


def _try_container(path: str, layout: str | None) -> Container | PointdetError:
    try:
        return open_container(path, layout)
    except (InputError, LimitError) as error:
        return error


def _frames_in(
    container: Container | PointdetError, chosen: str | None, asked: str | None
) -> list[Source]:
    """`chosen` is the topic of the file's recording. An unusable file is a single failed frame."""
    if isinstance(container, PointdetError):
        return [container]
    if chosen is None:
        return [no_such_topic(container, asked)]
    frames: list[Source] = [
        (container, chosen, at) for at in sorted(container.frames.get(chosen, ()))
    ]
    if container.damage:
        frames.append(unreadable(container.path, InputError(container.damage)))
    return frames


def _first_split(splits: list[Container]) -> list[Container]:
    """A ROS 2 bag's first file, if only later ones were named. It alone has /tf_static."""
    if not splits:
        return []
    path = Path(splits[0].path)
    listed = listed_splits(str(path.parent))
    if str(path) not in listed[1:] or any(Path(split.path) == Path(listed[0]) for split in splits):
        return []
    first = _try_container(listed[0], None)
    return [first] if isinstance(first, Container) else []
