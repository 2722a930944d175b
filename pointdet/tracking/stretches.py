"""Cuts results into stretches, within which an object can be followed, and times their frames."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pointdet.results import FrameResult, pose_of
from pointdet.specs import RecordingSpec
from pointdet.tracking.table import Poses, check_poses, levelling

Clock = Literal["timestamps", "numbers", "order"]  # what the frames' times were taken from
_FRAME_NUMBER = re.compile(r"(\d+)\D*$")
_LARGEST_FRAME_NUMBER = 10_000_000  # a larger one is a date or a time, in no known unit


@dataclass(frozen=True, eq=False)
class Stretch:
    """Frames of one recording, in one coordinate frame, on one clock; all with poses, or none."""

    indices: list[int]  # of each frame in its recording
    frames: list[FrameResult]
    times: NDArray[np.float64]  # (F,) seconds from the recording's start, strictly rising
    clock: Clock
    recorded: int  # frames, in this and the other stretches of its sensor and recording
    lean: Poses | None = None  # (4, 4) which levels the boxes, if they are a leaning sensor's

    @property
    def has_poses(self) -> bool:
        return pose_of(self.frames[0]) is not None

    @cached_property
    def poses(self) -> Poses:
        """(F, 4, 4) from each frame's boxes to a level world, or else to the sensor made level."""
        if not self.has_poses:
            return np.tile(np.eye(4) if self.lean is None else self.lean, (len(self.frames), 1, 1))
        poses = np.array([pose_of(result) for result in self.frames], np.float64)
        check_poses(poses, [f"The pose of frame {result.frame}" for result in self.frames])
        # Poses from an odometry tool lead to the sensor's first frame, which leans as it does.
        level = levelling(poses) if self.lean is None else self.lean @ np.linalg.inv(poses[0])
        return level @ poses

    @cached_property
    def sensors(self) -> NDArray[np.float64]:
        """(F, 3) where the sensor is in that world."""
        mounts = (result.sensor_pose for result in self.frames)
        own = np.array([(0, 0, 0, 1) if mount is None else mount[:, 3] for mount in mounts])
        return np.einsum("fij,fj->fi", self.poses[:, :3], own)


def recordings(results: Iterable[FrameResult]) -> Iterator[list[FrameResult]]:
    """Yields each recording's frames. Lines that name none go by the folder in their frame's id."""

    def name(result: FrameResult) -> str:
        return result.frame.rpartition("/")[0] if result.recording is None else result.recording

    return (list(frames) for _, frames in groupby(results, name))


def stretches_of(
    recording: Sequence[FrameResult], rate: float | None, lean: Poses | None = None
) -> Iterator[Stretch]:
    """Yields the stretches. A failed frame is in none: it takes its time, and shows nothing.

    `lean` levels the sensor's own frame.
    """
    if any(result.sensor_pose is not None for result in recording):
        lean = None  # The boxes are in a vehicle's frame, or a map's.
    streams: dict[str | None, list[int]] = {}
    name = next((result.coordinate_frame for result in recording if result.error is None), None)
    for index, result in enumerate(recording):
        name = result.coordinate_frame if result.error is None else name
        streams.setdefault(name, []).append(index)
    for stream in streams.values():
        times, clock = _times([recording[index] for index in stream], rate)
        sound = np.array([recording[index].error is None for index in stream])
        indices, times = np.array(stream)[sound].tolist(), times[sound]
        frames = [recording[index] for index in indices]
        posed = np.array([pose_of(result) is not None for result in frames], bool)
        cuts = np.flatnonzero((np.diff(times) <= 0) | np.diff(posed)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(frames)] if frames else []):
            own = slice(start, stop)
            yield Stretch(indices[own], frames[own], times[own], clock, len(frames), lean)


def _times(frames: list[FrameResult], rate: float | None) -> tuple[NDArray[np.float64], Clock]:
    """Each frame's seconds: by timestamps, or else a stated rate, or else the frames' numbers.

    A frame with no timestamp, or with the last one's again, is placed by its neighbours.
    """
    stamps = np.array([result.timestamp for result in frames], np.float64)
    known = np.flatnonzero(~np.isnan(stamps))
    known = known[np.diff(stamps[known], prepend=np.nan) != 0]
    indices = np.arange(len(frames))
    if len(known) >= 2:
        stamps = stamps[known] - stamps[known[0]]
        period = np.median(np.abs(np.diff(stamps)) / np.diff(known))
        beyond = indices - indices.clip(known[0], known[-1])
        return np.interp(indices, known, stamps) + beyond * period, "timestamps"
    if rate is None and (numbers := _frame_numbers(frames)) is not None:
        return (numbers - numbers[0]) / RecordingSpec.rate, "numbers"
    return indices / (rate or RecordingSpec.rate), "order"


def _frame_numbers(frames: list[FrameResult]) -> NDArray[np.float64] | None:
    """The last number in each frame's id, if those are small, rise and have gaps."""
    found = [_FRAME_NUMBER.search(result.frame) for result in frames]
    numbers = np.array([float(match[1]) if match else np.nan for match in found])
    steps = np.diff(numbers)
    usable = (steps > 0).all() and (steps > 1).any() and numbers[-1] < _LARGEST_FRAME_NUMBER
    return numbers if usable else None
