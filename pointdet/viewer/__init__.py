"""Shows detections: bird's-eye pictures that need no display, and an Open3D window."""

from pathlib import Path

from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.recordings import Paths
from pointdet.viewer.birds_eye import BirdsEye
from pointdet.viewer.display import play, require_window, window_problem
from pointdet.viewer.export import render, write_png
from pointdet.viewer.scene import Scene
from pointdet.viewer.sources import open_scenes
from pointdet.viewer.style import Style

__all__ = [
    "Style",
    "open_scenes",
    "open_window",
    "play",
    "render",
    "require_window",
    "save_picture",
    "window_problem",
]


def save_picture(path: Path | str, points: NDArray, boxes: Boxes, title: str = "") -> None:
    """Writes one bird's-eye PNG of (N, 3 or more) points and their boxes."""
    write_png(BirdsEye(Style(boxes.classes)).draw(Scene(title, points, boxes)), Path(path))


def open_window(paths: Paths, results: Path | str) -> None:
    """Plays a recording with its saved results, until the window is closed."""
    play(open_scenes(paths, results=results))
