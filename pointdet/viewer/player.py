"""Decides which frame is on show: play, pause, step, seek and speed, without ever waiting."""

import time
from collections import deque
from collections.abc import Callable

from pointdet.viewer.loader import Loader, SceneSource
from pointdet.viewer.scene import Scene, frame_interval

_SEARCH_SLICE = 0.05  # seconds for which a search may hold up the window


class Player:
    """The state of playback, which the window polls."""

    def __init__(self, source: SceneSource, clock: Callable[[], float] = time.monotonic) -> None:
        self.count = len(source)
        self.index = 0  # of `scene`
        self.target = 0  # differs from `index` while a step or a seek is loading
        self.playing = self.count > 1
        self.speed = 1.0
        self.search_failed = False  # the last search reached the end
        self._search: tuple[Callable[[Scene], bool], int] | None = None
        self._source, self._clock = source, clock
        self._loader = Loader(source, self.count)
        self.scene = self._loader.wait(0)
        self._due: float | None = None  # when `scene` should have appeared
        self._shown_at: deque[float] = deque(maxlen=10)

    @property
    def rate(self) -> float | None:
        """The rate of the last few frames played, in frames a second."""
        times = self._shown_at
        return (len(times) - 1) / (times[-1] - times[0]) if times and times[-1] > times[0] else None

    @property
    def _destination(self) -> int:
        """The frame that a step counts from: the one being loaded, except during a search."""
        return self.index if self._search else self.target

    def toggle(self) -> None:
        self.playing = not self.playing and self.count > 1
        at_end = self.index == self.count - 1
        self.seek(0 if self.playing and at_end else self._destination)

    def step(self, frames: int) -> None:
        self.playing = False
        self.seek(self._destination + frames)

    def seek(self, index: int) -> None:
        self.target = min(max(index, 0), self.count - 1)
        self._due, self._search, self.search_failed = None, None, False
        self._shown_at.clear()

    def find(self, wanted: Callable[[Scene], bool], direction: int) -> None:
        """Seeks the nearest wanted frame, forwards (1) or back (-1), until any other move."""
        self.step(0)
        self._search = wanted, direction
        self.target += direction

    @property
    def searching(self) -> bool:
        return self._search is not None

    def change_speed(self, factor: float) -> None:
        self.speed = min(max(self.speed * factor, 1 / 16), 16)
        self._shown_at.clear()

    def poll(self) -> bool:
        """Moves on if a frame is both due and ready. Returns whether `scene` changed."""
        if self._search and not self._continue_search(*self._search):
            return False
        if self.target != self.index:
            return self._show(self.target, self._loader.get(self.target))
        if self.index == self.count - 1:
            self.playing = False
        if not self.playing:
            self._loader.get(self.index)
            return False
        now = self._clock()
        if self._due is None:
            self._due = now
        following = self._loader.get(self.index + 1)
        if following is None:
            return False
        interval = frame_interval(self.scene, following) / self.speed
        if now < self._due + interval:
            return False
        # Small delays are made up, so the pace is the recording's; a long one causes no rush.
        self._due = now if now > self._due + 2 * interval else self._due + interval
        self._shown_at.append(now)
        return self._show(self.index + 1, following)

    def close(self) -> None:
        self._loader.close()

    def _continue_search(self, wanted: Callable[[Scene], bool], direction: int) -> bool:
        """Searches for a moment. Returns whether the search has ended."""
        deadline = time.monotonic() + _SEARCH_SLICE
        while 0 <= self.target < self.count:
            scene = self._source.peek(self.target) or self._loader.get(self.target)
            if scene is None:
                return False
            if wanted(scene):
                self.seek(self.target)
                return True
            self.target += direction
            if time.monotonic() > deadline:
                return False
        self.seek(self.index)
        self.search_failed = True
        return True

    def _show(self, index: int, scene: Scene | None) -> bool:
        if scene is not None:
            self.scene, self.index, self.target = scene, index, index
        return scene is not None
