"""All the files that a user named, as one sequence of frames."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointdet.errors import ConfigError, InputError, LimitError, PointdetError
from pointdet.frames import Frame
from pointdet.recordings.container import Container, Place, choose_topic, no_such_topic
from pointdet.recordings.formats import (
    is_container,
    read_file,
    reader_for,
    takes_layout,
    unreadable,
)
from pointdet.recordings.names import unique_names
from pointdet.recordings.pairing import pair_logged
from pointdet.recordings.paths import Paths, Search
from pointdet.recordings.recording import Recording, group_files, group_names
from pointdet.recordings.records import Bytes, Extent
from pointdet.recordings.splits import listed_splits
from pointdet.recordings.timestamps import Timestamps


class InContainer(NamedTuple):
    container: Container
    topic: str
    place: Place


# A frame is a file of its own or lies in a container. An error says why a container has none.
Location = str | InContainer | PointdetError
Opened = Container | PointdetError  # a file of many frames, or why it cannot be opened


class Inputs:
    """The frames of one or more recordings by index, read on demand. Threads may share it.

    An unreadable frame comes back with `error` set and no points.
    """

    def __init__(self, paths: Paths, topics: Sequence[str] = (), layout: str | None = None) -> None:
        """Indexes the files. With several `topics`, the first is the main lidar's."""
        search = Search(paths, layout)
        self.files, self.layout = search.files, layout
        self.notes = search.notes  # what was left out of the folders and patterns given
        self.ids: list[str] = []
        self._locations: list[list[Location]] = [[] for _ in topics or [""]]  # of each lidar
        self.locations = self._locations[0]
        self.recordings: list[Recording] = []  # which cover every frame
        self._timestamps = Timestamps()
        self._index(topics)
        self._first_frames = [recording.frames.start for recording in self.recordings]
        everywhere = chain.from_iterable(self._locations)
        self.topics = sorted({at.topic for at in everywhere if isinstance(at, InContainer)})

    @cached_property
    def lidars(self) -> list["Inputs"]:
        """The same frames for each lidar alone. A frame in which it has no sweep has an error."""
        lidars = [object.__new__(Inputs) for _ in self._locations]
        for lidar, locations in zip(lidars, self._locations, strict=True):
            vars(lidar).update(vars(self), locations=locations)
        return lidars

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Frame:
        return self.read(index)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.read, range(len(self)))

    def recording_of(self, index: int) -> Recording:
        return self.recordings[bisect_right(self._first_frames, index) - 1]

    def extent(self, index: int) -> Extent | None:
        """Returns where a frame's bytes lie, if they can be read ahead as one run."""
        location = self.locations[index]
        if isinstance(location, str):
            return Extent(location)
        if isinstance(location, InContainer):
            with suppress(Exception):  # Reading the frame will say what is wrong.
                return location.container.extent(location.place)
        return None

    def read(self, index: int, data: Bytes | None = None) -> Frame:
        """Returns a frame. `data` is the bytes of its `extent`, if they were read ahead."""
        location = self.locations[index]
        if isinstance(location, PointdetError):
            return Frame.failed(self.ids[index], location)
        try:
            return self.identified(index, read_location(location, self.layout, data))
        except BaseException as error:
            path = location if isinstance(location, str) else location.container.path
            return Frame.failed(self.ids[index], unreadable(path, error))

    def identified(self, index: int, frame: Frame) -> Frame:
        """Gives a reader's frame its id and, for a file of one frame, its time."""
        frame.id = self.ids[index]
        if isinstance(location := self.locations[index], str):
            frame.timestamp = self._timestamps.of(location)
        return frame

    def _index(self, topics: Sequence[str]) -> None:
        files, layout = self.files, self.layout
        opened = {file: _try_container(file, layout) for file in files if is_container(file)}
        if topics and not opened:
            raise ConfigError(
                f"--topic picks a lidar in a bag or capture, but {files[0]} is a file of one "
                "frame. Leave it out."
            )
        if layout and not any(map(takes_layout, files)):
            self.notes.append(f"The layout is not used: {files[0]} names its own fields.")
        names = dict(zip(files, unique_names(files), strict=True))
        groups = group_files(files, opened)
        for group, name in zip(groups, group_names(groups), strict=True):
            splits = [
                found for found in map(opened.get, group.files) if isinstance(found, Container)
            ]
            start, asked = len(self), next(iter(topics), None)
            chosen = choose_topic(splits, asked)
            if len(topics) > 1:
                self._add_paired({names[file]: opened.get(file) for file in group.files}, topics)
            else:
                for file in group.files:
                    self._add_file(file, names[file], opened.get(file), chosen, asked)
            frames, containers = range(start, len(self)), [*_first_split(splits), *splits]
            self.recordings.append(Recording(name, frames, group.files, containers, chosen or ""))
        self._check()

    def _add_file(
        self, file: str, name: str, opened: Opened | None, chosen: str | None, asked: str | None
    ) -> None:
        if opened is None:
            self.ids.append(name)
            self.locations.append(file)
        elif found := _locations_in(opened, chosen, asked):
            self.ids += [f"{name}_{number:06d}" for number in range(len(found))]
            self.locations += found
        else:
            self.notes.append(f"{file} has no messages on {chosen}.")

    def _add_paired(self, opened: Mapping[str, Opened | None], topics: Sequence[str]) -> None:
        """Adds one recording's frames for several lidars. `opened` has its files by name."""
        names = {split: name for name, split in opened.items() if isinstance(split, Container)}
        rows: dict[str, list[list[Location]]] = {name: [] for name in opened}
        for row in _paired_sweeps(list(names), topics, self.layout):
            first = next(at for at in row if isinstance(at, InContainer))
            rows[names[first.container]].append(row)
        for name, file in opened.items():
            if error := _problem_of(file, name):
                rows[name].append([error] * len(topics))
            self.ids += [f"{name}_{number:06d}" for number in range(len(rows[name]))]
            for lidar, locations in enumerate(self._locations):
                locations += [row[lidar] for row in rows[name]]

    def _check(self) -> None:
        first = self.locations[0]
        everywhere = chain.from_iterable(self._locations)
        if isinstance(first, PointdetError) and all(
            isinstance(at, PointdetError) for at in everywhere
        ):
            raise first
        if len(set(self.ids)) < len(self):
            [(twice, _)] = Counter(self.ids).most_common(1)
            raise InputError(
                f"Two frames would have the id {twice}. Give each file once, or rename one."
            )


