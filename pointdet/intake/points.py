"""From records to the model's clouds: unpack, scale, crop, stack, move and turn."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointdet.intake import Cloud, Feature, Intake, Sweep, Unpacking, View

ROOF = 1.0  # metres along x and y, within which an earlier sweep's points are the vehicle's own
_BLOCK = 8192  # points copied at a time, so that they stay in the cache from column to column


def clouds_of(intake: Intake) -> list[Cloud]:
    """What the model is given in each pass. Points that need no change are not copied."""
    cloud, _ = intake.sweep.once(unpacked)
    if intake.earlier:
        history = zip(intake.earlier, intake.motions, intake.ages, strict=True)
        older = [_aged(s.once(unpacked)[0], to, age, intake.time_column) for s, to, age in history]
        cloud = np.concatenate([cloud, *older])
    if intake.to_model is not None:
        cloud = joined([*moved(cloud[:, :3], intake.to_model).T, *cloud.T[3:]])
    return turned_clouds(cloud, intake.passes)


def unpacked(sweep: Sweep) -> tuple[Cloud, int]:
    """The model's columns, cropped, in the sensor's frame; and how many points had no echo.

    Non-finite points are left for the model, which drops and counts them.
    """
    records, rules = sweep.records, sweep.unpacking
    if not len(records):
        return np.zeros((0, len(rules.features)), np.float32), 0
    columns = [feature_of(records, feature) for feature in rules.features]
    sources = [feature.source for feature in rules.features]
    in_order = records.ndim == 2 and sources == list(range(records.shape[1]))
    unchanged = in_order and all(np.may_share_memory(c, records) for c in columns)
    cloud = records if unchanged else joined(columns)
    silent = _at_origin(cloud) if rules.drop_silent else ()
    if rules.ranges or rules.box or rules.view or len(silent):
        kept = _in_crop(cloud, rules)
        kept[np.asarray(silent, np.intp)] = False
        cloud = np.compress(kept, cloud, axis=0)
    return cloud, len(silent)


def fields_of(records: NDArray) -> list[NDArray]:
    """A view of each field, in its own type."""
    return [records[name] for name in names] if (names := records.dtype.names) else [*records.T]


def field_of(records: NDArray, index: int) -> NDArray[np.float32]:
    values = records[names[index]] if (names := records.dtype.names) else records[:, index]
    if values.dtype == np.float32:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32)


def feature_of(records: NDArray, feature: Feature) -> NDArray[np.float32]:
    """A view of the records' own field, where that needs no change."""
    if feature.source is None:
        return np.full(len(records), feature.constant, np.float32)
    values, low, high = field_of(records, feature.source), feature.low, feature.high
    # argmax is several times as quick as max on a strided column, and also finds any NaN.
    if low > -np.inf or (high < np.inf and len(values) and not values[values.argmax()] <= high):
        values = np.where(np.isfinite(values), np.clip(values, low, high), values)
    if feature.zero:
        values = values - np.float32(feature.zero)
    if feature.times == feature.over == 1:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        return values * np.float32(feature.times) / np.float32(feature.over)


def joined(columns: Sequence[NDArray]) -> Cloud:
    cloud = np.empty((len(columns[0]), len(columns)), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(cloud), _BLOCK):
            for index, column in enumerate(columns):
                cloud[start : start + _BLOCK, index] = column[start : start + _BLOCK]
    return cloud


def moved(xyz: NDArray[np.float32], transform: NDArray[np.floating]) -> NDArray[np.float32]:
    """Points (N, 3) after a (4, 4) transform. Non-finite points stay non-finite."""
    matrix = transform.astype(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        return (matrix[:3, :3] @ xyz.T + matrix[:3, 3:]).T


def turned_clouds(cloud: Cloud, passes: int) -> list[Cloud]:
    """The cloud with its front, left, back and right in turn along +x."""
    clouds = [cloud]
    for _ in range(passes - 1):
        turned = clouds[-1].copy()
        turned[:, 0], turned[:, 1] = clouds[-1][:, 1], -clouds[-1][:, 0]
        clouds.append(turned)
    return clouds


def in_view(points: NDArray[np.floating], view: View) -> NDArray[np.bool_]:
    """Which points (N, 3 or more) project into the image."""
    matrix = np.array(view.projection, np.float32).reshape(3, 4)
    with np.errstate(invalid="ignore", over="ignore"):
        u, v, depth = matrix[:, :3] @ points[:, :3].T + matrix[:, 3:]
        return (u >= 0) & (u < view.width * depth) & (v >= 0) & (v < view.height * depth)


def _at_origin(cloud: Cloud) -> NDArray[np.intp]:
    suspects = np.flatnonzero(cloud[:, 0] == 0)
    return suspects[(cloud[suspects, 1] == 0) & (cloud[suspects, 2] == 0)]


def _in_crop(cloud: Cloud, rules: Unpacking) -> NDArray[np.bool_]:
    axes = x, y, z = cloud.T[:3]
    kept = np.ones(len(cloud), bool)
    with np.errstate(invalid="ignore", over="ignore"):
        if rules.ranges:
            ranges = np.sqrt(x * x + y * y + z * z)
            kept &= (ranges >= rules.ranges[0]) & (ranges <= rules.ranges[1])
        if rules.box:
            for index, axis in enumerate(axes):
                kept &= (axis >= rules.box[index]) & (axis <= rules.box[index + 3])
        if rules.view:
            kept &= in_view(cloud, rules.view)
        return kept if kept.all() else kept | ~np.isfinite(x + y + z)


def _aged(cloud: Cloud, motion: NDArray[np.floating], age: float, time_column: int | None) -> Cloud:
    """An earlier sweep in the current sweep's frame, as nuScenes models expect it."""
    usable = (np.abs(cloud[:, 0]) >= ROOF) | (np.abs(cloud[:, 1]) >= ROOF)
    for column in cloud.T:
        usable &= np.isfinite(column)  # these were counted as dropped in their own frame
    cloud = np.compress(usable, cloud, axis=0)
    cloud[:, :3] = moved(cloud[:, :3], motion)
    if time_column is not None:
        cloud[:, time_column] = age
    return cloud
