"""Hands weights to layers, and gathers everything that does not fit into one report."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from math import prod

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError, LimitError, WeightsError
from pointdet.weights.names import StoredNames
from pointdet.weights.sparse_layout import (
    LAYOUT_KEY,
    FlatKernel,
    SparseLayout,
    check_tap_order,
    detect_sparse_layout,
    to_taps,
)

MAX_PARAMETERS = 1 << 29
_MOST_LISTED = 10  # problems, and as many unused tensors
_LAYER_KEYS = ("weight", "bias", "running_mean", "running_var")


class WeightStore:
    """The tensors of a weights file. If they are None it gives zeros, which serve for shapes."""

    def __init__(self, tensors: Mapping[str, NDArray] | None, layout: SparseLayout | None) -> None:
        self.tensors = tensors
        self.layout = detect_sparse_layout(tensors or {}) or layout
        self.wanted: dict[str, tuple[int, ...]] = {}
        self.found: dict[str, str] = {}  # the file's name for each wanted tensor that it has
        self._names = StoredNames(tensors or {})
        self._flat_kernels: list[FlatKernel] = []
        self._problems: list[str] = []
        self._parameters = 0

    def take(self, prefix: str, key: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        name = f"{prefix}.{key}"
        array = self._find(name, shape)
        if array is not None and array.ndim > 1 and _squeezed(array.shape) != _squeezed(shape):
            self._problems.append(f"wrong shape: {name} is {array.shape}, expected {shape}")
            array = None
        return _zeros(shape) if array is None else array.reshape(shape)

    def take_sparse(
        self, prefix: str, kernel: Sequence[int], c_in: int, c_out: int, strided: bool
    ) -> NDArray[np.float32]:
        """Returns a sparse kernel as (taps, c_in, c_out), whichever way the file stores it."""
        if self.layout is None:
            raise ConfigError(
                "the model does not say how its sparse kernels are stored. Add `sparse_layout: "
                "spconv2` (spconv 2.2 and later) or `sparse_layout: spconv1` at the top level."
            )
        name, shape = f"{prefix}.weight", (prod(kernel), c_in, c_out)
        if (array := self._find(name, shape)) is not None:
            if array.ndim == 1:
                self._flat_kernels.append(FlatKernel(array, kernel, c_in, c_out))
            try:
                return to_taps(array, self.layout, kernel, c_in, c_out, strided=strided)
            except WeightsError as error:
                self._problems.append(f"wrong shape: {name}. {error}")
        return _zeros(shape)

    def _find(self, name: str, shape: tuple[int, ...]) -> NDArray | None:
        self.wanted[name] = shape
        self._parameters += prod(shape)
        if self._parameters > MAX_PARAMETERS:
            raise LimitError(f"it brings the model past {MAX_PARAMETERS:,} parameters.")
        if self.tensors is None:
            return None
        if (stored := self._names.find(name)) is None:
            self._problems.append(f"missing: {name}")
            return None
        self.found[name], array = stored, self.tensors[stored]
        if array.size != prod(shape):
            self._problems.append(
                f"wrong size: {name} has {array.size:,} values, expected {prod(shape):,} {shape}"
            )
        elif bad := np.count_nonzero(~np.isfinite(array)):
            self._problems.append(f"not finite: {name} has {bad:,} NaN or infinite values")
        elif name.endswith(".running_var") and array.min() < 0:
            self._problems.append(f"negative variance: {name}")
        else:
            return array
        return None

    def check(self, model: str, ignored: Sequence[str]) -> None:
        """Raises for all problems so far, and for unused weights, which mean a forgotten layer."""
        used, skipped = set(self.found.values()), tuple(ignored)
        unused = [
            name
            for name in self.tensors or ()
            if name not in used
            and name.rpartition(".")[2] in _LAYER_KEYS
            and not (name.startswith(skipped) or self._names.unwrapped(name).startswith(skipped))
        ]
        if not self._problems and not unused:
            if self.layout and LAYOUT_KEY not in (self.tensors or ()):
                check_tap_order(self._flat_kernels, self.layout)
            return
        lines = _first(list(dict.fromkeys(self._problems)))
        lines += _first([f"unused: {name}" for name in unused])
        advice = "Check that the classes, widths and weight prefixes are those it was trained with."
        missing = [name for name in self.wanted if name not in self.found]
        if missing and unused:
            advice += " If they are another network's, name that one with --model."
        if missing and (close := get_close_matches(missing[0], unused, n=1, cutoff=0.75)):
            advice += f" Is {missing[0]} called {close[0]} there?"
        if unused:
            advice += " List the prefixes of training-only layers under `ignore_weights`."
        raise WeightsError(
            "\n  ".join([f"The weights do not fit {model}:", *lines]) + f"\n{advice}"
        )


def _first(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LISTED
    return [*lines[:_MOST_LISTED], f"and {rest:,} more"] if rest > 1 else lines


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _zeros(shape: tuple[int, ...]) -> NDArray[np.float32]:
    return np.broadcast_to(np.float32(0), shape)
