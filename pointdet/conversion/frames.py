"""The frames that every export reads: results or labels, with their clouds if asked for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.errors import ConfigError, InputError, suggestion
from pointdet.evaluation.labels import Labels, is_json_lines, open_labels
from pointdet.evaluation.names import ClassMap
from pointdet.host.terminal import counted
from pointdet.recordings.kitti import Objects
from pointdet.results import FrameResult, iter_results
from pointdet.specs import RecordingSpec

if TYPE_CHECKING:
    from pointdet.conversion.clouds import Clouds


@dataclass
class Summary:
    """What an export holds, and what it left out."""

    frames: int = 0
    boxes: int = 0
    below_threshold: int = 0  # boxes left out
    failed: int = 0  # frames left out: written with no boxes, they would say that the road is empty
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        text = f"{counted(self.boxes, 'box', 'boxes')} in {counted(self.frames, 'frame', 'frames')}"
        if self.below_threshold:
            text += f"; left out {self.below_threshold:,} under the score threshold"
        if self.failed:
            text += f"; left out {counted(self.failed, 'frame', 'frames')} that failed in detection"
        return "; ".join([text, *self.notes])


class ExportedFrames:
    """The frames to export. Iterating yields them one at a time, and counts them in `summary`."""

    def __init__(
        self,
        path: Path,
        clouds: Any,
        spec: RecordingSpec,
        score_threshold: float | Mapping[str, float] | None,
        names: Mapping[str, str] | None,
        calib: Path | str | None,
    ) -> None:
        self.path, self.rate, self.calib, self.summary = path, spec.rate, calib, Summary()
        self.classes: dict[str, None] = {}  # those met so far, in order
        self._renamed = ClassMap(names)
        if not isinstance(score_threshold, Mapping):
            score_threshold = {} if score_threshold is None else {"": score_threshold}
        self._thresholds = {normalize("NFC", name): low for name, low in score_threshold.items()}
        if wrong := [value for value in score_threshold.values() if not 0 <= value <= 1]:
            raise ConfigError(f"A score threshold must be from 0 to 1, not {wrong[0]:g}.")
        self.clouds: Clouds | None = None
        if clouds:
            from pointdet.conversion import clouds as reading  # the readers are slow to import

            self.clouds = reading.Clouds(clouds, spec, path.absolute())
        elif spec.sensor or spec.topic or spec.layout:
            raise ConfigError(
                "--sensor, --topic and --layout say how to read --clouds. Give it too."
            )
        self._labels: Labels | None = None
        # Thresholding reads the input twice, and a pipe allows that only through `open_labels`.
        if not is_json_lines(path) or (self._thresholds and not path.is_file()):
            recording = self.clouds.first_recording if self.clouds else None
            self._labels = open_labels(path, calib, recording=recording)

    @property
    def cloud_files(self) -> list[Path]:
        return list(map(Path, self.clouds.files)) if self.clouds else []

    def __iter__(self) -> Iterator[FrameResult]:
        summary, confident_tracks = self.summary, None
        for result in self._read():
            if result.error is not None:
                summary.failed += 1
                continue
            boxes = result.boxes
            self.classes |= dict.fromkeys(boxes.classes)
            if self._thresholds:
                kept = self._confident(boxes)
                if boxes.track_ids is not None:
                    confident_tracks = confident_tracks or self._confident_tracks()
                    tracks = confident_tracks[result.recording]
                    kept |= np.array([id in tracks for id in boxes.track_ids.tolist()], bool)
                summary.below_threshold += int((~kept).sum())
                result = replace(result, boxes=boxes[kept])
            summary.frames += 1
            summary.boxes += len(result.boxes)
            yield result.on_its_points() if self.clouds else result
        if not summary.frames:
            raise InputError(f"{self.path} has no frame that was detected: nothing to convert.")
        self._renamed.refuse_misspellings()
        if unknown := [name for name in self._thresholds if name and name not in self.classes]:
            hint = suggestion(unknown[0], self.classes)
            raise ConfigError(f"{self.path} has no class {unknown[0]!r} to threshold. {hint}")

    def _read(self) -> Iterator[FrameResult]:
        """Yields the input's frames with their classes renamed, and under their clouds' ids."""
        if (labels := self._labels) is None:
            results = iter_results(self.path, need_scores=False)
        else:
            ids = {labels.name_of(id): id for id in (self.clouds.ids if self.clouds else ())}
            results = (replace(labels.read(name), frame=ids.get(name, name)) for name in labels)
        for result in results:
            boxes = self._renamed.boxes(result.boxes)
            yield result if boxes is result.boxes else replace(result, boxes=boxes)

    def _confident(self, boxes: Boxes) -> NDArray[np.bool_]:
        floors = [self._thresholds.get(name, self._thresholds.get("", 0)) for name in boxes.classes]
        return boxes.scores >= np.array(floors, np.float32)[boxes.class_ids]

    def _confident_tracks(self) -> dict[str | None, set[int]]:
        """Returns, by recording, the ids of the tracks in which any box reaches its threshold."""
        tracks: dict[str | None, set[int]] = defaultdict(set)
        for result in self._read():
            if (ids := result.boxes.track_ids) is not None:
                kept = self._confident(result.boxes) & (ids != NO_TRACK)
                tracks[result.recording].update(ids[kept].tolist())
        return tracks


class TrackNumbers:
    """Numbers tracks for a tool that sees one sequence, so that no two recordings share an id."""

    def __init__(self) -> None:
        self.used: set[int] = set()
        self._recording: str | None = None
        self._own: dict[int, int] = {}
        self._highest = NO_TRACK

    def of(self, result: FrameResult) -> list[int]:
        """Returns each box's number, or `NO_TRACK`."""
        if result.recording != self._recording:
            self._recording, self._own = result.recording, {}
        return [id if id == NO_TRACK else self._number(id) for id in track_ids(result.boxes)]

    def _number(self, track_id: int) -> int:
        if track_id not in self._own:
            number = self._own[track_id] = self._highest + 1 if track_id in self.used else track_id
            self.used.add(number)
            self._highest = max(self._highest, number)
        return self._own[track_id]


def track_ids(boxes: Boxes | Objects) -> list[int]:
    return [NO_TRACK] * len(boxes) if boxes.track_ids is None else boxes.track_ids.tolist()
