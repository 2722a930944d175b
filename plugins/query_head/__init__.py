"""Heads that refine object queries, as TransFusion's does."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeInt

from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Arrays, Buffers, Gpu, Index, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.layer import dense_shape, expect_inputs, expect_spec
from pointdet.graph.tensors import ceil_div, power_of_two
from pointdet.graph.wiring import expect_index, rows_of
from pointdet.layers.pointwise import sigmoid
from pointdet.layers.primitives.active_cells import MapToRows
from pointdet.layers.primitives.candidates import CandidateLimit, GatherCells, SelectCandidates
from pointdet.layers.shapes import Concat
from pointdet.layers.window import Window
from pointdet.plugins.box_decoding.centers import DecodeCenters
from pointdet.plugins.box_decoding.common import BLOCK, CenterCrop, class_numbers
from pointdet.plugins.embedding import indexed_axes
from pointdet.settings import Names

NO_PEAK = -200.0  # Its sigmoid is 0 in FP32.
LEAST_HEAT = 1e-30
MARGIN = 0.999  # for the rounding of a sigmoid
RUN = 32
GROUPS = 1024

Kernel = Literal[1, 3, 5, 7]


class HeatPeaks(LayerType):
    """Gives the features at the `count` hottest peaks, and their `cells`, `channels` and `scores`.

    Inputs: a heat map of logits, and a map of features. A peak is a cell whose `kernel` lies on the
    map and holds nothing hotter of its class. For the classes named in `crowded`, every cell is a
    peak. No score threshold applies.
    """

    type: ClassVar[str] = "heat_peaks"

    count: CandidateLimit
    kernel: Kernel = 3
    crowded: Names = ()  # classes whose objects stand so close that any cell counts as a peak

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "a heat map", "a map of features")
        known, channels = network.classes, dense_shape(network.specs(inputs)[0])[0]
        if channels != len(known):
            raise ConfigError(f"its heat map has {channels} channels; expected one for each class.")
        crowded = class_numbers(network, self.crowded)
        keep = KeepPeaks(count=self.count, kernel=self.kernel, crowded=crowded)
        select = SelectCandidates(
            max_candidates=self.count, class_ids=tuple(range(channels)), best_class=False
        )
        picked = network.add(name, select, network.add(f"{name}.peaks", keep, inputs[:1]))
        cells = network.with_counts(picked[:1])
        return [*network.add(f"{name}.features", GatherCells(), [inputs[1], *cells]), *picked]


class KeepPeaks(Layer):
    """Keeps each logit whose window lies on the map and holds no larger one.

    It also gives a score threshold that the best `count` pass, but few others, which saves sorting
    tens of thousands. Runs of cells are dealt out into groups, and if `count` groups each have a
    peak above some score, then so do the best `count` peaks.
    """

    type: ClassVar[str] = "keep_peaks"

    count: CandidateLimit
    kernel: Kernel = 3
    crowded: tuple[NonNegativeInt, ...] = ()  # channels that are kept whole

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "a heat map")
        if max(self.crowded, default=0) >= dense_shape(inputs[0])[0]:
            raise ConfigError(f"crowded is {self.crowded}, but its input is {inputs[0]}.")
        return {
            "map": Spec(inputs[0].shape, "float32"),
            "thresholds": Spec(inputs[0].shape[:1], "float32"),
        }

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        (logits,), reach = inputs, self.kernel // 2
        window = Window(logits.shape[1:], (self.kernel,) * 2, padding=(reach, reach))
        peaks = np.logical_and.reduce([logits >= other for other in window.views(logits, np.inf)])
        peaks[list(self.crowded)] = True
        kept = np.where(peaks | ~np.isfinite(logits), logits, np.float32(NO_PEAK))
        hottest = np.full(max(GROUPS, self.count), NO_PEAK, np.float32)
        np.maximum.at(hottest, np.arange(kept[0].size) // RUN % GROUPS, kept.max(0).ravel())
        heat = max(sigmoid(np.sort(hottest)[-self.count]) * MARGIN, LEAST_HEAT)
        return [kept, np.full(len(kept), heat, np.float32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.query_head import kernels

        channels, height, width = inputs[0].sizes
        reaches = np.where(np.isin(range(channels), self.crowded), 0, self.kernel // 2)
        groups = min(-(-height * width // RUN), GROUPS)
        hottest = gpu.scratch([groups], "float32")
        gpu.launch(
            kernels.keep_peaks,
            groups,
            logits=inputs[0],
            reaches=gpu.constant(reaches.astype(np.int32)),
            output=outputs[0],
            hottest=hottest,
            CHANNELS=channels,
            HEIGHT=height,
            WIDTH=width,
            REACH=self.kernel // 2,
            NO_PEAK=NO_PEAK,
            LAYERS=min(power_of_two(channels), 16),
            RUN=RUN,
        )
        gpu.launch(
            kernels.least_heat,
            groups // 8 + 1,  # with one past the groups, in case there are fewer than `count`
            hottest=hottest.read_only,
            groups=groups,
            count=self.count,
            thresholds=outputs[1],
            CHANNELS=channels,
            NO_PEAK=NO_PEAK,
            MARGIN=MARGIN,
            LEAST=LEAST_HEAT,
            PADDED=power_of_two(groups),
            BLOCK=8,
        )


class MapCells(MapToRows):
    """Gives a row for each cell of a map, x fastest, and also those `cells`."""

    type: ClassVar[str] = "map_cells"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "a map")
        _, *size = dense_shape(inputs[0])
        rows, _, count = super().infer(inputs).values()
        cells = Spec(rows.shape[:1], "int32", Index(tuple(size)))
        return {"rows": rows, "cells": cells, "count": count}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        rows, cells, count = super().cpu(inputs, weights)
        return [rows, cells.ravel(), count]

    gpu = MapToRows.gpu  # in memory, the cells are the same flat or not


class QueryDecoder(CenterCrop):
    """Decodes a box for each query, scored by its peak's heat times its probability of that class.

    Inputs: the `cells` of `heat_peaks`, then rows of class logits, offset from the cell's middle,
    z, size, sine and cosine and, optionally, velocity. The boxes stay in the queries' order, so
    follow it with `threshold_boxes` and `merge_boxes`.
    """

    type: ClassVar[str] = "query_decoder"

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        select, ports = network.source_of(inputs[0]) if inputs else (None, {})
        if not isinstance(select, SelectCandidates):
            raise ConfigError("its first input is not the `cells` of heat_peaks.")
        cells, channels, heat, count = ports.values()
        specs, wanted = network.specs(inputs[1:]), [len(select.class_ids), 2, 1, 3, 2]
        if (widths := [rows_of(spec)[1] for spec in specs]) not in (wanted, [*wanted, 2]):
            raise ConfigError(
                f"its inputs after the cells have {widths} channels; expected {wanted} (classes, "
                "offset, z, size, rotation), then optionally 2 for velocity."
            )
        if narrow := [spec.name for spec in specs if spec.dtype != "float32"]:
            raise ConfigError(f"boxes are decoded in FP32. Give {narrow[0]!r} `fp32: true`.")
        space = network.space
        height, width = indexed_axes(network.specs([cells])[0], "the `cells` of heat_peaks")
        space.check_map(height, width)
        pitch = np.multiply(space.voxel_size, space.cells)[:2] / (width, height)
        decode = DecodeCenters(
            map_width=width,
            origin=(space.point_cloud_range[:2] + pitch / 2).tolist(),
            pitch=pitch.tolist(),
            class_ids=select.class_ids,
            velocity=len(specs) == 6,
            sine_first=True,
            center_range=self.bounds(network),
        )
        (scores,) = network.add(f"{name}.scores", ScoreQueries(), [inputs[1], channels, heat])
        (rows,) = network.add(f"{name}.regression", Concat(axis=1), inputs[2:])
        return network.add(name, decode, [rows, cells, channels, scores, count])


class ScoreQueries(Layer):
    """Multiplies a peak's heat by the probability that its query gives to the peak's class."""

    type: ClassVar[str] = "score_queries"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "class logits", "channels", "scores")
        logits, channels, heat = inputs
        rows, _ = rows_of(logits)
        expect_index(channels, logits, "the `channels` of heat_peaks", slice(1, 2))
        expect_spec(channels, Spec((rows,), "int32"), "the channels")
        expect_spec(heat, Spec((rows,), "float32"), "the scores")
        return {"scores": Spec((rows,), "float32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        logits = inputs[0][np.arange(len(inputs[1])), inputs[1]]
        if not np.isfinite(logits).all():
            raise PrecisionError("the class scores are not finite. Check the scale of the input.")
        return [sigmoid(logits) * inputs[2]]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.query_head import kernels

        logits, channels, heat = inputs
        gpu.launch(
            kernels.score_queries,
            ceil_div(logits.shape[0], BLOCK),
            logits=logits,
            channels=channels,
            heat=heat,
            count=logits.count,
            capacity=logits.shape[0],
            scores=outputs[0],
            flag=gpu.overflow_flag(),
            CLASSES=logits.sizes[1],
            BLOCK=BLOCK,
        )


LAYERS = (HeatPeaks, KeepPeaks, MapCells, QueryDecoder, ScoreQueries)
