"""Greedy suppression on the CPU. `pointdet.boxes.overlap` explains how areas are found."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes.overlap import FOOTPRINT, NOISE
from pointdet.graph import Arrays
from pointdet.graph.kinds import SCORE
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable


def suppress(
    boxes: NDArray, groups: NDArray, thresholds: Sequence[float], limits: Sequence[int], most: int
) -> Arrays:
    """Returns the boxes that stay, and their count. Each group has a threshold and a limit."""
    x, y, length, width, yaw = boxes[:, FOOTPRINT].T.astype(np.float64)
    shapes = np.column_stack(
        [x, y, length, width, np.cos(yaw), np.sin(yaw), np.hypot(length, width) / 2]
    )
    groups = np.where(boxes[:, SCORE] >= 0, groups, -1).astype(np.int32)
    kept = np.full(most, -1)
    rules = np.array(thresholds, np.float64), np.array(limits)
    compiled.launch(_keep_greedily, len(boxes), len(boxes), shapes, groups, *rules, kept)
    kept = kept[kept >= 0]
    return [boxes[kept], np.array(len(kept), np.int32)]


def _keep_greedily(
    span: Span, shapes: Array, groups: Array, thresholds: Array, room: Array, kept: Array
) -> None:
    """A shape is x, y, length, width, the cosine and sine of the yaw, and half the diagonal."""
    count = Variable(0)
    for box in span:
        cl.break_if(count == kept.shape[0])
        group = groups[box]
        with cl.when(group.is_index_of(room.shape[0])):
            stays = Variable(room[group] > 0)
            for rival in cl.loop(count):
                a, b = ([shapes[row, column] for column in range(7)] for row in (box, kept[rival]))
                dx, dy, reach = a[0] - b[0], a[1] - b[1], a[6] + b[6]
                near = (groups[kept[rival]] == group) & (dx * dx + dy * dy < reach * reach)
                with cl.when(near & stays), cl.when(_iou(a, b) > thresholds[group]):
                    stays.set(False)
            with cl.when(stays):
                kept[count] = box
                room[group] -= 1
                count.set(count + 1)


def _iou(a: Sequence[Value], b: Sequence[Value]) -> Value:
    ax, ay, a_length, a_width, a_cos, a_sin, _ = a
    bx, by, b_length, b_width, b_cos, b_sin, _ = b
    # From here on, places are in b's frame.
    x, y = (ax - bx) * b_cos + (ay - by) * b_sin, (ay - by) * b_cos - (ax - bx) * b_sin
    cos, sin = a_cos * b_cos + a_sin * b_sin, a_sin * b_cos - a_cos * b_sin
    corners = []
    for forward, left in ((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)):
        along, across = a_length * forward, a_width * left
        corners.append((x + along * cos - across * sin, y + along * sin + across * cos))
    area: Value | float = 0.0
    for (x0, y0), (x1, y1) in zip(corners, corners[1:] + corners[:1], strict=True):
        ends = [cl.clip(end, b_width / -2, b_width / 2) for end in (y0, y1)]
        xs = [
            x0 + cl.clip((end - y0) / cl.where(y1 == y0, 1, y1 - y0), 0, 1) * (x1 - x0)
            for end in ends
        ]
        area += _mean_clamped(cl.minimum(*xs), cl.maximum(*xs), b_length / 2) * (ends[1] - ends[0])
    a_area, b_area = a_length * a_width, b_length * b_width
    shared = cl.where(area > NOISE * cl.minimum(a_area, b_area), area, 0)
    return shared / cl.maximum(a_area + b_area - shared, 1e-8)


def _mean_clamped(low: Value, high: Value, bound: Value) -> Value:
    first, last = cl.clip(low, -bound, bound), cl.clip(high, -bound, bound)
    below = cl.maximum(cl.minimum(high, -bound) - low, 0)
    above = cl.maximum(high - cl.maximum(low, bound), 0)
    span = below + above + (last - first)
    total = (above - below) * bound + (last - first) * (first + last) / 2
    return cl.where(span > 0, total / span, first)
