"""Converts any weights file to .wts."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from pointdet.errors import ConfigError
from pointdet.host.outputs import output_file
from pointdet.weights.reader import read_weights
from pointdet.weights.sparse_layout import (
    LAYOUT_KEY,
    SparseLayout,
    detect_sparse_layout,
    layout_record,
)
from pointdet.weights.wts import write_wts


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
