"""Shifted windows over sparse features."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Gpu, Index, Layer, Spec, Weights, ceil_div
from pointdet.graph.layer import Extent3, Margin3, expect_inputs, expect_spec
from pointdet.graph.wiring import expect_sites

MAX_WINDOW_CELLS = 1 << 16
BLOCK = 256


class Windowed(Layer):
    """The base of layers on shifted windows. Cell c lies in the window `(c + shift) // window`."""

    window: Extent3
    shift: Margin3 = (0, 0, 0)

    def check_coords(self, coords: Spec) -> None:
        expect_spec(coords, Spec((coords.rows or 0, 4), "int32"), "the coords")
        expect_sites(coords, coords=coords)
        if prod(self.window) > MAX_WINDOW_CELLS:
            raise ConfigError(
                f"the window is {self.window}; it may have {MAX_WINDOW_CELLS:,} cells."
            )

    def locate(self, coords: NDArray) -> tuple[NDArray, NDArray]:
        """Returns each site's window and its place in that, both (3, rows) in z, y, x."""
        windows, places = np.divmod(coords[:, 1:] + self.shift, self.window)
        return windows.T, places.T

    def for_each_row(self, gpu: Gpu, kernel: Any, coords: Buffer, **named: Any) -> None:
        gpu.launch(
            kernel,
            ceil_div(coords.shape[0], BLOCK),
            coords=coords,
            count=coords.count,
            capacity=coords.shape[0],
            WINDOW=self.window,
            SHIFT=self.shift,
            BLOCK=BLOCK,
            **named,
        )


class WindowPlaces(Windowed):
    """Finds each site's cell within its window. The input is the coords."""

    type: ClassVar[str] = "window_places"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "coords")
        self.check_coords(inputs[0])
        return {"places": Spec(inputs[0].shape[:1], "int32", Index(self.window))}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        places = np.ravel_multi_index(tuple(self.locate(inputs[0])[1]), self.window)
        return [np.asarray(places, np.int32)]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.window_sets import kernels

        self.for_each_row(gpu, kernels.window_places, inputs[0], places=outputs[0])
