"""Reads both of torch.save's formats without PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from io import BytesIO
from math import prod
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from pointdet.errors import WeightsError
from pointdet.weights.inert_pickle import Call, read_pickle
from pointdet.weights.tensors import (
    MAX_BYTES,
    MAX_TENSORS,
    NUMBER_TYPES,
    Tensors,
    check_limit,
    check_sizes,
    to_float32,
)

MAX_PICKLE_BYTES = 256 << 20
STATE_KEYS = ("model_state", "state_dict", "model_state_dict", "model")
LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")

_DTYPES = {f"{name}Storage": np.dtype(dtype) for _, name, dtype in NUMBER_TYPES}
_COMPLEX_BYTES = {"ComplexFloatStorage": 8, "ComplexDoubleStorage": 16}  # only ever skipped


@dataclass(frozen=True)
class _Storage:
    key: str
    kind: str

    @classmethod
    def from_id(cls, persistent_id: Any) -> "_Storage | None":
        match persistent_id:
            case ("storage", str(kind), str(key), _, _, *view) if view in ([], [None]):
                return cls(key, kind.rpartition(".")[2])
        return None

    @property
    def dtype(self) -> np.dtype:
        if self.kind not in _DTYPES:
            raise WeightsError(
                f"it keeps a tensor in a {self.kind!r:.80}. Save the weights as float32."
            )
        return _DTYPES[self.kind]


@dataclass(frozen=True)
class _View:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, data: bytes) -> np.ndarray:
        values = np.frombuffer(data, self.storage.dtype)
        if 0 in self.shape:
            return np.empty(self.shape, values.dtype)
        reach = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        if self.offset + reach >= len(values):
            raise ValueError("a tensor reaches past the end of its data")
        strides = [step * values.itemsize for step in self.strides]
        return np.ndarray(self.shape, values.dtype, data, self.offset * values.itemsize, strides)


@dataclass(frozen=True)
class Checkpoint:
    tensors: Tensors
    meta: dict[str, Any] = field(default_factory=dict)  # OpenMMLab's record of the training run


def read_zip_checkpoint(archive: ZipFile, folder: str) -> Checkpoint:
    """Reads the format of PyTorch 1.6 and later: a pickle, and a zip member for each storage."""

    def member(name: str, limit: int = MAX_BYTES) -> bytes:
        item = archive.getinfo(folder + name)
        check_limit(item.file_size, limit, f"bytes in {name!r:.80}")
        with archive.open(item) as file:
            return file.read(item.file_size)

    if f"{folder}byteorder" in archive.namelist() and member("byteorder", 16) != b"little":
        raise WeightsError("it is big-endian. Load and save it on a little-endian machine.")
    root = read_pickle(BytesIO(member("data.pkl", MAX_PICKLE_BYTES)), _Storage.from_id)
    return _checkpoint(root, cache(lambda key: member(f"data/{key}")))


def read_legacy_checkpoint(contents: bytes) -> Checkpoint:
    """Reads the format before PyTorch 1.6: five pickles, then each storage's length and bytes."""
    storages: dict[str, _Storage] = {}

    def note(persistent_id: Any) -> _Storage | None:
        storage = _Storage.from_id(persistent_id)
        return storage and storages.setdefault(storage.key, storage)

    file = BytesIO(contents)
    *_, root, keys = (read_pickle(file, note) for _ in range(5))
    data = {}
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("its list of storages is malformed")
        length = int.from_bytes(_exactly(file, 8), "little")
        width = _COMPLEX_BYTES.get(storages[key].kind) or storages[key].dtype.itemsize
        data[key] = _exactly(file, length * width)
    return _checkpoint(root, data.__getitem__)


def _exactly(file: IO[bytes], size: int) -> bytes:
    data = file.read(min(size, MAX_BYTES))
    if len(data) < size:
        raise EOFError("it ends in the middle of a tensor")
    return data


def _checkpoint(root: Any, data: Callable[[str], bytes]) -> Checkpoint:
    state = _state_dict(root)
    check_limit(len(state), MAX_TENSORS, "tensors")
    views = {name: _view(name, value) for name, value in state.items() if _is_tensor(value)}
    check_sizes([prod(view.shape) for view in views.values()])
    tensors = {name: to_float32(view.of(data(view.storage.key))) for name, view in views.items()}
    return Checkpoint(tensors, _items(_items(root).get("meta")))


def _state_dict(root: Any) -> dict[str, Any]:
    top = _items(root)
    first = [_items(top[key]) for key in STATE_KEYS if key in top]
    second = [_items(outer[key]) for outer in first for key in STATE_KEYS if key in outer]
    for state in (*second, *first, top):
        if any(map(_is_tensor, state.values())):
            return state
    found = f"it has the keys {list(top)[:10]!r:.300}" if top else "it is not a dictionary"
    raise WeightsError(
        f"{found}. Expected tensors at the top or under one of {', '.join(STATE_KEYS)}. "
        "Save the weights with torch.save(model.state_dict(), path)."
    )


def _items(value: Any) -> dict[str, Any]:
    match value:
        case Call(function="collections.OrderedDict", arguments=[list(pairs)]):  # from Python 2
            return {key: item for key, item in pairs if isinstance(key, str)}
    return value if isinstance(value, dict) else {}


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Call) and value.function.startswith(
        ("torch._utils._rebuild_", "torch._tensor._rebuild_")
    )


def _view(name: str, tensor: Call) -> _View:
    match tensor.function.rpartition("._rebuild_")[2], tensor.arguments:
        case (("parameter" | "parameter_with_state"), [Call() as inner, *_]):
            return _view(name, inner)
        case (("from_type" | "from_type_v2"), [function, _, arguments, _]):  # a Tensor subclass
            return _view(name, Call(function, arguments))
        case (("tensor" | "tensor_v2"), [_Storage() as storage, offset, shape, strides, *_]):
            if len(shape) > 16 or len(strides) != len(shape):
                raise ValueError(f"the tensor {name!r:.200} has a malformed shape")
            if not all(type(n) is int and 0 <= n < 1 << 48 for n in (offset, *shape, *strides)):
                raise ValueError(f"the tensor {name!r:.200} has a size out of range")
            return _View(storage, offset, tuple(shape), tuple(strides))
    raise WeightsError(
        f"{name!r:.200} is not a plain dense tensor (it is made by {tensor.function!r:.80}). "
        "Save the weights as dense float32."
    )
