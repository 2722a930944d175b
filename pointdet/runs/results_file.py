"""A results file that grows a line at a time, and how much of one a resumed run keeps."""

import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os.path import commonprefix
from pathlib import Path
from typing import Any

from pointdet.errors import ConfigError, InputError
from pointdet.host.files import atomic_path
from pointdet.host.outputs import open_locked
from pointdet.host.record import (
    FIRST_BYTES,
    Record,
    checksum,
    read_record,
    starts_as_recorded,
    write_record,
)
from pointdet.results import MAX_LINE_LENGTH, frame_of, printable
from pointdet.runs.identity import differences
from pointdet.runs.job import Outline
from pointdet.runs.tally import Line, Tally

_BUFFER_BYTES = 1 << 18  # for a batch of lines


class ResultsFile:
    """A results file with its record, locked against other writers until it is closed.

    Call `begin` or `resume`, then `write` for each line, and `finish` after the last.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open_locked(path, path, _BUFFER_BYTES)
        self._record = Record()

    def begin(self, record: Record) -> None:
        """Empties the file for a new run."""
        self._file.truncate(0)  # First, so that a kill leaves no lines under another run's record.
        self._update(record, starts_with="")

    def resume(self, record: Record) -> None:
        """Goes on from the lines that are there."""
        self._update(record, checksums={}, starts_with=_start_of(next(self.lines(), b"")))

    def write(self, line: bytes) -> None:
        if not self._record.starts_with:
            self._update(self._record, starts_with=_start_of(line))
        self._file.write(line)

    def flush(self) -> None:
        self._file.flush()

    def finish(self, **changes: Any) -> None:
        """Records the checksum of the whole file, and any other `changes` to the record."""
        self.flush()
        self._update(self._record, checksums={"": checksum(self.path)}, **changes)

    def close(self) -> None:
        with suppress(OSError):  # All that is left to flush is lines whose write already failed.
            self._file.close()

    def finished_lines(self, frames: Sequence[str]) -> Iterator[bytes]:
        """Yields the whole lines, which must be the first of `frames`. Cuts off any half line."""
        end, expected = 0, map(printable, frames)
        with self.path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), b""), 1):
                if not line.endswith(b"\n") and len(line) < MAX_LINE_LENGTH:
                    break
                where = f"Cannot resume: {self.path}, line {number}"
                found, due = frame_of(line, where), next(expected, None)
                if found != due:
                    raise InputError(
                        f"{where} holds frame {found!r:.80}, where the recording has "
                        f"{repr(due) if due else 'ended'}. Remove it to start again."
                    )
                end += len(line)
                yield line
        self._file.truncate(end)

    def lines(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            yield from file

    def replace_lines(self, lines: Mapping[int, bytes]) -> None:
        """Replaces lines by index. It works on a copy, so that a kill leaves the file whole."""
        if 0 in lines:  # The record must fit the file both before and after.
            shared = commonprefix([self._record.starts_with or "", _start_of(lines[0])])  # noqa: RUF071
            self._update(self._record, starts_with=shared)
        with (
            atomic_path(self.path.resolve(), locked=True) as temporary,
            temporary.open("wb") as copy,
        ):
            copy.writelines(lines.get(index, line) for index, line in enumerate(self.lines()))
            shutil.copymode(self.path, temporary)
            if sys.platform == "win32":
                self._file.close()  # An open file cannot be replaced there.
        with self._file:
            self._file = open_locked(self.path, self.path, _BUFFER_BYTES)
        self.resume(self._record)

    def _update(self, record: Record, **changes: Any) -> None:
        self._record = replace(record, **changes)
        write_record(self.path, self._record)


def _start_of(line: bytes) -> str:
    return line[:FIRST_BYTES].decode("latin-1")  # It may end within a character of UTF-8.


@dataclass
class Progress:
    """How much of a run its results file holds."""

    lines: int = 0  # in the file
    again: list[int] = field(
        default_factory=list
    )  # the indices of those whose frames are to be detected again
    tally: Tally = field(default_factory=Tally)  # of the rest

    def remaining(self, frames: int) -> list[range]:
        """Returns the spans that are left to detect, of a run with so many frames."""
        return [*_ranges(self.again), range(self.lines, frames)]


def record_to_resume(path: Path) -> Record:
    """Returns the record of the run whose results are in `path`, and refuses any other file."""
    if (record := read_record(path)) is None:
        raise ConfigError(
            f"Cannot resume {path}: its .run.json record is missing. Name another file."
        )
    if record.starts_with is None or record.identity.get("live"):
        raise _holds_no_run(path)
    if not starts_as_recorded(path, record):
        raise ConfigError(
            f"Cannot resume {path}: it does not start as its record says, so it has been edited or "
            "written over. Name another file, or remove that one."
        )
    return record


def progress_of(file: ResultsFile, earlier: Record, outline: Outline) -> Progress:
    """Returns how far a run got, and refuses a job that is not the one that began it.

    A frame is detected again if it failed, if its file was modified, or if it stacks such a frame.
    """
    if changes := differences(earlier.identity, outline.record.identity):
        raise _refusal(file, "; ".join(changes))
    modified = _modified_files(earlier, outline.record)
    progress, again_until = Progress(), 0
    failed: set[str] = set()
    done: set[str] = set()
    for index, text in enumerate(file.finished_lines(outline.frames)):
        if b'"track_id":' in text:  # Release 0.1 left the run's record beside them.
            raise _holds_no_run(file.path)
        line, names = Line.parsed(text), _file_names(outline.frames[index])
        (done if line.error is None else failed).update(names)
        if line.error is not None or names & modified:
            again_until = index + outline.sweeps
        if index < again_until:
            progress.again.append(index)
        else:
            progress.tally.add(line)
        progress.lines += 1
    # A file that gave nothing but failures may have been mended since.
    mendable, now = failed - done, outline.record.files
    for name, fingerprint in earlier.files.items():
        if fingerprint and now.get(name) not in (fingerprint, "") and name not in mendable:
            raise _refusal(file, f"inputs changed, first the file of {name}")
    return progress


def _holds_no_run(path: Path) -> ConfigError:
    return ConfigError(
        f"Cannot resume {path}: it holds tracks or other output, not what `pointdet detect` wrote. "
        "Name the run's own results, or start again with --overwrite."
    )


def _modified_files(earlier: Record, now: Record) -> set[str]:
    """Returns the names of the inputs that have been written to since the run read them.

    If all have a new time, they were copied, and only their fingerprints can tell.
    """
    times = zip(now.files, earlier.modified, now.modified, strict=False)  # Release 0.1 has none.
    changed = {name: before != after for name, before, after in times if before and after}
    return set() if all(changed.values()) else {name for name in changed if changed[name]}


def _file_names(frame: str) -> set[str]:
    """Returns the names that a frame's file may have. A bag's frames add _000012 to its name."""
    return {frame, frame.rpartition("_")[0]}


def _refusal(file: ResultsFile, reason: str) -> ConfigError:
    return ConfigError(
        f"Cannot resume {file.path}: {reason}. Give the model, options and inputs that began the "
        "run, or start again with --overwrite."
    )


def _ranges(indices: Sequence[int]) -> list[range]:
    """Returns rising indices as ranges of consecutive ones."""
    ranges: list[range] = []
    for index in indices:
        start = ranges.pop().start if ranges and ranges[-1].stop == index else index
        ranges.append(range(start, index + 1))
    return ranges
