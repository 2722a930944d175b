"""Rotation matrices and rigid transforms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.frames import Transform as Transform


def rotation_from_angles(roll: float, pitch: float, yaw: float) -> NDArray[np.float64]:
    """Radians about the fixed x, then y, then z axis, as in ROS."""
    (cr, cp, cy), (sr, sp, sy) = np.cos([roll, pitch, yaw]), np.sin([roll, pitch, yaw])
    about_x = np.array([[1, 0, 0], [0, cr, -sr], [0, sr, cr]])
    about_y = np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]])
    about_z = np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]])
    return about_z @ about_y @ about_x


def rotations_from_quaternions(xyzw: NDArray[np.float64]) -> NDArray[np.float64]:
    """(N, 3, 3) from unit quaternions (N, 4). Others give matrices that are not rotations."""
    return np.moveaxis(np.array(_rows(*xyzw.T)), -1, 0)


def rigid(translation: NDArray, xyzw: NDArray) -> Transform:
    transform = np.eye(4)  # Python's own numbers are ten times as quick as arrays of one.
    transform[:3, :3], transform[:3, 3] = _rows(*xyzw.tolist()), translation
    return transform


def _rows(x: Any, y: Any, z: Any, w: Any) -> list[list[Any]]:
    return [
        [w * w + x * x - y * y - z * z, 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), w * w - x * x + y * y - z * z, 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), w * w - x * x - y * y + z * z],
    ]


def angles_of(transform: Transform) -> NDArray[np.float64]:
    """Roll, pitch and yaw in degrees: the reverse of `rotation_from_angles`."""
    (xx, _, _), (yx, _, _), (zx, zy, zz) = transform[:3, :3]
    return np.degrees(np.arctan2([zy, -zx, yx], [zz, np.hypot(zy, zz), xx]))


def is_rotation(matrices: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether each of (..., 3, 3) is a rotation, allowing for values typed to three decimals."""
    with np.errstate(all="ignore"):
        error = np.abs(matrices @ matrices.swapaxes(-1, -2) - np.eye(3)).max(axis=(-1, -2))
        return (error < 5e-3) & (np.linalg.det(matrices) > 0)
