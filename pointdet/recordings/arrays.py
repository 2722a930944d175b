"""Frames from the arrays and ROS messages that a program hands over."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from pointdet.errors import InputError, PointdetError
from pointdet.frames import Frame
from pointdet.recordings.formats import point_cloud2
from pointdet.recordings.formats.npy import frame_from_array


def frame_of_call(cloud: Any, layout: str | None, features: tuple[str, ...]) -> Frame:
    """Returns the frame of a single call, without copying its points.

    A plain array with a column for each of the model's `features` has those, unless `layout` says.
    """
    plain = isinstance(cloud, np.ndarray) and cloud.dtype.kind in "fiu" and not layout
    if plain and cloud.shape[1:] == (len(features),):
        return Frame("", cloud, features)
    try:
        return _as_frame(cloud, layout)
    except (InputError, ValueError) as error:
        raise InputError(f"Cannot use the points: {error}.") from None


def frame_of_stream(cloud: Any, layout: str | None, index: int) -> Frame:
    """Returns a stream's frame, or a failed one. `cloud` may be a pair, with its seconds first.

    The points are copied, because a driver may refill its buffer while the frame is still in use.
    """
    if isinstance(cloud, Frame):
        return cloud
    if isinstance(cloud, tuple) and len(cloud) == 2 and isinstance(cloud[0], Real):
        return replace(frame_of_stream(cloud[1], layout, index), timestamp=float(cloud[0]))
    try:
        frame = _as_frame(cloud, layout)
    except (PointdetError, ValueError) as error:
        return Frame.failed(f"{index:06d}", InputError(f"Cannot use array {index}: {error}."))
    return replace(frame, id=f"{index:06d}", records=frame.records.copy())


def _as_frame(cloud: Any, layout: str | None) -> Frame:
    if isinstance(cloud, Frame):
        return cloud
    if hasattr(cloud, "point_step"):
        return point_cloud2.decode(cloud)
    try:
        array = np.asarray(cloud)
    except ValueError:
        raise InputError(
            f"it is a {type(cloud).__name__} of unlike things; expected (N, features) points, a "
            "PointCloud2, or in a stream a pair (seconds, points)"
        ) from None
    return frame_from_array(array, layout)
