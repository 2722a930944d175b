"""From each frame's boxes to objects with a number and a velocity, using a whole recording."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pointdet.boxes import Boxes
from pointdet.errors import ConfigError, InputError
from pointdet.host.files import atomic_path, refuse_overwrite
from pointdet.results import FrameResult, encode_result
from pointdet.specs import RecordingSpec
from pointdet.tracking.inputs import Results, open_results
from pointdet.tracking.live import Tracker
from pointdet.tracking.offline import track_stretch
from pointdet.tracking.stretches import recordings, stretches_of
from pointdet.tracking.summary import Summary, Track
from pointdet.tracking.table import CONFIDENT_SCORE, check_confident_score

__all__ = ["Summary", "Track", "Tracked", "Tracker", "track", "track_file"]


@dataclass(frozen=True)
class Tracked:
    frames: list[FrameResult]  # one for each that was given; boxes have ids and velocities
    summary: Summary

    @property
    def objects(self) -> list[Track]:
        return self.summary.objects

    def save(self, path: Path | str, overwrite: bool = False) -> None:
        _write(self.frames, Path(path), [], overwrite)

    def __repr__(self) -> str:
        return str(self.summary)


def track(
    results: Results,
    *,
    poses: Path | str | None = None,
    rate: float | None = None,
    confident_score: float = CONFIDENT_SCORE,
) -> Tracked:
    """Track a results file, or `FrameResult`s, `(frame, boxes)` pairs or `Boxes` in order.

    `poses` is a file of the sensor's poses, in place of the results' own. `rate` is the number of
    frames a second, for those without timestamps. Every box from `confident_score` up gets an id.
    """
    summary = _new_summary(rate, confident_score)
    return Tracked(list(_tracked(open_results(results, poses), summary)), summary)


def track_file(
    results: Path | str,
    out: Path | str | None = None,
    *,
    poses: Path | str | None = None,
    rate: float | None = None,
    confident_score: float = CONFIDENT_SCORE,
    overwrite: bool = False,
) -> Summary:
    """As `track`, holding one recording at a time. Without `out`, objects are only counted."""
    summary = _new_summary(rate, confident_score)
    frames = _tracked(open_results(results, poses), summary)
    if out is None:
        for _ in frames:
            pass
    else:
        _write(frames, Path(out), [Path(results)], overwrite)
    return summary


def check_options(
    out: Path | None,
    sources: list[Path],
    rate: float | None,
    confident_score: float,
    overwrite: bool,
) -> None:
    """Refuses the options that `track_file` would, before a long detection rather than after it."""
    _new_summary(rate, confident_score)
    if out:
        _check_output(out, sources, overwrite)


def _new_summary(rate: float | None, confident_score: float) -> Summary:
    checked_rate = None if rate is None else RecordingSpec(rate=rate).rate
    return Summary(checked_rate, check_confident_score(confident_score))


def _tracked(results: Iterable[FrameResult], summary: Summary) -> Iterator[FrameResult]:
    for recording in recordings(results):
        summary.add_recording(recording)
        # Two sensors' frames may alternate, so each frame takes its boxes from its own stretch.
        sources: dict[int, Iterator[Boxes]] = {}
        for stretch in stretches_of(recording, summary.rate):
            sources |= dict.fromkeys(stretch.indices, track_stretch(stretch, summary))
        for index, result in enumerate(recording):
            boxes = next(sources[index]) if index in sources else Boxes.empty()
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
    refuse_overwrite(path, sources, overwrite)


def _write(frames: Iterable[FrameResult], path: Path, sources: list[Path], overwrite: bool) -> None:
    _check_output(path, sources, overwrite)
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.writelines(map(encode_result, frames))
