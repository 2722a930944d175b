"""A folder that the demo can fill again and again without touching anyone else's files."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pointdet.errors import ConfigError

LEDGER = ".made-by-demo"  # a line of SHA-256 and name for each file that a run has written


@contextmanager
def refilled(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yields a scratch folder in which to write `names`, which then replace the last run's."""
    for path in {(folder / name).parent for name in names}:
        if path.exists() and not path.is_dir():
            raise ConfigError(f"{path} is a file, not a folder. Choose another folder with --out.")
    _own_files(folder, names)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as temporary:
        scratch = Path(temporary)
        for name in names:
            (scratch / name).parent.mkdir(exist_ok=True)
        yield scratch
        for path in _own_files(folder, names):
            path.unlink()
        with (folder / LEDGER).open("a", encoding="utf-8") as ledger:
            ledger.writelines(f"{_entry(scratch, name)}\n" for name in names)
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            (scratch / name).replace(folder / name)


def _own_files(folder: Path, names: Sequence[str]) -> list[Path]:
    """Returns earlier runs' unchanged files. It refuses if any other file has one of `names`."""
    ledger = folder / LEDGER
    entries = set(ledger.read_text("utf-8", "replace").splitlines()) if ledger.exists() else set()
    own = []
    for subfolder in {Path(name).parent for name in names}:
        for path in (folder / subfolder).glob("*"):
            name = path.relative_to(folder).as_posix()
            if name in names or path.suffix == ".bin":
                if entries and path.is_file() and _entry(folder, name) in entries:
                    own.append(path)
                elif name in names:
                    raise ConfigError(
                        f"{path} is not the demo's own file, or has been changed, and the demo "
                        "would overwrite it. Move it, or choose another folder with --out."
                    )
    return own


def _entry(folder: Path, name: str) -> str:
    with (folder / name).open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {name}"
