"""ROS 1 bags. rosbags reads the index; messages are then fetched by position."""

from collections import Counter
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from pointdet.errors import require
from pointdet.host.threads import shared_cache
from pointdet.recordings.container import Place, Topic
from pointdet.recordings.formats.ros import Bag, Serialized
from pointdet.recordings.limits import check_bytes, decompress
from pointdet.recordings.records import Extent, read_bytes, read_run


class Reader(Bag):
    def index(self) -> None:
        library = require("rosbags.rosbag1.reader", "formats", "Reading ROS 1 bags")
        compressions = {function: name for name, function in library.decompressors.items()}
        self._chunks: dict[int, tuple[int, str]] = {}  # by position: size and compression
        counts: Counter[tuple[str, str]] = Counter()  # A topic's publishers may differ in type.
        with library.Reader(self.path) as bag:
            for connection in bag.connections:
                counts[connection.topic, connection.msgtype] += connection.msgcount
                if not self.is_indexed(connection.msgtype):
                    continue
                for entry in bag.indexes[connection.id]:
                    chunk = bag.chunks[entry.chunk_pos]
                    self._chunks[chunk.datapos] = chunk.datasize, compressions[chunk.decompressor]
                    self.add_frame(connection.topic, (entry.time, chunk.datapos, entry.offset))
        self.topics = [Topic(name, kind, count) for (name, kind), count in sorted(counts.items())]

    def compressed_chunk(self, place: Place) -> int | None:
        return None if self._chunks[place[1]][1] == "none" else place[1]

    def extent(self, place: Place) -> Extent | None:
        return self._extent(place) if self.compressed_chunk(place) is None else None

    def _extent(self, place: Place) -> Extent:
        with Path(self.path).open("rb") as file:
            return Extent(self.path, *_find_message(file, place[1] + place[2]))

    def serialized(self, places: Iterable[Place]) -> Iterator[Serialized]:
        for packed, together in groupby(places, self.compressed_chunk):
            if packed is None:
                yield from ((read_bytes(*self._extent(at)).data, "ros1") for at in together)
            else:
                plain = _decompressed(self, packed)
                for _, _, offset in together:
                    start, size = _find_message(BytesIO(plain), offset)
                    yield memoryview(plain)[start : start + size], "ros1"


@shared_cache(4)
def _decompressed(bag: Reader, chunk: int) -> bytes:
    size, compression = bag._chunks[chunk]
    return decompress(read_run(bag.path, chunk, size), compression)


def _find_message(stream: BinaryIO, position: int) -> tuple[int, int]:
    """Returns the start and size of the message at `position`, past any connection records."""
    from rosbags.rosbag1.reader import Header as RecordFields
    from rosbags.rosbag1.reader import RecordType, read_uint32

    while True:
        stream.seek(position)
        check_bytes(read_uint32(stream))
        stream.seek(position)
        kind, size = RecordFields.read(stream).get_uint8("op"), read_uint32(stream)
        if kind != RecordType.CONNECTION:
            return stream.tell(), size
        position = stream.tell() + size
