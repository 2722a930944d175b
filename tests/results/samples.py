"""Inputs that the tests of results, evaluation and runs share."""

import numpy as np

from pointdet.boxes import Boxes

CLASSES = ("Car", "Pedestrian", "Cyclist")
# A 1000 by 400 image, looking along the lidar's +x from 0.5 m behind it.
CALIBRATION = """\
P2: 500 0 500 0 0 500 200 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0.5
image_size: 1000 400
"""


def make_boxes(*rows, velocities=None):
    """Each row is a label, a score, then x y z length width height yaw."""
    table = np.array([row[1:] for row in rows], np.float32).reshape(-1, 8)
    ids = np.array([CLASSES.index(row[0]) for row in rows], np.int32)
    return Boxes(table[:, 1:4], table[:, 4:7], table[:, 7], table[:, 0], ids, CLASSES, velocities)
