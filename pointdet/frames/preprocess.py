"""Makes the model's clouds from a frame's records: unpacks, scales, crops, stacks and turns."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pointdet.frames import CameraView, Cloud, Column, FrameInput, Sweep
from pointdet.frames.frame import field_of, joined, sample_of
from pointdet.specs import ModelInfo

ROOF = 1.0  # metres along x and y, within which an earlier sweep's points are the vehicle's own
_QUICK_SAMPLE = 32  # points


def model_clouds(frame: FrameInput) -> list[Cloud]:
    """Returns what the model is given in each pass. Points that need no change are not copied."""
    return _turned(model_cloud(frame), frame.setup.passes)


def model_cloud(frame: FrameInput) -> Cloud:
    """Returns the points of all the frame's sweeps in the model's frame, as for its first pass."""
    first, *others = frame.sweeps
    cloud, _ = unpack(first)
    if others:
        cloud = np.concatenate([cloud, *map(_in_first_frame, others, frame.motions, frame.ages)])
    if frame.setup.to_model is not None:
        cloud = joined([*moved(cloud[:, :3], frame.setup.to_model).T, *cloud.T[3:]])
    return cloud


def unpack(sweep: Sweep) -> tuple[Cloud, int]:
    """Returns a sweep's features, cropped, in its sensor's frame, and how many had no echo.

    Points that are not finite are left for the model, which drops and counts them.
    """
    if sweep.unpacked is None:
        sweep.unpacked = _cropped(_features(sweep), sweep)
    return sweep.unpacked


def feature_of(records: NDArray, column: Column, source: int | None) -> NDArray[np.float32]:
    """Returns one feature of the records. It is a view of their field, if that needs no change."""
    if source is None:
        return np.full(len(records), column.constant or 0, np.float32)
    values, (low, high), (times, over) = field_of(records, source), column.limits, column.scale
    # argmax is several times as quick as max on a strided column, and also finds any NaN.
    if low > -np.inf or (high < np.inf and len(values) and not values[values.argmax()] <= high):
        values = np.where(np.isfinite(values), np.clip(values, low, high), values)
    if column.zero:
        values = values - np.float32(column.zero)
    if times == over:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        return values * np.float32(times) / np.float32(over)


def moved(xyz: NDArray[np.float32], transform: NDArray[np.floating]) -> NDArray[np.float32]:
    """Returns points (N, 3) after a (4, 4) transform. Those that are not finite stay so."""
    matrix = transform.astype(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        return (matrix[:3, :3] @ xyz.T + matrix[:3, 3:]).T


def in_view(points: NDArray[np.floating], view: CameraView) -> NDArray[np.bool_]:
    """Returns which of the points (N, 3 or more) project into the camera's image."""
    matrix = np.array(view.projection, np.float32).reshape(3, 4)
    with np.errstate(invalid="ignore", over="ignore"):
        u, v, depth = matrix[:, :3] @ points[:, :3].T + matrix[:, 3:]
        return (u >= 0) & (u < view.width * depth) & (v >= 0) & (v < view.height * depth)


def count_in_range(cloud: Cloud, passes: int, info: ModelInfo) -> int:
    """Returns how many points of a model's cloud lie within its range in some pass."""
    low, high = np.reshape(info.point_cloud_range or (-np.inf,) * 3 + (np.inf,) * 3, (2, 3, 1))
    turned = [xyz.T for xyz in _turned(cloud[:, :3], passes)]
    return int(np.any([((xyz >= low) & (xyz < high)).all(axis=0) for xyz in turned], axis=0).sum())


def has_points_in_range(frame: FrameInput, info: ModelInfo) -> bool:
    """Returns whether the model sees any of the frame's points. A few nearly always show it."""
    first, passes = frame.sweeps[0], frame.setup.passes
    few = replace(first.frame, records=sample_of(first.frame.records, _QUICK_SAMPLE))
    tried = FrameInput([replace(first, frame=few)]), frame
    return any(count_in_range(model_cloud(points), passes, info) for points in tried)


def _features(sweep: Sweep) -> Cloud:
    records, features = sweep.frame.records, sweep.setup.features
    if not len(records):
        return np.zeros((0, len(features)), np.float32)
    columns = [feature_of(records, *pair) for pair in zip(features, sweep.sources, strict=True)]
    in_order = records.ndim == 2 and sweep.sources == tuple(range(records.shape[1]))
    unchanged = in_order and all(np.may_share_memory(column, records) for column in columns)
    return records if unchanged else joined(columns)


def _cropped(cloud: Cloud, sweep: Sweep) -> tuple[Cloud, int]:
    suspects = np.flatnonzero(cloud[:, 0] == 0) if sweep.setup.drop_no_echo else np.zeros(0, int)
    no_echo = suspects[(cloud[suspects, 1] == 0) & (cloud[suspects, 2] == 0)]
    if sweep.setup.crop or sweep.view or len(no_echo):
        kept = _in_crop(cloud, sweep)
        kept[no_echo] = False
        cloud = np.compress(kept, cloud, axis=0)
    return cloud, len(no_echo)


def _in_crop(cloud: Cloud, sweep: Sweep) -> NDArray[np.bool_]:
    crop, kept = sweep.setup.crop, np.ones(len(cloud), bool)
    axes = x, y, z = cloud.T[:3]
    with np.errstate(invalid="ignore", over="ignore"):
        if crop and (crop.min_range or crop.max_range):
            ranges = np.sqrt(x * x + y * y + z * z)
            kept &= (ranges >= crop.ranges[0]) & (ranges <= crop.ranges[1])
        if crop and crop.box:
            for index, axis in enumerate(axes):
                kept &= (axis >= crop.box[index]) & (axis <= crop.box[index + 3])
        if sweep.view:
            kept &= in_view(cloud, sweep.view)
        return kept if kept.all() else kept | ~np.isfinite(x + y + z)


def _in_first_frame(sweep: Sweep, motion: NDArray[np.floating], age: float) -> Cloud:
    """Returns a further sweep's points, moved by `motion`.

    As nuScenes models expect, an earlier sweep has its age as a feature and no points on the roof.
    """
    cloud, _ = unpack(sweep)
    if age > 0:
        usable = (np.abs(cloud[:, 0]) >= ROOF) | (np.abs(cloud[:, 1]) >= ROOF)
        for column in cloud.T:
            usable &= np.isfinite(column)  # The others were counted as dropped in their own frame.
        cloud = np.compress(usable, cloud, axis=0)
        if sweep.setup.time_feature is not None:
            cloud[:, sweep.setup.time_feature] = age
    else:
        cloud = cloud.copy()
    cloud[:, :3] = moved(cloud[:, :3], motion)
    return cloud


def _turned(cloud: Cloud, passes: int) -> list[Cloud]:
    """Returns the cloud with its front, left, back and right in turn along +x."""
    clouds = [cloud]
    for _ in range(passes - 1):
        turned = clouds[-1].copy()
        turned[:, 0], turned[:, 1] = clouds[-1][:, 1], -clouds[-1][:, 0]
        clouds.append(turned)
    return clouds
