"""The engine file: a magic word, a format version, a SHA-256 of the rest, then safetensors."""

import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import field_serializer, model_validator
from safetensors import SafetensorError

from pointdet.errors import EngineError
from pointdet.graph.tensors import Precision, Spec
from pointdet.host.files import atomic_path, check_file_size
from pointdet.settings import Settings
from pointdet.specs import ModelInfo

FORMAT = 3  # Each format only added keys and arrays, so earlier ones are read as they are.
MAGIC = b"POINTDET"
MAX_BYTES = 4 << 30
_PREAMBLE = struct.Struct("<8sI32s")
_REBUILD = "Make a new one with `pointdet build`."


class Header(Settings):
    """What an engine file says about itself, whatever its backend."""

    backend: Literal["cuda", "tensorrt", "cpu"]
    precision: Precision
    info: ModelInfo
    thresholds: dict[str, float]
    outputs: dict[str, Spec]
    config: dict[str, Any]  # the resolved model
    built_by: str  # pointdet's version
    earlier_fingerprints: tuple[str, ...] = ()  # by older schemes, so that older runs resume

    @field_serializer("outputs")
    def _shapes_and_types(self, outputs: dict[str, Spec]) -> dict[str, Any]:
        """Stores the outputs' shapes and types. Their kinds and names serve only for building."""
        return {name: {"shape": spec.shape, "dtype": spec.dtype} for name, spec in outputs.items()}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        info = self.info
        if tuple(self.thresholds) != info.classes:
            raise ValueError(f"the thresholds are not those of the classes {info.classes}")
        if info.point_features[:3] != ("x", "y", "z") or len(info.point_cloud_range) not in (0, 6):
            raise ValueError("the point features or the range are not a model's")
        return self


@dataclass(frozen=True, eq=False)
class Engine:
    header: Header
    arrays: dict[str, NDArray]  # the backend's weights, code and plan

    def with_info(self, info: ModelInfo) -> "Engine":
        return Engine(self.header.model_copy(update={"info": info}), self.arrays)

    def save(self, path: Path) -> None:
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        header = as_array(self.header.model_dump_json().encode())
        body = safetensors.numpy.save(arrays | {"/header": header})
        with atomic_path(path) as temporary:
            temporary.write_bytes(
                _PREAMBLE.pack(MAGIC, FORMAT, hashlib.sha256(body).digest()) + body
            )


def as_array(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)


def load_engine(path: Path) -> Engine:
    body = _checked_body(path)
    try:
        arrays = safetensors.numpy.load(body)
        return Engine(Header.model_validate_json(arrays.pop("/header").tobytes()), arrays)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise EngineError(f"{path} has contents that no engine has. {_REBUILD}") from error


def _checked_body(path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            preamble = file.read(_PREAMBLE.size)
            if not MAGIC.startswith(preamble[: len(MAGIC)]):
                raise EngineError(
                    f"{path} is not a pointdet engine: it starts with {preamble[:8]!r}, not "
                    f"{MAGIC!r}. {_REBUILD}"
                )
            check_file_size(path, MAX_BYTES, "an engine")
            body = file.read()
    except OSError as error:
        raise EngineError(f"Cannot read the engine {path}: {error.strerror}.") from None
    _, version, digest = _PREAMBLE.unpack(preamble.ljust(_PREAMBLE.size, b"\0"))
    if body and not 1 <= version <= FORMAT:
        raise EngineError(
            f"{path} has engine format {version}; this pointdet reads 1 to {FORMAT}. "
            f"Upgrade pointdet, or make a new engine with `pointdet build`."
        )
    if hashlib.sha256(body).digest() != digest:
        raise EngineError(
            f"{path} is truncated or altered: its checksum does not match. Copy it again, or make "
            "a new one with `pointdet build`."
        )
    return body
