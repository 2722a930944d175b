"""A results file that grows a line at a time, and can be picked up after any interruption."""

import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pointdet.errors import ConfigError, InputError
from pointdet.host.files import atomic_path
from pointdet.results import MAX_LINE_LENGTH, frame_of, printable

_BUFFER_BYTES = 1 << 18  # for a batch of lines


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = _open_locked(path)

    def finished_lines(self, frames: Sequence[str]) -> Iterator[bytes]:
        """Checks that they are the first of `frames`, then cuts off a half-written line."""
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
                        f"{repr(due) if due else 'ended'}. Start again with --overwrite."
                    )
                end += len(line)
                yield line
        self._file.truncate(end)

    def lines(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            yield from file

    def replace_lines(self, lines: Mapping[int, bytes]) -> None:
        """By index, in a copy that then takes the file's place: a kill leaves one or the other."""
        with atomic_path(self.path.resolve()) as temporary, temporary.open("wb") as copy:
            copy.writelines(lines.get(index, line) for index, line in enumerate(self.lines()))
            shutil.copymode(self.path, temporary)
            if sys.platform == "win32":
                self._file.close()  # an open file cannot be replaced there
        with self._file:
            self._file = _open_locked(self.path)

    def clear(self) -> None:
        self._file.truncate(0)

    def write(self, line: bytes) -> None:
        self._file.write(line)

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        with suppress(OSError):  # all that is left to flush is lines whose write already failed
            self._file.close()


def busy(path: Path) -> ConfigError:
    return ConfigError(f"Another process is writing {path}. Wait for it, or name another file.")


def _open_locked(path: Path) -> BinaryIO:
    file = path.open("ab", buffering=_BUFFER_BYTES)
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise busy(path) from None
        except OSError:
            pass  # some network file systems have no locks
    return file
