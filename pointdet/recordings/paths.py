"""From what the user named to a list of files, and a unique name for each."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from pointdet.errors import InputError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# Paths stay strings here: pathlib would add a tenth of a second for 20,000 files.
# ruff: noqa: PTH


def suffix(path: str) -> str:
    return "." + path.rpartition(".")[2].lower()


def find_files(paths: Paths, suffixes: Collection[str]) -> list[str]:
    """Files in the order given; those of a folder or a glob in natural order."""
    files: list[str] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.path.expanduser(given)
        if os.path.exists(path):
            matches = [path]
        elif not (matches := sorted(glob.glob(path, recursive=True), key=_natural)):
            raise InputError(f"{path} does not exist, and no file matches it as a pattern.")
        for match in matches:
            files += _in_folder(match, suffixes) if os.path.isdir(match) else [match]
    if not files:
        raise InputError("No recording was given. Name a file, a folder or a glob.")
    return list(dict.fromkeys(files))


def _in_folder(folder: str, suffixes: Collection[str]) -> list[str]:
    names = [name for name in os.listdir(folder) if not name.startswith(".")]
    if not (names := [name for name in names if suffix(name) in suffixes]):
        raise InputError(f"{folder} holds no lidar files ({' '.join(suffixes)}).")
    prefix = os.path.join(folder, "")
    return [prefix + name for name in sorted(names, key=_natural)]


def _natural(name: str) -> tuple[list[str | int], str]:
    parts: list = re.split(r"([0-9]+)", name.lower())
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def unique_names(files: Sequence[str]) -> list[str]:
    """Each file's stem; where stems repeat, its path below the folder that all files share."""
    names = [file.rpartition(os.sep)[2].rpartition(".")[0] for file in files]
    if len(set(names)) == len(names):
        return names
    files = [os.path.abspath(file) for file in files]
    root = os.path.commonpath([os.path.dirname(file) for file in files])
    relative = [file[len(root) :].lstrip(os.sep).replace(os.sep, "/") for file in files]
    names = [path.rpartition(".")[0] for path in relative]
    counts = Counter(names)
    return [name if counts[name] == 1 else path for name, path in zip(names, relative, strict=True)]
