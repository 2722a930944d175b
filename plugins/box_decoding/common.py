"""What the anchor and centre decoders share."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, NonNegativeFloat

from pointdet.errors import ConfigError, PrecisionError, suggestion
from pointdet.graph import Buffer, Buffers, Gpu, Layer, LayerType, Network, Spec, ceil_div
from pointdet.graph.layer import Extent, expect_inputs, expect_spec
from pointdet.graph.wiring import expect_count, index_of, sites_of
from pointdet.layers.primitives.candidates import (
    GatherCells,
    GatherSites,
    SelectCandidates,
    SelectSites,
)
from pointdet.layers.shapes import Concat

BLOCK = 128


def _six_or_none(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if len(bounds) not in (0, 6):
        raise ValueError(f"it has {len(bounds)} numbers; expected min x, y, z and max x, y, z")
    return bounds


def _not_empty(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if any(low > high for low, high in zip(bounds, bounds[3:], strict=False)):
        raise ValueError(f"{list(bounds)} holds nothing; expected min x, y, z and max x, y, z")
    return bounds


CenterRange = Annotated[tuple[float, ...], AfterValidator(_six_or_none), AfterValidator(_not_empty)]


class CenterCrop(LayerType):
    center_range: CenterRange = ()  # min x, y, z and max x, y, z of the box centres to keep
    # The same six bounds as metres outside the voxel generator's range, so that they follow it.
    center_margin: Annotated[tuple[NonNegativeFloat, ...], AfterValidator(_six_or_none)] = ()

    def bounds(self, network: Network) -> tuple[float, ...]:
        if not self.center_margin:
            return self.center_range
        if self.center_range:
            raise ConfigError("it has both center_range and center_margin. Keep one.")
        outwards = np.repeat([-1, 1], 3) * self.center_margin
        return tuple((outwards + network.space.point_cloud_range).round(6).tolist())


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


def class_numbers(network: Network, labels: Sequence[str]) -> tuple[int, ...]:
    known = network.classes
    if unknown := [label for label in labels if label not in known]:
        raise ConfigError(f"the model has no class {unknown[0]!r}. {suggestion(unknown[0], known)}")
    return tuple(known.index(label) for label in labels)


def add_candidates(
    network: Network,
    name: str,
    select: SelectCandidates,
    logits: Sequence[str],
    regressions: Sequence[str],
) -> list[str]:
    """Adds the nodes that pick candidates and read `regressions` there. Returns their outputs."""
    thresholds = ["score_threshold"] if select.min_score is None else []
    if network.specs(logits)[0].rows:
        return _add_sparse_candidates(network, name, select, [*logits, *thresholds], regressions)
    network.space.check_map(*network.specs([logits[0]])[0].sizes[1:])
    picked = network.add(f"{name}.candidates", select, [logits[0], *thresholds, *logits[1:]])
    if len({spec.shape[1:] for spec in network.specs([*logits, *regressions])}) > 1:
        raise ConfigError("its score and regression maps have different sizes.")
    (joined,) = network.add(f"{name}.regression", Concat(), regressions)
    rows = network.add(f"{name}.rows", GatherCells(), [joined, picked[0], picked[3]])
    return [*rows, *picked]


def _add_sparse_candidates(
    network: Network,
    name: str,
    select: SelectCandidates,
    scoring: Sequence[str],
    regressions: Sequence[str],
) -> list[str]:
    sites, *others = map(sites_of, network.specs([scoring[0], *regressions]))
    if any(other != sites for other in others):
        raise ConfigError("its scores and regressions lie on different sites.")
    if sites.grid[0] != 1:
        raise ConfigError(
            f"its inputs lie on a grid {sites.grid[0]} cells high; expected a flat one, as from "
            "merge_sites or pillars."
        )
    layer = SelectSites(**select.model_dump(), size=sites.grid[1:])
    *picked, table = network.add(f"{name}.candidates", layer, [*scoring, sites.coords, sites.count])
    (joined,) = network.add(f"{name}.regression", Concat(axis=1), regressions)
    return [*network.add(f"{name}.rows", GatherSites(), [joined, table, picked[3]]), *picked]


class Decode(Layer):
    """The base of the decoders. Cell (row, column) is at `origin + (column, row) * pitch`."""

    map_width: Extent
    origin: tuple[float, float]
    pitch: tuple[float, float]

    def check_inputs(self, inputs: Sequence[Spec], columns: int) -> None:
        expect_inputs(inputs, "regression", "cells", "channels", "scores", "count")
        if inputs[0].sizes[1:] != (columns,):
            raise ConfigError(
                f"the regression has the shape {inputs[0]}; expected {columns} channels."
            )
        rows = inputs[0].shape[:1]
        expect_spec(inputs[0], Spec(inputs[0].shape, "float32"), "the regression")
        expect_spec(inputs[1], Spec(rows, "int32"), "the cells")
        expect_spec(inputs[2], Spec(rows, "int32"), "the channels")
        expect_spec(inputs[3], Spec(rows, "float32"), "the scores")
        expect_count(inputs[4], of=inputs[1])
        size = index_of(inputs[1], "the `cells` of select_candidates").into
        classes = index_of(inputs[2], "the `channels` of select_candidates").classes
        if size and (size[1:], classes) != ((self.map_width,), self.channel_classes):
            raise ConfigError(
                f"its candidates come from a map {size[-1]} wide with the classes {classes}, but "
                f"its fields mean {self.map_width} and {self.channel_classes}."
            )

    @property
    def channel_classes(self) -> tuple[int, ...]:
        """The class of each channel of the score map."""
        raise NotImplementedError

    def places(self, cells: NDArray) -> NDArray[np.float64]:
        return np.stack(np.divmod(cells, self.map_width)[::-1], 1) * self.pitch + self.origin

    def launch(self, gpu: Gpu, kernel: Any, inputs: Buffers, boxes: Buffer, **named: Any) -> None:
        """Launches a decoder's kernel with the arguments that all of them take, and `named`."""
        rows, cells, channels, scores, count = inputs
        gpu.launch(
            kernel,
            ceil_div(boxes.shape[0], BLOCK),
            rows=rows,
            cells=cells,
            channels=channels,
            scores=scores,
            count=count,
            capacity=boxes.shape[0],
            boxes=boxes,
            flag=gpu.overflow_flag(),
            COLUMNS=rows.sizes[1],
            WIDTH=self.map_width,
            ORIGIN=self.origin,
            PITCH=self.pitch,
            BLOCK=BLOCK,
            **named,
        )
