"""Pairing the sweeps of several lidars by time, so that each frame has one sweep of each."""

from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from pointdet.host.threads import on_all_cores

USUAL_PERIOD = 0.1  # seconds, for a lidar that has only one sweep
PAIRING_REACH = 0.55  # of a lidar's own period; its nearest sweep joins a frame if it is this near
_SAMPLED = 7  # sweeps, whose stamps show how late a lidar's messages are logged
_STEADY = 0.02  # seconds by which that delay may vary before every stamp must be read
_ONE_CLOCK = 1.0  # seconds by which the delays of lidars on one clock can differ

Row = list[int | None]  # for each lidar, the number of its sweep in a frame, if it has one


def pair_logged(
    logged: Sequence[NDArray[np.float64]], read_stamp: Callable[[int, int], float | None]
) -> list[Row]:
    """Pairs a bag's sweeps by their stamps or, if the lidars' clocks differ, by logged time.

    `logged` has the seconds at which each lidar's sweeps were logged. `read_stamp(lidar, sweep)`
    reads a sweep's stamp, or gives None if that sweep is unreadable.
    """
    stamps = [_stamps(own, partial(read_stamp, lidar)) for lidar, own in enumerate(logged)]
    delays = [np.median(own - at) for own, at in zip(logged, stamps, strict=True) if len(own)]
    times = stamps if not delays or np.ptp(delays) <= _ONE_CLOCK else logged
    orders = [np.argsort(own, kind="stable") for own in times]
    rows = pair_times([own[order].tolist() for own, order in zip(times, orders, strict=True)])
    return [
        [None if at is None else int(order[at]) for order, at in zip(orders, row, strict=True)]
        for row in rows
    ]


def pair_times(times: Sequence[Sequence[float]]) -> list[Row]:
    """Pairs sweeps, given each lidar's rising times.

    The first lidar's sweeps set the frames' times, and they go on at its rate where it drops out.
    """
    periods = [float(median_low(np.diff(own))) if len(own) > 1 else USUAL_PERIOD for own in times]
    frames = list(times[0])
    period = periods[0] or USUAL_PERIOD
    for time in chain.from_iterable(times[1:]):
        nearest = _nearest(frames, time, np.inf)
        last = time if nearest is None else frames[nearest]
        due = last + round((time - last) / period) * period
        if _nearest(frames, due, period / 2) is None:
            insort(frames, due)
    reaches = [PAIRING_REACH * period for period in periods]
    return [
        [_nearest(own, time, reach) for own, reach in zip(times, reaches, strict=True)]
        for time in frames
    ]


def _nearest(times: Sequence[float], time: float, reach: float) -> int | None:
    best = bisect_left(times, time)
    if best == len(times) or (best and time - times[best - 1] <= times[best] - time):
        best -= 1
    return best if times and abs(times[best] - time) <= reach else None


def _stamps(logged: NDArray[np.float64], read: Callable[[int], float | None]) -> NDArray:
    """Returns a lidar's stamps. If they are logged with a steady delay, only a few are read."""
    sampled = np.arange(0, len(logged), len(logged) // _SAMPLED + 1)
    delays = logged[sampled] - np.array(on_all_cores(read, sampled), float)
    delays = delays[np.isfinite(delays)]
    if not len(delays):
        return logged
    estimates = logged - np.median(delays)
    if np.ptp(delays) <= _STEADY:
        return estimates
    stamps = np.array(on_all_cores(read, range(len(logged))), float)
    if len(np.unique(stamps)) < len(stamps) / 2:  # Some drivers give every sweep the same stamp.
        return logged
    return np.where(np.isfinite(stamps), stamps, estimates)
