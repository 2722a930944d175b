"""Frames through an engine: `Playback` takes files, `Feed` takes clouds, and `Pipeline` both."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, starmap
from typing import Any

import numpy as np

from pointdet.backends.loaded_engine import LoadedEngine
from pointdet.boxes import Boxes
from pointdet.frames import Frame, Sweep
from pointdet.recordings import Inputs
from pointdet.recordings.records import ordinary_memory
from pointdet.results import FrameResult
from pointdet.sensor.lidars import merged_frame
from pointdet.sensor.sampling import in_metres
from pointdet.specs import RecordingSpec
from pointdet.streaming.feed import Feed
from pointdet.streaming.playback import Playback

__all__ = ["Feed", "Playback", "frame_and_boxes", "paced", "stream"]

LONGEST_PAUSE = 5.0  # seconds; a longer gap, or a step back, is a break between recordings

Results = Iterator[tuple[Sequence[Sweep], FrameResult]]


def stream(
    engine: LoadedEngine, source: Any, spec: RecordingSpec, start: int, stop: int | None, pace: bool
) -> Iterator[tuple[Frame, Boxes]]:
    """Yields each frame of files or of clouds with its boxes, as `Detector.stream` describes."""
    items = _as_items(source)
    if isinstance(items, Inputs) or (isinstance(items, Sequence) and items and _is_path(items[0])):
        # The frames go to the caller, so they must not lie in the engine's pinned memory.
        allocate = ordinary_memory if engine.pinned_memory else None
        results = Playback(engine, items, spec).results(start, stop, allocate)
    else:
        results = Feed(engine, spec).results(items, start, stop)
    return _frames_and_boxes(paced(results, spec.rate) if pace else results)


def _frames_and_boxes(results: Results) -> Iterator[tuple[Frame, Boxes]]:
    """On Python 3.12.3, closing a generator expression would leave the frames in flight."""
    yield from starmap(frame_and_boxes, results)


def frame_and_boxes(sweeps: Sequence[Sweep], result: FrameResult) -> tuple[Frame, Boxes]:
    """Returns the frame in metres, with its error if it was refused, and its boxes.

    Several lidars' sweeps come as one frame of the model's features, in the main lidar's frame.
    """
    main = sweeps[0]
    frame = merged_frame(sweeps) if sweeps[1:] else in_metres(main.frame, main.setup.per_metre)
    return replace(frame, error=result.error) if result.error else frame, result.boxes


def paced(results: Results, rate: float) -> Results:
    """Yields results at their recorded rate, or else at `rate`. It skips none to catch up."""
    due, previous = None, None
    for sweeps, result in results:
        gap = 1 / rate
        if result.timestamp is not None and previous is not None:
            recorded = result.timestamp - previous
            gap = recorded if 0 <= recorded <= LONGEST_PAUSE else gap
        now = time.monotonic()
        due = now if due is None else max(now, due + gap)
        time.sleep(due - now)
        previous = result.timestamp
        yield sweeps, result


def _as_items(source: Any) -> Iterable[Any]:
    """Returns a source as `Inputs`, a list of paths or an iterable of clouds."""
    one_array = isinstance(source, np.ndarray) and (source.ndim == 2 or bool(source.dtype.names))
    if one_array or _is_path(source) or isinstance(source, Frame) or hasattr(source, "point_step"):
        return [source]
    if isinstance(source, Inputs | Sequence | np.ndarray):
        return source
    rest = iter(source)
    first = list(islice(rest, 1))
    return [*first, *rest] if all(map(_is_path, first)) else chain(first, rest)


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)
