"""The kernel of `fast_nms`."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs, rows_in_use
from pointdet.layers.primitives.footprints.kernels import bev_iou, load_footprint


@triton.jit
def _group(box: tl.tensor, live: tl.tensor, APART: tl.constexpr) -> tl.tensor:
    """Returns the box's class if that is in APART, or else -1. Only equal groups are compared."""
    label = tl.load(box + 8, live, 0)
    group = tl.full(label.shape, -1, tl.float32)
    for index in tl.static_range(len(APART)):
        group = tl.where(label == APART[index], label, group)
    return group


@triton.jit
def mark_overlapped(
    boxes: tl.tensor,  # [capacity, COLUMNS] best first; a negative score means no box
    count: tl.tensor,  # [] boxes in use
    capacity: tl.tensor,
    output: tl.tensor,  # [capacity, COLUMNS] out
    threshold: tl.tensor,
    squared_distance: tl.tensor,
    APART: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,  # boxes that a program judges
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Copies the boxes, with the score -1 for each that overlaps an earlier one."""
    await_inputs(OVERLAP)
    total, first = rows_in_use(count, capacity), tl.program_id(0) * ROWS
    if first < total:
        row = first + tl.arange(0, ROWS)[:, None]
        live, box = row < total, boxes + row * COLUMNS
        own, group = load_footprint(box, live), _group(box, live, APART)
        beaten = tl.zeros([ROWS, BLOCK], tl.int32)
        for start in range(0, first + ROWS, BLOCK):
            earlier = start + tl.arange(0, BLOCK)[None, :]
            present, rival = earlier < total, boxes + earlier * COLUMNS
            other = load_footprint(rival, present)
            dx, dy = own[0] - other[0], own[1] - other[1]
            compared = (earlier < row) & (tl.load(rival + 7, present, -1) >= 0)
            compared &= _group(rival, present, APART) == group
            compared &= dx * dx + dy * dy <= squared_distance
            beaten |= (compared & (bev_iou(own, other) > threshold)).to(tl.int32)
        column = tl.arange(0, 16)[None, :]
        values = tl.load(box + column, live & (column < COLUMNS), 0)
        values = tl.where((column == 7) & (tl.max(beaten, 1, keep_dims=True) > 0), -1.0, values)
        tl.store(output + row * COLUMNS + column, values, live & (column < COLUMNS))
