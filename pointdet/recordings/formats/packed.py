"""The splits of a ROS 2 bag that rosbag2 compressed as whole files: .db3.zstd and .mcap.zstd.

A zstd stream cannot be read from the middle, so a split is unpacked to a temporary file. Only the
few last used are kept, since a whole bag may not fit on the disk.
"""

import copy
import errno
import os
import shutil
import threading
import weakref
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from tempfile import gettempdir, mkstemp

from pointdet.errors import LimitError, require
from pointdet.frames import Frame
from pointdet.recordings.container import Container, Message, Place
from pointdet.recordings.formats import reader_for
from pointdet.recordings.formats.ros import Bag
from pointdet.recordings.records import Bytes

_PIECE = 4096  # compressed bytes at a time, which unpack to at most 128 MiB
_SPARE_BYTES = 256 << 20  # left free on the disk
_UNPACKING = threading.Lock()  # threads that reach a split together unpack it once


class Reader(Container):
    holds = Bag.holds

    def index(self) -> None:
        file = self._file()
        self._bag = reader_for(self.path[: -len(".zstd")], None).Reader(file.path, None)
        self.topics, self.frames, self.damage = self._bag.topics, self._bag.frames, self._bag.damage

    def read(self, topic: str, place: Place, data: Bytes | None = None) -> Frame:
        file = self._file()
        return self._reading(file).read(topic, place)

    def messages(self, type: str, topic: str | None = None) -> Iterator[Message]:
        if self._bag.topics_of(type, topic):
            file = self._file()
            yield from self._reading(file).messages(type, topic)

    def _file(self) -> "_TemporaryFile":
        with _UNPACKING:
            return _unpack(self)

    def _reading(self, file: "_TemporaryFile") -> Container:
        """Returns the indexed bag, pointed at `file`, since it may have been unpacked again."""
        if (bag := self._bag).path != file.path:
            bag = copy.copy(bag)
            bag.path = file.path
            self._bag = bag
        return bag


class _TemporaryFile:
    """A file that is removed when its last user lets go of it, or at exit."""

    def __init__(self) -> None:
        self.descriptor, self.path = mkstemp(prefix="pointdet-split-")
        weakref.finalize(self, Path(self.path).unlink, missing_ok=True)


@lru_cache(maxsize=2)
def _unpack(split: Reader) -> _TemporaryFile:
    """Decompresses a split to a temporary file.

    An unended zstd frame is accepted, because rosbag2 leaves one if the file's size is a multiple
    of 128 KiB. A file that was really cut short fails when it is read as a bag.
    """
    zstandard = require("zstandard", "formats", "Reading compressed ROS 2 bags")
    stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
    unpacked, room = _TemporaryFile(), shutil.disk_usage(gettempdir()).free - _SPARE_BYTES
    try:
        with os.fdopen(unpacked.descriptor, "wb") as out, Path(split.path).open("rb") as file:
            while piece := file.read(_PIECE):
                if (room := room - out.write(stream.decompress(piece))) < 0:
                    raise OSError(errno.ENOSPC, "")
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise LimitError(
            f"there is no room to unpack it in {gettempdir()}. Set TMPDIR to a larger disk"
        ) from None
    return unpacked
