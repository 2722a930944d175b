"""From each frame's boxes to objects with a number and a velocity, using a whole recording."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pointdet.boxes import Boxes
from pointdet.errors import ConfigError, InputError
from pointdet.host.outputs import check_output, output_file
from pointdet.host.record import Record, record_of_finished
from pointdet.results import FrameResult, encode_result
from pointdet.specs import CONFIDENT_SCORE, RecordingSpec
from pointdet.tracking.inputs import Results, leans_of, open_results
from pointdet.tracking.live import Tracker
from pointdet.tracking.offline import track_stretch
from pointdet.tracking.stretches import recordings, stretches_of
from pointdet.tracking.summary import Summary, Track
from pointdet.tracking.table import check_confident_score

if TYPE_CHECKING:
    from pointdet.recordings import Paths

__all__ = ["Summary", "Track", "Tracked", "Tracker", "track", "track_file"]


@dataclass(frozen=True)
class Tracked:
    frames: list[FrameResult]  # one for each that was given; boxes have ids and velocities
    summary: Summary
    record: Record | None = None  # of the run that was tracked

    @property
    def objects(self) -> list[Track]:
        return self.summary.objects

    def save(self, path: Path | str, overwrite: bool = False) -> None:
        _write(self.frames, Path(path), [], overwrite, self.record)

    def __repr__(self) -> str:
        return str(self.summary)


def track(
    results: Results,
    *,
    poses: Path | str | None = None,
    clouds: "Paths | None" = None,
    rate: float | None = None,
    confident_score: float | None = None,
    objects_only: bool = False,
    partial: bool = False,
) -> Tracked:
    """Track a results file, or `FrameResult`s, `(frame, boxes)` pairs or `Boxes` in order.

    `poses` is a file of the sensor's poses, in place of the results' own. Otherwise `clouds`, by
    default those that the run's record names, check the results' poses or give new ones. `rate` is
    the number of frames a second, for those without timestamps. Every box from `confident_score`
    up gets an id; by default that is the model's, from the run's record, or else 0.5.
    `objects_only` leaves out the boxes that belong to no object. A file from a run that stopped
    early is refused, unless `partial` is set.
    """
    record = record_of_finished(Path(results), partial) if isinstance(results, Path | str) else None
    summary = _new_summary(rate, confident_score, record)
    given = open_results(results, poses, clouds, summary.pose_notes)
    frames = _tracked(given, summary, objects_only, record)
    return Tracked(list(frames), summary, record)


def track_file(
    results: Path | str,
    out: Path | str | None = None,
    *,
    poses: Path | str | None = None,
    clouds: "Paths | None" = None,
    rate: float | None = None,
    confident_score: float | None = None,
    objects_only: bool = False,
    partial: bool = False,
    overwrite: bool = False,
) -> Summary:
    """As `track`, holding one recording at a time. Without `out`, objects are only counted."""
    record = record_of_finished(Path(results), partial)
    summary = _new_summary(rate, confident_score, record)
    given = open_results(results, poses, clouds, summary.pose_notes)
    frames = _tracked(given, summary, objects_only, record)
    if out is None:
        for _ in frames:
            pass
    else:
        _write(frames, Path(out), [Path(results)], overwrite, record)
    return summary


def check_options(
    out: Path | None,
    sources: list[Path],
    rate: float | None,
    confident_score: float | None,
    overwrite: bool,
) -> None:
    """Refuses the options that `track_file` would, before a long detection rather than after it."""
    _new_summary(rate, confident_score, None)
    if out:
        _check_output(out, sources, overwrite)


def _new_summary(
    rate: float | None, confident_score: float | None, record: Record | None
) -> Summary:
    if confident_score is None:
        confident_score = (record.confident_score if record else None) or CONFIDENT_SCORE
    checked_rate = None if rate is None else RecordingSpec(rate=rate).rate
    return Summary(checked_rate, check_confident_score(confident_score))


def _tracked(
    results: Iterable[FrameResult], summary: Summary, objects_only: bool, record: Record | None
) -> Iterator[FrameResult]:
    leans = leans_of(record) if record else {}
    for recording in recordings(results):
        summary.add_recording(recording)
        # Two sensors' frames may alternate, so each frame takes its boxes from its own stretch.
        sources: dict[int, Iterator[Boxes]] = {}
        for stretch in stretches_of(recording, summary.rate, leans.get(recording[0].recording)):
            sources |= dict.fromkeys(stretch.indices, track_stretch(stretch, summary))
        for index, result in enumerate(recording):
            boxes = next(sources[index]) if index in sources else Boxes.empty()
            if objects_only:
                boxes = boxes.objects()
            if result.boxes.dropped_points:
                boxes = replace(boxes, dropped_points=result.boxes.dropped_points)
            yield replace(result, boxes=boxes)
    if not summary.frames:
        raise InputError("There is no frame to track. Expected the results of `pointdet detect`.")


def _check_output(path: Path, sources: list[Path], overwrite: bool) -> None:
    if path.suffix.lower() != ".jsonl":
        raise ConfigError(
            f"Tracks are JSON Lines, and {path} does not end in .jsonl. Name such a file; "
            "`pointdet convert` makes other formats from it."
        )
    check_output(path, overwrite, sources)


def _write(
    frames: Iterable[FrameResult],
    path: Path,
    sources: list[Path],
    overwrite: bool,
    record: Record | None,
) -> None:
    _check_output(path, sources, overwrite)
    with output_file(path, overwrite, sources, record) as draft, draft.open("wb", 1 << 20) as file:
        file.writelines(map(encode_result, frames))
