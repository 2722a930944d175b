"""How far an engine's tensors are from the CPU's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes.agreement import Agreement

# A channel that a ReLU leaves near zero still carries the rounding of its whole sum.
CHANNEL_FLOOR = 0.1
ROW_ABSOLUTE, ROW_RELATIVE = 1e-3, 1e-4


def largest_error(found: NDArray, expected: NDArray, channel_axis: int) -> float:
    """Returns the worst difference, as a share of its channel's largest value."""
    others = tuple(axis for axis in range(expected.ndim) if axis != channel_axis)
    sizes = np.abs(expected).max(others, initial=0)
    errors = np.abs(found - expected).max(others, initial=0)
    floor = CHANNEL_FLOOR * np.max(sizes, initial=0) or 1
    return float(np.max(errors / np.maximum(sizes, floor), initial=0))


def norm_error(found: NDArray, expected: NDArray) -> float:
    wanted = expected.astype(np.float64)
    return float(np.linalg.norm(found - wanted) / (np.linalg.norm(wanted) or 1))


def matching_rows(found: Sequence[NDArray], expected: Sequence[NDArray]) -> Agreement:
    """Matches the rows of two lists in any order. Each list is some arrays of equal length."""
    ours, theirs = (np.column_stack(side).astype(np.float64) for side in (found, expected))
    # Taken in rising order, a row uses up no match that a lower one still needs.
    ours, theirs = (side[np.argsort(side[:, 0])] for side in (ours, theirs))
    floats = np.concatenate([np.full(a.shape[1:] or 1, a.dtype.kind == "f") for a in expected])
    slack = floats * (ROW_ABSOLUTE + ROW_RELATIVE * np.abs(ours))
    starts = np.searchsorted(theirs[:, 0], ours[:, 0] - slack[:, 0], "left")
    stops = np.searchsorted(theirs[:, 0], ours[:, 0] + slack[:, 0], "right")
    free = np.ones(len(theirs), bool)
    for row, allowed, start, stop in zip(ours, slack, starts, stops, strict=True):
        matches = free[start:stop] & (np.abs(theirs[start:stop] - row) <= allowed).all(1)
        if matches.any():
            free[start + matches.argmax()] = False
    longest = max(len(ours), len(theirs))
    return Agreement(longest, longest - int((~free).sum()))


def in_cell_order(cell_rows: NDArray, table: NDArray, background: int) -> list[NDArray]:
    """Renumbers an active window's map and table as the CPU would, unless they are unsound."""
    active = cell_rows >= background
    order = np.concatenate([np.arange(background), cell_rows[active]])
    if not np.array_equal(np.sort(order), np.arange(table.shape[1])):
        return [cell_rows, table]
    renumbered = cell_rows.copy()
    renumbered[active] = np.arange(background, len(order))
    return [renumbered, table[:, order]]
