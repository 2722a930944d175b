"""The way from a sensor's own records to a model's input, and from its boxes back, as plain data.

`points` and `boxes` carry it out in NumPy. They are the reference for the cuda backend's kernels,
which take the same data at run time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes

PASSES = 4  # for all round, a quarter turn apart

Cloud = NDArray[np.float32]  # (N, features)
Transform = NDArray[np.float64]  # (4, 4), applied to column vectors
T = TypeVar("T")


class Feature(NamedTuple):
    """One of the model's columns: (clip(value, low, high) - zero) * times / over."""

    source: int | None  # which of the records' fields holds the value
    constant: float = 0  # the feature itself, where there is no source
    low: float = -np.inf
    high: float = np.inf
    zero: float = 0
    times: float = 1
    over: float = 1


class View(NamedTuple):
    """A camera's image. `projection` holds the rows of a (3, 4) matrix."""

    projection: tuple[float, ...]
    width: float
    height: float


class Unpacking(NamedTuple):
    """The crop applies to the first three features: metres, in the sensor's frame."""

    features: tuple[Feature, ...]
    drop_silent: bool = True  # points at the origin, where drivers put a beam with no echo
    ranges: tuple[float, float] | None = None  # the least and the greatest
    box: tuple[float, ...] | None = None  # min x, y, z, max x, y, z
    view: View | None = None


@dataclass(frozen=True, eq=False)
class Sweep:
    records: NDArray  # (N,) with named fields, or (N, fields)
    unpacking: Unpacking
    _copies: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    _lock: Lock = field(default_factory=Lock, init=False, repr=False)

    def once(self, make: Callable[["Sweep"], T]) -> T:
        """`make(self)`, kept: a sweep is unpacked or uploaded once for all frames that stack it."""
        if make not in self._copies:
            with self._lock:
                if make not in self._copies:
                    self._copies[make] = make(self)
        return self._copies[make]


@dataclass(frozen=True, eq=False)
class Intake:
    """One frame. Its points are its own sweep's, then each earlier one's."""

    sweep: Sweep
    earlier: Sequence[Sweep] = ()  # newest first
    motions: Sequence[Transform] | NDArray[np.floating] = ()  # from each of those to this frame
    ages: Sequence[float] = ()  # seconds
    time_column: int | None = None  # the feature that takes the age
    to_model: Transform | None = None
    passes: int = 1
    own_quarters: bool = False  # release 0.1's merge: each pass keeps only the quarter ahead of it
    to_result: Transform | None = None  # from the model's frame to the one wanted for the boxes

    def thinned(self, points: int) -> "Intake":
        """About so many points of its own sweep, for a quick look."""
        records = self.sweep.records
        sweep = Sweep(records[:: len(records) // points | 1], self.sweep.unpacking)
        return replace(self, sweep=sweep, earlier=(), motions=(), ages=(), passes=1)


class Found(NamedTuple):
    boxes: Boxes
    silent: int  # points of the frame's own sweep that were dropped for having no echo
