"""What the anchor and centre decoders share."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Layer, Spec
from pointdet.graph.layer import Extent, expect_inputs
from pointdet.graph.network import Network
from pointdet.layers.shapes import Concat
from pointdet.plugins.candidates import GatherCells, SelectCandidates

BLOCK = 128


def _six_or_none(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if len(bounds) not in (0, 6):
        raise ValueError(f"it has {len(bounds)} numbers; expected min x, y, z and max x, y, z")
    return bounds


CenterRange = Annotated[tuple[float, ...], AfterValidator(_six_or_none)]


def in_range(centers: NDArray, bounds: tuple[float, ...]) -> NDArray[np.bool_]:
    if not bounds:
        return np.ones(len(centers), bool)
    low, high = np.array(bounds, np.float32).reshape(2, 3)
    return np.asarray(((centers >= low) & (centers <= high)).all(1))


def finite_rows(columns: Sequence[NDArray]) -> NDArray[np.float32]:
    rows = np.column_stack(columns).astype(np.float32)
    if not np.isfinite(rows).all():
        raise PrecisionError("a box is not finite. Check the scale of the input.")
    return rows


def add_candidates(
    network: Network,
    name: str,
    select: SelectCandidates,
    logits: Sequence[str],
    regressions: Sequence[str],
) -> list[str]:
    """Adds the nodes that pick candidates and read `regressions` there: a decoder's inputs."""
    picked = network.add(f"{name}.candidates", select, [logits[0], "score_threshold", *logits[1:]])
    (joined,) = network.add(f"{name}.regression", Concat(), regressions)
    if network.graph.specs[joined].shape[1:] != network.graph.specs[logits[0]].shape[1:]:
        raise ConfigError("its score and regression maps have different sizes.")
    rows = network.add(f"{name}.rows", GatherCells(), [joined, picked[0], picked[3]])
    return [*rows, *picked]


class Decode(Layer):
    """Cell (row, column) lies at `origin + (column, row) * pitch`."""

    map_width: Extent
    origin: tuple[float, float]
    pitch: tuple[float, float]

    def check_inputs(self, inputs: Sequence[Spec], columns: int) -> None:
        expect_inputs(inputs, "regression", "cells", "channels", "scores", "count")
        if inputs[0].sizes[1:] != (columns,):
            raise ConfigError(
                f"the regression has the shape {inputs[0]}; expected {columns} channels."
            )

    def places(self, cells: NDArray) -> NDArray[np.float64]:
        return np.stack(np.divmod(cells, self.map_width)[::-1], 1) * self.pitch + self.origin

    @property
    def geometry(self) -> dict[str, Any]:
        return {"WIDTH": self.map_width, "ORIGIN": self.origin, "PITCH": self.pitch, "BLOCK": BLOCK}
