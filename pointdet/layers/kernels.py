"""Kernels of the pointwise, shape, pooling and softmax layers."""

import triton
import triton.language as tl

from pointdet.device_functions import (
    await_inputs,
    overflows_half,
    raise_flag,
    rows_in_use,
    tap_position,
    within,
)


@triton.jit
def _address(index: tl.tensor, INNER: tl.constexpr, STRIDES: tl.constexpr) -> tl.tensor:
    """The offset in a strided view of the element with this row-major `index`."""
    address = tl.zeros_like(index)
    for back in tl.static_range(len(INNER)):
        address += index % INNER[len(INNER) - 1 - back] * STRIDES[len(INNER) - back]
        index //= INNER[len(INNER) - 1 - back]
    return address + index * STRIDES[0]


@triton.jit
def map_elements(
    views: tl.tuple,  # each [length, *INNER]: the sources, then the output
    count: tl.tensor,  # [] entries of the first axis in use, or None for all
    length: tl.tensor,  # of the first axis; INNER has the others
    flag: tl.tensor,  # [] out: set on FP16 overflow; None if there can be none
    slope: tl.tensor,  # below zero, for a ReLU
    INNER: tl.constexpr,
    STRIDES: tl.constexpr,  # of each view, in elements
    OFFSETS: tl.constexpr,  # of each view; only the first source and the output have one
    OPERATION: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """`output = OPERATION(*sources)`, element by element, over strided views of one shape.

    Strides also express broadcasting, transposing, slicing and concatenating.
    """
    await_inputs(OVERLAP)
    total = length
    if count is not None:
        total = rows_in_use(count, length)
    for axis in tl.static_range(len(INNER)):
        total *= INNER[axis]
    LAST: tl.constexpr = len(views) - 1
    for block in range(tl.program_id(0), tl.cdiv(total, BLOCK), tl.num_programs(0)):
        index = block * BLOCK + tl.arange(0, BLOCK)
        live = index < total
        value = tl.load(views[0] + OFFSETS[0] + _address(index, INNER, STRIDES[0]), live, 0)
        if OPERATION != "copy":
            value = value.to(tl.float32)
        if len(views) > 2:
            other = tl.load(views[1] + _address(index, INNER, STRIDES[1]), live, 0).to(tl.float32)

        if OPERATION == "add":
            value += other
        elif OPERATION == "sub":
            value -= other
        elif OPERATION == "mul":
            value *= other
        elif OPERATION == "scale":
            value = value * other + tl.load(views[2] + _address(index, INNER, STRIDES[2]), live, 0)
        elif OPERATION == "sigmoid":
            value = tl.sigmoid(value)
        elif OPERATION == "gelu":
            value *= 0.5 + 0.5 * tl.erf(value * 0.5**0.5)
        elif OPERATION == "tanh":  # where the second source is not zero
            value = tl.where(other != 0, 2 * tl.sigmoid(2 * value) - 1, value)
        elif OPERATION != "copy":
            value = tl.where(value < 0, value * slope, value)

        if flag is not None:
            raise_flag(flag, live & overflows_half(value))
        tl.store(views[LAST] + OFFSETS[LAST] + _address(index, INNER, STRIDES[LAST]), value, live)


@triton.jit
def pool(
    source: tl.tensor,  # [channels, HEIGHT, WIDTH]
    output: tl.tensor,  # [channels, WINDOW.height, WINDOW.width] out
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    WINDOW: tl.constexpr,
    AVERAGE: tl.constexpr,
    COUNT_PADDING: tl.constexpr,  # cells outside the map count towards a mean, as zeros
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Takes the maximum or mean of each window. The grid is (blocks of output cells, channels)."""
    await_inputs(OVERLAP)
    CELLS: tl.constexpr = WINDOW.height * WINDOW.width
    cell = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    plane = source + tl.program_id(1) * HEIGHT * WIDTH
    NOTHING: tl.constexpr = 0.0 if AVERAGE else float("-inf")
    result = tl.full([BLOCK], NOTHING, tl.float32)
    counted = tl.zeros([BLOCK], tl.float32)
    for tap in range(WINDOW.taps):
        y, x = tap_position(cell // WINDOW.width, cell % WINDOW.width, tap, WINDOW)
        inside = within(y, x, HEIGHT, WIDTH)
        value = tl.load(plane + y * WIDTH + x, inside, NOTHING).to(tl.float32)
        result = result + value if AVERAGE else tl.maximum(result, value)
        counted += 1.0 if COUNT_PADDING else inside.to(tl.float32)
    if AVERAGE:
        result /= tl.maximum(counted, 1.0)
    tl.store(output + tl.program_id(1) * CELLS + cell, result, cell < CELLS)


@triton.jit
def softmax(
    source: tl.tensor,  # [outer, LENGTH, INNER]
    output: tl.tensor,  # [outer, LENGTH, INNER] out
    lines: tl.tensor,  # outer * INNER
    LENGTH: tl.constexpr,
    INNER: tl.constexpr,
    STEP: tl.constexpr,  # values of a line read at once
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Softmax along the middle axis: one pass for a running maximum and sum, and one to write."""
    await_inputs(OVERLAP)
    line = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    along = tl.arange(0, STEP)[None, :]
    first = (line // INNER * LENGTH * INNER + line % INNER)[:, None] + along * INNER
    live = (line < lines)[:, None]
    largest = tl.full([BLOCK], -3e38, tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, LENGTH, STEP):
        value = tl.load(source + first + start * INNER, live & (start + along < LENGTH), 0)
        value = tl.where(start + along < LENGTH, value.to(tl.float32), float("-inf"))
        previous = largest
        largest = tl.maximum(largest, tl.max(value, 1))
        total = total * tl.exp(previous - largest) + tl.sum(tl.exp(value - largest[:, None]), 1)
    for start in range(0, LENGTH, STEP):
        present = live & (start + along < LENGTH)
        shifted = tl.load(source + first + start * INNER, present, 0) - largest[:, None]
        share = tl.exp(tl.minimum(shifted, 0.0)) / total[:, None]
        tl.store(output + first + start * INNER, share, present)
