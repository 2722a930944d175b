import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Exit, Option, echo

from pointdet.cli import options
from pointdet.cli.detect_command import FRAMES_FAILED, run_with_progress
from pointdet.cli.recording_options import BoxFrame, with_recording_options
from pointdet.host.head_start import keep_freed_memory, long_lived
from pointdet.specs import DetectorSpec, RecordingSpec


@with_recording_options
def command(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="RESULTS|PATH...",
            help="JSON Lines from `pointdet detect`, or a recording to detect in first.",
        ),
    ],
    recording: RecordingSpec,
    out: Annotated[
        Path | None,
        Option(metavar="FILE.jsonl", help="The tracked results. [default: only count the objects]"),
    ] = None,
    clouds: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="The results' recording, for poses. Repeatable. [default: where it was run]",
        ),
    ] = None,
    rate: Annotated[
        float | None,
        Option(
            metavar="HZ",
            help="Frame rate of frames without timestamps. [default: 10 frame numbers a second]",
        ),
    ] = None,
    confident_score: Annotated[
        float | None,
        Option(
            metavar="SCORE",
            help="The score from which the model is mostly right. [default: the model's, or 0.5]",
        ),
    ] = None,
    objects_only: Annotated[
        bool, Option("--objects-only", help="Leave weak and unconfirmed boxes out of the file.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print the objects as JSON.")] = False,
    partial: options.Partial = False,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    weights: options.Weights = None,
    engine: options.Engine = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    score_threshold: options.ScoreThreshold = None,
    frame: BoxFrame = None,
) -> None:
    """Follow each object through a recording, and give it a number and a velocity.

    \b
    pointdet track drive.mcap --out tracks.jsonl
    pointdet track results.jsonl --poses poses.txt --rate 20 --out tracks.jsonl
    pointdet track results.jsonl --json

    A recording is detected first, with the options of `pointdet detect`. If a frame fails, the
    exit status is 3.
    """
    with long_lived():
        from pointdet.tracking import check_options, track_file
        from pointdet.tracking.sources import results_among

    keep_freed_memory()
    detector = DetectorSpec(model, weights, engine, backend, precision, score_threshold)
    recording = replace(recording, frame=frame)
    given = results_among(paths, detector, recording)
    check_options(out, paths, rate, confident_score, overwrite)
    recording = replace(recording, rate=rate or recording.rate)
    source = nullcontext(given) if given else _detected(paths, detector, recording)
    with source as results, long_lived():  # A recording's frames are no garbage either.
        summary = track_file(
            results,
            out,
            poses=recording.poses if given else None,
            clouds=clouds,
            rate=rate,
            confident_score=confident_score,
            objects_only=objects_only,
            partial=partial,
            overwrite=overwrite,
        )
    echo(json.dumps(summary.as_dict(), indent=2) if as_json else summary)
    if out:
        echo(f"Tracks: {out}", err=as_json)
    if summary.failed and not given:
        raise Exit(FRAMES_FAILED)


@contextmanager
def _detected(
    paths: list[Path], detector: DetectorSpec, recording: RecordingSpec
) -> Iterator[Path]:
    """Yields a temporary file of the results that `pointdet detect` would write."""
    from pointdet.runs import Job, Output, open_run

    with TemporaryDirectory(prefix="pointdet-") as folder:
        results = Path(folder, "results.jsonl")
        with open_run(Job(paths, detector, recording), Output(results)) as run:
            for note in run.outline.notes:
                echo(note, err=True)
            run_with_progress(run)
        yield results
