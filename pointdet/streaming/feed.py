"""A recording made ready for one model."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.errors import PointdetError
from pointdet.model_info import ModelInfo
from pointdet.recording_spec import RecordingSpec
from pointdet.recordings import Frame, Paths, Recording, open_recording
from pointdet.sensor import Sensor
from pointdet.sensor.setup import Setup

Cloud = NDArray[np.float32]
Source = Recording | Paths | Iterable[np.ndarray]


class Detects(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    def map(self, clouds: Iterable[Cloud], /) -> Iterator[Boxes | PointdetError]: ...


def open_frames(paths: Paths, spec: RecordingSpec) -> Recording:
    return open_recording(paths, topic=spec.topic, layout=spec.layout)


class Feed:
    """A frame's result depends on its index alone, not on which other frames were asked for."""

    def __init__(self, source: Source, info: ModelInfo, spec: RecordingSpec) -> None:
        self.info = info
        # Frames in metres, in the sensor's frame: `feed.recording[i]`, `feed.recording.ids`.
        self.recording = source if isinstance(source, Recording) else open_frames(source, spec)
        self.setup = Setup(Sensor())

    def __len__(self) -> int:
        return len(self.recording)

    def clouds(self, index: int) -> tuple[Frame, list[Cloud]]:
        """A frame and what the model is given for it: a cloud a pass, none if the frame failed."""
        frame = self.recording[index]
        return frame, [] if frame.error else [frame.points]

    def detect(self, detector: Detects, index: int) -> tuple[Frame, Boxes]:
        [result] = self.stream(detector, start=index, stop=index + 1)
        return result

    def stream(
        self, detector: Detects, *, start: int = 0, stop: int | None = None, pace: bool = False
    ) -> Iterator[tuple[Frame, Boxes]]:
        waiting: deque[Frame] = deque()

        def clouds() -> Iterator[Cloud]:
            for index in range(len(self))[start:stop]:
                frame, passes = self.clouds(index)
                waiting.append(frame)
                yield passes[0] if passes else np.zeros((0, 4), np.float32)

        for boxes in detector.map(clouds()):
            frame = waiting.popleft()
            if isinstance(boxes, PointdetError):
                frame, boxes = replace(frame, error=str(boxes)), Boxes.empty(self.info.classes)
            yield frame, boxes