def open_recording(paths: Paths, *, topic: str | None = None, layout: str | None = None) -> Inputs:
    """Opens files, folders and globs as one sequence of frames.

    `topic` picks the lidar in a bag or capture that has several. `layout` names the columns of
    files that do not: "kitti", "nuscenes", "waymo", or a list such as "x,y,z,intensity,ring:u2".
    """
    return Inputs(paths, [topic] if topic else [], layout)


def read_location(
    location: str | InContainer, layout: str | None, data: Bytes | None = None
) -> Frame:
    """Returns the frame at a location, with no id. It raises whatever its format's reader does."""
    if isinstance(location, str):
        return read_file(location, layout, data)
    return location.container.read(location.topic, location.place, data)


def open_container(path: str, layout: str | None = None) -> Container:
    try:
        if not Path(path).is_file():
            raise InputError("it is not a regular file")
        return reader_for(path, layout).Reader(path, layout)
    except BaseException as error:
        raise unreadable(path, error) from None


def _try_container(path: str, layout: str | None) -> Opened:
    try:
        return open_container(path, layout)
    except (InputError, LimitError) as error:
        return error


def _locations_in(container: Opened, chosen: str | None, asked: str | None) -> list[Location]:
    """Lists a container's frames on the topic `chosen`. An unusable file is one failed frame."""
    if isinstance(container, PointdetError):
        return [container]
    if chosen is None:
        return [no_such_topic(container, asked)]
    places = sorted(container.frames.get(chosen, ()))
    locations: list[Location] = [InContainer(container, chosen, place) for place in places]
    if container.damage:
        locations.append(unreadable(container.path, InputError(container.damage)))
    return locations


def _paired_sweeps(
    splits: Sequence[Container], topics: Sequence[str], layout: str | None
) -> list[list[Location]]:
    """Returns the frames of a recording's splits, each with a location for every topic."""
    sweeps = []
    for topic in topics:
        if splits and (chosen := choose_topic(splits, topic)) is None:
            raise no_such_topic(splits[0], topic)
        found = (at for split in splits for at in _locations_in(split, chosen, topic))
        sweeps.append([at for at in found if isinstance(at, InContainer)])

    def read_stamp(lidar: int, sweep: int) -> float | None:
        with suppress(Exception):  # Reading the frame will say what is wrong.
            return read_location(sweeps[lidar][sweep], layout).timestamp
        return None

    logged = [np.array([at.place[0] / 1e9 for at in own]) for own in sweeps]
    gaps = [InputError(f"{topic} has no sweep at this time.") for topic in topics]
    return [
        [gaps[lidar] if at is None else sweeps[lidar][at] for lidar, at in enumerate(row)]
        for row in pair_logged(logged, read_stamp)
    ]


def _problem_of(file: Opened | None, name: str) -> PointdetError | None:
    """Returns why some of a file's frames cannot be had for several lidars, if they cannot."""
    if file is None:
        return InputError(f"{name} is a file of one frame, so it has no topics to merge.")
    if isinstance(file, PointdetError):
        return file
    return unreadable(file.path, InputError(file.damage)) if file.damage else None


def _first_split(splits: list[Container]) -> list[Container]:
    """Opens a split ROS 2 bag's first file for its /tf_static, if that file was not named."""
    if not splits:
        return []
    path = Path(splits[0].path)
    listed = listed_splits(str(path.parent))
    if str(path) not in listed[1:] or any(Path(split.path) == Path(listed[0]) for split in splits):
        return []
    first = _try_container(listed[0], None)
    return [first] if isinstance(first, Container) else []
