"""Points that are already on the GPU, as PyTorch, CuPy and PyCUDA hold them."""

import sys
from dataclasses import dataclass
from typing import Any

from pointdet.errors import InputError

_LEGACY_STREAM = 1


@dataclass(frozen=True)
class DeviceArray:
    address: int
    shape: tuple[int, ...]
    row_stride: int  # bytes
    stream: int  # the one that writes the array
    owner: Any

    def __len__(self) -> int:
        return self.shape[0]


def as_device_array(array: Any, stream: Any = None) -> DeviceArray | None:
    """Describes an array on a GPU, or returns None for any other. `stream` overrides its own."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor) and array.is_cuda:
        # PyTorch's interface names no stream, and refuses tensors that need gradients.
        stream = torch.cuda.current_stream(array.device) if stream is None else stream
        array = array.detach()
    if (interface := getattr(array, "__cuda_array_interface__", None)) is None:
        return None
    shape = tuple(interface["shape"])
    packed = 4 * (shape[-1] if shape else 1)
    strides = interface.get("strides") or (packed, 4)
    if interface["typestr"] != "<f4" or strides[-1] != 4 or (strides[0] < packed and shape[0] > 1):
        raise InputError(
            f"The GPU array has type {interface['typestr']} and strides {tuple(strides)}; expected "
            "float32 with each point's values side by side. Convert it, or make it contiguous."
        )
    handle = _handle(interface.get("stream") if stream is None else stream) or _LEGACY_STREAM
    return DeviceArray(interface["data"][0], shape, max(strides[0], packed), handle, array)


def _handle(stream: Any) -> int:
    """Returns the raw handle of a PyTorch, CuPy or PyCUDA stream, or the handle that is given."""
    for attribute in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    return int(stream or 0)
