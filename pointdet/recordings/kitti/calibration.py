"""Where KITTI's left colour camera sits, and what it sees."""

import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.frames import CameraView
from pointdet.frames.preprocess import in_view
from pointdet.recordings.kitti.labels import read_text

# Calibration files give no image size, but each recording day has its own focal length.
IMAGE_SIZES = {
    707.05: (1224, 370),
    707.09: (1226, 370),
    718.34: (1238, 374),
    718.86: (1241, 376),
    721.54: (1242, 375),
}
_RAW_FILES = ("calib_cam_to_cam.txt", "calib_velo_to_cam.txt")


@dataclass(frozen=True, eq=False)
class Calibration:
    projection: NDArray[np.float64]  # (3, 4) from the rectified camera frame to pixels
    camera_from_lidar: NDArray[np.float64]  # (4, 4); the camera has x right, y down, z forward
    stated_image_size: tuple[int, int] | None = None

    @property
    def known_image_size(self) -> tuple[int, int] | None:
        return self.stated_image_size or IMAGE_SIZES.get(round(float(self.projection[0, 0]), 2))

    @property
    def image_size(self) -> tuple[int, int]:
        """The image's width and height in pixels."""
        if size := self.known_image_size:
            return size
        focal = round(float(self.projection[0, 0]), 2)
        raise InputError(
            f"The calibration's focal length, {focal}, is not one of KITTI's, so its image size "
            "is unknown. Add a line such as `image_size: 1920 1080` to the calibration file."
        )

    @cached_property
    def view(self) -> CameraView:
        matrix = self.projection @ self.camera_from_lidar
        return CameraView(tuple(matrix.ravel().tolist()), *self.image_size)

    def in_view(self, points: NDArray[np.floating]) -> NDArray[np.bool_]:
        """Returns which of the lidar's points (N, 3 or more) project into the image."""
        return in_view(points, self.view)


# A camera at the lidar's origin, for boxes that are only measured against each other.
AXES_ONLY = Calibration(
    np.eye(3, 4), np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], np.float64)
)


def read_calibration(path: Path | str) -> Calibration:
    """Reads a file of the object, tracking or odometry set, or a raw recording day's folder."""
    path = Path(path)
    files = [path / name for name in _RAW_FILES] if path.is_dir() else [path]
    text = "\n".join(read_text(file, "calibration") for file in files)
    try:
        return _parse(text)
    except ValueError as error:
        raise InputError(f"{path} is not a usable KITTI calibration: {error}.") from None


def calibration_beside(folder: Path) -> Path:
    """Returns where KITTI keeps the calibration for a folder of labels or frames."""
    return Path(os.path.abspath(folder)).parent / "calib"  # noqa: PTH100 (a link stays in place)


def find_calibration(path: Path | str, frame: str) -> Calibration:
    """Reads the calibration `path`/FRAME.txt, or `path` itself if it serves all frames."""
    path = Path(path)
    if path.is_dir() and not (path / _RAW_FILES[0]).exists():
        path /= f"{frame}.txt"
    return read_calibration(path)


@lru_cache(maxsize=16)
def _parse(text: str) -> Calibration:
    rows = (line.replace(":", " ").split() for line in text.splitlines())
    entries = {row[0]: row[1:] for row in rows if row}

    def matrix(shape: tuple[int, int], *names: str) -> NDArray[np.float64]:
        name = next((name for name in names if name in entries), None)
        if name is None:
            raise ValueError(f"it has no {names[0]} line")
        if (found := len(entries[name])) != (expected := shape[0] * shape[1]):
            raise ValueError(f"{name} has {found} values, not {expected}")
        values = np.array(entries[name], np.float64)
        if not (np.abs(values) < 1e9).all():
            raise ValueError(f"{name} holds a value that is not finite or is past 1e9")
        return values.reshape(shape)

    projection = matrix((3, 4), "P2", "P_rect_02")
    transform = np.eye(4)
    if "R" in entries and "T" in entries:
        transform[:3] = np.hstack([matrix((3, 3), "R"), matrix((3, 1), "T")])
    else:
        transform[:3] = matrix((3, 4), "Tr_velo_to_cam", "Tr_velo_cam", "Tr")
    if "Tr" not in entries:  # the odometry set's transform is rectified already
        transform[:3] = matrix((3, 3), "R0_rect", "R_rect", "R_rect_00") @ transform[:3]
    if not np.allclose(transform[:3, :3] @ transform[:3, :3].T, np.eye(3), atol=0.02):
        raise ValueError("its lidar-to-camera transform is not a rotation and a shift")
    size = None
    if "image_size" in entries or "S_rect_02" in entries:
        width, height = matrix((1, 2), "image_size", "S_rect_02")[0]
        if min(width, height) < 1:
            raise ValueError(f"the image size is {width:g} by {height:g}")
        size = int(width), int(height)
    projection.flags.writeable = transform.flags.writeable = False  # callers share them
    return Calibration(projection, transform, size)
