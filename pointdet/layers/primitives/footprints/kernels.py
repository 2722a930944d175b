"""Triton functions for the overlap of boxes seen from above."""

import triton
import triton.language as tl

from pointdet.boxes import overlap

NOISE = tl.constexpr(overlap.NOISE)


@triton.jit
def _clamp(values: tl.tensor, bound: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(values, -bound), bound)


@triton.jit
def _edge_area(
    x: tl.tensor, y: tl.tensor, dx: tl.tensor, dy: tl.tensor, half_x: tl.tensor, half_y: tl.tensor
) -> tl.tensor:
    """The signed area that the edge from (x, y) by (dx, dy) adds within a centred rectangle."""
    start, end = _clamp(y, half_y), _clamp(y + dy, half_y)
    rise = tl.where(tl.abs(dy) < 1e-20, 1.0, dy)
    start_x = x + tl.minimum(tl.maximum((start - y) / rise, 0.0), 1.0) * dx
    end_x = x + tl.minimum(tl.maximum((end - y) / rise, 0.0), 1.0) * dx
    low, high = tl.minimum(start_x, end_x), tl.maximum(start_x, end_x)
    first, last = _clamp(low, half_x), _clamp(high, half_x)
    below = tl.maximum(tl.minimum(high, -half_x) - low, 0.0)
    above = tl.maximum(high - tl.maximum(low, half_x), 0.0)
    span = below + above + (last - first)
    total = (above - below) * half_x + (last - first) * (first + last) * 0.5
    return tl.where(span > 1e-20, total / tl.maximum(span, 1e-20), first) * (end - start)


@triton.jit
def load_footprint(box: tl.tensor, live: tl.tensor) -> tl.tuple:
    """Loads a box's x, y, half length, half width, and its heading's cosine and sine."""
    yaw = tl.load(box + 6, live, 0)
    half_x, half_y = tl.load(box + 3, live, 0) * 0.5, tl.load(box + 4, live, 0) * 0.5
    return (
        tl.load(box, live, 0),
        tl.load(box + 1, live, 0),
        half_x,
        half_y,
        tl.cos(yaw),
        tl.sin(yaw),
    )


@triton.jit
def bev_iou(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    """The IoU of footprints. Its CPU reference, `boxes.overlap.bev_iou`, explains the method."""
    a_x, a_y, a_half_x, a_half_y, a_cos, a_sin = a
    b_x, b_y, half_x, half_y, b_cos, b_sin = b
    # In b's frame, a has the centre (x, y) and the half axes u and v.
    x = (a_x - b_x) * b_cos + (a_y - b_y) * b_sin
    y = (a_y - b_y) * b_cos - (a_x - b_x) * b_sin
    cos, sin = a_cos * b_cos + a_sin * b_sin, a_sin * b_cos - a_cos * b_sin
    ux, uy, vx, vy = cos * a_half_x, sin * a_half_x, -sin * a_half_y, cos * a_half_y
    area = (
        _edge_area(x + ux + vx, y + uy + vy, -2 * ux, -2 * uy, half_x, half_y)
        + _edge_area(x - ux + vx, y - uy + vy, -2 * vx, -2 * vy, half_x, half_y)
        + _edge_area(x - ux - vx, y - uy - vy, 2 * ux, 2 * uy, half_x, half_y)
        + _edge_area(x + ux - vx, y + uy - vy, 2 * vx, 2 * vy, half_x, half_y)
    )
    area_a, area_b = 4 * a_half_x * a_half_y, 4 * half_x * half_y
    near = (tl.abs(x) < half_x + tl.abs(ux) + tl.abs(vx)) & (
        tl.abs(y) < half_y + tl.abs(uy) + tl.abs(vy)
    )
    area = tl.where(near & (area > NOISE * tl.minimum(area_a, area_b)), area, 0.0)
    return area / tl.maximum(area_a + area_b - area, 1e-8)
