"""Names the columns of data that has no names, by a declared layout or from their values."""

from functools import lru_cache

import numpy as np

from pointdet.errors import ConfigError, InputError, suggestion
from pointdet.frames import XYZ, Frame
from pointdet.recordings.limits import check_points
from pointdet.recordings.records import field_name, frame_from_columns, frame_from_records

LAYOUTS = {
    "kitti": "x,y,z,intensity",
    "nuscenes": "x,y,z,intensity,ring",
    "nuscenes_sweeps": "x,y,z,intensity,time",
    "waymo": "x,y,z,intensity,elongation",
}
XYZI = (*XYZ, "intensity")
MAX_AGE = 2.0  # seconds; a time channel is far below this
_TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")


@lru_cache(maxsize=16)
def parse_layout(layout: str) -> np.dtype:
    """Returns the packed little-endian record for a layout's name or a list: "x,y,z,_,ring:u2"."""
    text = LAYOUTS.get(layout.lower(), layout).lower()
    if "," not in text:
        raise ConfigError(
            f"The layout {layout!r} is not a list of fields such as x,y,z,intensity, nor a known "
            f"name. {suggestion(text, LAYOUTS)}"
        )
    record = []
    for index, part in enumerate(text.replace(" ", "").split(",")):
        name, _, kind = part.partition(":")
        if kind and kind not in _TYPES:
            raise ConfigError(f"The layout gives {name} the type {kind!r}: use {' '.join(_TYPES)}.")
        record.append((f"_{index}" if name == "_" else name, f"<{kind or 'f4'}"))
    names = [field_name(name) for name, _ in record]
    if len(set(names)) < len(names) or not all(names) or not set(XYZ) <= set(names):
        raise ConfigError(f"The layout {layout!r} must name x, y and z, and each field once.")
    return np.dtype(record)


def frame_from_table(table: np.ndarray, layout: str | None) -> Frame:
    """Returns the frame in a (points, columns) table of any numeric type."""
    check_points(*table.shape)
    names = (parse_layout(layout).names or ()) if layout else _guess_names(table)
    if len(names) != table.shape[1]:
        raise InputError(f"it has {table.shape[1]} columns, but the layout names {len(names)}")
    if not layout and table.dtype == np.float32:
        return Frame("", table, names)
    if table.flags.c_contiguous:
        return frame_from_records(table.view([(name, table.dtype) for name in names]))
    return frame_from_columns(dict(zip(names, table.T, strict=True)))


def is_sweep_age(values: np.ndarray) -> bool:
    """Returns whether a column holds stacked sweeps' ages, not rings or times within a sweep."""
    return _are_ages(_sample(values))


def _are_ages(sample: np.ndarray) -> bool:
    if len(sample) and sample[sample.argmax()] > MAX_AGE:
        return False
    ages = np.unique(sample)
    return not ages.any() or (1 < len(ages) <= 64 and 0 <= ages[0] < 1e-3 and not _whole(ages))


def is_colour(values: np.ndarray) -> bool:
    return _whole(values) and 0 <= values.min(initial=0) <= values.max(initial=0) <= 255


def _guess_names(table: np.ndarray) -> tuple[str, ...]:
    width = table.shape[1]
    if width in (3, 4):
        return XYZI[:width]
    if width in (5, 6):
        extra = [_sample(column) for column in table.T[3:]]
        colours = width == 6 and all(is_colour(c) and c.max(initial=0) >= 128 for c in extra)
        first = table[:100, 0]
        numbered = len(table) > 2 and (first[1:] - first[:-1] == 1).all()
        if extra[0].min(initial=0) >= 0 and not colours and not numbered:
            return (*XYZI, _fifth_name(extra[1]), "column6")[:width]
    example = ",".join((*XYZI, *"_" * min(width - 4, 30)))
    raise InputError(
        f"it has {width} unnamed values a point, and they cannot be told apart. "
        + (f"Name them in order, as in --layout {example}" if width > 4 else "It needs x, y and z")
    )


def _fifth_name(sample: np.ndarray) -> str:
    if _are_ages(sample):
        return "time"
    low, high = sample[sample.argmin()], sample[sample.argmax()]
    if low >= 0 and high < 256 and _whole(sample):
        return "ring"
    return "elongation" if low >= 0 and 0.2 < high < 2 else "column5"


def _sample(column: np.ndarray) -> np.ndarray:
    # A prime step, so that the sample does not fall on one ring of a scan.
    values = column[:: 1 if len(column) < 4000 else 37]
    return values[np.isfinite(values)]


def _whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())
