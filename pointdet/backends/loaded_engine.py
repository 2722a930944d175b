"""An engine that is ready to run, on clouds or on frames with their set-ups."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pointdet.backends import AppliesSetups, Outputs, Runtime, backend_module
from pointdet.backends.engine import Engine, Header
from pointdet.backends.input_checks import (
    checked_points,
    frame_intensity_problem,
    intensity_problem,
)
from pointdet.boxes import Boxes
from pointdet.errors import (
    ConfigError,
    EngineError,
    InputError,
    LimitError,
    PointdetError,
    PrecisionError,
)
from pointdet.frames import FrameInput, Sweep
from pointdet.frames.postprocess import frame_boxes, without_own_vehicle
from pointdet.frames.preprocess import model_clouds, unpack
from pointdet.host.compiled import small_team_count
from pointdet.model.config import updated_thresholds

Item = TypeVar("Item")
Answer = TypeVar("Answer")

IN_FLIGHT = 6  # frames; so many fill an H100, and each has buffers of its own
_REFUSALS = (InputError, LimitError, PrecisionError)


class LoadedEngine:
    """A backend's runtime with the score thresholds that it runs at. Threads may share it.

    Each `start` method returns a function that waits for the answer, to be called exactly once.
    """

    def __init__(self, header: Header, runtime: Runtime) -> None:
        self.header, self.info = header, header.info
        self.depth = IN_FLIGHT  # frames to keep in flight
        if header.backend == "cpu":  # One for each team of threads, and one that waits its turn.
            teams = small_team_count()
            self.depth = teams + 1 if teams > 1 else 1
        self._runtime: Runtime | None = runtime
        self._applies_setups = isinstance(runtime, AppliesSetups)
        self.thresholds = dict(header.thresholds)
        self.set_thresholds({})

    @classmethod
    def load(cls, engine: Engine) -> "LoadedEngine":
        return cls(engine.header, backend_module(engine.header.backend).load(engine))

    @property
    def runtime(self) -> Any:
        if (runtime := self._runtime) is None:
            raise EngineError("This detector has been closed. Make a new one.")
        return runtime

    @property
    def pinned_memory(self) -> Callable[[int], NDArray[np.uint8]] | None:
        """The allocator of page-locked memory for records, or None if they are not uploaded."""
        return self.runtime.pinned_memory if self._applies_setups else None

    def set_thresholds(self, change: float | Mapping[str, float]) -> None:
        self.thresholds = updated_thresholds(self.thresholds, change)
        self.threshold_array = np.array(list(self.thresholds.values()) or [0], np.float32)

    def start(self, points: Any, stream: Any = None) -> Callable[[], Outputs]:
        """Starts the model on (N, features) points, and gives its output tensors."""
        points = checked_points(points, self.info, stream)
        finish = self.runtime.start(points, self.threshold_array)
        # The intensity is checked while the GPU works, so that it adds nothing to the latency.
        return _unless(intensity_problem(points, self.info), finish)

    def start_cloud(self, points: Any, stream: Any = None) -> Callable[[], Boxes]:
        """Starts the model on points that need no set-up, and gives their boxes."""
        finish = self.start(points, stream)
        if self.info.drop_own_vehicle:
            return lambda: without_own_vehicle(self._boxes(finish))
        return partial(self._boxes, finish)

    def boxes_from(self, score: float, points: NDArray) -> Boxes:
        """Returns the boxes that score at least `score`, whatever the engine's thresholds are."""
        thresholds = np.full_like(self.threshold_array, score)
        return self._boxes(self.runtime.start(checked_points(points, self.info), thresholds))

    def stage(self, sweep: Sweep) -> None:
        """Uploads a sweep's records to the GPU ahead of its frame, or unpacks them on the CPU."""
        if self._applies_setups:
            self.runtime.upload(sweep)
        else:
            unpack(sweep)

    def start_frame(self, frame: FrameInput) -> Callable[[], Boxes]:
        """Starts a frame with its set-up, which the GPU applies if it can, and NumPy otherwise."""
        if self._applies_setups and self.runtime.can_apply(frame):
            finish = self.runtime.start_frame(frame, self.threshold_array)
            return partial(self._boxes, _unless(frame_intensity_problem(frame, self.info), finish))
        passes = [self.start(cloud) for cloud in model_clouds(frame)]

        def finish_on_host() -> Boxes:
            return frame_boxes(frame, [*map(self._boxes, passes)], self.info.drop_own_vehicle)

        if len(passes) == 1:
            return finish_on_host
        boxes = finish_on_host()  # Each pass has a slot, so one frame's are enough in flight.
        return lambda: boxes

    def close(self) -> None:
        runtime, self._runtime = self._runtime, None
        if runtime is not None:
            runtime.close()

    def _boxes(self, finish: Callable[[], Outputs]) -> Boxes:
        outputs = finish()
        if "boxes" not in outputs:
            raise ConfigError(
                f"{self.info.name} gives {', '.join(outputs)}, but no `boxes`. Name its last layer "
                "`boxes`, or read its outputs with Detector.tensors."
            )
        return Boxes.from_outputs(outputs, self.info.classes)


def in_flight(
    start: Callable[[Item], Callable[[], Answer]], items: Iterable[Item], depth: int
) -> Generator[tuple[Item, Answer | PointdetError], None, None]:
    """Yields each item with `start(item)()`, in order, keeping `depth` of them started.

    An item that is refused comes with its error, and the rest go on.
    """
    pending: deque[tuple[Item, Callable[[], Answer] | PointdetError]] = deque()
    source = iter(items)
    try:
        while True:
            try:
                item = next(source)
            except Exception as error:  # Those in flight are still owed their answers.
                while pending:
                    yield _finished(*pending.popleft())
                if isinstance(error, StopIteration):
                    return
                raise
            try:
                pending.append((item, start(item)))
            except _REFUSALS as error:
                pending.append((item, error.detached()))
            if len(pending) == depth:
                yield _finished(*pending.popleft())
    finally:
        for unwanted in pending:
            with suppress(PointdetError):
                _finished(*unwanted)


def _finished(
    item: Item, started: Callable[[], Answer] | PointdetError
) -> tuple[Item, Answer | PointdetError]:
    try:
        return item, started if isinstance(started, PointdetError) else started()
    except _REFUSALS as error:
        return item, error.detached()


def _unless(problem: str | None, finish: Callable[[], Outputs]) -> Callable[[], Outputs]:
    """Returns `finish`, or refuses the frame for `problem` once it has left the GPU."""
    if problem:
        with suppress(PointdetError):
            finish()
        raise InputError(problem)
    return finish
