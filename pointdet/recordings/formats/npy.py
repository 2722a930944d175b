"""NumPy arrays, in memory and in .npy files."""

import math
from io import BytesIO

import numpy as np
from numpy.lib import format as npy_format

from pointdet.errors import InputError
from pointdet.frames import Frame
from pointdet.recordings.layouts import frame_from_table
from pointdet.recordings.limits import MAX_HEADER_BYTES
from pointdet.recordings.records import Bytes, frame_from_records


class PickledError(InputError):
    """An array holds Python objects."""


def decode(data: Bytes, path: str, layout: str | None) -> Frame:
    return frame_from_array(parse_array(data), layout)


def parse_array(data: Bytes) -> np.ndarray:
    """Returns a .npy file's array. np.load would allocate whatever size the header declares."""
    header = BytesIO(data[:MAX_HEADER_BYTES].tobytes())
    if npy_format.read_magic(header) == (1, 0):
        shape, by_column, dtype = npy_format.read_array_header_1_0(header)
    else:
        shape, by_column, dtype = npy_format.read_array_header_2_0(header)
    if dtype.hasobject:
        raise PickledError("it holds pickled objects, which could run code. Save a plain array")
    body = data[header.tell() :]
    if not 0 <= (size := math.prod(shape) * dtype.itemsize) <= len(body):
        raise InputError(f"it is truncated: shape {shape} needs {size:,} bytes, not {len(body):,}")
    return np.ndarray(shape, dtype, body, order="F" if by_column else "C")


def frame_from_array(array: np.ndarray, layout: str | None) -> Frame:
    """Returns the frame in named records, (points, columns) or (rows, points, columns)."""
    if array.dtype.names:
        return frame_from_records(array)
    if array.ndim not in (2, 3) or array.dtype.kind not in "iuf" or not array.shape[-1]:
        raise InputError(
            f"it is a {array.dtype} array of shape {array.shape}; expected (points, fields) numbers"
        )
    if array.ndim == 2 and 3 <= array.shape[0] <= 6 and array.shape[1] > 32:
        array = array.T  # a row for each field, as the nuScenes devkit keeps them
    return frame_from_table(array.reshape(-1, array.shape[-1]), layout)
