"""The orders in which spconv's versions store a sparse convolution's kernel."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Literal

import numpy as np

from pointdet.errors import WeightsError
from pointdet.weights.tensors import Tensor

# spconv1: [kz, ky, kx, in, out]. spconv2: [out, kz, ky, kx, in].
# spconv2.1-native: [kz, ky, kx, out, in].
SparseLayout = Literal["spconv1", "spconv2", "spconv2.1-native"]

# A .wts file has no shapes, so `convert` records the layout as a tensor of one value.
LAYOUT_KEY = "pointdet.sparse_layout"
LAYOUT_CODES: dict[SparseLayout, float] = {"spconv1": 1, "spconv2": 2, "spconv2.1-native": 3}

_KERNEL_SIZES = {1, 2, 3, 5, 7}


def detect_sparse_layout(tensors: Mapping[str, Tensor]) -> SparseLayout | None:
    """Returns the layout that the file records or its kernels' shapes show, or else None."""
    if LAYOUT_KEY in tensors:
        return _recorded(tensors[LAYOUT_KEY].ravel().tolist())
    kernels = {name: t.shape for name, t in tensors.items() if t.ndim == 5 and _is_sparse(t.shape)}
    if not kernels:
        # Kernels of a 2D network are harder to tell from dense ones, so doubt is no error here.
        planar = {name: t.shape for name, t in tensors.items() if _is_sparse_2d(t.shape)}
        layouts = _layouts_of(planar, tensors) if planar else []
        return layouts[0] if len(layouts) == 1 else None
    if len(layouts := _layouts_of(kernels, tensors)) != 1:
        raise WeightsError(
            f"The sparse kernels' shapes {sorted(set(kernels.values()))[:8]} do not point to one "
            f"layout. Add a tensor named {LAYOUT_KEY} whose one value gives it: {LAYOUT_CODES}."
        )
    return layouts[0]


def layout_record(layout: SparseLayout | None) -> dict[str, Tensor]:
    """Returns the extra tensor that records the sparse layout among flat tensors."""
    return {LAYOUT_KEY: np.array([LAYOUT_CODES[layout]], np.float32)} if layout else {}


def _layouts_of(
    kernels: Mapping[str, tuple[int, ...]], tensors: Mapping[str, Tensor]
) -> list[SparseLayout]:
    layouts = [
        layout
        for layout in LAYOUT_CODES
        if all(_fits(layout, shape, _width(name, tensors)) for name, shape in kernels.items())
    ]
    if len(layouts) > 1:  # No bias or batch norm decides it, but backbones only widen.
        layouts = [
            layout
            for layout in layouts
            if all(c_in <= c_out for _, c_in, c_out in (_axes(layout, s) for s in kernels.values()))
        ]
    return layouts


def to_taps(
    array: Tensor,
    layout: SparseLayout,
    kernel: Sequence[int],
    c_in: int,
    c_out: int,
    *,
    strided: bool = False,
) -> Tensor:
    """Returns a flat or shaped kernel as [taps, c_in, c_out], with taps in (z, y, x) order.

    `strided` matters only to one-tap kernels. At stride 1 spconv multiplies by their memory as
    [c_in, c_out], whatever shape it declares.
    """
    taps = prod(kernel)
    as_stored = layout == "spconv1" or (taps == 1 and not strided)
    if array.size != taps * c_in * c_out or (
        array.ndim > 2 and taps > 1 and not _is_kernel(layout, array.shape, kernel, c_in, c_out)
    ):
        raise WeightsError(
            f"A tensor of shape {array.shape} is not a {tuple(kernel)} kernel from {c_in} to "
            f"{c_out} channels in the {layout} layout. Check that the weights are this model's."
        )
    if as_stored:
        return array.reshape(taps, c_in, c_out)
    if layout == "spconv2":
        return np.ascontiguousarray(array.reshape(c_out, taps, c_in).transpose(1, 2, 0))
    return np.ascontiguousarray(array.reshape(taps, c_out, c_in).transpose(0, 2, 1))


def _recorded(values: list[float]) -> SparseLayout:
    for layout, code in LAYOUT_CODES.items():
        if values == [code]:
            return layout
    raise WeightsError(
        f"{LAYOUT_KEY} is {values[:4]}; expected one of {LAYOUT_CODES}. Run convert again."
    )


def _axes(layout: SparseLayout, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int, int]:
    """Returns the kernel size and the input and output channels that `shape` means in `layout`."""
    if layout == "spconv2":
        return shape[1:-1], shape[-1], shape[0]
    if layout == "spconv1":
        return shape[:-2], shape[-2], shape[-1]
    return shape[:-2], shape[-1], shape[-2]


def _is_kernel(
    layout: SparseLayout, shape: tuple[int, ...], kernel: Sequence[int], c_in: int, c_out: int
) -> bool:
    """Whether `shape` is that kernel's, perhaps without its z axis or with all taps on one axis."""
    size, *channels = _axes(layout, shape)
    sizes = [tuple(kernel), (prod(kernel),), *([tuple(kernel[1:])] if kernel[0] == 1 else [])]
    return size in sizes and channels == [c_in, c_out]


def _fits(layout: SparseLayout, shape: tuple[int, ...], width: int | None = None) -> bool:
    kernel, _, c_out = _axes(layout, shape)
    return _KERNEL_SIZES.issuperset(kernel) and width in (None, c_out)


def _is_sparse(shape: tuple[int, ...]) -> bool:
    """Whether a 5D shape is a sparse kernel's. One-tap kernels, whose shapes mislead, are not."""
    kernels = [_axes(layout, shape)[0] for layout in LAYOUT_CODES if _fits(layout, shape)]
    return bool(kernels) and (1, 1, 1) not in kernels


def _is_sparse_2d(shape: tuple[int, ...]) -> bool:
    """Whether a shape is a 2D sparse kernel's, which ends in channels and not a kernel size."""
    if len(shape) != 4 or shape[-1] in _KERNEL_SIZES:
        return False
    return any(
        size > 1 and size in _KERNEL_SIZES and shape[at + 1] == size
        for at, size in enumerate(shape[:2])
    )


def _width(name: str, tensors: Mapping[str, Tensor]) -> int | None:
    """Returns a layer's output channels, as its bias or the batch norm after it shows them."""
    names = [name.removesuffix("weight") + "bias"]
    if numbered := re.fullmatch(r"(.*\.|)(\d{1,4})\.weight", name):
        names.append(f"{numbered[1]}{int(numbered[2]) + 1}.running_mean")
    return next((tensors[other].size for other in names if other in tensors), None)
