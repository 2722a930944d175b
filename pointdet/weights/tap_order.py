"""Tells the sparse layout of flat, trained kernels from their values.

Neighbouring taps of a trained kernel are alike: they correlate at 0.3 to 0.5 in the true order, and
under 0.15 when taps and output channels are confused. Untrained kernels show nothing.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from pointdet.errors import WeightsError
from pointdet.weights.sparse_layout import LAYOUT_CODES, LAYOUT_KEY, SparseLayout, to_taps
from pointdet.weights.tensors import Tensor

_TRAINED = 0.2  # the least correlation of neighbouring taps that counts as evidence
_FEWEST_VALUES = 2000  # in a kernel; the correlation of this many random ones is within 0.07
_CLEARLY = 1.2  # times as much correlation among input channels; the true order has 1.4 to 2.2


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
    """Raises an error if the kernels' values clearly contradict the `stated` layout."""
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
