"""The order of files' names, and a short unique name for each file."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal

from pointdet.recordings.formats import without_suffix

# ruff: noqa: PTH100, PTH120

_WHOLE = re.compile(r"([0-9]+)")
_DECIMAL = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_FRACTION = re.compile(r"[0-9]\.[0-9]")
_COUNTER = re.compile(r"(?<![0-9])[0-9]{1,9}\.[0-9]+0(?![0-9])")


def in_natural_order(names: Collection[str]) -> list[str]:
    """Sorts names by their numbers' values: 2 before 10, and the time 7.85 before 7.9.

    A time has no closing zero, so a name with 7.10 shows two counters, and 7.9 then precedes it.
    """
    if len(set("\0".join(names).translate(_AS_ZEROS).split("\0"))) == 1:  # padded alike
        return sorted(names)
    joined = "\n".join(name.rpartition(os.sep)[2] for name in names)
    decimals = _FRACTION.search(joined) and not _COUNTER.search(joined)
    pattern, number = (_DECIMAL, Decimal) if decimals else (_WHOLE, int)

    def key(name: str) -> tuple[list, str]:
        parts: list = pattern.split(name.lower())
        parts[1::2] = map(number, parts[1::2])
        return parts, name

    return sorted(names, key=key)


def unique_names(files: Sequence[str]) -> list[str]:
    """Returns each file's stem or, where stems repeat, its path below the files' shared folder."""
    names = [without_suffix(file.rpartition(os.sep)[2]) for file in files]
    if len(set(names)) == len(names):
        return names
    files = [os.path.abspath(file) for file in files]
    root = os.path.commonpath([os.path.dirname(file) for file in files])
    relative = [file[len(root) :].lstrip(os.sep).replace(os.sep, "/") for file in files]
    names = [without_suffix(path) for path in relative]
    counts = Counter(names)
    return [name if counts[name] == 1 else path for name, path in zip(names, relative, strict=True)]
