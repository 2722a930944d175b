"""A results file that grows a line at a time, and can be picked up after any interruption."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pointdet.errors import ConfigError, InputError
from pointdet.results import MAX_LINE_LENGTH, decode_result, printable
from pointdet.runs.record import Record, differences, read_record


def refuse_existing(path: Path) -> None:
    if path.is_file() and path.stat().st_size:
        raise ConfigError(
            f"{path} already holds results. Add --resume to finish that run or --overwrite to "
            "replace it, or name another file."
        )


def unused_path(folder: Path = Path()) -> Path:
    """results.jsonl, or results-2.jsonl and so on where that is taken."""
    path, number = folder / "results.jsonl", 1
    while path.exists():
        number += 1
        path = folder / f"results-{number}.jsonl"
    return path


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab")
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._file.close()
                raise ConfigError(
                    f"Another process is writing {path}. Wait for it, or name another file."
                ) from None
            except OSError:
                pass  # some network file systems have no locks

    def earlier_run(self, identity: dict[str, Any]) -> Record | None:
        """The record of the run to continue; None if it wrote nothing and can begin afresh."""
        record = read_record(self.path)
        changes = differences(record.identity, identity) if record else None
        if changes == []:
            return record
        if not self.path.stat().st_size:
            return None
        reason = "; ".join(changes) if changes else "its .run.json record is missing"
        raise ConfigError(
            f"Cannot resume {self.path}: {reason}. Give the model, options and inputs that began "
            "the run, or start again with --overwrite."
        )

    def finished_lines(self, frames: Sequence[str]) -> Iterator[bytes]:
        """Checks that they are the first of `frames`, then cuts off a half-written line."""
        end, expected = 0, map(printable, frames)
        with self.path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), b""), 1):
                if not line.endswith(b"\n") and len(line) < MAX_LINE_LENGTH:
                    break
                where = f"Cannot resume: {self.path}, line {number}"
                found, due = decode_result(line, where).frame, next(expected, None)
                if found != due:
                    raise InputError(
                        f"{where} holds frame {found!r:.80}, where the recording has "
                        f"{repr(due) if due else 'ended'}. Start again with --overwrite."
                    )
                end += len(line)
                yield line
        self._file.truncate(end)

    def clear(self) -> None:
        self._file.truncate(0)

    def write(self, line: bytes) -> None:
        self._file.write(line)

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        with suppress(OSError):  # all that is left to flush is a line whose write already failed
            self._file.close()
