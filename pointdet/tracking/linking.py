"""Joins the pieces of a track across a gap, by how each piece moves at its end."""

import numpy as np
from numpy.typing import NDArray

from pointdet.tracking import association
from pointdet.tracking.association import confidence, measurement_noise, process_noise
from pointdet.tracking.refining import main_classes
from pointdet.tracking.smoothing import Tracks, batches, smooth
from pointdet.tracking.table import Table, compiled

LONGEST_GAP = 3.0  # seconds
HIGHEST_COST = 10.0  # of a join, as a negative log-likelihood
LONG_RUN_NOISE = 0.5  # of the process noise: over seconds, speeds change less than it allows
LEAST_CONFIDENCE = 2.5  # of a piece's boxes together; clutter makes a great many weaker ones

_END = [
    *[(name, "c16") for name in ("position", "velocity")],
    *[(name, "f8") for name in ("time", "position_variance", "velocity_variance", "process_noise")],
    *[(name, "i8") for name in ("track", "class_id")],
    ("log_size", "f8", 3),  # in standard deviations
]


def link(table: Table, times: NDArray[np.float64], posed: bool) -> None:
    """Gives the rows of each later piece the `track` of its object's first piece."""
    pieces = table["track"]
    counts, support = np.bincount(pieces), np.bincount(pieces, confidence(table))
    wanted = (counts > 1) & (support >= LEAST_CONFIDENCE)
    found = [
        _ends(Tracks(table.take(rows), times), posed) for rows in batches(table, wanted[pieces])
    ]
    if not found:
        return
    starts, ends = np.concatenate(found, axis=1)
    nexts = np.searchsorted(starts["time"], ends["time"], side="right")
    joins = _joins(ends, starts, nexts, association.CLASS_COST)
    earlier: dict[int, int] = {}
    continued = set()
    for _, early, late in sorted(joins):
        if early not in continued and late not in earlier:
            earlier[late] = early
            continued.add(early)
    first_pieces = np.arange(len(counts))
    for late, early in sorted(earlier.items()):
        first_pieces[late] = first_pieces[early]
    table["track"] = first_pieces[pieces]


def _ends(pieces: Tracks, posed: bool) -> NDArray:
    """(2, P) the state of each piece at its start and at its end."""
    rows, counts = pieces.rows, pieces.counts
    variances, noise = measurement_noise(rows, rows["size"][:, 0]), process_noise(rows, posed)
    fit = smooth(pieces, rows["position"], 1 / variances, noise)
    at = np.array([pieces.firsts, pieces.lasts])
    ends = np.zeros(at.shape, _END)
    ends["time"], ends["track"] = pieces.times[at], rows["track"][at]
    ends["position"], ends["velocity"] = fit.values[at], fit.rates[at]
    ends["position_variance"], ends["process_noise"] = variances[at], noise[at]
    # The variance of the slope of a line through the boxes, and more for changes of speed.
    slope_variance = (
        12 * pieces.sums(variances) / (counts * np.maximum(pieces.durations, 1e-3)) ** 2
    )
    ends["velocity_variance"] = slope_variance + 0.2 * pieces.sums(noise) / counts
    ends["class_id"] = main_classes(pieces)
    log_sizes = pieces.sums(np.log(np.maximum(rows["size"], 0.01))) / counts[:, None]
    ends["log_size"] = log_sizes / association.SIZE_NOISE
    return ends


@compiled
def _joins(
    ends: NDArray, starts: NDArray, nexts: NDArray, class_cost: float
) -> list[tuple[float, int, int]]:
    """The cost and the two tracks of each join that is cheap enough.

    `starts` are in order of time, and `nexts` has the first of them after each of the `ends`.
    """
    joins = []
    for index, end in enumerate(ends):
        for start in starts[nexts[index] :]:
            dt = start["time"] - end["time"]
            if dt > LONGEST_GAP:
                break
            # The change of velocity is weighed first, and then the position, given that change.
            gained = LONG_RUN_NOISE * (end["process_noise"] + start["process_noise"]) / 2 * dt
            change = start["velocity"] - end["velocity"]
            change_variance = end["velocity_variance"] + start["velocity_variance"] + gained
            share = (end["velocity_variance"] + gained / 2) / change_variance
            offset = start["position"] - end["position"] - dt * (end["velocity"] + share * change)
            variance = dt**2 * (end["velocity_variance"] + gained / 3 - share**2 * change_variance)
            variance += end["position_variance"] + start["position_variance"]
            cost = (offset.real**2 + offset.imag**2) / variance / 2
            cost += (change.real**2 + change.imag**2) / change_variance / 2
            cost += np.log(variance * change_variance)
            for side in range(3):
                cost += (start["log_size"][side] - end["log_size"][side]) ** 2 / 2
            if start["class_id"] != end["class_id"]:
                cost += class_cost
            if cost < HIGHEST_COST:
                joins.append((cost, end["track"], start["track"]))
    return joins
