"""NumPy archives: a table of points or x, y and z apart, and arrays of a value for each point."""

from io import BytesIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from pointdet.errors import InputError
from pointdet.frames import XYZ, Frame
from pointdet.recordings.formats.npy import PickledError, frame_from_array, parse_array
from pointdet.recordings.limits import check_bytes
from pointdet.recordings.records import Bytes, frame_from_columns

_TABLE_NAMES = ("points", "pcloud_points", "xyz", "point_cloud", "pointcloud", "cloud", "pc")


def decode(data: Bytes, path: str, layout: str | None) -> Frame:
    arrays, columns = _arrays(data), {}
    if set(XYZ) <= set(arrays):
        count = arrays["x"].size
    else:
        frame = frame_from_array(arrays.pop(_table_name(arrays)), layout)
        count, columns = len(frame.points), dict(zip(frame.fields, frame.points.T, strict=True))
    for name, array in arrays.items():
        if array.size == count and array.ndim and array.dtype.kind in "biuf":
            columns.setdefault(name.removeprefix("pcloud_attr."), array.ravel())  # A2D2's prefix
    return frame_from_columns(columns)


def _arrays(data: Bytes) -> dict[str, np.ndarray]:
    arrays = {}
    with ZipFile(BytesIO(data.data)) as archive:
        check_bytes(sum(item.file_size for item in archive.infolist()))
        for item in archive.infolist():
            if item.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # others unpack unbounded
                raise InputError("its compression is not NumPy's. Save it with np.savez")
            with archive.open(item) as member:
                content = np.frombuffer(bytearray(member.read(item.file_size)), np.uint8)
            try:
                arrays[item.filename.removesuffix(".npy").lower()] = parse_array(content)
            except PickledError:  # metadata beside the points
                continue
    return arrays


def _table_name(arrays: dict[str, np.ndarray]) -> str:
    tables = [name for name, array in arrays.items() if array.ndim > 1 or array.dtype.names]
    if named := [name for name in _TABLE_NAMES if name in tables]:
        return named[0]
    if len(tables) == 1:
        return tables[0]
    found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "no plain array"
    raise InputError(f"it has {found:.300}. Expected an array called points, or x, y and z")
