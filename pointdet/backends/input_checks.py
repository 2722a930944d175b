"""Checks on the points that an engine is given: their shape, and their intensity's scale."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.device_array import DeviceArray, as_device_array
from pointdet.errors import InputError, LimitError
from pointdet.frames import FrameInput, Sweep
from pointdet.frames.frame import field_of, sample_of, sample_step
from pointdet.frames.preprocess import feature_of, model_cloud
from pointdet.graph.tensors import MAX_POINTS
from pointdet.specs import ModelInfo

SAMPLED = 64  # points whose intensity is looked at first; the rest only if these are suspect
FEW = 8  # So many values out of range are outliers, however small the cloud.


def checked_points(points: Any, info: ModelInfo, stream: Any = None) -> Any:
    """Returns the points as an (N, features) NumPy array or `DeviceArray`, or refuses them."""
    features = info.point_features
    if type(points) is not np.ndarray:
        if isinstance(points, str | os.PathLike):
            raise InputError(
                f"Found the path {os.fspath(points)!r:.200}; expected an array of points. To "
                "read files, use: for frame, boxes in detector.stream(path)"
            )
        on_device = as_device_array(points, stream)
        points = _as_numbers(points) if on_device is None else on_device
    if isinstance(points, np.ndarray) and points.dtype.kind not in "fiu":
        raise InputError(f"The points have the type {points.dtype}; expected plain numbers.")
    if points.shape[1:] != (len(features),):
        raise InputError(
            f"The points have the shape {points.shape}; {info.name} expects "
            f"(N, {len(features)}): {', '.join(features)}."
        )
    if len(points) > MAX_POINTS:
        raise LimitError(
            f"The cloud has {len(points):,} points; the limit is {MAX_POINTS:,}. Crop it."
        )
    return points


def _as_numbers(points: Any) -> NDArray:
    try:
        return np.asarray(points)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The points are not an (N, features) array: {error}") from None


def intensity_problem(points: NDArray | DeviceArray, info: ModelInfo) -> str | None:
    """Returns a message if most of the intensities that are not zero lie beyond the model's scale.

    Such a cloud would give boxes that are confident and wrong.
    """
    if "intensity" not in info.point_features or len(points) <= FEW:
        return None
    column, limit = info.point_features.index("intensity"), info.intensity_max
    for step in (sample_step(len(points), SAMPLED), 1):
        values = _column(points, column, step)
        if not _mostly_beyond(values, limit):
            return None
    beyond = values[np.isfinite(values) & (np.abs(values) > limit)]
    if len(beyond) <= FEW:
        return None
    return (
        f"{len(beyond):,} of {len(points):,} points have an intensity out of range, from "
        f"{beyond.min():g} to {beyond.max():g}; {info.name} expects 0 to {limit:g}. Scale it, or "
        'let Detector(sensor="auto") do so. If the model was trained on this scale, set '
        "`intensity_max` in its YAML file."
    )


def frame_intensity_problem(frame: FrameInput, info: ModelInfo) -> str | None:
    """Returns a frame's `intensity_problem`. It makes the cloud only if a sample is suspect."""
    if "intensity" not in info.point_features:
        return None
    if not any(_is_suspect(sweep, info) for sweep in frame.current_sweeps):
        return None
    return intensity_problem(model_cloud(frame), info)


def _is_suspect(sweep: Sweep, info: ModelInfo) -> bool:
    index = info.point_features.index("intensity")
    column, source = sweep.setup.features[index], sweep.sources[index]
    few = sample_of(sweep.frame.records, SAMPLED)
    if source is None or not len(few):
        return False
    highest = (column.limits[1] - column.zero) * column.times / column.over
    if highest <= info.intensity_max:  # The set-up clips bright returns, so only dark ones matter.
        values = field_of(few, source)
        if values[values.argmin()] >= column.zero:
            return False
    unclipped = column if column.high is None else replace(column, high=None)
    return _mostly_beyond(feature_of(few, unclipped, source), info.intensity_max)


def _mostly_beyond(values: NDArray, limit: float) -> bool:
    sizes = np.abs(values[np.isfinite(values)])  # The model drops the other points.
    beyond = np.count_nonzero(sizes > limit)
    return bool(beyond and 2 * beyond > np.count_nonzero(sizes > 0))


def _column(points: NDArray | DeviceArray, column: int, step: int) -> NDArray:
    if isinstance(points, DeviceArray):
        from pointdet.backends.cuda.device_points import read_column

        return read_column(points, column, step)
    return points[::step, column]
