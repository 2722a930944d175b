"""The record that lies beside each output: what pointdet wrote there, and from which run.

Nothing else says that a file is pointdet's own, that its run finished, or which recording it
belongs to. Tracks and exports copy the record of their input, so they say the same.
"""

import json
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pointdet import __version__
from pointdet.errors import InputError
from pointdet.host.files import atomic_path, check_file_size

FORMAT = 2
MAX_RECORD_BYTES = 256 << 20  # about three million files
HIDDEN = ".pointdet"  # a folder's record has this name, and work in progress starts with it
FIRST_BYTES = 160  # of a run's results, which its record repeats
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Record:
    """What is known of an output. One that holds no boxes has only its checksums."""

    # Of the finished output: of each file in a folder by its path there, or of one file under "".
    checksums: dict[str, str] = field(default_factory=dict)
    # Only on a run's own results, which grow line by line: the text that they start with.
    starts_with: str | None = None
    stopped_at: int | None = None  # how many frames it has, if it was made from a stopped run

    identity: dict[str, Any] = field(default_factory=dict)  # the model, and what the user stated
    format: int = FORMAT  # a run keeps the format that it began with
    confident_score: float | None = None  # the score from which the model is mostly right
    kitti_out: str | None = None  # the folder whose label files belong to the run

    paths: list[str] = field(default_factory=list)  # the inputs as they were named, made absolute
    topics: list[str] = field(default_factory=list)
    setups: list[dict[str, Any] | None] = field(default_factory=list)  # each as `Setup.as_dict`
    files: dict[str, str] = field(default_factory=dict)  # the inputs' `file_fingerprints`
    modified: list[int] = field(default_factory=list)  # when each of them was, in milliseconds
    copies: dict[str, str] = field(default_factory=dict)  # the fingerprints of an export's clouds


def record_path(output: Path) -> Path:
    """Returns the place of a record that should stay with its output."""
    return output / HIDDEN if output.is_dir() else output.with_name(f"{output.name}.run.json")


def hidden_record_path(output: Path) -> Path:
    """Returns the place of a record that only `--overwrite` needs, such as a picture's."""
    return output.parent / f".{output.name}.run.json"


def write_record(output: Path, record: Record, hidden: bool = False) -> None:
    path = record_path(output)
    if hidden and not path.exists():
        path = hidden_record_path(output)
    lines = [
        f'"{key}": {json.dumps(value, separators=(",", ":"))}'
        for key, value in {"pointdet": __version__, **vars(record)}.items()
        if value not in ({}, [])
    ]
    with atomic_path(path, locked=True) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_record(output: Path) -> Record | None:
    """Returns the record of a file or folder, or None if it has none."""
    from pydantic import TypeAdapter  # It is slow to import, and most commands need none.

    places = record_path(output), hidden_record_path(output)
    if (path := next((place for place in places if place.is_file()), None)) is None:
        return None
    check_file_size(path, MAX_RECORD_BYTES, "a run's record")
    text = path.read_bytes()
    if output.is_dir() and not text.startswith(b"{"):  # Release 0.1 left only a digest here.
        return None
    try:
        data = json.loads(text)
        if data["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{path} has format {data['format']!r:.20}, and this pointdet reads 1 to {FORMAT}. "
                "Use the release that wrote it."
            )
        # Release 0.1 recorded only runs, and did not say how their results start.
        return TypeAdapter(Record).validate_python({"starts_with": '{"frame":"', **data})
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InputError(
            f"{path} is damaged: it is not a run's record. Remove it to use {output.name} "
            "without one."
        ) from None


def matching_record(output: Path) -> Record | None:
    """Returns an output's record, unless that was left by results which have been written over."""
    record = read_record(output)
    if record and record.starts_with is not None and not starts_as_recorded(output, record):
        return None
    return record


def record_of_finished(results: Path, partial: bool = False) -> Record | None:
    """Returns the record for what is made from `results`.

    It refuses the results of a run that stopped early, unless the user asks for the `partial` run.
    """
    if (record := matching_record(results)) is None:
        return None
    if (lines := _lines_if_stopped(results, record)) is not None:
        record = replace(record, stopped_at=lines)
    if record.stopped_at is not None and not partial:
        raise InputError(
            f"{results} holds only {record.stopped_at:,} of its run's "
            f"{record.identity.get('frames')} frames. If the run stopped early, finish it with "
            "`pointdet detect --resume`. To use the frames that are there, add --partial."
        )
    return record


def _lines_if_stopped(results: Path, record: Record) -> int | None:
    """Returns the number of whole lines in a run's results, if they are only the start of it."""
    frames = record.identity.get("frames")
    if not isinstance(frames, int) or record.starts_with is None:
        return None
    lines, last = 0, b""
    with results.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            lines, last = lines + chunk.count(b"\n"), chunk
    lacks_only_the_last_newline = lines == frames - 1 and last.endswith(b"}")
    return None if lines >= frames or lacks_only_the_last_newline else lines


def starts_as_recorded(results: Path, record: Record) -> bool:
    """Returns whether a file starts as the results of the record's run do, as far as it goes."""
    if record.starts_with is None or not results.is_file():
        return False
    expected = record.starts_with.encode("latin-1", "replace")
    with results.open("rb") as file:
        return expected.startswith(file.read(len(expected) or 1))


def checksum(path: Path) -> str:
    """Returns a file's size and CRC-32, as one text."""
    size = crc = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            size, crc = size + len(chunk), zlib.crc32(chunk, crc)
    return f"{size}:{crc:08x}"


def checksum_of(data: bytes) -> str:
    """Returns the `checksum` that a file of these bytes will have."""
    return f"{len(data)}:{zlib.crc32(data):08x}"
