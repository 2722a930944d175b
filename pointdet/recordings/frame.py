"""One sweep of a lidar, whatever file it came from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pointdet.intake.points import field_of, fields_of, joined

XYZ = ("x", "y", "z")
GIVEN = "given"  # the id of a cloud that a caller hands over, which has no name of its own


@dataclass(frozen=True, eq=False)
class Frame:
    """`points` may be given as a structured array of `fields`, and is then converted on demand."""

    # Unique in its recording: the file's stem, with "_000012" added in a file of many frames, and
    # with leading folders ("drive1/000001") where stems repeat.
    id: str
    points: NDArray[np.float32]  # (N, len(fields)) in the sensor's frame; may hold NaN
    fields: tuple[str, ...]  # "x", "y", "z", then whatever else was recorded, on its own scale
    timestamp: float | None = None  # seconds
    error: str | None = None  # why the frame could not be read or detected
    tf_frame: str | None = None  # in a bag, the header's frame_id: what the points are relative to

    def __post_init__(self) -> None:
        vars(self)["_records"] = self.points
        if self.points.dtype.names:
            del vars(self)["points"]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NDArray[np.float32]:
            if name != "points":
                raise AttributeError(f"A Frame has no {name!r}.")
            return vars(self).setdefault(name, as_points(self.records))

    @property
    def records(self) -> NDArray:
        """The points as the file has them: (N,) with named fields, or else `points` itself."""
        return vars(self)["_records"]

    @classmethod
    def failed(cls, id: str, error: Exception) -> "Frame":
        return cls(id, np.zeros((0, 3), np.float32), XYZ, error=str(error))

    @property
    def has_points(self) -> bool:
        records = self.records  # A few nearly always tell. No echo gives NaN or zero.
        return any((np.abs(field_of(some, 0)) > 0).any() for some in (records[::997], records))

    def column(self, field: str) -> NDArray[np.float32]:
        return field_of(self.records, self.fields.index(field))


def as_points(records: NDArray) -> NDArray[np.float32]:
    if not (names := records.dtype.names):
        return records
    if records.dtype == np.dtype([(name, np.float32) for name in names]):  # but not aligned
        return records[:, None].view(np.float32).copy()
    return joined(fields_of(records))
