"""Runs work in other Python processes: an object that lives in one, or a trial of some code.

`multiprocessing` is not used, because it would import the user's main script again.
"""

import os
import pickle
import select
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from threading import Thread
from typing import Any

from pointdet.host.head_start import keep_freed_memory

TRIAL_SECONDS = 60
# An answer is these two lengths, the bytes of its first array, and the rest of it as a pickle.
_LENGTHS = struct.Struct("=QQ")


class ProcessDiedError(Exception):
    """A `Subprocess` has ended, or can no longer be reached."""


class Subprocess:
    """An object in a process of its own, whose methods one thread calls by name."""

    def __init__(
        self, make: Callable[[], object], environment: Mapping[str, str], quiet: bool = False
    ) -> None:
        """`make` is pickled, and makes the object there. `environment` adds to this process's."""
        # A socket can be read in one call, where each piece of a pipe would need the GIL.
        self._answers, theirs = socket.socketpair()
        for end in self._answers, theirs:
            end.setblocking(True)  # whatever the program's default timeout is
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL if quiet else None,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
                start_new_session=True,  # Ctrl-C is for the parent, whose end closes this input.
            )
        self._send(make)

    def call(self, method: str, *arguments: Any, allocate: Callable[[int], Any] = bytearray) -> Any:
        """Returns or raises what the method does. Its first array lies in `allocate`'s memory."""
        try:
            self._send((method, arguments))
            array_size, pickle_size = _LENGTHS.unpack(self._receive(bytearray(_LENGTHS.size)))
            data = self._receive(allocate(array_size + pickle_size))
        except (OSError, ValueError, EOFError):  # Using a closed input is a ValueError.
            self.close()
            raise ProcessDiedError(f"its exit status was {self._process.returncode}") from None
        except BaseException:
            self.close()  # An unread answer would be taken for the next one.
            raise
        result, error = pickle.loads(data[array_size:], buffers=[data[:array_size]])
        if error:
            raise error
        return result

    def close(self) -> None:
        with suppress(OSError), self._answers, self._process:
            self._process.kill()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(message))
        self._process.stdin.flush()

    def _receive(self, memory: Any) -> memoryview:
        data, filled = memoryview(memory), 0
        while filled < len(data):
            if not (count := self._answers.recv_into(data[filled:], 0, socket.MSG_WAITALL)):
                raise EOFError
            filled += count
        return data


def serve() -> None:
    """Answers a `Subprocess`'s calls, in the process that it started."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that a library prints may get among the answers.
    keep_freed_memory()
    Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, BrokenPipeError), answers:
        served = pickle.load(sys.stdin.buffer)()
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            outcome: tuple[Any, Exception | None]
            try:
                outcome = getattr(served, method)(*arguments), None
            except Exception as error:
                outcome = None, error
            answers.writelines(_encoded(outcome))
            answers.flush()


def _exit_with_parent() -> None:
    """Ends this process as soon as its input is closed, even in the middle of a long call."""
    watcher = select.poll()
    watcher.register(sys.stdin, select.POLLHUP)
    watcher.poll()
    os._exit(0)


def _encoded(outcome: object) -> list[Any]:
    arrays: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        arrays.append(buffer.raw())
        return len(arrays) > 1

    pickled = pickle.dumps(outcome, protocol=5, buffer_callback=stays_in_pickle)
    first = arrays[0] if arrays else b""
    return [_LENGTHS.pack(len(first), len(pickled)), first, pickled]


def failure_of(code: str) -> str | None:
    """Runs `code` where a crash does no harm. Returns its last line of output if it fails."""
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-c", code],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"no answer within {TRIAL_SECONDS} s"
    lines = (trial.stdout + trial.stderr).strip().splitlines() or [f"status {trial.returncode}"]
    return lines[-1] if trial.returncode else None
