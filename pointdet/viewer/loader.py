"""Loads scenes in a background thread, a little ahead of the frame on show."""

from threading import Condition, Thread
from typing import Protocol

from pointdet.viewer.scene import Scene

AHEAD = 3
KEPT = 24  # scenes held in memory, so that stepping back does not detect again


class SceneSource(Protocol):
    """A sequence of scenes, such as `Scenes`."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Scene: ...

    def peek(self, index: int, /) -> Scene | None: ...


class Loader:
    """Holds the scenes near the one last asked for, among the first `count` of a source."""

    def __init__(self, source: SceneSource, count: int) -> None:
        self._source = source
        self._count = count
        self._ready: dict[int, Scene] = {}
        self._wanted = 0
        self._error: Exception | None = None
        self._closed = False
        self._changed = Condition()
        self._thread = Thread(target=self._run, name="pointdet-viewer", daemon=True)
        self._thread.start()

    def get(self, index: int) -> Scene | None:
        """Returns a scene if it is ready. Either way, loading goes on from there."""
        with self._changed:
            if index != self._wanted:
                self._wanted = index
                self._changed.notify_all()
            if self._error and index not in self._ready:
                raise self._error
            return self._ready.get(index)

    def wait(self, index: int) -> Scene:
        with self._changed:
            while (scene := self.get(index)) is None:
                self._changed.wait()
            return scene

    def close(self) -> None:
        """Waits for the frame in progress, after which the detector is free to be closed."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()

    def _missing(self) -> list[int]:
        stop = min(self._wanted + AHEAD + 1, self._count)
        return [index for index in range(self._wanted, stop) if index not in self._ready]

    def _run(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._closed or self._missing())
                    if self._closed:
                        return
                    index = self._missing()[0]
                self._keep(index, self._source[index])
        except Exception as error:  # raised again in the thread that asks for the scene
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _keep(self, index: int, scene: Scene) -> None:
        with self._changed:
            self._ready[index] = scene
            if len(self._ready) > KEPT:
                del self._ready[max(self._ready, key=lambda kept: abs(kept - self._wanted))]
            self._changed.notify_all()
