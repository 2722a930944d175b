"""Greedy matching, for all frames and score thresholds at once."""

import numpy as np
from numpy.typing import NDArray


def greedy_matches(
    frames: NDArray[np.intp],
    truth: NDArray[np.intp],
    found: NDArray[np.intp],
    allowed: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Let each labelled object in turn take its first allowed detection that is still free.

    `frames`, `truth` and `found` are (P,), a candidate pair each, sorted by `truth` and then by
    preference. `allowed` and the result are (P, T), a column for each independent matching.
    """
    objects = np.unique(truth, return_inverse=True)[1]
    detections = np.unique(found, return_inverse=True)[1]
    turns = objects - objects[np.searchsorted(frames, frames)]
    matched, taken = np.zeros_like(allowed), np.zeros_like(allowed)
    # Frames share no detection, so the n-th objects of all frames can choose together.
    for turn in range(turns.max(initial=-1) + 1):
        rows = np.flatnonzero(turns == turn)
        free = allowed[rows] & ~taken[detections[rows]]
        starts = np.unique(objects[rows], return_index=True)[1]
        choices = np.minimum.reduceat(np.where(free, rows[:, None], len(truth)), starts)
        chosen = np.nonzero(choices < len(truth))
        matched[choices[chosen], chosen[1]] = True
        taken[detections[choices[chosen]], chosen[1]] = True
    return matched
