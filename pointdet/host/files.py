"""Guards on the files that pointdet reads and writes."""

import errno
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from pointdet.errors import ConfigError, LimitError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_folder() -> Path:
    return Path(os.environ.get("POINTDET_CACHE") or user_cache_path("pointdet"))


def check_file_size(path: Path, limit: int, kind: str) -> None:
    if (size := path.stat().st_size) > limit:
        raise LimitError(
            f"{path} has {size:,} bytes; {kind} may have {limit:,}. Is it the right file?"
        )


@contextmanager
def atomic_path(path: Path, locked: bool = False) -> Iterator[Path]:
    """Yields a temporary name that replaces `path` on success, so no reader sees half a file.

    Several processes may write at once, as to a cache. A caller that has `locked` them out gets a
    fixed name, which reuses what a killed one left. For a user's output, see `output_file`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{'partial' if locked else uuid.uuid4().hex}.{path.name}")
    try:
        with errors_named_after(path, temporary.name):
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):  # A read-only disk refuses even where there is no file.
            temporary.unlink()


@contextmanager
def errors_named_after(path: Path, temporary: str | None = None) -> Iterator[None]:
    """Makes an OSError name `path` if the disk is full, or if it names the `temporary` file."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM or (temporary and temporary in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def refuse_other_format(path: Path, magic: bytes, kind: str) -> None:
    """Refuses to replace a file that has contents, unless its start matches the pattern `magic`."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(64)
        if not start or re.match(magic, start):
            return
    raise ConfigError(f"{path} exists and is not {kind}. Choose another file, or remove that one.")
