"""A sequence of frames drawn from files."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from operator import attrgetter

from pointdet.errors import PointdetError
from pointdet.recordings.decoders import Request, read_here
from pointdet.recordings.formats import unreadable
from pointdet.recordings.frame import Frame
from pointdet.recordings.parts import Recording
from pointdet.recordings.paths import Paths, Search
from pointdet.recordings.records import Extent, Scan
from pointdet.recordings.sources import FrameIndex, Source
from pointdet.recordings.timestamps import Timestamps

_FIRST_FRAME = attrgetter("frames.start")
# How this thread reads a frame.
READ: ContextVar[Callable[[Request], Scan]] = ContextVar("read", default=read_here)


class Inputs:
    """Frames by index, read on demand; threads may share it.

    An unreadable frame comes back with `error` set and no points.
    """

    live = False  # whether frames arrive one by one, with no known end
    arriving = False  # whether the next one may not exist yet, so that none may wait for it

    def __init__(self, ids: list[str], read: Callable[[int], Frame]) -> None:
        self.ids = ids
        self.files: list[str] = []
        self.topics: list[str] = []  # those being read, in bags and captures
        self.parts = [Recording("recording", range(len(ids)))]  # in order, covering every frame
        self.notes: list[str] = []  # what was left out of the folders and patterns given
        # Where a frame's bytes lie, if they lie together and are not compressed with others.
        self.extent: Callable[[int], Extent | None] = lambda index: None
        self._read = read

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Frame:
        return self._read(index)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, self.indices())

    def indices(self, start: int = 0, stop: int | None = None) -> Iterator[int]:
        return iter(range(len(self))[start:stop])

    def part_of(self, index: int) -> Recording:
        return self.parts[bisect_right(self.parts, index, key=_FIRST_FRAME) - 1]


def open_recording(paths: Paths, *, topic: str | None = None, layout: str | None = None) -> Inputs:
    """Open files, folders and globs as one recording.

    `topic` picks the lidar in a bag or capture that has several. `layout` names the columns of
    files that do not: "kitti", "nuscenes", "waymo", or a list such as "x,y,z,intensity,ring:u2".
    """
    search = Search(paths, layout)
    index = FrameIndex(search.files, topic, layout)
    ids, sources = index.ids, index.sources
    recording = Inputs(ids, partial(_read_frame, ids, sources, layout, Timestamps()))
    recording.files, recording.parts = search.files, index.parts
    recording.extent = partial(_extent, sources)
    recording.notes = search.notes + index.notes
    recording.topics = sorted({source[1] for source in sources if isinstance(source, tuple)})
    return recording


def _extent(sources: list[Source], index: int) -> Extent | None:
    if isinstance(source := sources[index], str):
        return source, 0, None
    with suppress(Exception):  # reading the frame will tell what is wrong
        return source[0].extent(source[2]) if isinstance(source, tuple) else None
    return None


def _read_frame(
    ids: list[str], sources: list[Source], layout: str | None, timestamps: Timestamps, index: int
) -> Frame:
    source = sources[index]
    if isinstance(source, PointdetError):
        return Frame.failed(ids[index], source)
    try:
        if isinstance(source, str):
            scan = READ.get()((source, layout))
            return Frame(ids[index], scan.records, scan.fields, timestamps.of(source))
        return READ.get()(source).as_frame(ids[index])
    except BaseException as error:
        path = source if isinstance(source, str) else source[0].path
        return Frame.failed(ids[index], unreadable(path, error))
