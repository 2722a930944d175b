"""Tables with a row for each point, in Feather (as Argoverse 2 has them) or Parquet files."""

import numpy as np

from pointdet.errors import require
from pointdet.frames import Frame
from pointdet.recordings.formats import suffix
from pointdet.recordings.limits import check_points
from pointdet.recordings.records import Bytes, frame_from_columns


def decode(data: Bytes, path: str, layout: str | None) -> Frame:
    return frame_from_columns(numeric_columns(data, path))


def numeric_columns(data: Bytes, path: str) -> dict[str, np.ndarray]:
    datasets = require("pyarrow.dataset", "parquet", "Reading Feather and Parquet files")
    import pyarrow

    kind = datasets.ParquetFileFormat if suffix(path) == ".parquet" else datasets.IpcFileFormat
    with pyarrow.BufferReader(data) as file:
        content = kind().make_fragment(file)
        names = [
            field.name
            for field in content.physical_schema
            if pyarrow.types.is_integer(field.type) or pyarrow.types.is_floating(field.type)
        ]
        check_points(content.count_rows(), len(names))
        table = content.to_table(columns=names, use_threads=False)
    return {name: table[name].to_numpy() for name in names}
