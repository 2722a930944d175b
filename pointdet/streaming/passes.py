"""Frames through a detector: as they were recorded if it can take that, else as plain clouds."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.errors import InputError, PointdetError
from pointdet.intake import Cloud, Found, Intake, Sweep, Transform
from pointdet.intake.boxes import found_in
from pointdet.intake.points import clouds_of
from pointdet.recordings import Frame
from pointdet.sensor.setup import Setup
from pointdet.specs import ModelInfo


class Detects(Protocol):
    """It may also have `bare`, `backend` and `records_port`, as a `Detector` does."""

    @property
    def info(self) -> ModelInfo: ...

    def map(self, clouds: Iterable[Cloud], /) -> Iterator[Boxes | PointdetError]: ...


class TakesRecords(Protocol):
    def empty(self, size: int, /) -> NDArray[np.uint8]:
        """Memory that it uploads soonest from."""

    def upload(self, sweep: Sweep, /) -> object:
        """For `Sweep.once`, on any thread."""

    def map(self, intakes: Iterable[Intake | None], /) -> Iterator[Found | PointdetError | None]:
        """None gives None, so that failed frames cannot pile up waiting for their turn."""


class Prepared(NamedTuple):
    frame: Frame  # in the recording's own units
    setup: Setup
    intake: Intake | None = None  # None if the frame failed
    pose: Transform | None = None  # from the points' frame to the world's
    world: str | None = None  # the name of that frame
    clouds: list[Cloud] | None = None  # for each pass, where the host has made them
    refusal: PointdetError | None = None

    def failed(self, error: PointdetError | str) -> "Prepared":
        refusal = InputError(error) if isinstance(error, str) else error
        return Prepared(replace(self.frame, error=str(error)), self.setup, refusal=refusal)


class Route:
    """The way through one detector. Release 0.1's merge is only done on the host."""

    def __init__(self, detector: Detects, setups: Iterable[Setup] = ()) -> None:
        self._detector: Detects = getattr(detector, "bare", detector)
        self.port: TakesRecords | None = getattr(self._detector, "records_port", None)
        self.on_gpu = getattr(detector, "backend", "cpu") != "cpu"
        if any(setup.own_quarters for setup in setups):
            self.port = None

    def staged(self, prepared: Prepared) -> Prepared:
        """After the work on its points, which any thread may do."""
        if (intake := prepared.intake) is None:
            return prepared
        if self.port is None:
            return prepared._replace(clouds=clouds_of(intake))
        try:
            intake.sweep.once(self.port.upload)
        except PointdetError as error:
            return prepared.failed(type(error)(*error.args))
        return prepared

    def detect(self, frames: Iterable[Prepared]) -> Iterator[tuple[Prepared, Found | None]]:
        """`frames` are staged. One that the detector refuses comes back failed."""
        waiting: deque[Prepared] = deque()

        def noted() -> Iterator[Prepared]:
            for prepared in frames:
                waiting.append(prepared)
                yield prepared

        if self.port:
            answers = self.port.map(prepared.intake for prepared in noted())
        else:
            answers = self._on_host(noted(), waiting)
        for answer in answers:
            if isinstance(answer, PointdetError):
                yield waiting.popleft().failed(answer), None
            else:
                yield waiting.popleft(), answer

    def _on_host(
        self, frames: Iterator[Prepared], waiting: deque[Prepared]
    ) -> Iterator[Found | PointdetError | None]:
        # A failed frame goes through as an empty cloud, so that failures cannot pile up waiting.
        nothing = [np.zeros((0, len(self._detector.info.point_features)), np.float32)]
        answers = self._detector.map(cloud for one in frames for cloud in one.clouds or nothing)
        drop = self._detector.info.drop_own_vehicle
        for first in answers:
            intake = waiting[0].intake
            passes = [first, *islice(answers, intake.passes - 1 if intake else 0)]
            refusals = [answer for answer in passes if isinstance(answer, PointdetError)]
            boxes = [answer for answer in passes if isinstance(answer, Boxes)]
            if intake is None:
                yield None
            else:
                yield refusals[0] if refusals else found_in(intake, boxes, drop)
