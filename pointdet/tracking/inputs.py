"""The forms in which results are given, and where their poses come from."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pointdet.boxes import Boxes
from pointdet.host.record import Record
from pointdet.results import FrameResult, iter_results, printable
from pointdet.tracking.table import Poses

if TYPE_CHECKING:
    from pointdet.recordings import Frame, Paths

Results = Path | str | Iterable["FrameResult | tuple[Frame, Boxes] | Boxes"]


def open_results(
    results: Results, poses: Path | str | None, clouds: "Paths | None", notes: list[str]
) -> Iterator[FrameResult]:
    """Yields each frame's result, with the pose that it is tracked by.

    This is the one place where a run gets its poses: from the file `poses`, or else the results'
    own if the clouds bear them out, or else lidar odometry. It adds sentences on that to `notes`.
    Nothing is read before the first frame is asked for.
    """
    path = Path(results) if isinstance(results, Path | str) else None
    given = iter_results(results) if isinstance(results, Path | str) else results
    frames = (_as_result(item, index) for index, item in enumerate(given))
    if poses is not None:
        yield from _with_poses(list(frames), poses)
    elif path or clouds:
        from pointdet.tracking.clouds import with_trusted_poses  # the readers are slow to import

        yield from with_trusted_poses(frames, path, clouds, notes)
    else:
        yield from frames


def leans_of(record: Record) -> dict[str | None, Poses]:
    """Maps the name of each recording with a tilted sensor to the rotation that levels it."""
    from pointdet.frames import Setup  # the readers are slow to import
    from pointdet.sensor.scans import levelling

    setups = (Setup.from_dict(one) for one in record.setups if one)
    return {printable(one.recording or ""): levelling(one) for one in setups if one.leans}


def _as_result(item: "FrameResult | tuple[Frame, Boxes] | Boxes", index: int) -> FrameResult:
    if isinstance(item, FrameResult):
        return item
    if isinstance(item, Boxes):
        return FrameResult(f"{index:06}", item)
    frame, boxes = item
    return FrameResult(frame.id, boxes, frame.timestamp, frame.error, frame.tf_frame)


def _with_poses(results: list[FrameResult], path: Path | str) -> Iterator[FrameResult]:
    """Yields the results with a file's poses, matched to frames as `detect --poses` does it."""
    from pointdet.frames import XYZ, Frame, Setup  # the readers are slow to import
    from pointdet.sensor.motion import from_file
    from pointdet.sensor.pose_file import read_poses
    from pointdet.tracking.clouds import with_sensor_at

    nothing = np.zeros((0, 3), np.float32)
    frames = [Frame(result.frame, nothing, XYZ, result.timestamp) for result in results]
    motion = from_file(read_poses(path), Setup(), len(frames), frames)
    for index, (result, frame) in enumerate(zip(results, frames, strict=True)):
        posed = with_sensor_at(result, motion.pose(index, frame))
        yield replace(posed, timestamp=motion.time(index, frame))
