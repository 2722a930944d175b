"""Intensity, from a sensor's scale to a model's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.recordings import Frame
from pointdet.sensor.settings import Intensity

FIELDS = ("intensity", "reflectance", "reflectivity", "remission", "signal", "i", "intensities")
TYPICAL = 0.25  # the median return in KITTI, as a share of the full scale


def intensity_field(frame: Frame, stated: str | None) -> str | None:
    for name in (stated.lower(),) if stated else FIELDS:
        if name in frame.fields:
            return name
    return None


def no_intensity(frame: Frame, stated: str | None) -> InputError:
    fields = ", ".join(frame.fields)
    return InputError(
        f"Frame {frame.id} has no values of {stated or 'intensity'}; its fields are {fields}. "
        "In the sensor YAML, set `intensity: {field: NAME}` or `intensity: {constant: 0.25}`"
        + ("." if stated else ", or add --auto-setup to use that constant.")
    )


def estimate_full_scale(columns: Sequence[NDArray[np.float32]]) -> float:
    """1, 255, or the next 2**n - 1 above all but the brightest thousandth of the returns."""
    values = np.concatenate([column[:: len(column) // 20_000 + 1] for column in columns])
    values = np.sort(values[np.isfinite(values) & (values > 0)])
    if not len(values) or values[-1] <= 1:
        return 1.0
    # Waymo's run from 0 to 1, but for a few far brighter returns.
    if values[len(values) * 9 // 10] <= 1 and (values != np.round(values)).any():
        return 1.0
    bright = float(values[len(values) * 999 // 1000])
    return 255.0 if bright <= 256 else float(2 ** np.ceil(np.log2(bright + 1)) - 1)


def model_intensity(
    frame: Frame, settings: Intensity, model_scale: float, estimated: bool
) -> NDArray[np.float32]:
    """A view of the frame's own column, where that is on the model's scale already."""
    if settings.constant is not None:
        return np.full(len(frame.points), settings.constant * model_scale, np.float32)
    if (field := intensity_field(frame, settings.field)) is None:
        raise no_intensity(frame, settings.field)
    values, full_scale = frame.column(field), settings.full_scale or 1.0
    # argmax is several times as quick as max on a strided column, and also finds any NaN.
    highest = float(values[values.argmax()])
    if estimated and not 1 < highest <= full_scale and (highest > 1 or full_scale > 1):
        _refuse_other_scale(frame, values, full_scale)
    if not highest <= full_scale:
        values = np.where(np.isfinite(values), np.minimum(values, full_scale), values)
    if full_scale == model_scale:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        return values * np.float32(model_scale) / np.float32(full_scale)


def _refuse_other_scale(frame: Frame, values: NDArray[np.float32], full_scale: float) -> None:
    own = estimate_full_scale([values])
    fractions = own == 1 and ((values > 0) & (values < 1)).any()
    if own > 16 * (full_scale + 1) or (fractions and full_scale > 1):
        raise InputError(
            f"Frame {frame.id} has intensity from 0 to {own:g}, but the recording began with 0 to "
            f"{full_scale:g}. Run each sensor's files on their own, or state "
            "`intensity: {full_scale: N}` in the sensor YAML."
        )
