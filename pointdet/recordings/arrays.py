"""Frames from the arrays and ROS messages that a program hands over."""

from dataclasses import replace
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
    """Returns a stream's frame, or a failed one.

    The points are copied, because a driver may refill its buffer while the frame is still in use.
    """
    if isinstance(cloud, Frame):
        return cloud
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
    return frame_from_array(np.asarray(cloud), layout)
