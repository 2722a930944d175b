"""MCAP files with ROS 1, ROS 2 or Foxglove's messages.

The mcap package parses the summary and the records. Chunks are opened here, because its own reader
cannot fetch a message by position or bound what a chunk decompresses to.
"""

import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import SEEK_END, BytesIO
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pointdet.errors import InputError, require
from pointdet.host.threads import shared_cache
from pointdet.recordings.container import Place, Topic
from pointdet.recordings.formats.point_cloud2 import FOXGLOVE
from pointdet.recordings.formats.ros import Bag, Serialized
from pointdet.recordings.limits import MAX_BYTES, MAX_HEADER_BYTES, check_bytes, decompress
from pointdet.recordings.records import Bytes, Extent, read_bytes, read_run

_MAGIC_BYTES = 8
_RECORD = struct.Struct("<BQ")  # opcode, length
_MESSAGE = struct.Struct("<H4xQ8x")  # channel, log time
_CHUNK = struct.Struct("<16xQII")  # size and CRC when decompressed, length of compression's name
_PLAIN_HEADER_BYTES = _RECORD.size + _CHUNK.size + 8  # of a chunk with no compression's name
_NO_CHUNK = -1
_NO_SCHEMA = 0


class Reader(Bag):
    def index(self) -> None:
        library = require("mcap.reader", "formats", "Reading MCAP files")
        self._schemas: dict[int, Any] = {}
        self._channels: dict[int, Any] = {}
        self._counts: Counter[int] = Counter()
        self._plain = {_NO_CHUNK}  # and the chunks that are not compressed
        with Path(self.path).open("rb") as file:
            reader, summary = library.SeekingReader(file, record_size_limit=MAX_BYTES), None
            with suppress(Exception):  # an interrupted recorder leaves no summary
                summary = reader.get_summary()
            if summary and _is_complete(summary):
                self._index_from_summary(file, summary)
            else:
                try:
                    self._index_records(file, _MAGIC_BYTES, _NO_CHUNK)
                except InputError as error:
                    self.damage = str(error)
        topics: Counter[tuple[str, str]] = Counter()
        for key, channel in self._channels.items():
            topics[channel.topic, self._type(key)] += self._counts[key]
            if self._type(key) == FOXGLOVE and channel.message_encoding == "protobuf":
                self.descriptors[channel.topic] = self._schemas[channel.schema_id].data
        self.topics = [Topic(name, kind, count) for (name, kind), count in topics.items()]

    def serialized(self, places: Iterable[Place]) -> Iterator[Serialized]:
        for chunk, together in groupby(places, self.compressed_chunk):
            records = (
                None if chunk is None else np.frombuffer(_chunk_records(self, chunk), np.uint8)
            )
            for place in together:
                if records is None:
                    record = read_bytes(*self._extent(place))
                else:
                    _, size = _RECORD.unpack_from(records.data, place[2])
                    record = records[place[2] + _RECORD.size :][:size]
                yield self.message_in(record, place)

    def message_in(self, data: Bytes, place: Place) -> Serialized:
        return data.data[_MESSAGE.size :], self._channels[place[3]].message_encoding

    def compressed_chunk(self, place: Place) -> int | None:
        return None if place[1] in self._plain else place[1]

    def extent(self, place: Place) -> Extent | None:
        return self._extent(place) if place[1] in self._plain else None

    def _extent(self, place: Place) -> Extent:
        """Returns where the content of an uncompressed message's record lies."""
        _, chunk, offset, _ = place
        start = offset if chunk == _NO_CHUNK else chunk + _PLAIN_HEADER_BYTES + offset
        _, size = _RECORD.unpack(read_run(self.path, start, _RECORD.size))
        return Extent(self.path, start + _RECORD.size, size)

    def _type(self, channel: int) -> str:
        schema = self._schemas.get(self._channels[channel].schema_id)
        return schema.name if schema else "unknown"

    def _add(self, channel: int, time: int, chunk: int, offset: int) -> None:
        self._counts[channel] += 1
        if self.is_indexed(self._type(channel)):
            self.add_frame(self._channels[channel].topic, (time, chunk, offset, channel))

    def _index_from_summary(self, file: BinaryIO, summary: Any) -> None:
        from mcap.data_stream import ReadDataStream
        from mcap.records import MessageIndex

        self._schemas, self._channels = summary.schemas, summary.channels
        stated = summary.statistics.channel_message_counts if summary.statistics else {}
        for chunk in summary.chunk_indexes:
            if not chunk.compression:
                self._plain.add(chunk.chunk_start_offset)
            for channel, position in chunk.message_index_offsets.items():
                if channel in stated and not self.is_indexed(self._type(channel)):
                    self._counts[channel] = stated[channel]
                    continue
                file.seek(position + _RECORD.size)
                for time, offset in MessageIndex.read(ReadDataStream(file)).records:
                    self._add(channel, time, chunk.chunk_start_offset, offset)

    def _index_records(self, stream: BinaryIO, start: int, chunk: int) -> None:
        from mcap.data_stream import ReadDataStream
        from mcap.opcode import Opcode
        from mcap.records import Channel, Schema

        for opcode, position in _walk(stream, start):
            if opcode == Opcode.DATA_END:
                return
            if opcode == Opcode.SCHEMA:
                schema = Schema.read(ReadDataStream(stream))
                self._schemas[schema.id] = schema
            elif opcode == Opcode.CHANNEL:
                channel = Channel.read(ReadDataStream(stream))
                self._channels[channel.id] = channel
            elif opcode == Opcode.MESSAGE:
                key, time = _MESSAGE.unpack(stream.read(_MESSAGE.size))
                self._add(key, time, chunk, position)
            elif opcode == Opcode.CHUNK and chunk == _NO_CHUNK:
                if not _chunk_header(self.path, position)[0]:
                    self._plain.add(position)
                self._index_records(BytesIO(_open_chunk(self.path, position)), 0, position)
        if chunk == _NO_CHUNK:
            raise InputError("it is truncated: the recording was not closed")


