import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from pointdet.cli import options
from pointdet.cli.recording_options import BoxFrame, Pace, Paths, with_recording_options
from pointdet.host.head_start import keep_freed_memory, long_lived, start_gpu
from pointdet.specs import DetectorSpec, RecordingSpec

if TYPE_CHECKING:
    from pointdet.runs import Run
    from pointdet.runs.tally import Line

FRAMES_FAILED, INTERRUPTED = 3, 130  # exit statuses
_FAILURES_SHOWN = 20
_workers_option = partial(Option, rich_help_panel="Several GPUs or machines")


@with_recording_options
def command(
    paths: Paths,
    recording: RecordingSpec,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE.jsonl",
            help="Where results go. [default: standard output, or a new results.jsonl if that is "
            "a terminal]",
        ),
    ] = None,
    resume: Annotated[
        bool,
        Option(
            "--resume", help="Finish the run that --out holds, and try its failed frames again."
        ),
    ] = False,
    overwrite: options.Overwrite = False,
    start: options.Start = 0,
    stop: options.Stop = None,
    model: options.Model = None,
    weights: options.Weights = None,
    engine: options.Engine = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    score_threshold: options.ScoreThreshold = None,
    kitti_out: Annotated[
        Path | None, Option(metavar="DIR", help="Also write a KITTI label file for each frame.")
    ] = None,
    calib: Annotated[
        Path | None,
        Option(
            metavar="FILE|DIR",
            help="Calibration for --kitti-out. [default: that of --camera-view, or calib beside "
            "the frames' folder]",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        _workers_option(metavar="N", min=1, max=4096, help="Share the frames among N processes."),
    ] = None,
    ray: Annotated[
        str | None,
        _workers_option(
            metavar="ADDRESS",
            help="A Ray cluster to join, or local for processes on this machine. There is one "
            "worker for each GPU by default.",
        ),
    ] = None,
    pace: Pace = False,
    frame: BoxFrame = None,
) -> None:
    """Find objects in a recording and write them as JSON Lines.

    \b
    pointdet detect velodyne/ --out results.jsonl
    pointdet detect drive.mcap --engine street.engine --out results.jsonl --resume
    pointdet detect velodyne/ --camera-view calib/ --out results.jsonl --kitti-out labels/
    pointdet detect 'drives/*.bag' --workers 8 --out results.jsonl

    A frame that fails is recorded and the run goes on; the exit status is then 3.
    """
    keep_freed_memory()
    if backend != "cpu" and not (workers or ray):
        start_gpu(engine)
    with long_lived():
        from pointdet.runs import Job, Output, open_run

    detector = DetectorSpec(model, weights, engine, backend, precision, score_threshold)
    job = Job(paths, detector, replace(recording, frame=frame), pace, start, stop)
    output = Output(out, resume, overwrite, kitti_out, calib)
    with open_run(job, output, workers=workers, ray=ray) as run:
        _say(*run.outline.notes)
        began = time.perf_counter()
        try:
            run_with_progress(run)
        except KeyboardInterrupt:
            _say(f"Interrupted. {run.advice}")
            raise Exit(INTERRUPTED) from None
        _summarise(run, time.perf_counter() - began)
    if run.tally.failed:
        raise Exit(FRAMES_FAILED)


def run_with_progress(run: "Run") -> None:
    lines: Iterable[Line] = run.lines()
    say: Callable[[str], None] = _say
    if sys.stderr.isatty() and not (run.path is None and os.isatty(1)):
        from tqdm import tqdm

        total, say = len(run.outline.frames), partial(tqdm.write, file=sys.stderr)
        lines = tqdm(lines, total=total, initial=run.resumed, unit="frame", leave=False)
    for number, line in enumerate(line for line in lines if line.error is not None):
        if number < _FAILURES_SHOWN:
            say(f"Frame {line.frame} failed: {line.error}")


def _summarise(run: "Run", seconds: float) -> None:
    identity, new = run.outline.record.identity, run.tally.frames - run.resumed
    speed = f"{seconds:.1f} s, {new / seconds:,.1f} frames/s" if new else "nothing left to do"
    if run.resumed or run.retried:
        speed += f" (resumed: {run.resumed:,} kept, {run.retried:,} tried again)"
    _say(run.tally.summary(identity["score_threshold"]))
    _say(f"{run.outline.model} on {identity['backend']} in {identity['precision']}: {speed}")
    if run.path:
        _say(f"Results: {run.path}")
    if run.labels:
        _say(str(run.labels))
    if run.tally.failed:
        again = " --resume tries them again." if run.path else ""
        _say(f'Each failed frame\'s line gives the reason under "error".{again}')


def _say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)
