"""Writes the files and folders that users name as outputs.

An output appears whole or not at all, has one writer at a time, and gets a record. It replaces only
what a record shows to be pointdet's own and unchanged, since people correct such files in place.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

from pointdet.errors import ConfigError, InputError
from pointdet.host.files import errors_named_after
from pointdet.host.record import (
    HIDDEN,
    Record,
    checksum,
    hidden_record_path,
    read_record,
    starts_as_recorded,
    write_record,
)


def check_output(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuses an output file that may not be written. Call it before any slow work."""
    if not path.exists():
        return
    if path.is_dir() or any(source.exists() and path.samefile(source) for source in inputs):
        raise ConfigError(f"{path} is a folder or one of the inputs. Choose another output.")
    refuse_foreign(path)
    _require_overwrite(path, overwrite)


def refuse_foreign(path: Path) -> None:
    """Refuses a file unless it is empty, or its record shows that it is as pointdet wrote it."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    record = _record_or_blank(path)
    if path.is_file() and record.checksums.get("") == checksum(path):
        return
    # A run's results get their checksum only when it ends.
    if record.checksums or not starts_as_recorded(path, record):
        raise not_own(path, "" in record.checksums)


@contextmanager
def output_file(
    path: Path, overwrite: bool, inputs: Iterable[Path] = (), source: Record | None = None
) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` on success.

    `inputs` are never replaced. `source` is the record of the results that the output is made from.
    """
    inputs = list(inputs)
    with _workspace(path, path.with_name(f"{HIDDEN}-{path.name}")) as workspace:
        check_output(path, overwrite, inputs)
        draft = workspace / path.name
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        check_output(path, overwrite, inputs)  # Writing may have taken hours.
        record = _derived(source, {"": checksum(draft)})
        write_record(path, record, hidden=not record.identity)
        draft.replace(path)


@contextmanager
def output_folder(
    path: Path, overwrite: bool, source: Record | None = None, only: str | None = None
) -> Iterator[Path]:
    """Yields an empty folder, whose files replace those of `path` on success.

    With `only`, a pattern such as "*.png", they join the files that are there. Those that do not
    match it may be anyone's.
    """
    if path.exists() and not path.is_dir():
        raise ConfigError(f"{path} is a file; expected a folder. Choose another output.")
    is_new = not path.exists()
    try:
        with _workspace(path, path / f"{HIDDEN}-draft") as draft:
            _check_folder(path, overwrite, only)
            yield draft
            _check_folder(path, overwrite, only)
            checksums = {name: checksum(file) for name, file in _files(draft).items()}
            if only:
                source = _record_or_blank(path)
                checksums = source.checksums | checksums
            else:
                for old in _entries(path):
                    (shutil.rmtree if old.is_dir() else os.unlink)(old)
            # A folder that was made for pictures holds nothing else, for programs that list it.
            beside = bool(only) and (is_new or hidden_record_path(path).exists())
            write_record(path, _derived(source, checksums), hidden=beside)
            for new in _entries(draft):
                new.replace(path / new.name)
    except BaseException:
        if is_new:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def output_zip(
    path: Path, overwrite: bool, inputs: Iterable[Path] = (), source: Record | None = None
) -> Iterator[Path]:
    """Yields an empty folder, which becomes the ZIP file `path` on success."""
    with output_file(path, overwrite, inputs, source) as draft:
        folder = draft.with_name("unzipped")
        folder.mkdir()
        yield folder
        with ZipFile(draft, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for name, file in _files(folder).items():
                archive.write(file, name)
                file.unlink()


def open_locked(path: Path, output: Path, buffering: int = -1) -> BinaryIO:
    """Opens a file to append to, unless another process holds it in order to write `output`."""
    file = path.open("ab", buffering=buffering)
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file just after it was opened here.
            is_ours = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        except OSError:  # Some network file systems have no locks.
            is_ours = True
        if not is_ours:
            file.close()
            raise busy(output)
    return file


def busy(path: Path) -> ConfigError:
    return ConfigError(f"Another process is writing {path}. Wait for it, or name another output.")


@contextmanager
def _workspace(output: Path, folder: Path) -> Iterator[Path]:
    """Yields the empty, locked folder in which an output is written.

    Its name is always the same, so a second writer is refused and a killed one's files are cleared.
    """
    lock = folder.with_name(f"{folder.name}.lock")
    with errors_named_after(output, HIDDEN):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open_locked(lock, output):
            try:
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
                with suppress(OSError):  # Windows cannot remove an open file.
                    lock.unlink()


def _derived(source: Record | None, checksums: dict[str, str]) -> Record:
    return replace(source or Record(), checksums=checksums, starts_with=None, kitti_out=None)


def _record_or_blank(path: Path) -> Record:
    with suppress(InputError):  # A damaged record shows nothing.
        return read_record(path) or Record()
    return Record()


def _check_folder(folder: Path, overwrite: bool, only: str | None) -> None:
    """Refuses a folder unless its files, or `only` those of a pattern, may be replaced."""
    files = {file.name: file for file in folder.glob(only)} if only else _files(folder)
    recorded = _record_or_blank(folder).checksums
    for name, file in files.items():
        if name not in recorded or not file.is_file() or recorded[name] != checksum(file):
            raise not_own(file, name in recorded)
    if files:
        _require_overwrite(folder, overwrite)


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(HIDDEN))


def _files(folder: Path) -> dict[str, Path]:
    """Returns all the files below a folder, by their paths from it."""
    files = []
    for entry in _entries(folder):
        files += sorted(entry.rglob("*")) if entry.is_dir() else [entry]
    return {file.relative_to(folder).as_posix(): file for file in files if not file.is_dir()}


def _require_overwrite(path: Path, overwrite: bool) -> None:
    if not overwrite:
        raise ConfigError(f"{path} exists. Choose another output, or add --overwrite.")


def not_own(path: Path, was_recorded: bool) -> ConfigError:
    """Returns the refusal to replace a file that is not as pointdet wrote it."""
    reason = "it has changed since it was written" if was_recorded else "no record lists it"
    return ConfigError(
        f"{path} exists and is not marked as pointdet's own: {reason}. Choose another output, "
        "or remove that one."
    )
