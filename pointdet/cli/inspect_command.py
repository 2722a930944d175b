from pathlib import Path
from typing import Annotated

from typer import Option

from pointdet.cli.options import Model, Overwrite
from pointdet.cli.recording_options import Layout, Paths, SensorFile, Topic
from pointdet.errors import ConfigError, InputError
from pointdet.host.files import refuse_overwrite
from pointdet.specs import RecordingSpec


def command(
    paths: Paths,
    out: Annotated[
        Path | None, Option(metavar="FILE.yaml", help="Write the sensor settings here.")
    ] = None,
    overwrite: Overwrite = False,
    model: Model = None,
    sensor: SensorFile = None,
    topic: Topic = None,
    layout: Layout = None,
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

    from pointdet.catalogue import model_file
    from pointdet.checks.inspection import inspect_recording
    from pointdet.checks.inspection.engine_report import inspect_engine, is_engine
    from pointdet.model import model_info
    from pointdet.sensor import write_sensor

    if engine := next(filter(is_engine, paths), None):
        if len(paths) > 1 or any((out, model, sensor, topic, layout)):
            raise ConfigError(
                f"{engine} is an engine. Inspect it alone, with no option but --json."
            )
        facts = inspect_engine(engine)
        print(orjson.dumps(facts.as_dict()).decode() if json else facts.as_text())
        return
    if out:
        refuse_overwrite(out, paths, overwrite)
    info = model_info(model_file(model))
    report = inspect_recording(paths, info, RecordingSpec(sensor, topic, layout))
    print(orjson.dumps(report.as_dict()).decode() if json else report.as_text())
    if out and report.sensor:
        write_sensor(report.sensor, out)
    elif out:
        report.errors.append(f"There are no sensor settings to write to {out}.")
    if report.errors:
        raise InputError("\n".join(report.errors))
