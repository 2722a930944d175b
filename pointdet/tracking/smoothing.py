"""Whole tracks in batches, and the Rauch-Tung-Striebel smoother of a constant-velocity model."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointdet.tracking.table import BATCH, Table, compiled

_SHORTEST_STEP = 1e-3  # seconds
_UNKNOWN = 1e4  # the variance of a value and of its rate, before a track's first box


class Tracks:
    """Rows of whole tracks, in order of track and then of time."""

    def __init__(self, rows: Table, frame_times: NDArray[np.float64]) -> None:
        self.rows, self.times = rows, frame_times[rows["frame"]]
        self.firsts = np.flatnonzero(np.diff(rows["track"], prepend=-1))  # each track's first row
        self.counts = np.diff(self.firsts, append=len(rows))
        self.lasts = self.firsts + self.counts - 1
        self.durations = self.times[self.lasts] - self.times[self.firsts]

    def sums(self, values: NDArray) -> NDArray:
        """Each track's sum of a value that is given for each row."""
        return np.add.reduceat(values, self.firsts)

    def means(self, values: NDArray, weights: NDArray) -> NDArray:
        return self.sums(values * weights) / self.sums(weights)

    def for_rows(self, values: NDArray) -> NDArray:
        """Repeats each track's value for each of its rows."""
        return np.repeat(values, self.counts, axis=0)


def batches(table: Table, wanted: NDArray[np.bool_]) -> Iterator[NDArray[np.intp]]:
    """The indices of the `wanted` rows by track and time, in batches of whole tracks."""
    order = np.flatnonzero(wanted)
    order = order[np.argsort(table["track"][order], kind="stable")]
    tracks = table["track"][order]
    cuts = np.unique(np.searchsorted(tracks, tracks[::BATCH]))
    return (order[start:stop] for start, stop in pairwise([*cuts, len(order)]))


class Fit(NamedTuple):
    values: NDArray[np.complex128]  # (N,)
    rates: NDArray[np.complex128]  # (N,) a second
    # For each track, the two parts of its values' negative log-likelihood.
    misfits: NDArray[np.float64]  # squared innovations: about 1 a row, if the weights are true
    log_variances: NDArray[np.float64]  # of the innovations


def smooth(
    tracks: Tracks,
    values: NDArray,
    weights: NDArray,
    process_noise: NDArray | float,
    rates: NDArray | float = 0.0,
    rate_weights: NDArray | float = 0.0,
) -> Fit:
    """Returns the likeliest course of `values` (N,) along each track.

    Weights are inverse variances, and 0 where nothing was measured. `process_noise` is the variance
    that the rate gains in a second. `rates` are measurements of the rate.
    """
    count = len(values)
    measured = (np.full(count, column, np.complex128) for column in (values, rates))
    noises = (np.full(count, each, np.float64) for each in (weights, rate_weights, process_noise))
    return Fit(*_smooth(tracks.firsts, tracks.lasts, tracks.times, *measured, *noises))


@compiled
def _smooth(
    firsts: NDArray,
    lasts: NDArray,
    times: NDArray,
    values: NDArray,
    rates: NDArray,
    weights: NDArray,
    rate_weights: NDArray,
    process_noise: NDArray,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Filters forwards and smooths backwards, in place of the measured `values` and `rates`.

    x is the value and v its rate, and xx, xv and vv are the entries of their covariance.
    """
    misfits, log_variances = np.zeros(len(firsts)), np.zeros(len(firsts))
    gains = np.empty((len(times), 2, 2))  # of the backward pass, from each row to the one before
    for track in range(len(firsts)):
        first, last = firsts[track], lasts[track]
        x, v, xx, xv, vv = values[first], 0j, _UNKNOWN, 0.0, _UNKNOWN
        for row in range(first, last + 1):
            if row > first:
                dt = max(times[row] - times[row - 1], _SHORTEST_STEP)
                gained = process_noise[row] * dt
                # The covariances of the last state with the predicted one.
                a, b, c, d = xx + dt * xv, xv, xv + dt * vv, vv
                x += v * dt
                xx, xv, vv = a + dt * c + gained * dt**2 / 3, c + gained * dt / 2, vv + gained
                scale, gain = 1 / (xx * vv - xv**2), gains[row]
                gain[0, 0], gain[0, 1] = (a * vv - b * xv) * scale, (b * xx - a * xv) * scale
                gain[1, 0], gain[1, 1] = (c * vv - d * xv) * scale, (d * xx - c * xv) * scale
            if weights[row] > 0:
                innovation, precision = values[row] - x, 1 / (xx + 1 / weights[row])
                misfits[track] += (innovation.real**2 + innovation.imag**2) * precision / 2
                log_variances[track] -= np.log(precision)
                x, v = x + xx * precision * innovation, v + xv * precision * innovation
                left = precision / weights[row]
                xx, xv, vv = xx * left, xv * left, vv - xv**2 * precision
            if rate_weights[row] > 0:
                innovation, precision = rates[row] - v, 1 / (vv + 1 / rate_weights[row])
                x, v = x + xv * precision * innovation, v + vv * precision * innovation
                left = precision / rate_weights[row]
                xx, xv, vv = xx - xv**2 * precision, xv * left, vv * left
            values[row], rates[row] = x, v
        for row in range(last, first, -1):
            dt, gain = max(times[row] - times[row - 1], _SHORTEST_STEP), gains[row]
            dx = values[row] - values[row - 1] - rates[row - 1] * dt
            dv = rates[row] - rates[row - 1]
            values[row - 1] += gain[0, 0] * dx + gain[0, 1] * dv
            rates[row - 1] += gain[1, 0] * dx + gain[1, 1] * dv
    return values, rates, misfits, log_variances
