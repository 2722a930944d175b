"""Looking at detections: bird's-eye pictures that need no display, and an Open3D window."""

from pathlib import Path

from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.viewer.birds_eye import BirdsEye
from pointdet.viewer.display import window_problem
from pointdet.viewer.export import write_png
from pointdet.viewer.scene import Scene
from pointdet.viewer.style import Style

__all__ = ["save_picture", "window_problem"]


def save_picture(path: str | Path, points: NDArray, boxes: Boxes, title: str = "") -> None:
    """Write one bird's-eye PNG of (N, 3 or more) points and their boxes."""
    write_png(BirdsEye(Style(boxes.classes)).draw(Scene(title, points, boxes)), Path(path))