def _is_complete(summary: Any) -> bool:
    """Returns whether a summary describes every message. Writers may leave out any part of it."""
    indexed = [chunk.message_index_offsets.keys() for chunk in summary.chunk_indexes]
    schemas = {channel.schema_id for channel in summary.channels.values()} - {_NO_SCHEMA}
    described = all(channels and channels <= summary.channels.keys() for channels in indexed)
    return bool(indexed) and described and schemas <= summary.schemas.keys()


def _walk(stream: BinaryIO, position: int) -> Iterator[tuple[int, int]]:
    """Yields each record's opcode and position, with `stream` at its content."""
    end = stream.seek(0, SEEK_END)
    while position < end:
        stream.seek(position)
        opcode, size = _RECORD.unpack(stream.read(_RECORD.size).ljust(_RECORD.size, b"\xff"))
        if opcode == 0 or position + _RECORD.size + size > end:
            raise InputError("it is truncated or damaged: a record is incomplete")
        yield opcode, position
        position += _RECORD.size + size


def _chunk_header(path: str, position: int) -> tuple[str, int, int, int, int]:
    """Returns a chunk's compression, unpacked size and CRC, and its data's start and size."""
    position += _RECORD.size
    size, crc, length = _CHUNK.unpack(read_run(path, position, _CHUNK.size))
    length = min(length, MAX_HEADER_BYTES)
    rest = read_run(path, position + _CHUNK.size, length + 8)
    start = position + _CHUNK.size + len(rest)
    return rest[:-8].decode(), size, crc, start, int.from_bytes(rest[-8:], "little")


def _open_chunk(path: str, position: int) -> bytes:
    compression, size, crc, start, stored = _chunk_header(path, position)
    check_bytes(size)
    data = read_run(path, start, stored)
    records = decompress(data, compression, size) if compression else data
    if crc and zlib.crc32(records) != crc:
        raise InputError(f"its chunk at byte {position:,} is damaged: the checksum differs")
    return records


@shared_cache(4)
def _chunk_records(file: Reader, position: int) -> bytes:
    return _open_chunk(file.path, position)
