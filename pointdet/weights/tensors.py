"""What the weights formats have in common: the result's type, number types and limits."""

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import LimitError

Tensor = NDArray[np.float32]
Tensors = dict[str, Tensor]

MAX_BYTES = 2 << 30
MAX_TENSORS = 50_000
MAX_VALUES = 200_000_000
MAX_TENSOR_VALUES = 20_000_000

# safetensors' name, PyTorch's name, and how NumPy reads the bytes. NumPy has no bfloat16.
NUMBER_TYPES = (
    ("F64", "Double", "<f8"),
    ("F32", "Float", "<f4"),
    ("F16", "Half", "<f2"),
    ("BF16", "BFloat16", "<u2"),
    ("I64", "Long", "<i8"),
    ("I32", "Int", "<i4"),
    ("I16", "Short", "<i2"),
    ("I8", "Char", "i1"),
    ("U8", "Byte", "u1"),
    ("BOOL", "Bool", "?"),
)


def to_float32(stored: np.ndarray) -> Tensor:
    """Returns a contiguous float32 copy of an array whose type is one of `NUMBER_TYPES`."""
    if stored.dtype == "<u2":
        bits = stored.astype(np.uint32, order="C")
        bits <<= 16
        return bits.view(np.float32)
    with np.errstate(all="ignore"):  # Non-finite values are reported against the model.
        return stored.astype(np.float32, order="C")


def check_limit(found: int, limit: int, what: str) -> None:
    if found > limit:
        raise LimitError(
            f"{found:,} {what} is past the limit of {limit:,}. If the file is sound, save only "
            "the detector's own tensors."
        )


def check_sizes(sizes: list[int]) -> None:
    """Refuses tensors whose numbers of values pass the limits, before memory is spent on them."""
    check_limit(len(sizes), MAX_TENSORS, "tensors")
    check_limit(max(sizes, default=0), MAX_TENSOR_VALUES, "values in one tensor")
    check_limit(sum(sizes), MAX_VALUES, "values")
