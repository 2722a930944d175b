"""Reads .wts files, PyTorch checkpoints and safetensors files, and converts any of them to .wts.

A file's contents tell its format. Its tensors come as float32 arrays by name.
"""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedReader
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from safetensors import SafetensorError, deserialize

from pointdet.errors import ConfigError, LimitError, WeightsError
from pointdet.host.outputs import output_file
from pointdet.weights.checkpoint import (
    LEGACY_MAGIC,
    Checkpoint,
    read_legacy_checkpoint,
    read_zip_checkpoint,
)
from pointdet.weights.sparse_layout import (
    LAYOUT_KEY,
    SparseLayout,
    detect_sparse_layout,
    layout_record,
)
from pointdet.weights.tensors import (
    MAX_BYTES,
    NUMBER_TYPES,
    Tensors,
    check_limit,
    check_sizes,
    to_float32,
)
from pointdet.weights.wts import read_wts, write_wts

__all__ = ["convert", "is_wts_name", "read_checkpoint", "read_weights", "write_wts"]

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_WTS_START = re.compile(rb"(\xef\xbb\xbf)?\s*\d+\s")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # from DataParallel and torch.compile
_COUNTERS = ("global_step", "num_batches_tracked")
# What the parsers and decompressors raise on damaged input.
_DAMAGE: tuple[type[Exception], ...] = (
    *(ValueError, TypeError, LookupError, OverflowError, RuntimeError, EOFError, OSError),
    *(BadZipFile, zlib.error, lzma.LZMAError),
)
_DTYPES = {name: dtype for name, _, dtype in NUMBER_TYPES}


def read_weights(path: str | PathLike[str]) -> Tensors:
    """Returns float32 tensors by name: flat from a .wts file, shaped from the other formats.

    Training counters are left out. Non-finite values are kept. Nothing in the file is run.
    """
    return read_checkpoint(path).tensors


def read_checkpoint(path: str | PathLike[str]) -> Checkpoint:
    """Returns a file's tensors, as `read_weights` does, and its record of their training."""
    path = Path(path)
    try:
        file = path.open("rb")
    except OSError as error:
        raise WeightsError(f"Cannot read the weights {path}: {error.strerror}.") from None
    try:
        with file:
            check_limit(path.stat().st_size, MAX_BYTES, "bytes")
            stored = _read(file)
            return Checkpoint(_plain_names(stored.tensors), stored.meta)
    except (WeightsError, LimitError) as error:
        raise type(error)(f"{path}: {error}") from None
    except MemoryError:
        raise LimitError(f"{path} needs more memory than is free. Free some and retry.") from None
    except _DAMAGE as error:
        raise WeightsError(
            f"{path} is cut short or damaged: {error}. Copy or export it again."
        ) from error


def _read(file: BufferedReader) -> Checkpoint:
    head = file.peek()
    if head.startswith(b"PK\x03\x04"):
        with ZipFile(file) as archive:
            return _read_zip(archive)
    if head.startswith(b"\x80") and LEGACY_MAGIC in head[:32]:
        return read_legacy_checkpoint(file.read())
    if head[4:9] == b"\0\0\0\0{":
        return Checkpoint(read_safetensors(file.read()))
    for magic, decompress in _DECOMPRESSORS.items():
        if head.startswith(magic):
            with decompress(file) as unpacked:
                return _read_text(unpacked)
    return _read_text(file)


def _read_zip(archive: ZipFile) -> Checkpoint:
    check_limit(sum(item.file_size for item in archive.infolist()), MAX_BYTES, "unpacked bytes")
    # zipfile unpacks the other methods with no bound on the output.
    if any(item.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for item in archive.infolist()):
        raise WeightsError("it is a zip whose compression is not deflate. Unpack it first.")
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    match [name for name in names if name.endswith(("/data.pkl", ".wts"))]:
        case [name] if name.endswith(".wts"):
            with archive.open(name) as unpacked:
                return _read_text(unpacked)
        case [name]:
            return read_zip_checkpoint(archive, name.removesuffix("data.pkl"))
    raise WeightsError(
        f"it is a zip of {names[:5]!r:.300}, not one checkpoint or .wts file. Unpack it first."
    )


def _read_text(file: Any) -> Checkpoint:
    head = file.peek(512)
    if not _WTS_START.match(head):
        found = f"it starts with {head[:48]!r}" if head else "it is empty"
        raise WeightsError(
            f"{found}. Expected a .wts file (UTF-8 text whose first line is the tensor count, "
            "plain or compressed), or an uncompressed PyTorch checkpoint or safetensors file. "
            "If you downloaded it, check that the weights themselves arrived."
        )
    return Checkpoint(read_wts(file))


def _plain_names(stored: Tensors) -> Tensors:
    tensors: Tensors = {}
    for stored_name, tensor in stored.items():
        name = _WRAPPERS.sub("", stored_name)
        if name in tensors:
            raise WeightsError(
                f"it has {name!r:.200} both with and without a `module.` prefix. Keep one of them."
            )
        if name.rpartition(".")[2] not in _COUNTERS:
            tensors[name] = tensor
    return tensors


def read_safetensors(contents: bytes) -> Tensors:
    try:
        entries = dict(deserialize(contents))
    except SafetensorError as error:
        raise ValueError(error) from None
    check_sizes([prod(entry["shape"]) for entry in entries.values()])
    tensors = {}
    for name, entry in sorted(entries.items()):
        if entry["dtype"] not in _DTYPES:
            raise WeightsError(f"{name!r:.200} is {entry['dtype']}. Save the weights as float32.")
        stored = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
        tensors[name] = to_float32(stored.reshape(entry["shape"]))
    return tensors


@dataclass(frozen=True)
class Conversion:
    tensors: int
    values: int
    layout: SparseLayout | None

    def __str__(self) -> str:
        layout = f", sparse layout {self.layout}" if self.layout else ""
        return f"{self.tensors:,} tensors, {self.values:,} values{layout}"


def is_wts_name(path: Path) -> bool:
    return path.name.lower().endswith((".wts", ".wts.gz"))


def convert(source: str | PathLike[str], out: str | PathLike[str]) -> Conversion:
    """Writes `source` as .wts, with a record of the sparse layout that its shapes show."""
    out = Path(out)
    if not is_wts_name(out):
        # Above all, so that swapped arguments cannot overwrite a checkpoint.
        raise ConfigError(f"Cannot write {out}: the output's name must end in .wts or .wts.gz.")
    with output_file(out, overwrite=True, inputs=[Path(source)]) as draft:
        tensors = read_weights(source)
        layout = detect_sparse_layout(tensors)
        tensors.pop(LAYOUT_KEY, None)
        write_wts(draft, tensors | layout_record(layout))
    return Conversion(len(tensors), sum(tensor.size for tensor in tensors.values()), layout)
