"""The .wts text format: a tensor count, then a line for each tensor: name, size and hex words."""

import gzip
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from io import TextIOWrapper
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pointdet.errors import WeightsError
from pointdet.host.files import atomic_path
from pointdet.weights.tensors import (
    MAX_BYTES,
    MAX_TENSOR_VALUES,
    MAX_TENSORS,
    MAX_VALUES,
    Tensor,
    Tensors,
    check_limit,
)

MAX_LINE = 10 * MAX_TENSOR_VALUES
MAX_LINES = 4 * MAX_TENSORS


def write_wts(path: str | PathLike[str], tensors: Mapping[str, ArrayLike]) -> None:
    """Writes the tensors flat, as float32, and through gzip if the name ends in .gz."""
    path = Path(path)
    for name in tensors:
        if name.split() != [name] or not name.isprintable():
            raise WeightsError(
                f"The tensor name {name!r:.200} cannot go into a .wts file, whose names are "
                "printable and have no spaces. Rename the tensor."
            )
    with (
        atomic_path(path) as temporary,
        temporary.open("wb") as plain,
        # With no name or time in the header, equal tensors give equal bytes.
        gzip.GzipFile("", "wb", 6, plain, mtime=0)
        if path.suffix.lower() == ".gz"
        else nullcontext(plain) as file,
    ):
        file.write(f"{len(tensors)}\n".encode())
        for name, tensor in tensors.items():
            values = np.asarray(tensor, ">f4")
            file.write(f"{name} {values.size} {values.tobytes().hex(' ', 4)}\n".encode())


def read_wts(file: Any) -> Tensors:
    """Returns the flat tensors in a binary stream of .wts text."""
    tensors: Tensors = {}
    with TextIOWrapper(file, encoding="utf-8-sig") as text:
        lines = _lines(text)
        declared = _count(next(lines, (0, ""))[1].strip(), "the first line's tensor count")
        check_limit(declared, MAX_TENSORS, "tensors")
        total = 0
        for number, line in lines:
            name, size, words = [*line.split(None, 2), "", ""][:3]  # A line may be cut short.
            where = f"line {number} ({name!r:.200})"
            count = _count(size, f"the number of values on {where}")
            check_limit(count, MAX_TENSOR_VALUES, f"values on {where}")
            total += count
            check_limit(total, MAX_VALUES, "values")
            if name in tensors:
                raise ValueError(f"{where} repeats an earlier tensor's name")
            tensors[name] = _values(words, count, where)
    if len(tensors) != declared:
        raise ValueError(f"the first line declares {declared} tensors but {len(tensors)} follow")
    return tensors


def _lines(text: TextIOWrapper) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, with its number."""
    total = 0
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
        check_limit(number, MAX_LINES, "lines")
        check_limit(len(line), MAX_LINE, f"characters on line {number}")
        total += len(line)
        check_limit(total, MAX_BYTES, "characters")
        if not line.isspace():
            yield number, line


def _count(text: str, what: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{what} is {text!r:.40}, not a whole number")
    return int(text)


def _values(text: str, count: int, where: str) -> Tensor:
    digits = text.rstrip()
    if _evenly_spaced(digits, count):
        with suppress(ValueError):
            return _decode(digits, count)
    words = digits.split(None, count)
    if len(words) != count:
        found = "more" if len(words) > count else f"{len(words):,}"
        raise ValueError(f"{where} declares {count:,} values but has {found}")
    # C++ exporters drop leading zeros, so only a line ending proves a short word whole.
    if words and digits == text and len(words[-1]) < 8:
        raise ValueError(f"{where} stops in the middle of a value")
    try:
        return _decode("".join(map(str.zfill, words, repeat(8))), count)
    except ValueError:
        raise ValueError(f"{where} has a value that is not a word of 8 hex digits") from None


def _decode(digits: str, count: int) -> Tensor:
    return np.frombuffer(bytes.fromhex(digits), ">f4").reshape(count).astype(np.float32)


def _evenly_spaced(digits: str, count: int) -> bool:
    """Whether blanks lie where words of full width would leave them, so none need splitting."""
    gap, rest = divmod(len(digits) - 8 * count, max(count - 1, 1))
    if rest or not 1 <= gap <= 8:
        return False
    columns = (digits[8 + column :: 8 + gap] for column in range(gap))
    return all(column.isspace() for column in columns)
