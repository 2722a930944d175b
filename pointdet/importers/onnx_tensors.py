"""ONNX tensors as arrays. External data is read only from within the model's folder."""

from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from pointdet.errors import ConfigError
from pointdet.importers.ops import Builder

_TYPES = "FLOAT DOUBLE FLOAT16 BFLOAT16 INT64 INT32 INT16 INT8 UINT8 BOOL"


def read_tensor(tensor: TensorProto, folder: Path, graph: Builder, files: set[Path]) -> NDArray:
    """Adds any file that it reads to `files`."""
    if (kind := TensorProto.DataType.Name(tensor.data_type)) not in _TYPES.split():
        raise ConfigError(f"it holds {kind} values; supported: {_TYPES}.")
    if min(tensor.dims, default=0) < 0 or len(tensor.dims) > 32:
        raise ConfigError(f"its shape is {list(tensor.dims)[:8]}.")
    graph.spend(size := prod(tensor.dims))
    if tensor.data_location == TensorProto.EXTERNAL:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        files.add(path := _inside(folder, entries["location"]))
        length = size * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        if not 0 <= (offset := int(entries.get("offset", 0))) <= path.stat().st_size - length:
            raise ConfigError(f"{path.name} is cut short. Copy or export it again.")
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(length)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    array = numpy_helper.to_array(tensor)
    return array.astype(np.float32) if kind == "BFLOAT16" else array


def _inside(folder: Path, location: str) -> Path:
    try:
        path = (folder / location).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise ConfigError(
                f"its data is at {location!r:.200}, outside the model's folder, and is not read. "
                "Export the model again with its data beside it."
            )
        if path.is_file():
            return path
    except (OSError, RuntimeError):  # too long a name, or a loop of links
        pass
    raise ConfigError(f"its data file {location!r:.200} is missing. Copy it next to the model.")
