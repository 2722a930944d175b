"""Chooses what is in view: the window's camera, and the area of ground that is worth showing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes

FIELD_OF_VIEW = 50  # degrees, from top to bottom
_SPAN = 2 * np.tan(np.radians(FIELD_OF_VIEW / 2))  # the view's height at a depth of 1
_MARGIN = 4  # metres
_MAX_GAP = 20  # metres from all else that is shown, past which a box is left out
_OUTLIER_SHARE = 0.05  # the share of boxes that may be left out, such as one car that drives away
_FAR_ORIGIN = 80  # metres; a cloud further from it is in a map's coordinates
_SAMPLED_POINTS = 30_000


@dataclass(frozen=True)
class Camera:
    """A camera that orbits a point and keeps the horizon level.

    Drags are given as shares of the view's height, rightwards and downwards.
    """

    target: tuple[float, float, float]
    distance: float
    heading: float  # degrees anticlockwise from +x
    dip: float  # degrees below the horizon

    @property
    def axes(self) -> NDArray[np.float64]:
        """(3, 3) the camera's forward, right and up directions."""
        heading, dip = np.radians([self.heading, self.dip])
        forward = np.cos(heading) * np.cos(dip), np.sin(heading) * np.cos(dip), -np.sin(dip)
        right = np.sin(heading), -np.cos(heading), 0
        return np.array([forward, right, np.cross(right, forward)])

    @property
    def eye(self) -> NDArray[np.float64]:
        return self.target - self.distance * self.axes[0]

    def pixels(self, points: NDArray, size: tuple[int, int]) -> NDArray | None:
        """Returns the columns and rows of (N, 3) points, or None if any is behind the camera."""
        seen = (points - self.eye) @ self.axes.T
        if (seen[:, 0] <= 0).any():
            return None
        return np.divide(size, 2) + seen[:, 1:] / seen[:, :1] * (1, -1) * size[1] / _SPAN

    def points(self, pixels: NDArray, depth: float, size: tuple[int, int]) -> NDArray:
        """Returns the points at a depth that fall on (N, 2) pixels."""
        slopes = (pixels - np.divide(size, 2)) * (1, -1) * _SPAN / size[1]
        return self.eye + depth * (self.axes[0] + slopes @ self.axes[1:])

    def orbited(self, right: float, down: float) -> "Camera":
        dip = min(max(self.dip + 180 * down, -10), 90)
        return replace(self, heading=self.heading - 180 * right, dip=dip)

    def panned(self, right: float, down: float) -> "Camera":
        """Returns the camera slid over the ground, so that the ground follows the pointer."""
        metres = self.distance * _SPAN
        foreshortening = max(np.sin(np.radians(self.dip)), 0.3)
        sideways = self.axes[1]
        ahead = np.cross((0, 0, 1), sideways)
        return self.shifted(metres * (down / foreshortening * ahead - right * sideways))

    def zoomed(self, notches: float) -> "Camera":
        return replace(self, distance=min(max(self.distance * 1.12**notches, 1), 1000))

    def framing(self, area: NDArray, z: float, size: tuple[int, int]) -> "Camera":
        """Returns a camera with the same direction that just shows a (2, 2) area at height `z`."""
        middle, (x, y) = area.mean(axis=0), (area[1] - area[0]) / 2
        # The middles of its sides, since the points of a spinning lidar leave the corners empty.
        depth, right, up = self.axes[:, :2] @ np.array([(x, -x, 0, 0), (0, 0, y, -y)])
        needed = np.maximum(np.abs(right) * size[1] / size[0], np.abs(up)) * 2 / _SPAN - depth
        return replace(
            self, target=(middle[0], middle[1], z), distance=min(float(needed.max()), 1000)
        )

    def shifted(self, offset: NDArray) -> "Camera":
        return replace(self, target=tuple(self.target + offset))


# From the ground below the sensor. The top view has the pictures' axes: +x right, +y up.
CHASE = Camera((11, 0, 0), distance=30, heading=0, dip=28)
TOP = Camera((0, 0, 0), distance=75, heading=90, dip=90)
ALL_ROUND = Camera((0, 0, 0), distance=75, heading=65, dip=42)


def fitted_area(points: NDArray, frames: Sequence[Boxes] = (), every_box: bool = False) -> NDArray:
    """Returns (2, 2) the x and y bounds of the sensor, most points, and the boxes near them."""
    area = np.percentile(points[:: 1 + len(points) // _SAMPLED_POINTS, :2], (2, 98), axis=0)
    if np.abs(area.mean(axis=0)).max() < _FAR_ORIGIN:
        area = _bounds([area, np.zeros(2)])
    corners = np.concatenate([boxes.corners[:, :4, :2] for boxes in (Boxes.empty(), *frames)])
    outside = [_distance(area, box) for box in corners]
    kept = len(corners) if every_box else int(np.ceil(len(corners) * (1 - _OUTLIER_SHARE)))
    for index in np.argsort(outside)[:kept].tolist():
        if outside[index] and (every_box or _distance(area, corners[index]) < _MAX_GAP):
            area = _bounds([area, corners[index]])
    return area + np.array([[-_MARGIN], [_MARGIN]])


def centred(area: NDArray) -> NDArray:
    """Centres an area on the sensor, if it extends over two margins from it on every side."""
    reach = np.abs(area).max(axis=0)
    return np.array([-reach, reach]) if (area * [[-1], [1]] > 2 * _MARGIN).all() else area


def _distance(area: NDArray, corners: NDArray) -> float:
    return float(np.abs(corners - corners.clip(*area)).max())


def _bounds(groups: list[NDArray]) -> NDArray[np.float64]:
    points = np.vstack(groups)
    return np.array([points.min(axis=0), points.max(axis=0)], np.float64)
