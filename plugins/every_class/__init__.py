"""Offers each of an anchor's classes as a box of its own, as mmdetection3d does."""

from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar, TypeVar

import numpy as np

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Network, Rows, Spec, Weights, ceil_div
from pointdet.graph.kinds import CLASS, SCORE
from pointdet.graph.layer import dense_shape, expect_spec
from pointdet.graph.wiring import box_spec, boxes_of, expect_count, expect_index, index_of
from pointdet.layers.pointwise import sigmoid
from pointdet.layers.primitives.candidates import CandidateLimit, SelectCandidates, launch_best_keys

MAX_LISTS = 16
PARTS = 5  # of a list: its boxes, cells, channels, count and class logits
BLOCK = 128

Item = TypeVar("Item")


def _lists(inputs: Sequence[Item]) -> list[Sequence[Item]]:
    """Splits the inputs that follow the thresholds into those of each list of boxes."""
    return [inputs[start : start + PARTS] for start in range(1, len(inputs), PARTS)]


class EveryClass(Layer):
    """Lists each decoded box once for every class whose score at its anchor reaches the threshold.

    Inputs: for each `anchor_decoder`, its boxes and its class map. The output has the best
    `max_candidates` of all. Ties go to the earlier list, then box, then the lower class.
    """

    type: ClassVar[str] = "every_class"

    max_candidates: CandidateLimit = 4096

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        if inputs[:1] != ["score_threshold"]:
            if len(inputs) % 2:
                raise ConfigError("its inputs are pairs: a decoder's boxes, then its class map.")
            pairs = zip(inputs[::2], inputs[1::2], strict=True)
            parts = (part for pair in pairs for part in _with_candidates(network, *pair))
            inputs = ["score_threshold", *parts]
        return super().add_to(network, name, inputs, prefix)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        if len(inputs) % PARTS != 1 or not 1 <= len(lists := _lists(inputs)) <= MAX_LISTS:
            raise ConfigError(f"it needs the boxes of 1 to {MAX_LISTS} anchor decoders.")
        expect_spec(inputs[0], Spec(inputs[0].sizes[:1] or (1,), "float32"), "the thresholds")
        kinds = {boxes_of(boxes) for boxes, *_ in lists}
        if len(kinds) > 1 or (kind := kinds.pop()).marked:
            raise ConfigError("its lists must all have a velocity or none, and no marked boxes.")
        classes = tuple(range(inputs[0].sizes[0]))
        for boxes, cells, channels, count, logits in lists:
            expect_count(count, of=boxes)
            for spec, what in ((cells, "the cells"), (channels, "the channels")):
                expect_spec(spec, Spec(boxes.shape[:1], "int32"), what)
            anchors, rest = divmod(dense_shape(logits)[0], len(classes))
            expect_index(cells, logits, "the `cells` of select_candidates", slice(1, 3))
            found = index_of(channels, "the `channels` of select_candidates").classes
            if rest or found not in ((), classes * anchors):
                raise ConfigError("each of its decoders must score all of the model's classes.")
        rows = Rows("count", self.max_candidates)
        return {"boxes": box_spec(rows, kind), "count": Spec((), "int32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        thresholds, classes = inputs[0], len(inputs[0])
        parts = [
            (boxes, logits.reshape(-1, classes, logits[0].size)[channels // classes, :, cells])
            for boxes, cells, channels, _, logits in _lists(inputs)
        ]
        boxes, logits = (np.concatenate(part) for part in zip(*parts, strict=True))
        rows, labels = np.nonzero((scores := sigmoid(logits)) >= thresholds)
        best = np.argsort(-scores[rows, labels], kind="stable")[: self.max_candidates]
        rows, labels = rows[best], labels[best]
        result = boxes[rows]
        result[:, SCORE], result[:, CLASS] = scores[rows, labels], labels
        return [result, np.array(len(result), np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.every_class import kernels

        lists, classes, limit = _lists(inputs), inputs[0].sizes[0], self.max_candidates
        starts = tuple(accumulate((boxes.sizes[0] for boxes, *_ in lists), initial=0))
        keys = gpu.scratch([starts[-1] * classes], "int64")
        found = gpu.zeroed(gpu.scratch([], "int32"))
        for start, (boxes, cells, channels, count, logits) in zip(starts, lists, strict=False):
            gpu.launch(
                kernels.collect_classes,
                (ceil_div(boxes.sizes[0], BLOCK), classes),
                cells=cells,
                channels=channels,
                count=count,
                capacity=boxes.sizes[0],
                logits=logits,
                thresholds=inputs[0],
                keys=keys,
                found=found,
                start=start,
                CELLS=logits.sizes[1] * logits.sizes[2],
                CHANNELS=logits.sizes[0],
                CLASSES=classes,
                BLOCK=BLOCK,
            )
        rows, labels = gpu.scratch([limit], "int32"), gpu.scratch([limit], "int32")
        scores = gpu.scratch([limit], "float32")
        launch_best_keys(gpu, keys, found, limit, classes, [rows, labels, scores, outputs[1]])
        gpu.launch(
            kernels.relabel_boxes,
            ceil_div(limit, 32),
            lists=tuple(boxes for boxes, *_ in lists),
            rows=rows,
            labels=labels,
            scores=scores,
            count=outputs[1].read_only,
            capacity=limit,
            output=outputs[0],
            STARTS=starts,
            COLUMNS=outputs[0].sizes[1],
            BLOCK=32,
        )


def _with_candidates(network: Network, boxes: str, logits: str) -> list[str]:
    """Returns a decoder's boxes, its candidates' cells, channels and count, and its logits."""
    rows = network.specs([boxes])[0].rows
    layer, ports = network.source_of(rows.count if rows else boxes)
    if not isinstance(layer, SelectCandidates) or not layer.best_class:
        raise ConfigError(f"its input {boxes!r} is not the boxes of an anchor_decoder.")
    return [boxes, ports["cells"], ports["channels"], ports["count"], logits]


LAYERS = (EveryClass,)
