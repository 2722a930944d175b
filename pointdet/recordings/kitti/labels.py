"""KITTI's label and result files: one object a line, in the rectified camera frame.

The object benchmark has a file for each frame. The tracking benchmark has one for each sequence,
whose lines start with a frame number and a track id.
"""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError, LimitError

MAX_MAGNITUDE = 1e9
MAX_FILE_BYTES = 4 << 20  # about 40,000 objects in one frame
MAX_SEQUENCE_BYTES = 256 << 20  # of a file that labels many frames
_LINE = "%s %g %d" + " %.4f" * 12 + " %.5f\n"

File = Path | zipfile.Path


@dataclass(frozen=True, eq=False)
class Objects:
    """One frame's objects, as KITTI's files describe them."""

    names: list[str]
    values: NDArray[np.float64]  # (N, 15) the file's columns after the name
    track_ids: NDArray[np.int64] | None = None  # (N,)

    @classmethod
    def joined(cls, frames: Sequence["Objects"]) -> "Objects":
        names = [name for frame in frames for name in frame.names]
        return cls(names, np.concatenate([np.zeros((0, 15)), *(frame.values for frame in frames)]))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def truncation(self) -> NDArray[np.float64]:
        return self.values[:, 0]

    @property
    def occlusion(self) -> NDArray[np.float64]:
        return self.values[:, 1]

    @property
    def alphas(self) -> NDArray[np.float64]:
        """(N,) headings relative to the line of sight, or -10 where none is given."""
        return self.values[:, 2]

    @property
    def image_boxes(self) -> NDArray[np.float64]:
        """(N, 4) left, top, right, bottom in pixels."""
        return self.values[:, 3:7]

    @property
    def image_heights(self) -> NDArray[np.float64]:
        return self.values[:, 6] - self.values[:, 4]

    @property
    def sizes(self) -> NDArray[np.float64]:
        """(N, 3) length, width, height. The file has them in the opposite order."""
        return self.values[:, 9:6:-1]

    @property
    def bottoms(self) -> NDArray[np.float64]:
        """(N, 3) centres of the bottom faces."""
        return self.values[:, 10:13]

    @property
    def rotations(self) -> NDArray[np.float64]:
        """(N,) headings about the camera's y axis."""
        return self.values[:, 13]

    @property
    def scores(self) -> NDArray[np.float64]:
        """(N,) scores, or NaN where a line has none, as in ground truth."""
        return self.values[:, 14]


def read_text(file: File, kind: str, limit: int = MAX_FILE_BYTES) -> str:
    """Returns the text of a file on disk or in a ZIP archive. Errors call it a `kind` file."""
    try:
        with file.open("rb") as stream:
            content = stream.read(limit + 1)
        if len(content) > limit:
            raise LimitError(f"{file} has over {limit:,} bytes, the limit for a {kind} file.")
        return content.decode("utf-8-sig")
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the {kind} file {file}: {reason}.") from None
    except ValueError:
        raise InputError(
            f"{file} is not UTF-8 text. Expected a {kind} file saved as UTF-8."
        ) from None


def text_rows(file: File, limit: int = MAX_FILE_BYTES) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the fields of each line that is neither blank nor a comment."""
    for number, line in enumerate(read_text(file, "label", limit).splitlines(), 1):
        fields = line.split()
        if fields and not fields[0].startswith("#"):
            yield number, fields


def read_labels(file: File | str) -> Objects:
    """Reads one frame's file of the object benchmark."""
    names, rows = [], []
    for number, fields in text_rows(Path(file) if isinstance(file, str) else file):
        try:
            rows.append(_values(fields, name_at=0))
        except ValueError as error:
            raise _bad_line(file, number, error, "a class name") from None
        names.append(fields[0])
    return Objects(names, np.array(rows, np.float64).reshape(-1, 15))


def read_tracking_labels(file: File) -> dict[int, Objects]:
    """Reads a sequence of the tracking benchmark. Returns its objects by frame number."""
    frames = defaultdict(list)
    for number, fields in text_rows(file, MAX_SEQUENCE_BYTES):
        try:
            values = _values(fields, name_at=2)
            frames[int(fields[0])].append((fields[2], values, np.int64(fields[1])))
        except (ValueError, OverflowError) as error:
            raise _bad_line(file, number, error, "a frame, a track id, a class name") from None
    columns = {frame: zip(*lines, strict=True) for frame, lines in sorted(frames.items())}
    return {
        frame: Objects(list(names), np.array(values), np.array(track_ids))
        for frame, (names, values, track_ids) in columns.items()
    }


def _values(fields: list[str], name_at: int) -> list[float]:
    """Returns the 15 numbers after a line's class name, with NaN for a missing score."""
    if len(fields) - name_at not in (15, 16):
        raise ValueError(f"found {len(fields)} fields")
    row = list(map(float, fields[name_at + 1 :]))
    if not sum(map(abs, row)) < MAX_MAGNITUDE:
        raise ValueError(f"a value is not finite or is past {MAX_MAGNITUDE:g}")
    return row if len(row) == 15 else [*row, np.nan]


def _bad_line(file: File | str, number: int, error: Exception, start: str) -> InputError:
    return InputError(
        f"{file}, line {number}: {error!s:.100}. Expected {start}, 14 numbers and perhaps a "
        "score, separated by spaces."
    )


def encode_labels(objects: Objects) -> bytes:
    """Returns a frame's result file, with underscores for the spaces in class names."""
    rows = zip(objects.names, objects.values.tolist(), strict=True)
    return "".join(_LINE % ("_".join(name.split()), *row) for name, row in rows).encode()
