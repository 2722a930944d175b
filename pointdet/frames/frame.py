"""One cloud from a lidar, whatever file or program it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

XYZ = ("x", "y", "z")
_COPY_BLOCK = 8192  # points copied at a time, so that they stay in the cache from column to column
_QUICK_SAMPLE = 100  # points

Cloud = NDArray[np.float32]  # (N, columns)


@dataclass(eq=False)
class Frame:
    """A cloud as it was recorded, in its sensor's own frame, units and scales."""

    # The id is unique among a run's inputs. It is the file's stem, with "_000012" added in a file
    # of many frames, and with leading folders ("drive1/000001") where stems repeat. A cloud that
    # is given in a single call has an empty one.
    id: str
    records: NDArray  # (N, len(fields)), or (N,) with those fields by name; they may hold NaN
    fields: tuple[str, ...]  # "x", "y", "z", then whatever else was recorded
    timestamp: float | None = None  # seconds
    error: str | None = None  # why the frame could not be read or detected
    tf_frame: str | None = None  # a ROS message's frame_id
    stamp_ns: int | None = None  # a ROS message's own stamp, exactly
    logged_ns: int | None = None  # when a bag's recorder received the message
    _points: Cloud | None = field(default=None, init=False, repr=False)

    @classmethod
    def failed(cls, id: str, error: Exception) -> "Frame":
        return cls(id, np.zeros((0, 3), np.float32), XYZ, error=str(error))

    @property
    def points(self) -> Cloud:
        """The records as an (N, len(fields)) array, which is made when it is first asked for."""
        if self._points is None:
            self._points = _as_points(self.records)
        return self._points

    @property
    def has_points(self) -> bool:
        """Whether any beam had an echo. Drivers give the others as NaN or zero."""
        tried = sample_of(self.records, _QUICK_SAMPLE), self.records
        return any((np.abs(field_of(records, 0)) > 0).any() for records in tried)

    def column(self, field: str) -> NDArray[np.float32]:
        return field_of(self.records, self.fields.index(field))


def sample_of(records: NDArray, count: int) -> NDArray:
    """Returns a view of about `count` evenly spaced records."""
    return records[:: sample_step(len(records), count)]


def sample_step(length: int, count: int) -> int:
    """Returns a step that takes about `count` of `length` points.

    The step is odd, so that it does not stay on one beam of an organised cloud.
    """
    step = length // count
    return step if step % 2 else step + 1


def fields_of(records: NDArray) -> list[NDArray]:
    """Returns a view of each field, in its own type."""
    names = records.dtype.names
    return [records[name] for name in names] if names else list(records.T)


def field_of(records: NDArray, index: int) -> NDArray[np.float32]:
    """Returns one field as float32, which is a view if the field has that type."""
    names = records.dtype.names
    values = records[names[index]] if names else records[:, index]
    if values.dtype == np.float32:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32)


def joined(columns: Sequence[NDArray]) -> Cloud:
    """Returns (N,) columns of any numeric type as one (N, columns) float32 array."""
    cloud = np.empty((len(columns[0]), len(columns)), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(cloud), _COPY_BLOCK):
            block = slice(start, start + _COPY_BLOCK)
            for index, column in enumerate(columns):
                cloud[block, index] = column[block]
    return cloud


def is_float_record(record: np.dtype) -> bool:
    """Returns whether a structured type is nothing but a float32 for each field, in order."""
    return record == np.dtype([(name, "<f4") for name in record.names or ()])


def _as_points(records: NDArray) -> Cloud:
    if not records.dtype.names:
        return records
    if is_float_record(records.dtype):  # The copy aligns them.
        return records[:, None].view(np.float32).copy()
    return joined(fields_of(records))
