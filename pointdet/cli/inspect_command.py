from pathlib import Path
from typing import Annotated

from typer import Option

from pointdet.cli.options import Model, Overwrite, Weights
from pointdet.cli.recording_options import Layout, Paths, SensorFile, Topic
from pointdet.errors import InputError
from pointdet.specs import DetectorSpec, RecordingSpec


def command(
    paths: Paths,
    out: Annotated[
        Path | None, Option(metavar="FILE.yaml", help="Write the sensor settings here.")
    ] = None,
    overwrite: Overwrite = False,
    model: Model = None,
    weights: Weights = None,
    sensor: SensorFile = None,
    topic: Topic = None,
    layout: Layout = None,
    auto_setup: Annotated[bool, Option("--auto-setup", help="Always level the ground.")] = False,
    json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Show what an engine or a recording holds, and estimate a sensor's settings.

    \b
    pointdet inspect street.engine
    pointdet inspect drive.mcap
    pointdet inspect scans/ --out sensor.yaml
    pointdet detect scans/ --sensor sensor.yaml
    """
    import orjson

    from pointdet.checks.inspection import Report, inspect_paths

    spec = RecordingSpec(sensor, topic, layout, auto_setup=auto_setup or None)
    report = inspect_paths(paths, DetectorSpec(model, weights), spec, out, overwrite)
    print(orjson.dumps(report.as_dict()).decode() if json else report.as_text())
    if isinstance(report, Report) and report.errors:
        raise InputError("\n".join(report.errors))
