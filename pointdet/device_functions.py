"""Triton functions that several layers' kernels call.

In every kernel, the comment beside a pointer gives its row-major shape, and `[]` is one number.
"out" marks what the kernel writes. Upper-case parameters are compile-time constants. A `count`
stays on the device and says how many of a buffer's `capacity` rows are in use. A Triton program is
a CUDA thread block, and `BLOCK` is the number of items that it takes at once.
"""

import triton
import triton.language as tl

# Taps that a thread looks up at once. Unrolling a large window whole takes minutes to compile.
TAP_GROUP = tl.constexpr(9)


@triton.jit
def await_inputs(OVERLAP: tl.constexpr, RELEASE: tl.constexpr = True) -> None:
    """Programmatic dependent launch: waits until the kernels before this one have finished.

    A kernel with an `OVERLAP` parameter calls this before it touches any buffer. On sm_90 and later
    the backend then starts it early, which hides the launch. With RELEASE, the kernels after this
    one may start from here on, and wait in their turn.
    """
    if OVERLAP:
        tl.extra.cuda.gdc_wait()
        if RELEASE:
            tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def rows_in_use(count: tl.tensor, capacity: tl.tensor) -> tl.tensor:
    """Loads a count, clamped to the capacity. The count of an overflowing frame is larger."""
    return tl.minimum(tl.maximum(tl.load(count), 0), capacity)


@triton.jit
def is_finite(values: tl.tensor) -> tl.tensor:
    return tl.abs(values) < float("inf")


@triton.jit
def raise_flag(flag: tl.tensor, condition: tl.tensor) -> None:
    """Sets the int32 at `flag` if `condition` holds anywhere."""
    tl.store(flag + tl.zeros(condition.shape, tl.int32), 1, mask=condition)


@triton.jit
def overflows_half(values: tl.tensor) -> tl.tensor:
    """Returns where a value is NaN or past FP16's range."""
    return ~(tl.abs(values) <= 65504.0)


@triton.jit
def tap_position(
    y: tl.tensor, x: tl.tensor, tap: tl.tensor, WINDOW: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the input cell that output (y, x) reads at `tap`. WINDOW is `Window.constants`."""
    return (
        y * WINDOW.stride_y - WINDOW.padding_y + tap // WINDOW.kernel_width * WINDOW.dilation_y,
        x * WINDOW.stride_x - WINDOW.padding_x + tap % WINDOW.kernel_width * WINDOW.dilation_x,
    )


@triton.jit
def within(y: tl.tensor, x: tl.tensor, HEIGHT: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    return (y >= 0) & (y < HEIGHT) & (x >= 0) & (x < WIDTH)


@triton.jit
def tile(ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Returns this program's row indices [ROWS, 1] and column indices [1, COLUMNS] in a 2D grid."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    return row[:, None], column[None, :]
