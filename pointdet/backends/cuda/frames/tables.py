"""A `FrameInput` as the two tables that the kernels read. Each value takes 4 or 8 bytes."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cuda.arena import Placed
from pointdet.frames import CameraView, Crop, FrameInput, Setup, Sweep, Transform

MATRIX = "<f4", (3, 4)
PLACING = np.dtype(
    [("sweeps", "<i4"), ("time_column", "<i4"), ("to_model", *MATRIX), ("to_result", *MATRIX)]
)
# The part of a sweep's row that changes from frame to frame. `address` is that of its records on
# the device: a multiple of four, in an allocation whose size is one too.
SWEEP = np.dtype([("address", "<u8"), ("count", "<i4"), ("age", "<f4"), ("motion", *MATRIX)])
CROP = np.dtype(
    [
        ("stride", "<i4"),  # bytes from one record to the next
        ("drop_silent", "<i4"),
        ("ranges", "<f4", 2),
        ("box", "<f4", 6),
        ("projection", *MATRIX),
        ("image", "<f4", 2),  # width and height; zeros for no camera
    ]
)
FEATURE = np.dtype(
    [("offset", "<i4"), ("kind", "<i4")]
    + [(name, "<f4") for name in ("constant", "low", "high", "zero", "times", "over")]
)
# A field's `kind` is its datatype in a ROS PointField. 0 stands for no field.
KINDS = {
    np.dtype(name): code
    for code, name in enumerate(("i1", "u1", "<i2", "<u2", "<i4", "<u4", "<f4", "<f8"), 1)
}
_IDENTITY = np.eye(4)


@cache
def row_type(features: int) -> np.dtype:
    return np.dtype([("sweep", SWEEP), ("crop", CROP), ("features", FEATURE, (features,))])


class Tables:
    """The inputs of a frame's plan, in a host copy of the start of its arena."""

    def __init__(self, memory: NDArray[np.uint8], places: Sequence[Placed]) -> None:
        sweeps, placing, thresholds = places
        self._start, self._bytes = sweeps.offset, memory.data
        heads = np.ndarray(sweeps.shape[0], SWEEP, memory, self._start, 4 * sweeps.shape[1])
        self._ages, self._motions = heads["age"][1:], heads["motion"][1:]
        self._placing = np.ndarray(1, PLACING, memory, placing.offset)
        self.thresholds = thresholds.view(memory)

    def fill(self, frame: FrameInput, rows: Sequence[bytes], thresholds: NDArray) -> int:
        """Writes a frame, given each sweep's `row_of`. Returns how many bytes are in use."""
        table = b"".join(rows)
        end = self._start + len(table)
        self._bytes[self._start : end] = table
        if count := len(frame.ages):
            self._ages[:count] = frame.ages
            self._motions[:count] = np.asarray(frame.motions)[:, :3]
        to_model, to_result = _matrix(frame.setup.to_model), _matrix(frame.to_result)
        self._placing[0] = len(rows), frame.setup.time_feature or 0, to_model, to_result
        self.thresholds[:] = thresholds
        return end


def row_of(address: int, count: int, rules: bytes) -> bytes:
    """Returns a sweep's row, with no age or motion, for `count` records at a device address."""
    head = address.to_bytes(8, "little") + count.to_bytes(4, "little")
    return head.ljust(SWEEP.itemsize, b"\0") + rules


def rules_of(sweep: Sweep, records: NDArray) -> bytes | None:
    """Returns the crop and the features of a sweep's row, for records of this layout.

    It returns None if a field that is needed has a type outside `KINDS`.
    """
    width = records.shape[1] if records.ndim == 2 else None
    return _rules(sweep.setup, sweep.sources, sweep.view, records.dtype, width)


@lru_cache(maxsize=64)
def _rules(
    setup: Setup,
    sources: tuple[int | None, ...],
    view: CameraView | None,
    record: np.dtype,
    width: int | None,
) -> bytes | None:
    if width is not None:
        record = np.dtype([(str(index), record) for index in range(width)])
    row, crop = np.zeros((), row_type(len(sources))), setup.crop or Crop()
    row["crop"] = (
        record.itemsize,
        setup.drop_no_echo,
        crop.ranges,
        crop.box or (-np.inf,) * 3 + (np.inf,) * 3,
        np.reshape(view.projection, (3, 4)) if view else 0,
        (view.width, view.height) if view else 0,
    )
    assert record.names and record.fields
    for index, (column, source) in enumerate(zip(setup.features, sources, strict=True)):
        place = 0, 0
        if source is not None:
            kind, offset, *_ = record.fields[record.names[source]]
            if kind not in KINDS:
                return None
            place = offset, KINDS[kind]
        arithmetic = column.constant or 0, *column.limits, column.zero, *column.scale
        row["features"][index] = (*place, *arithmetic)
    return row.tobytes()[SWEEP.itemsize :]


def _matrix(transform: Transform | None) -> NDArray[np.float64]:
    return (_IDENTITY if transform is None else transform)[:3]


def word(table: np.dtype, *path: str) -> int:
    """Returns where a value lies in a table, in four-byte words."""
    offset = 0
    for name in path:
        assert table.fields
        table, start, *_ = table.fields[name]
        offset += start
    return offset // 4
