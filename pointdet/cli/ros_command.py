from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from pointdet.cli import options
from pointdet.cli.recording_options import BoxFrame, with_recording_options
from pointdet.host.head_start import keep_freed_memory, long_lived
from pointdet.specs import DetectorSpec, RecordingSpec


@with_recording_options
def command(
    context: Context,
    recording: RecordingSpec,
    topic: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="The lidar's topic. Repeat it to merge several lidars. [default: the only one]",
        ),
    ] = None,
    track: Annotated[
        bool, Option("--track", help="Give each object a number that it keeps.")
    ] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE.jsonl", help="Also write the results here.")
    ] = None,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    weights: options.Weights = None,
    engine: options.Engine = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    score_threshold: options.ScoreThreshold = None,
    frame: BoxFrame = None,
) -> None:
    """Run a ROS 2 node that finds objects in a lidar's newest cloud.

    \b
    pointdet ros
    pointdet ros --topic /lidar/points --engine street.engine --track
    pointdet ros --ros-args -r __ns:=/robot1 -p use_sim_time:=true

    It publishes /pointdet/detections, /pointdet/markers and /diagnostics, until Ctrl-C.
    """
    keep_freed_memory()
    with long_lived():
        from pointdet.live.environment import RosArguments
        from pointdet.live.program import run_node

    names = RosArguments.parse(context.obj or ())
    detector = DetectorSpec(model, weights, engine, backend, precision, score_threshold)
    run_node(detector, replace(recording, topic=topic, frame=frame), names, track, out, overwrite)
