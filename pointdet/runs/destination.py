"""Checks the places that a run writes to, before any slow work."""

import sys
from dataclasses import dataclass
from pathlib import Path

from pointdet.errors import ConfigError
from pointdet.host.outputs import refuse_foreign

# Names that promise something else than JSON Lines.
_CONVERTED = (".csv", ".parquet", ".mcap")
_OTHER_FORMATS = (
    ".json .yaml .yml .xml .tsv .xlsx .pkl .pickle .npy .npz .h5 .feather .db .db3 .bag "
    ".bin .pcd .ply .las .laz .png .jpg .mp4 .html .gz .bz2 .xz .zst .zip"
)


@dataclass(frozen=True)
class Output:
    """Where a run's results go, and what to do with those that are there already."""

    # "-" is standard output. So is None, unless that is a terminal, where the lines would scroll
    # away: they then go to a new file in the working folder.
    path: Path | None = None
    resume: bool = False
    overwrite: bool = False
    kitti_out: Path | None = None
    calib: Path | None = None  # by default the camera view's, or `calib` beside the frames' folder


def checked_path(output: Output) -> Path | None:
    """Returns the file or device to write to, or None for standard output."""
    path = None if output.path == Path("-") else output.path
    if output.resume and output.overwrite:
        raise ConfigError("Give --resume to finish a run or --overwrite to replace it, not both.")
    if output.resume and (path is None or is_device(path)):
        raise ConfigError("--resume needs the results file to finish. Name it with --out.")
    if output.calib and not output.kitti_out:
        raise ConfigError(
            "--calib is for KITTI label files: add --kitti-out DIR. To crop the points to the "
            "camera's view, use --camera-view."
        )
    if path and path.is_dir():
        raise ConfigError(
            f"{path} is a folder. Name a file, such as {path / 'results.jsonl'}; for KITTI label "
            "files, use --kitti-out."
        )
    if path and not is_device(path) and not (output.resume and holds_results(path)):
        refuse_existing(path, output.overwrite)
        _refuse_other_format(path)
    return _unused_path() if output.path is None and sys.stdout.isatty() else path


def is_device(path: Path) -> bool:
    return path.parent in (Path("/dev"), Path("/dev/fd")) or path.is_fifo()


def holds_results(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Refuses a file that a new run may not replace."""
    refuse_foreign(path)
    if holds_results(path) and not overwrite:
        raise ConfigError(
            f"{path} already holds results. Add --resume to finish that run or --overwrite to "
            "replace it, or name another file."
        )


def _refuse_other_format(path: Path) -> None:
    suffix, lines = path.suffix.lower(), path.with_name(f"{Path(path.stem).stem}.jsonl")
    if suffix in (*_CONVERTED, *_OTHER_FORMATS.split()):
        then = f", then run: pointdet convert {lines} --out {path}" if suffix in _CONVERTED else "."
        raise ConfigError(f"detect writes JSON Lines, not {suffix}. Give --out {lines}{then}")


def _unused_path() -> Path:
    """Returns results.jsonl or, if that is taken, results-2.jsonl and so on."""
    path, number = Path("results.jsonl"), 1
    while path.exists():
        number += 1
        path = Path(f"results-{number}.jsonl")
    return path
