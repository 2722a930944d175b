"""Small recordings and boxes whose pictures are easy to predict."""

import numpy as np

from pointdet.boxes import Boxes
from pointdet.results import FrameResult, encode_result
from pointdet.specs import ModelInfo
from pointdet.viewer.colors import class_colors
from tools.stub_detector import StubDetector

CLASSES = ("Car", "Pedestrian")
CAR, PEDESTRIAN = (class_colors(CLASSES)[name] for name in CLASSES)
GROUND = -1.7


def make_boxes(*rows, velocities=None):
    """Each row is class id, score, x, y and yaw. All boxes are 4 by 2 by 1.5 m."""
    table = np.array(rows, np.float32).reshape(-1, 5)
    centers = np.c_[table[:, 2:4], np.full(len(table), GROUND + 0.75)].astype(np.float32)
    sizes = np.tile(np.float32([4, 2, 1.5]), (len(table), 1))
    velocities = None if velocities is None else np.float32(velocities)
    ids = table[:, 0].astype(np.int32)
    return Boxes(centers, sizes, table[:, 4], table[:, 1], ids, CLASSES, velocities)


def road(count=3000):
    points = np.random.default_rng(0).uniform((0, -15, 0, 0), (40, 15, 0.02, 1), (count, 4))
    points[:, 2] += GROUND
    return points.astype(np.float32)


def write_drive(folder, frames=5):
    """A car that crosses from left to right and a weak pedestrian. The fourth frame is empty."""
    (folder / "drive").mkdir()
    lines = []
    for index in range(frames):
        empty = index == 3
        road(0 if empty else 3000).tofile(folder / "drive" / f"{index:06}.bin")
        rows = [] if empty else [(0, 0.9, 15, 8 - 4 * index, 0), (1, 0.32, 5, 0, 0)]
        lines.append(encode_result(FrameResult(f"{index:06}", make_boxes(*rows))))
    (folder / "results.jsonl").write_bytes(b"".join(lines))
    return folder / "drive", folder / "results.jsonl"


def write_labels(folder, frames):
    """One van, 25 m ahead and 5 m to the left, in each frame."""
    for name in ("label_2", "calib"):
        (folder / name).mkdir()
    for index in range(frames):
        van = "Van 0 0 0 0 0 9 9 1.5 2 4 -5 1.7 25 -1.5708\n"
        (folder / "label_2" / f"{index:06}.txt").write_text(van)
        (folder / "calib" / f"{index:06}.txt").write_text(
            "P2: 721.54 0 609 0 0 721.54 172 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\n"
            "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
        )
    return folder / "label_2"


def where(image, color, tolerance=30):
    """(N, 2) column and row of the pixels close to a colour."""
    near = np.abs(np.asarray(image, np.int16) - color).max(axis=2) <= tolerance
    return np.argwhere(near)[:, ::-1]


class OneCarDetector(StubDetector):
    def __init__(self, work=lambda: None):
        def detect(_):
            work()
            return make_boxes((0, 0.9, 15, 0, 0))

        features = "x", "y", "z", "intensity"
        super().__init__(ModelInfo("one_car", CLASSES, features, (0, -40, -3, 70, 40, 1)), detect)
