"""Writes results or labels as tables, as MCAP, and for labelling and training tools."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from pointdet.conversion.frames import ExportedFrames, Summary
from pointdet.errors import ConfigError, suggestion
from pointdet.evaluation.labels import clouds_in
from pointdet.host.outputs import output_file, output_folder, output_zip
from pointdet.host.record import record_of_finished
from pointdet.recordings.provenance import file_fingerprints
from pointdet.specs import RecordingSpec

__all__ = ["FORMATS", "Summary", "export_results"]


class Format(NamedTuple):
    """Where a format's writer is, which is imported only when it is used, and what it writes."""

    module: str  # in this package, with a function `write_FORMAT(frames, path)`
    suffix: str | None = None  # of the one file that it can be
    as_folder: bool = True  # it can be a folder, or a ZIP of one
    holds_clouds: bool = True


FORMATS = {
    "csv": Format("tables", ".csv", as_folder=False, holds_clouds=False),
    "spreadsheet": Format("tables", ".csv", as_folder=False, holds_clouds=False),
    "parquet": Format("tables", ".parquet", as_folder=False, holds_clouds=False),
    "mcap": Format("mcap_file", ".mcap", as_folder=False),
    "cvat": Format("cvat"),
    "kitti_tracking": Format("label_folders", holds_clouds=False),
    "labelcloud": Format("label_folders"),
    "openlabel": Format("label_folders", ".json"),
    "openpcdet": Format("label_folders"),
    "sustechpoints": Format("label_folders"),
}


def export_results(
    results: Path | str,
    out: Path | str,
    to: str | None = None,
    *,
    clouds: Sequence[Path | str] | Path | str | None = None,
    recording: RecordingSpec | None = None,
    score_threshold: float | Mapping[str, float] | None = None,
    names: Mapping[str, str] | None = None,
    calib: Path | str | None = None,
    partial: bool = False,
    overwrite: bool = False,
) -> Summary:
    """Writes results or labels in the format `to`, or else in the one that `out`'s suffix names.

    `clouds` are the paths that the results were detected in, to be read as `recording` says. A
    folder of labels brings its own. `names` renames classes, and then `score_threshold` applies:
    one number, or one for each class with "" for every other. `calib` is for KITTI's formats.
    The results of a run that stopped early are refused, unless `partial` is set.
    """
    results, out = Path(results), Path(out)
    to = _format_for(out, to)
    format = FORMATS[to]
    is_file = out.suffix.lower() == format.suffix
    holds_clouds = format.holds_clouds and not (is_file and format.as_folder)
    if clouds and not holds_clouds:
        raise ConfigError(f"{out} holds no clouds. Leave --clouds out.")
    if holds_clouds and not clouds:
        clouds = clouds_in(results)
    source = record_of_finished(results, partial)
    spec = recording or RecordingSpec()
    frames = ExportedFrames(results, clouds, spec, score_threshold, names, calib)
    if is_file or out.suffix.lower() == ".zip":
        inputs = [results, *frames.cloud_files]
        target = (output_file if is_file else output_zip)(out, overwrite, inputs, source)
    elif results.resolve().is_relative_to(out.resolve()):
        raise ConfigError(f"{out} holds the input. Choose another output.")
    else:
        target = output_folder(out, overwrite, source)
    write = getattr(import_module(f"pointdet.conversion.{format.module}"), f"write_{to}")
    with target as path:
        write(frames, path)
        if source and (copied := clouds_in(path)):  # The boxes belong to these clouds too.
            source.copies.update(file_fingerprints(sorted(map(str, copied.iterdir())))[0])
    return frames.summary


def _format_for(out: Path, to: str | None) -> str:
    """Returns the name of the format to write, after checking that `out` suits it."""
    suffix = out.suffix.lower()
    by_suffix = [name for name, format in FORMATS.items() if format.suffix == suffix]
    if to is None:
        if not by_suffix or suffix == ".json":  # too many formats are JSON to guess one
            folders = ", ".join(name for name, format in FORMATS.items() if format.as_folder)
            raise ConfigError(
                f"The name {out} does not say what to write. A checkpoint's output must end in "
                ".wts or .wts.gz. For results, end it in .csv, .parquet or .mcap, or give --to "
                f"with one of {folders}."
            )
        return by_suffix[0]
    name = to.lower().replace("-", "_")
    if (format := FORMATS.get(name)) is None:
        raise ConfigError(f"There is no format {to!r}. {suggestion(to, FORMATS)}")
    if name not in by_suffix and (by_suffix or not format.as_folder):
        wanted = (
            "a folder or a .zip" if format.as_folder else f"a file that ends in {format.suffix}"
        )
        raise ConfigError(f"--to {name} writes {wanted}, not {out}. Change --out.")
    return name
