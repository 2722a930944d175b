"""Other processes for the formats whose decoders hold Python's lock, so that threads do not help.

They are not multiprocessing's, which would import the user's main script again.
"""

import os
import pickle
import re
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from threading import local

from pointdet.host.head_start import keep_freed_memory
from pointdet.recordings.container import Container, Place
from pointdet.recordings.formats import FORMATS, reader_for, suffix
from pointdet.recordings.limits import MAX_HEADER_BYTES
from pointdet.recordings.records import ALLOCATE, Scan

# A file of one frame with its layout, or a frame within a container.
Request = tuple[str, str | None] | tuple[Container, str, Place]
# An answer is these two lengths, the records' own bytes, and the pickled rest of the scan.
_LENGTHS = struct.Struct("=QQ")
_ENCODED = re.compile(rb"(?mi)^(DATA[ \t]+(ascii|binary_compressed)|format ascii)")


def read_here(request: Request) -> Scan:
    if len(request) == 2:
        return reader_for(*request).read(*request)
    container, topic, place = request
    return container.read(topic, place)


def decodes_slowly(path: str) -> bool:
    kind = FORMATS.get(suffix(path))
    if kind in ("pcd", "ply"):
        with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
            return bool(_ENCODED.search(file.read(MAX_HEADER_BYTES)))
    return kind in ("text", "las", "pcap")


class Decoders(local):
    """Each thread that calls `read` gets a process, which ends when the thread does."""

    _process: "_Process | None" = None
    _broken = False

    def read(self, request: Request) -> Scan:
        """As `read_here`, which also repeats a read that failed, to raise its error."""
        scan = None
        if not self._broken:
            try:
                self._process = self._process or _Process()
                scan = self._process.ask(request)
            except (OSError, EOFError, pickle.PickleError):
                self._process, self._broken = None, True
            except BaseException:
                self._process = None  # Its unread answer would be taken for the next.
                raise
        return read_here(request) if scan is None else scan


class _Process:
    def __init__(self) -> None:
        self._container: Container | None = None  # the one that it holds
        # Not a pipe, each piece of which would have to be read with Python's lock.
        self._answers, theirs = socket.socketpair()
        for end in self._answers, theirs:
            end.setblocking(True)  # whatever the program's default timeout
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as decoders; decoders.serve()"],
                stdin=subprocess.PIPE,
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the run, whose end closes its input.
            )

    def ask(self, request: Request) -> Scan | None:
        source, *rest = request
        known = source is self._container
        self._container = source if isinstance(source, Container) else None
        assert self._child.stdin
        pickle.dump((None if known else source, rest), self._child.stdin)
        self._child.stdin.flush()
        records, pickled = _LENGTHS.unpack(self._received(_LENGTHS.size))
        data = self._received(records + pickled)
        return pickle.loads(data[records:], buffers=[data[:records]])

    def _received(self, size: int) -> memoryview:
        data, filled = ALLOCATE.get()(size).data, 0
        while filled < size:
            if not (count := self._answers.recv_into(data[filled:], 0, socket.MSG_WAITALL)):
                raise EOFError
            filled += count
        return data

    def __del__(self) -> None:
        with suppress(AttributeError, OSError), self._answers, self._child:
            self._child.kill()


def serve() -> None:
    answers, sys.stdout = os.fdopen(os.dup(1), "wb"), sys.stderr
    os.dup2(2, 1)  # so that nothing that a decoder prints gets among the answers
    source = None
    keep_freed_memory()
    with suppress(EOFError):
        while True:
            new, rest = pickle.load(sys.stdin.buffer)
            source, scan = new or source, None
            with suppress(Exception):
                scan = read_here((source, *rest))  # type: ignore[arg-type]
            buffers: list[pickle.PickleBuffer] = []
            pickled = pickle.dumps(scan, protocol=5, buffer_callback=buffers.append)
            records = buffers[0].raw() if buffers else b""
            answers.writelines([_LENGTHS.pack(len(records), len(pickled)), records, pickled])
            answers.flush()
