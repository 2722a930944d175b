"""Fingerprints of a run's input files, by which results are matched to their recording.

A fingerprint holds no path, so the data may move.
"""

import hashlib
import json
import math
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pointdet.errors import InputError, PointdetError
from pointdet.host.record import Record, matching_record, record_path
from pointdet.recordings.inputs import Inputs, open_recording
from pointdet.recordings.names import unique_names

_SAMPLED_FILES, _SAMPLED_BYTES = 128, 1 << 16
_SAMPLED_IN_FORMAT_1 = 16


def file_fingerprints(
    files: Sequence[str], earlier: Mapping[str, str] | None = None
) -> tuple[dict[str, str], list[int]]:
    """Returns the files' fingerprints by name, and their times of modification in milliseconds.

    A fingerprint is the size and, for a sample of the files, a checksum of the start. It is empty
    for a file that cannot be read. The sample is that of the `earlier` fingerprints, if given.
    """
    step = math.ceil(len(files) / _SAMPLED_FILES)
    fingerprints, times = {}, []
    for index, (name, file) in enumerate(zip(unique_names(files), files, strict=True)):
        is_sampled = ":" in earlier.get(name, "") if earlier else index % step == 0
        try:
            status = os.stat(file)  # noqa: PTH116 (a Path doubles the cost)
            checksum = f":{zlib.crc32(_start(file)):08x}" if is_sampled else ""
            fingerprints[name] = f"{status.st_size}{checksum}"
            times.append(status.st_mtime_ns // 10**6)
        except OSError:
            fingerprints[name] = ""
            times.append(0)
    return fingerprints, times


def require_same_recording(boxes: Path, inputs: Inputs) -> None:
    """Refuses results, tracks or an export whose record is of another recording than `inputs`.

    The inputs may be only a part of the run's, and may have moved.
    """
    if (record := matching_record(boxes)) is None:
        return
    stated = record.identity.get("sensor", {}).get("topic")  # All that format 1 knows of topics.
    topics = record.topics or ([stated] if stated else [])
    if topics and (other := sorted(set(inputs.topics) - set(topics))):
        raise InputError(
            f"{boxes} holds the boxes of the topic {', '.join(topics)}, not {other[0]}. Give "
            f"--topic {topics[0]}, or that topic's results."
        )
    if record.format > 1:
        strangers = changed_files(record.files, inputs.files)
    else:
        strangers = [] if _has_format_1_digest(record, inputs) else inputs.files
    if strangers and (not record.copies or changed_files(record.copies, inputs.files)):
        raise InputError(
            f"{boxes} was made from other data than {strangers[0]}, by its record "
            f"{record_path(boxes).name}. Give the paths that `pointdet detect` was given, or this "
            "recording's results."
        )


def format_1_digest(files: Sequence[str], frames: Sequence[str]) -> str:
    """Returns the one digest of all inputs that a record of format 1 has for fingerprints."""
    digest = hashlib.sha256(json.dumps(list(frames)).encode())
    step = math.ceil(len(files) / _SAMPLED_IN_FORMAT_1)
    for index, file in enumerate(files):
        with suppress(OSError):
            digest.update(b"%d," % os.stat(file).st_size)  # noqa: PTH116
            if index % step == 0:
                digest.update(_start(file))
    return digest.hexdigest()


def _start(file: str) -> bytes:
    with Path(file).open("rb") as content:
        return content.read(_SAMPLED_BYTES)


def changed_files(recorded: Mapping[str, str], files: Sequence[str]) -> list[str]:
    """Returns the files that have a recorded name, but another fingerprint."""
    found, _ = file_fingerprints(files, recorded)
    return [
        file
        for file, (name, fingerprint) in zip(files, found.items(), strict=True)
        if fingerprint and recorded.get(name) and fingerprint != recorded[name]
    ]


def _has_format_1_digest(record: Record, inputs: Inputs) -> bool:
    """Returns whether the inputs, or else the whole of their folders, have the record's digest."""
    digest, sensor = record.identity.get("inputs"), record.identity.get("sensor", {})
    if format_1_digest(inputs.files, inputs.ids) == digest:
        return True
    with suppress(PointdetError):
        folders = list(dict.fromkeys(Path(file).parent for file in inputs.files))
        whole = open_recording(folders, topic=sensor.get("topic"), layout=sensor.get("layout"))
        return format_1_digest(whole.files, whole.ids) == digest
    return False
