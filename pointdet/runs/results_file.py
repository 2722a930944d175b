"""A results file that grows a line at a time, and can be picked up after any interruption."""

import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pointdet.errors import InputError
from pointdet.host.files import atomic_path
from pointdet.host.outputs import open_locked
from pointdet.host.record import FIRST_BYTES, Record, checksum, write_record
from pointdet.results import MAX_LINE_LENGTH, frame_of, printable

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
        with atomic_path(self.path.resolve()) as temporary, temporary.open("wb") as copy:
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
