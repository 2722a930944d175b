"""How large one frame may be. Sizes are checked as declared, before memory is set aside."""

import bz2
from collections.abc import Iterator
from importlib import import_module

from pointdet.errors import InputError, LimitError

MAX_FILE_POINTS = 16_000_000  # in a file or a message
MAX_FIELDS = 256
MAX_BYTES = 512 << 20  # a point file, a message or a chunk of a bag, once decompressed
MAX_HEADER_BYTES = 1 << 16
MAX_FRAMES = 10_000_000  # in one file
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # begins every zstd stream
_PIECE = 16 << 20  # bytes decompressed at a time


def check_points(points: int, fields: int) -> None:
    if points < 0:
        raise InputError(f"it declares {points} points")
    if points > MAX_FILE_POINTS:
        raise LimitError(
            f"it has {points:,} points; a frame may have {MAX_FILE_POINTS:,}. Split it"
        )
    if fields > MAX_FIELDS:
        raise LimitError(f"it has {fields:,} fields; a frame may have {MAX_FIELDS}")
    check_bytes(points * fields * 4)


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise LimitError(f"it needs {size:,} bytes at once; the limit is {MAX_BYTES:,}")


def decompress(data: bytes, compression: str, limit: int = MAX_BYTES) -> bytes:
    """Returns decompressed data. It refuses more than `limit` bytes, whatever the stream says."""
    check_bytes(limit)
    if compression == "zstd":
        stream = import_module("zstandard").ZstdDecompressor().stream_reader(data)
        found = iter(lambda: stream.read(min(limit + 1, _PIECE)), b"")
    elif compression in ("bz2", "lz4"):
        found = _pieces(data, compression, min(limit + 1, _PIECE))
    else:
        raise InputError(f"its compression, {compression!r:.40}, is not bz2, lz4 or zstd")
    pieces, size = [], 0
    for piece in found:
        pieces.append(piece)
        if (size := size + len(piece)) > limit:
            raise LimitError(f"it decompresses to more than {limit:,} bytes")
    return b"".join(pieces)


def _pieces(data: bytes, compression: str, size: int) -> Iterator[bytes]:
    """Yields bz2 or lz4 data in pieces. Their `open` would take the GIL every few kilobytes."""
    while data:
        if compression == "lz4":
            stream = import_module("lz4.frame").LZ4FrameDecompressor()
        else:
            stream = bz2.BZ2Decompressor()
        yield stream.decompress(data, size)
        while not stream.eof:
            if not (piece := stream.decompress(b"", size)) and not stream.eof:
                raise InputError("it is truncated: its compressed data ends early")
            yield piece
        data = stream.unused_data
