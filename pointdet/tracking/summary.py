"""What tracking found: each object as a record, and the objects by class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np

from pointdet.boxes import NO_TRACK
from pointdet.host.terminal import counted
from pointdet.results import FrameResult
from pointdet.specs import RecordingSpec
from pointdet.tracking.association import LONGEST_STEP
from pointdet.tracking.refining import MOVING, mean_sizes
from pointdet.tracking.smoothing import Tracks
from pointdet.tracking.stretches import Stretch
from pointdet.tracking.table import Table, as_complex


@dataclass(frozen=True)
class Track:
    id: int  # its boxes' `track_id`
    label: str
    size: tuple[float, ...]  # length, width and height in metres
    speed: float  # m/s, the median over its boxes
    relative: bool  # the speed is relative to the sensor, since there are no poses
    moving: bool | None  # None where the speed is relative
    boxes: int  # those that were filled in included
    seconds: float  # from its first frame to its last
    first_frame: str
    last_frame: str
    nearest: float  # metres from the sensor to its box, seen from above, at the least
    nearest_frame: str
    recording: str | None


@dataclass
class Summary:
    rate: float | None  # as it was stated
    confident_score: float
    objects: list[Track] = field(default_factory=list)
    pose_notes: list[str] = field(default_factory=list)  # on where the poses came from
    recordings: int = 0
    stretches: int = 0
    frames: int = 0
    failed: int = 0  # frames
    posed: int = 0  # frames that have a pose
    untimed: int = 0  # frames with no timestamps
    numbered: int = 0  # those of them that were timed by their numbers
    isolated: int = 0  # frames that come too long after the one before to continue any track
    tracked: int = 0  # boxes of objects
    unconfirmed: int = 0  # confident boxes of no object
    weak: int = 0  # weak boxes of no object, which stay in their frames with no id
    filled: int = 0
    _last_id: int = 0

    def new_ids(self, count: int) -> range:
        self._last_id += count
        return range(self._last_id - count + 1, self._last_id + 1)

    def add_recording(self, frames: Sequence[FrameResult]) -> None:
        self.recordings += 1
        self.frames += len(frames)
        self.failed += sum(result.error is not None for result in frames)

    def add_stretch(self, stretch: Stretch, table: Table, filled: int) -> None:
        """Counts a stretch's frames, and its detections, which `table` holds after tracking."""
        frames = len(stretch.frames)
        self.stretches += 1
        self.posed += frames if stretch.has_poses else 0
        self.untimed += frames if stretch.clock != "timestamps" else 0
        self.numbered += frames if stretch.clock == "numbers" else 0
        self.isolated += int((np.diff(stretch.times) > LONGEST_STEP).sum())
        detected, numbered = ~table["filled"], table["track"] != NO_TRACK
        self.tracked += int((detected & table["confirmed"]).sum())
        self.unconfirmed += int((detected & numbered & ~table["confirmed"]).sum())
        self.weak += int((detected & ~numbered).sum())
        self.filled += filled + int(table["filled"].sum())

    def add_objects(self, tracks: Tracks, stretch: Stretch, classes: tuple[str, ...]) -> None:
        rows, frames = tracks.rows, stretch.frames
        speeds = np.abs(rows["velocity"])
        offsets = (rows["position"] - as_complex(stretch.sensors)[rows["frame"]]) * rows[
            "heading"
        ].conj()
        gaps = np.abs([offsets.real, offsets.imag]) - rows["size"][:, :2].T / 2
        distances = np.hypot(*gaps.clip(0))
        columns = tracks.firsts.tolist(), tracks.lasts.tolist(), mean_sizes(tracks).tolist()
        for first, last, size in zip(*columns, strict=True):
            own = slice(first, last + 1)
            speed = float(np.sort(speeds[own])[(last - first) // 2])
            nearest = first + distances[own].argmin()
            found = Track(
                id=int(rows["track"][first]),
                label=classes[rows["class_id"][first]],
                size=tuple(round(side, 3) for side in size),
                speed=round(speed, 3),
                relative=not stretch.has_poses,
                moving=speed >= MOVING if stretch.has_poses else None,
                boxes=last - first + 1,
                seconds=round(float(tracks.times[last] - tracks.times[first]), 3),
                first_frame=frames[rows["frame"][first]].frame,
                last_frame=frames[rows["frame"][last]].frame,
                nearest=round(float(distances[nearest]), 3),
                nearest_frame=frames[rows["frame"][nearest]].frame,
                recording=frames[0].recording,
            )
            self.objects.append(found)

    def as_dict(self) -> dict[str, Any]:
        """The summary as `pointdet track --json` prints it."""
        boxes = {name: getattr(self, name) for name in ("tracked", "unconfirmed", "weak", "filled")}
        objects = [vars(found).copy() for found in self.objects]
        return {
            "objects": objects,
            "frames": self.frames,
            "boxes": boxes,
            "notes": [*self._notes()],
        }

    def __str__(self) -> str:
        where = counted(self.frames, "frame", "frames")
        if self.recordings > 1:
            where += f" of {self.recordings:,} recordings"
        head = (
            f"{counted(len(self.objects), 'object', 'objects')} in {where}. "
            f"Boxes: {self.tracked:,} tracked, {self.filled:,} filled in, "
            f"{self.unconfirmed:,} unconfirmed, {self.weak:,} weak."
        )
        return "\n".join([head, *self._table(), *self._notes()])

    def _table(self) -> Iterator[str]:
        """The objects by class. Which of them move is known only from poses."""
        by_class: dict[str, list[Track]] = {}
        for found in self.objects:
            by_class.setdefault(found.label, []).append(found)
        width = max(map(len, ["Class", *by_class]))
        if by_class:
            motion = "  Moving  Median m/s  Fastest m/s" if self.posed else ""
            yield f"{'Class':{width}}  Objects{motion}"
        for label, own in sorted(by_class.items(), key=lambda item: (-len(item[1]), item[0])):
            speeds = [found.speed for found in own if found.moving]
            usual, top = (f"{pick(speeds):.1f}" if speeds else "-" for pick in (median, max))
            motion = f"  {len(speeds):6,}  {usual:>10}  {top:>11}" if self.posed else ""
            yield f"{label:{width}}  {len(own):7,}{motion}"

    def _notes(self) -> Iterator[str]:
        yield from dict.fromkeys(self.pose_notes)
        unposed = self.frames - self.failed - self.posed
        if not self.posed:
            yield "Speeds are relative to the sensor, since there are no poses (see --poses)."
        elif unposed:
            yield (
                "Speeds are over the ground, but relative to the sensor in the "
                f"{counted(unposed, 'frame', 'frames')} with no pose."
            )
        else:
            yield "Speeds are over the ground."
        rate = self.rate or RecordingSpec.rate
        if self.numbered:
            yield (
                f"Gaps in the frames' numbers count as time, at {rate:g} numbers a second. "
                "If the frames are evenly spaced, give their --rate."
            )
        if self.untimed > self.numbered:
            yield f"Frames without timestamps are taken to come {rate:g} a second (--rate)."
        if self.isolated:
            yield (
                f"No track is followed into {counted(self.isolated, 'frame', 'frames')}, more "
                f"than {LONGEST_STEP} s after the one before. Timestamps are read as seconds."
            )
        elif self.unconfirmed > 3 * self.tracked:
            yield (
                "Few confident boxes joined an object. Are these consecutive frames, with the "
                "right timestamps or --rate?"
            )
        if self.failed:
            yield f"{counted(self.failed, 'frame', 'frames')} failed in detection."
        if self.stretches > self.recordings:
            yield (
                f"Objects are counted afresh in each of {self.stretches:,} stretches, as time "
                "runs back, the coordinate frame changes, or poses begin or end."
            )
