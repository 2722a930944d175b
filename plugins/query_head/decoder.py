"""Boxes from refined queries."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Arrays, Buffer, Gpu, Layer, Network, Spec, Weights, ceil_div
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.wiring import expect_index, rows_of
from pointdet.layers.pointwise import sigmoid
from pointdet.layers.primitives.candidates import SelectCandidates
from pointdet.layers.shapes import Concat
from pointdet.plugins.box_decoding.centers import DecodeCenters
from pointdet.plugins.box_decoding.common import BLOCK, CenterCrop
from pointdet.plugins.embedding.table import indexed_axes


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
    """A peak's heat times the probability that its query gives to the peak's class."""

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

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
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
