"""Object queries from the peaks of a heat map."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeInt

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.layer import dense_shape, expect_inputs
from pointdet.graph.tensors import power_of_two
from pointdet.layers.pointwise import sigmoid
from pointdet.layers.primitives.candidates import CandidateLimit, GatherCells, SelectCandidates
from pointdet.layers.window import Window
from pointdet.plugins.box_decoding.common import class_numbers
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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
