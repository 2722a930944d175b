"""Tells a results file from a recording, since `pointdet track` takes either."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pointdet.errors import ConfigError
from pointdet.specs import DetectorSpec, RecordingSpec

_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"\w+"\s*:')


def results_among(
    paths: Sequence[Path], detector: DetectorSpec, recording: RecordingSpec
) -> Path | None:
    """Returns the results file that `paths` name, or None if they name a recording.

    Results are refused with anything that only detection could use.
    """
    results = next(filter(_holds_results, paths), None)
    if results is None:
        return None
    if len(paths) > 1:
        raise ConfigError(
            f"{results} holds results, and other paths are given with it. Give one results file, "
            "or only a recording."
        )
    for spec in (detector, replace(recording, poses=None)):
        for name, value in vars(spec).items():
            if value != getattr(type(spec), name):
                raise ConfigError(
                    f"--{name.replace('_', '-')} is for detecting, but {results} holds results "
                    "already. Leave it out, or give the recording."
                )
    return results


def _holds_results(path: Path) -> bool:
    if path.suffix.lower() == ".jsonl":
        return True
    if not path.is_file():
        return path.is_fifo()
    with path.open("rb") as file:
        return bool(_JSON_OBJECT.match(file.read(256)))
