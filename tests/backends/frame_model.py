"""The one kernel of a model whose boxes are the first rows of its cloud."""

import triton
import triton.language as tl

from pointdet.device_functions import await_inputs


@triton.jit
def points_as_boxes(points, size, boxes, count, features, capacity, OVERLAP: tl.constexpr):
    await_inputs(OVERLAP)
    total = tl.where(features == 11, tl.minimum(tl.load(size), capacity), 0)
    value = tl.arange(0, 512)
    tl.store(boxes + value, tl.load(points + value, value < total * 11), value < total * 11)
    tl.store(count, total)
