"""The record beside a results file: what made it, so that only the same run continues it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pointdet import __version__
from pointdet.errors import InputError
from pointdet.host.files import atomic_path, check_file_size
from pointdet.model.fingerprint import scheme_of

FORMAT = 2
MAX_RECORD_BYTES = 256 << 20  # about five million files
_DIGESTS = ("inputs", "frame_ids", "poses", "camera_view", "model_fingerprint")


@dataclass(frozen=True)
class Record:
    identity: dict[str, Any]  # the model and all that the user stated: `--resume` compares it
    kitti_out: str | None = None  # the folder whose label files belong to this run
    format: int = FORMAT  # a run keeps the format that it began with; 1 has nothing below
    topics: list[str] = field(default_factory=list)
    setups: list[dict[str, Any] | None] = field(default_factory=list)  # each as `Setup.as_dict`
    files: dict[str, str] = field(default_factory=dict)  # as `file_marks`
    paths: list[str] = field(default_factory=list)  # where the inputs were; they may have moved


def record_path(results: Path) -> Path:
    return results.with_name(f"{results.name}.run.json")


def write_record(results: Path, record: Record) -> None:
    data = {"format": record.format, "pointdet": __version__, **vars(record)}
    with atomic_path(record_path(results)) as temporary:
        temporary.write_text(json.dumps(data, indent=2) + "\n")


def read_record(results: Path) -> Record | None:
    path = record_path(results)
    try:
        check_file_size(path, MAX_RECORD_BYTES, "a run's record")
        data = json.loads(path.read_bytes())
        if data["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{path} has format {data['format']!r:.20}, and this pointdet reads 1 to {FORMAT}. "
                "Use the release that began the run, or start again with --overwrite."
            )
        first = dict(data["identity"]), data.get("kitti_out"), data["format"]
        if data["format"] == 1:
            return Record(*first)
        inputs = list(data["topics"]), list(data["setups"]), dict(data["files"])
        return Record(*first, *inputs, paths=[*map(str, data.get("paths", ()))])
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InputError(
            f"{path} is damaged: it is not a run's record. Start again with --overwrite."
        ) from None


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A phrase for each part of a run's identity that changed. A default has no key."""
    changes = []
    for key in now | before:
        was, value = before.get(key), now.get(key)
        if was != value and not (key == "model_fingerprint" and _same_model(was, value)):
            was, value = ("not given" if one is None else one for one in (was, value))
            changes.append(f"{key} changed" if key in _DIGESTS else f"{key} was {was}, is {value}")
    return changes


def _same_model(*sides: Any) -> bool:
    """Each side is one fingerprint or a list. The newest scheme that both know decides."""
    lists = (side if isinstance(side, list) else [side] for side in sides)
    one, other = ({scheme_of(str(digest)): digest for digest in side} for side in lists)
    scheme = max(one.keys() & other.keys(), default=None)
    return scheme is not None and one[scheme] == other[scheme]
