import json
from dataclasses import asdict
from typing import Annotated

from typer import Option, echo

from pointdet.cli import options
from pointdet.cli.recording_options import Paths, with_recording_options
from pointdet.specs import DetectorSpec, RecordingSpec


@with_recording_options
def command(
    paths: Paths,
    recording: RecordingSpec,
    model: options.Model = None,
    weights: options.Weights = None,
    engine: options.Engine = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    score_threshold: options.ScoreThreshold = None,
    frames: Annotated[int, Option(metavar="N", min=1, help="Frames to hold in memory.")] = 100,
    seconds: Annotated[float, Option(metavar="S", min=0, help="Time for each measurement.")] = 2,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Measure latency, throughput, memory and each layer's time.

    \b
    pointdet bench velodyne/
    pointdet bench drive.mcap --engine street.engine --json
    """
    from pointdet.checks.benchmark import benchmark, describe

    detector = DetectorSpec(model, weights, engine, backend, precision, score_threshold)
    result = benchmark(detector, paths, recording, frames, seconds)
    echo(json.dumps(asdict(result), indent=2) if as_json else describe(result))
