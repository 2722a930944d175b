"""Exact overlap of rotated rectangles. A footprint is a row `x y length width yaw`."""

import numpy as np
from numpy.typing import NDArray

# Rounding leaves disjoint boxes with an overlap of about 1e-7 of their area, of either sign.
NOISE = 1e-5
FOOTPRINT = [0, 1, 3, 4, 6]  # of a box's seven values


def bev_intersection(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.float64]:
    """Returns the area that each footprint of `a` shares with its partner in `b`. They broadcast.

    In b's frame the area is the integral of clamp(x) dy around a's outline, over b's extent in y.
    That is continuous in every input, so shared edges and corners need no special case. Points are
    complex numbers x + iy here, so that a product rotates them.
    """
    ax, ay, a_length, a_width, a_yaw = np.moveaxis(np.asarray(a, np.float64), -1, 0)
    bx, by, b_length, b_width, b_yaw = np.moveaxis(np.asarray(b, np.float64), -1, 0)
    center = (ax - bx + 1j * (ay - by)) * np.exp(-1j * b_yaw)
    heading = np.exp(1j * (a_yaw - b_yaw))
    along, across = heading * a_length / 2, 1j * heading * a_width / 2
    corners = center + np.stack([along + across, across - along, -along - across, along - across])
    edges = np.roll(corners, -1, axis=0) - corners

    ends = np.clip([corners.imag, corners.imag + edges.imag], -b_width / 2, b_width / 2)
    fractions = np.clip((ends - corners.imag) / np.where(edges.imag == 0, 1, edges.imag), 0, 1)
    xs = corners.real + fractions * edges.real
    area = (_mean_clamped(xs.min(0), xs.max(0), b_length / 2) * (ends[1] - ends[0])).sum(0)
    return np.where(area > NOISE * np.minimum(a_length * a_width, b_length * b_width), area, 0.0)


def _mean_clamped(low: NDArray, high: NDArray, bound: NDArray) -> NDArray:
    """Returns the mean of clamp(x, -bound, bound) as x runs evenly from `low` to `high`."""
    first, last = np.clip(low, -bound, bound), np.clip(high, -bound, bound)
    below = np.maximum(np.minimum(high, -bound) - low, 0)
    above = np.maximum(high - np.maximum(low, bound), 0)
    span = below + above + (last - first)
    total = (above - below) * bound + (last - first) * (first + last) / 2
    return np.where(span > 0, total / np.where(span > 0, span, 1), first)


def bev_iou(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.float64]:
    shared = bev_intersection(a, b)
    return shared / np.maximum(a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared, 1e-8)


def paired_overlaps(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.float64]:
    """Returns (2, P) the bird's-eye and 3D IoU of each box of `a` with its partner in `b`.

    Both are (P, 7): x, y, z of the centre, length, width, height and yaw.
    """
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    near = np.hypot(*(a[:, :2] - b[:, :2]).T) < _radii(a) + _radii(b)
    area = np.zeros(len(a))
    area[near] = bev_intersection(a[near][:, FOOTPRINT], b[near][:, FOOTPRINT])
    tops = np.minimum(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2)
    floors = np.maximum(a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2)
    shared = np.stack([area, area * (tops - floors).clip(0)])
    wholes = np.cumprod(a[:, 3:6], axis=1) + np.cumprod(b[:, 3:6], axis=1)
    return share(shared, wholes.T[1:] - shared)


def overlap_matrices(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.float64]:
    """Returns (2, N, M) the bird's-eye and 3D IoU of all boxes `a` (N, 7) with all `b` (M, 7)."""
    distances = np.hypot(a[:, None, 0] - b[:, 0], a[:, None, 1] - b[:, 1])
    rows, columns = np.nonzero(distances < _radii(a)[:, None] + _radii(b))
    overlaps = np.zeros((2, len(a), len(b)))
    overlaps[:, rows, columns] = paired_overlaps(a[rows], b[columns])
    return overlaps


def share(part: NDArray[np.float64], whole: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns `part / whole`, or 0 where either is empty."""
    return np.divide(part, whole, out=np.zeros_like(part), where=(part > 0) & (whole > 0))


def _radii(boxes: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.hypot(boxes[:, 3], boxes[:, 4]) / 2


def rotated_nms(footprints: NDArray[np.floating], threshold: float) -> NDArray[np.intp]:
    """Returns the rows that greedy NMS keeps at an IoU `threshold`. Rows come by falling score."""
    radii = np.hypot(footprints[:, 2], footprints[:, 3]) / 2
    alive = np.ones(len(footprints), bool)
    kept: list[int] = []
    while alive.any():
        best = int(alive.argmax())
        kept.append(best)
        alive[best] = False
        distances = np.hypot(*(footprints[:, :2] - footprints[best, :2]).T)
        near = np.flatnonzero(alive & (distances < radii + radii[best]))
        if len(near):
            alive[near[bev_iou(footprints[near], footprints[best]) > threshold]] = False
    return np.array(kept, np.intp)
