"""Frames that come from a program, not from files."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from itertools import count
from typing import Any

import numpy as np

from pointdet.errors import InputError, PointdetError
from pointdet.recordings.formats import point_cloud2
from pointdet.recordings.formats.npy import scan_from_array
from pointdet.recordings.frame import GIVEN, Frame
from pointdet.recordings.parts import Recording
from pointdet.recordings.recording import Inputs
from pointdet.recordings.records import Scan

MOST_HELD = 1000


class LiveRecording(Inputs):
    """Arrays, messages or Frames, taken when asked for. Only the last `window` can be read again.

    Frames with no points do not count towards that, so the search for a set-up loses none.
    """

    live = True

    def __init__(self, items: Iterable[np.ndarray | Frame], layout: str | None, window: int):
        super().__init__([], self._take)
        self.arriving = not isinstance(items, Sized)
        self.parts = [Recording("stream", range(sys.maxsize))]
        self._source = (_as_frame(item, index, layout) for index, item in enumerate(items))
        self._recent: deque[tuple[int, Frame]] = deque()
        self._window, self._held = window, 0

    def __len__(self) -> int:
        raise TypeError("a stream of arrays has no length")

    def indices(self, start: int = 0, stop: int | None = None) -> Iterator[int]:
        for index in count(start):
            if (stop is not None and index >= stop) or not self._reach(index):
                return
            yield index

    def _reach(self, index: int) -> bool:
        while (following := self._recent[-1][0] + 1 if self._recent else 0) <= index:
            if (frame := next(self._source, None)) is None:
                return False
            self._recent.append((following, frame))
            self._held += frame.has_points
            while self._held > self._window or len(self._recent) > MOST_HELD:
                self._held -= self._recent.popleft()[1].has_points
        return True

    def _take(self, index: int) -> Frame:
        if not self._reach(index) or index < self._recent[0][0]:
            raise IndexError(f"frame {index} is not among the stream's recent frames")
        return self._recent[index - self._recent[0][0]][1]


def _as_frame(item: Any, index: int, layout: str | None) -> Frame:
    if isinstance(item, Frame):
        return item
    name = f"{index:06d}"
    try:
        scan = _scan_of(item, layout)
    except (PointdetError, ValueError) as error:
        return Frame.failed(name, InputError(f"Cannot use array {index}: {error}."))
    # Copied, because a driver may refill its buffer while the frame is still in flight.
    return scan._replace(records=scan.records.copy()).as_frame(name)


def frame_from(item: Any, layout: str | None, usual: tuple[str, ...]) -> Frame:
    """With no copy. An array with as many columns as `usual` has those, unless `layout` says."""
    if isinstance(item, Frame):
        return item
    plain = isinstance(item, np.ndarray) and item.dtype.kind in "fiu" and not layout
    try:
        if plain and item.shape[1:] == (len(usual),):
            return Frame(GIVEN, item, usual)
        return _scan_of(item, layout).as_frame(GIVEN)
    except (InputError, ValueError) as error:
        raise InputError(f"Cannot use the points: {error}.") from None


def _scan_of(item: Any, layout: str | None) -> Scan:
    if not hasattr(item, "point_step"):
        return scan_from_array(np.asarray(item), layout)
    scan = point_cloud2.decode(item)
    return scan._replace(timestamp=scan.timestamp or None)
