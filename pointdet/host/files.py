"""Guards on the files that pointdet reads and writes."""

import errno
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from pointdet.errors import ConfigError, LimitError

MARK = "Written by pointdet"  # for any format that has room for a comment or metadata
YAML_MARK = f"# {MARK}\n"

# How a file of ours starts, by suffix. Any other holds `MARK` near its start or its end.
_STARTS = {
    ".jsonl": rb'\{"frame":"',
    ".csv": rb'(\xef\xbb\xbf)?"?frame"?,',
    ".onnx": rb"\x08.\x12\x08pointdet",  # the producer's name
    ".wts": rb"\d+\n\S+ \d+ [0-9a-f]{8}",  # other tools put two spaces before the values
    ".gz": rb"\x1f\x8b\x08\0\0\0\0\0\0\xff",  # with no name and no date
}
_MARKED = rb"(?s).*" + MARK.encode()
_END_BYTES = 1 << 16
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_folder() -> Path:
    return Path(os.environ.get("POINTDET_CACHE") or user_cache_path("pointdet"))


def check_file_size(path: Path, limit: int, kind: str) -> None:
    if (size := path.stat().st_size) > limit:
        raise LimitError(
            f"{path} has {size:,} bytes; {kind} may have {limit:,}. Is it the right file?"
        )


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A temporary name that replaces `path` on success, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        # A write that finds no room names no file.
        if error.filename == str(temporary) or (error.errno in _NO_ROOM and not error.filename):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        temporary.unlink(missing_ok=True)


def refuse_foreign(path: Path, start: bytes, kind: str) -> None:
    """An output may replace an empty file, or one of its `kind`, known by the pattern `start`."""
    try:
        if not path.exists():
            return
        if path.is_file() and (not (ends := _ends(path)) or re.match(start, ends)):
            return
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Choose another file.") from None
    raise ConfigError(f"{path} exists and is not {kind}. Choose another file, or remove that one.")


def refuse_overwrite(path: Path, sources: Iterable[Path], overwrite: bool) -> None:
    """An output replaces only a file that pointdet wrote, when asked, and never its own source."""
    if not path.exists():
        return
    if path.is_dir() or any(source.exists() and path.samefile(source) for source in sources):
        raise ConfigError(f"{path} is a folder or one of the inputs. Choose another output.")
    refuse_foreign(path, _STARTS.get(path.suffix.lower(), _MARKED), "marked as pointdet's own")
    if not overwrite:
        raise ConfigError(f"{path} exists. Choose another output, or add --overwrite.")


def _ends(path: Path) -> bytes:
    with path.open("rb") as file:
        head = file.read(_END_BYTES)
        file.seek(max(len(head), path.stat().st_size - _END_BYTES))
        return head + file.read()
