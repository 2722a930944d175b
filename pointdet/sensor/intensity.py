"""Intensity, from a sensor's scale to a model's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.frames import Column
from pointdet.frames.frame import field_of, sample_of
from pointdet.recordings import Frame
from pointdet.sensor.geometry import LEAST_POINTS
from pointdet.sensor.settings import Intensity
from pointdet.specs import ModelInfo

FIELDS = ("intensity", "reflectance", "reflectivity", "remission", "signal", "i", "intensities")
TYPICAL = 0.25  # the median return in KITTI, as a share of the full scale
# Not the median: KITTI's road has that and its cars have less, so PointPillars would find no car.
STAND_IN = 0.0
_STRAY = 0.05  # a smaller share of negative values is noise, or a mark for "unknown"
_GLANCE = 64  # values; each is a cache miss, and the engine's own check then reads the same ones

Values = NDArray[np.float32]


def intensity_field(frame: Frame) -> str | None:
    return next((name for name in FIELDS if name in frame.fields), None)


def estimate_intensity(frames: Sequence[Frame], given: Intensity) -> tuple[Intensity, str | None]:
    """`given` completed from frames of returns, and a sentence on what was estimated."""
    if given.constant is not None or not frames:
        return given, None
    names = (given.field.lower(),) if given.field else FIELDS
    found = {name: columns for name in names if (columns := _sampled(frames, name))}
    varied = [name for name, columns in found.items() if not all(map(_is_blank, columns))]
    if not varied and given == Intensity():
        note = f"There is no intensity, so a constant {STAND_IN:g} stands in for it."
        return Intensity(constant=STAND_IN), note
    if not found:
        raise InputError(
            f"Frame {frames[0].id} has no values of {names[0]}; its fields are "
            f"{', '.join(frames[0].fields)}. In the sensor file, set `intensity: {{field: NAME}}` "
            "or `intensity: {constant: 0}`."
        )
    wraps = {
        name: given.wrap or (None if given.zero else _wrap_of(np.concatenate(columns)))
        for name, columns in found.items()
    }
    found = {name: [unwrapped(c, wraps[name]) for c in found[name]] for name in found}
    # A field that starts at zero is a reflectance, as in training; a signed one is often decibels.
    field = min(varied or found, key=lambda name: _is_signed(np.concatenate(found[name])))
    named = given.field or (field if field != next(iter(found)) else None)
    if given.full_scale is not None:
        _check_stated(given, np.concatenate(found[field]), field)
        return given.model_copy(update={"field": named, "wrap": wraps[field]}), None
    zero, full_scale = _estimate(found[field])
    note = f"Intensity is taken{f' from {field},' if named else ''} to run from "
    note += f"{zero or 0:g} to {full_scale:g}"
    note += ", wrapped round in a signed type." if wraps[field] else "."
    return Intensity(field=named, zero=zero, full_scale=full_scale, wrap=wraps[field]), note


def unwrapped(values: Values, wrap: float | None) -> Values:
    return np.where(values < 0, values + np.float32(wrap), values) if wrap else values


def intensity_column(settings: Intensity, info: ModelInfo, estimated: bool) -> Column:
    """With no full scale, the values reach the model as they are."""
    if settings.constant is not None:
        return Column(name="intensity", constant=settings.constant * info.intensity_max)
    fields = (settings.field.lower(),) if settings.field else FIELDS
    if settings.full_scale is None:
        return Column(name="intensity", fields=fields, wrap=settings.wrap)
    zero = settings.zero or 0
    return Column(
        name="intensity",
        fields=fields,
        wrap=settings.wrap,
        low=settings.zero,
        high=None if info.bounds_intensity and not zero else settings.full_scale,
        zero=zero,
        times=info.intensity_max,
        over=settings.full_scale - zero,
        estimated=estimated and not zero,
    )


def intensity_settings(column: Column, info: ModelInfo) -> Intensity:
    """Returns the settings from which `intensity_column` makes this column."""
    if column.constant is not None:
        return Intensity(constant=column.constant / info.intensity_max)
    field = None if column.fields == FIELDS else column.fields[0]
    full_scale = column.high or column.over + column.zero
    return Intensity(field=field, zero=column.low, full_scale=full_scale, wrap=column.wrap)


def refuse_other_scale(frame: Frame, source: int, column: Column) -> None:
    """A few of the values in the field `source` nearly always show that the scale is right."""
    full_scale, records = column.over, frame.records
    few = field_of(sample_of(records, _GLANCE), source)
    highest = float(few[few.argmax()])  # or a NaN
    if 1 < highest <= full_scale or (0 <= highest <= 1 and full_scale == 1):
        return
    own = _full_scale(values := _sample(field_of(records, source)))
    if (
        own > 16 * (full_scale + 1)
        or (_is_fractions(values) and full_scale > 1)
        or (values < 0).sum() > len(values) / 2
    ):
        raise InputError(
            f"Frame {frame.id} has intensity from {values.min():g} to {own:g}, but the rest of its "
            f"recording has 0 to {full_scale:g}. Put each sensor's files in a folder of their own, "
            "or state `intensity: {full_scale: N}` in the sensor file."
        )


def _estimate(columns: list[Values]) -> tuple[float | None, float]:
    """The values of the weakest return, if that is not 0, and of a full one."""
    # Frames of the rarer kind must not set the scale: they fail when their turn comes.
    fractions = [_is_fractions(column) for column in columns]
    usual = sum(fractions) > len(fractions) / 2
    values = np.concatenate([c for c, f in zip(columns, fractions, strict=True) if f == usual])
    if not _is_signed(values):
        return None, _full_scale(values)
    # Such a scale has no customary ends, so its median is put where the training data's is.
    low, median, high = np.quantile(values, [0.001, 0.5, 0.999]).tolist()
    top = max(high, low + (median - low) / TYPICAL)
    if top == low:  # one value throughout
        top = low + 1
    return float(f"{low:.6g}"), float(f"{top:.6g}")


def _full_scale(values: Values) -> float:
    """1, 255, or the next 2**n - 1 above all but the brightest thousandth of the returns."""
    values = np.sort(values[values > 0])
    if not len(values) or values[-1] <= 1:
        return 1.0
    # Waymo's run from 0 to 1, but for a few far brighter returns.
    if values[len(values) * 9 // 10] <= 1 and (values != np.round(values)).any():
        return 1.0
    bright = float(values[len(values) * 999 // 1000])
    return 255.0 if bright <= 256 else float(2 ** np.ceil(np.log2(bright + 1)) - 1)


def _check_stated(given: Intensity, values: Values, field: str) -> None:
    zero, full_scale = given.zero or 0, given.full_scale or 0
    outside = np.mean((values < zero) | (values > full_scale)) > 0.5
    if outside or (values.max() > 0 and not zero and full_scale >= 100 * _full_scale(values)):
        raise InputError(
            f"The sensor settings say that {field} runs from {zero:g} to {full_scale:g}, but it "
            f"runs from {values.min():g} to {values.max():g}. Correct `intensity`, leave it out to "
            "have it estimated, or add --no-auto-setup to skip this check."
        )


def _wrap_of(values: Values) -> float | None:
    """256 or 65,536 for unsigned values that were stored as signed ones.

    Such values start abruptly at 0, and their tail wraps to the negative end. A truly signed scale
    passes through 0 smoothly.
    """
    half = 128 if values.min() >= -128 and values.max() < 128 else 32_768
    if values.min() >= 0 or (values != np.round(values)).any():
        return None
    counts = np.histogram(values[values != -1], 8, (-half, half))[0]  # -1 may be a saturated return
    return 2.0 * half if counts[4] > 4 * counts[3] and counts[0] > counts[3] else None


def _is_blank(values: Values) -> bool:
    """Zeros, or the one value that a simulator or an export gave to a whole scan."""
    return not values.any() or (len(values) >= LEAST_POINTS and values.min() == values.max())


def _is_signed(values: Values) -> bool:
    return bool(np.mean(values < 0) > _STRAY)


def _is_fractions(values: Values) -> bool:
    return _full_scale(values) == 1 and bool(((values > 0) & (values < 1)).any())


def _sampled(frames: Sequence[Frame], field: str) -> list[Values]:
    columns = [_sample(frame.column(field)) for frame in frames if field in frame.fields]
    return [column for column in columns if len(column)]


def _sample(column: Values) -> Values:
    values = column[:: len(column) // 20_000 + 1]
    return values[np.isfinite(values)]
