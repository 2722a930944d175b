"""The lines of a results file that a view needs. Each is read when its frame is shown."""

import codecs
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import orjson

from pointdet.errors import InputError
from pointdet.recordings import Inputs
from pointdet.results import MAX_LINE_LENGTH, FrameResult, decode_result, printable
from pointdet.runs.provenance import require_same_source
from pointdet.runs.record import read_record

_PLAIN_START = re.compile(rb'\{"frame": ?"([ !#-\[\]-~]*)"')  # an id with nothing to decode
_LABEL = re.compile(rb'"label"\s*:\s*("(?:[^"\\]|\\.)*")')


class SavedResults:
    def __init__(self, path: Path, recording: Inputs, shown: Sequence[int]) -> None:
        """`shown` are the indices of the frames that will be asked for."""
        self._path = path
        self._places: dict[str, tuple[int, int]] = {}  # a line's number and offset, by its frame
        if record := read_record(path):
            require_same_source(path, record, recording)
        ids = set(map(printable, recording.ids))
        wanted = {printable(recording.ids[index]) for index in shown}
        first, any_known = None, False
        labels: set[bytes] = set()
        for frame, number, offset, line in self._scan():
            first, any_known = first or frame, any_known or frame in ids
            if frame in self._places:
                raise InputError(f"{path} has 2 lines for frame {frame!r}. Expected one a frame.")
            if frame in ids:  # a trail may begin before the first frame shown
                self._places[frame] = number, offset
            if frame in wanted:
                labels.update(_LABEL.findall(line))
        if not any_known:
            found = "is empty" if first is None else f"starts at frame {first!r}"
            raise InputError(
                f"{path} has none of this recording's frames: it {found}, and the recording starts "
                f"at {recording.ids[0]!r}. Give the paths that `pointdet detect` was given."
            )
        self.classes = self._decoded(labels)
        self.get = lru_cache(maxsize=64)(self._read)

    def names(self) -> Iterator[str]:
        """The classes of each line in turn, shown or not."""
        for *_, line in self._scan():
            yield from self._decoded(set(_LABEL.findall(line)))

    def _read(self, frame: str) -> FrameResult | None:
        """The frame's line, with its boxes in the frame of its points."""
        if (place := self._places.get(printable(frame))) is None:
            return None
        with self._path.open("rb") as file:
            file.seek(place[1])
            return self._result(file.readline(MAX_LINE_LENGTH), place[0]).on_its_points()

    def _scan(self) -> Iterator[tuple[str, int, int, bytes]]:
        """Each line's frame, number, offset and text."""
        try:
            with self._path.open("rb") as file:
                offset = file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
                for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), b""), 1):
                    if plain := _PLAIN_START.match(line):
                        yield plain[1].decode(), number, offset, line
                    elif line.strip():
                        yield self._result(line, number).frame, number, offset, line
                    offset += len(line)
        except OSError as error:
            raise InputError(
                f"Cannot read the results file {self._path}: {error.strerror}."
            ) from None

    def _result(self, line: bytes, number: int) -> FrameResult:
        return decode_result(line, f"{self._path}, line {number}")

    def _decoded(self, labels: set[bytes]) -> tuple[str, ...]:
        try:
            return tuple(sorted({orjson.loads(label).strip() for label in labels}))
        except orjson.JSONDecodeError:
            raise InputError(f"{self._path} has a label that is not JSON text in UTF-8.") from None
