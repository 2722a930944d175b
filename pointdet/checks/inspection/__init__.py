"""What an engine or a recording holds, and the sensor settings that make it suit a model."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pointdet.catalogue import model_file
from pointdet.checks.inspection.engine_report import EngineReport, inspect_engine, is_engine
from pointdet.checks.inspection.report import Report
from pointdet.checks.inspection.survey import inspect_recording
from pointdet.detector import open_detector
from pointdet.errors import ConfigError
from pointdet.host.outputs import check_output
from pointdet.model import model_for_weights, model_info, read_config
from pointdet.sensor import write_sensor
from pointdet.specs import DetectorSpec, RecordingSpec

__all__ = ["Report", "inspect_paths", "inspect_recording"]


def inspect_paths(
    paths: Sequence[Path],
    detector: DetectorSpec,
    spec: RecordingSpec,
    out: Path | None = None,
    overwrite: bool = False,
) -> Report | EngineReport:
    """Returns the report on an engine or a recording, and writes its sensor settings to `out`."""
    if engine := next(filter(is_engine, paths), None):
        if len(paths) > 1 or out or (detector, spec) != (DetectorSpec(), RecordingSpec()):
            raise ConfigError(
                f"{engine} is an engine. Inspect it alone, with no option but --json."
            )
        return inspect_engine(engine)
    if out:
        check_output(out, overwrite, paths)
    weights = detector.weights
    model = model_file(detector.model, weights) or (weights and model_for_weights(weights))
    opened = cache(lambda: open_detector(detector).engine)  # Few recordings need the model to run.
    judge = (
        (lambda *given: opened().boxes_from(*given))
        if read_config(model, weights).weights
        else None
    )
    report = inspect_recording(paths, model_info(model), spec, judge)
    if out and report.sensor:
        write_sensor(report.sensor, out)
    elif out:
        report.errors.append(f"There are no sensor settings to write to {out}.")
    return report
