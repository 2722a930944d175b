"""The orders in which spconv's versions store a kernel, and how to tell which a file has."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Literal, NamedTuple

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
_TRAINED = 0.2  # the least correlation of neighbouring taps that counts as evidence
_FEWEST_VALUES = 2000  # in a kernel; the correlation of this many random ones is within 0.07
_CLEARLY = 1.2  # times as much correlation among input channels; the true order has 1.4 to 2.2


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


class FlatKernel(NamedTuple):
    values: Tensor
    size: Sequence[int]
    c_in: int
    c_out: int

    def read_as(self, layout: SparseLayout) -> Tensor:
        return to_taps(self.values, layout, self.size, self.c_in, self.c_out)


class ContradictedLayoutError(WeightsError):
    """The kernels' values contradict the stated layout. `evident` is theirs, if they show one."""

    def __init__(self, message: str, evident: SparseLayout | None = None) -> None:
        super().__init__(message)
        self.evident = evident


def check_tap_order(kernels: Sequence[FlatKernel], stated: SparseLayout) -> None:
    """Raises an error if flat kernels' values clearly contradict the `stated` layout.

    Neighbouring taps of a trained kernel are alike: they correlate at 0.3 to 0.5 in the true order,
    and under 0.15 when taps and output channels are confused. Untrained kernels show nothing.
    """
    kernels = [kernel for kernel in kernels if prod(kernel.size) > 1]
    fitting = _fitting_layouts(kernels)
    if stated in fitting:
        return
    message = (
        f"The sparse kernels' values are in the order of {' or '.join(fitting)}, not {stated}."
    )
    raise ContradictedLayoutError(
        f"{message} Use the original checkpoint, or state the right `sparse_layout`. To overrule "
        f"the values, add a tensor named {LAYOUT_KEY} whose one value is from {LAYOUT_CODES}.",
        fitting[0] if len(fitting) == 1 else None,
    )


def _fitting_layouts(kernels: Sequence[FlatKernel]) -> list[SparseLayout]:
    if not (large := [kernel for kernel in kernels if kernel.values.size >= _FEWEST_VALUES]):
        return list(LAYOUT_CODES)
    taps_first, outputs_first = (
        float(np.mean([_neighbour_correlation(kernel, layout) for kernel in large]))
        for layout in ("spconv1", "spconv2")
    )
    if outputs_first > max(_TRAINED, 2 * taps_first):
        return ["spconv2"]
    if not taps_first > max(_TRAINED, 2 * outputs_first):
        return list(LAYOUT_CODES)
    # The two layouts with taps first differ only in the order of the channels. Inputs of a trained
    # layer correlate, and where it changes width, the wrong order shuffles that away.
    ratios = [
        _input_correlation(kernel, "spconv1") / _input_correlation(kernel, "spconv2.1-native")
        for kernel in kernels
        if kernel.c_in < kernel.c_out and kernel.values.any()
    ]
    if ratios and min(ratios) > 1 and np.median(ratios) > _CLEARLY:
        return ["spconv1"]
    if ratios and max(ratios) < 1 and np.median(ratios) < 1 / _CLEARLY:
        return ["spconv2.1-native"]
    return ["spconv1", "spconv2.1-native"]


def _neighbour_correlation(kernel: FlatKernel, layout: SparseLayout) -> float:
    values = kernel.read_as(layout).reshape(*kernel.size, -1)
    values = values - values.mean()
    along = [np.moveaxis(values, axis, 0) for axis, size in enumerate(kernel.size) if size > 1]
    products = np.mean([np.mean(taps[1:] * taps[:-1]) for taps in along])
    return float(products / variance) if (variance := np.mean(values * values)) else 0


def _input_correlation(kernel: FlatKernel, layout: SparseLayout) -> float:
    """Returns the sum of the squared covariances of a kernel's input channels."""
    inputs = kernel.read_as(layout).transpose(1, 0, 2).reshape(kernel.c_in, -1).astype(np.float64)
    return float(np.square(inputs @ inputs.T).sum())
