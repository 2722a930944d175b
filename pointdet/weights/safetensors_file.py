"""The safetensors format."""

from math import prod

import numpy as np
from safetensors import SafetensorError, deserialize

from pointdet.errors import WeightsError
from pointdet.weights.tensors import NUMBER_TYPES, Tensors, check_sizes, to_float32

_DTYPES = {name: dtype for name, _, dtype in NUMBER_TYPES}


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
