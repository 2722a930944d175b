"""LAS and LAZ files, through laspy."""

import struct
from io import BytesIO
from typing import Any

import numpy as np

from pointdet.errors import InputError, require
from pointdet.frames import Frame
from pointdet.recordings.limits import check_bytes, check_points
from pointdet.recordings.records import Bytes, frame_from_records

_VLR_HEADER_BYTES = 54
_BLOCK = 16_384  # points at a time; float64 columns for a whole frame would cost fresh pages
_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # by point format; each extra byte adds one


def decode(data: Bytes, path: str, layout: str | None) -> Frame:
    laspy = require("laspy", "formats", "Reading LAS and LAZ files")
    content, size = data.tobytes(), len(data)
    # laspy and lazrs take the counts checked here on trust, and hang or abort on absurd ones.
    signature, start, vlrs = struct.unpack_from("<4s92xII", content.ljust(104))
    if signature != b"LASF" or not vlrs * _VLR_HEADER_BYTES <= start <= size:
        raise InputError("it has no valid LAS header")
    check_bytes(start)
    with laspy.open(
        BytesIO(content), read_evlrs=False, laz_backend=laspy.LazBackend.Lazrs
    ) as reader:
        header = reader.header
        check_bytes(needed := header.point_count * header.point_format.size)
        if header.are_points_compressed and header.point_count:
            _check_chunk_table(content, start, header.point_count)
            _check_layers(content, start, header)
        elif start + needed > size:
            raise InputError(f"it is truncated: it declares {header.point_count:,} points")
        extra = [d.name for d in header.point_format.extra_dimensions if d.num_elements == 1]
        names = ["x", "y", "z", "intensity", *extra]
        check_points(header.point_count, len(names))
        points, filled = np.empty((header.point_count, len(names)), np.float32), 0
        with np.errstate(all="ignore"):
            for records in reader.chunk_iterator(_BLOCK):
                for index, name in enumerate(names):
                    points[filled : filled + len(records), index] = records[name]
                filled += len(records)
    return frame_from_records(points[:filled].view([(name, "<f4") for name in names]))


def _check_chunk_table(content: bytes, start: int, points: int) -> None:
    size, table = len(content), int.from_bytes(content[start : start + 8], "little", signed=True)
    if table == -1:  # a writer that could not seek put the position last
        table = int.from_bytes(content[-8:], "little", signed=True)
    if not start < table <= size - 8:
        raise InputError("it is truncated: its table of compressed chunks is missing")
    if struct.unpack_from("<4xI", content, table)[0] > points + 1:
        raise InputError("its table of compressed chunks is damaged")


def _check_layers(content: bytes, start: int, header: Any) -> None:
    """Refuses a LAS 1.4 chunk whose layers are larger than itself.

    A chunk begins with a raw point, a count, and the size of each of its layers.
    """
    lazrs = require("lazrs", "formats", "Reading LAZ files")
    point = header.point_format
    if point.id not in _LAYERS:
        return
    with BytesIO(content) as file:
        file.seek(start)
        settings = lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)
        chunks = lazrs.read_chunk_table(file, settings)
    position, layers = start + 8, _LAYERS[point.id] + point.num_extra_bytes
    for size in [size for _, size in chunks if size]:
        declared = np.frombuffer(content, "<u4", layers, position + point.size + 4)
        if settings.item_size() != point.size or declared.sum() > size:
            raise InputError("it is damaged: a compressed chunk declares more data than it holds")
        position += size
