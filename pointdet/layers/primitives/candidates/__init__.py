"""Picks the places that score above the threshold, and reads features there."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, model_validator

from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph import Arrays, Buffer, Buffers, Gpu, Layer, Spec, Weights
from pointdet.graph.kinds import Index
from pointdet.graph.layer import Extent2, dense_shape, expect_inputs, expect_spec, map_or_features
from pointdet.graph.tensors import Rows, Size, ceil_div, power_of_two, product
from pointdet.graph.wiring import MAX_BOXES, axes_of, expect_count, expect_index, expect_sites
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Variable
from pointdet.layers.pointwise import sigmoid

SCORES = 512  # to a program
SLACK = 2  # a long list is first cut to at most this many times `max_candidates`
RANKED = 16  # keys to a program
BLOCK = 128

CandidateLimit = Annotated[int, Field(ge=1, le=MAX_BOXES)]
Score = Annotated[float, Field(ge=0, le=1)]


class SelectCandidates(Layer):
    """Picks the best `max_candidates` scores of a map. Ties go to the lower cell, then channel.

    Inputs: class logits, the score threshold of each class and, optionally, a predicted IoU for
    each anchor. The threshold applies to the sigmoid, which that IoU then rectifies. With
    `min_score`, leave out the thresholds.
    """

    type: ClassVar[str] = "select_candidates"

    max_candidates: CandidateLimit
    # The classes that the channels run through, for each anchor in turn.
    class_ids: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
    best_class: bool = True  # an anchor offers only its best class, not each one
    min_score: Score | None = None  # replaces the user's score thresholds
    per_class: bool = False  # each class has `max_candidates` of its own

    @model_validator(mode="after")
    def _check_limit(self) -> Self:
        if self.per_class and self.best_class:
            raise ValueError("per_class needs best_class: false")
        if self._lists * self.max_candidates > MAX_BOXES:
            raise ValueError(
                f"{self._lists} classes with {self.max_candidates:,} candidates each are past the "
                f"limit of {MAX_BOXES:,}. Lower max_candidates"
            )
        return self

    @property
    def _group(self) -> int:
        return len(self.class_ids) if self.best_class else 1

    @property
    def _lists(self) -> int:
        return len(self.class_ids) if self.per_class else 1

    @property
    def _fixed_thresholds(self) -> NDArray[np.float32]:
        return np.full(max(self.class_ids) + 1, self.min_score, np.float32)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        optional = ["IoU"] if len(inputs) > self._leading else []
        logits, *ious = self._check_inputs(inputs, *optional)
        channels, *size = dense_shape(logits)
        if ious and dense_shape(ious[0]) != (channels // self._group, *size):
            raise ConfigError(f"the IoU map is {ious[0]}; expected one channel for each anchor.")
        return self._outputs(channels, size)

    @property
    def _leading(self) -> int:
        """How many inputs come first: the logits and, without `min_score`, the thresholds."""
        return 2 if self.min_score is None else 1

    def _check_inputs(self, inputs: Sequence[Spec], *further: str) -> list[Spec]:
        """Checks the inputs' number and the thresholds. Returns the other inputs."""
        expect_inputs(inputs, *("logits", "score_threshold")[: self._leading], *further)
        if self.min_score is None:
            expect_spec(inputs[1], Spec(inputs[1].sizes[:1] or (1,), "float32"), "the thresholds")
            if max(self.class_ids) >= inputs[1].sizes[0]:
                raise ConfigError(
                    f"{inputs[1].sizes[0]} thresholds do not fit the classes {self.class_ids}."
                )
        return [inputs[0], *inputs[self._leading :]]

    def _outputs(self, channels: int, size: Sequence[int]) -> dict[str, Spec]:
        if channels % len(self.class_ids):
            raise ConfigError(f"{channels} score channels do not fit the classes {self.class_ids}.")
        rows = (Rows("count", self._lists * self.max_candidates),)
        classes = self.class_ids * (channels // len(self.class_ids))
        return {
            "cells": Spec(rows, "int32", Index(tuple(size))),
            "channels": Spec(rows, "int32", Index((channels,), classes)),
            "scores": Spec(rows, "float32"),
            "count": Spec((), "int32"),
        }

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        logits = inputs[0].reshape(len(inputs[0]), -1)
        return self._select(logits, inputs, *inputs[self._leading :])

    def _select(self, logits: NDArray, inputs: Arrays, ious: NDArray | None = None) -> Arrays:
        """Returns the layer's outputs for `logits` (channels, places)."""
        given = inputs[1] if self.min_score is None else self._fixed_thresholds
        thresholds = given.take(self.class_ids)
        # A sigmoid is less than the exponential, so no logit under this one can pass.
        with np.errstate(divide="ignore"):
            least = np.log(thresholds.min(keepdims=True)) - np.float32(0.01)
        groups = logits.reshape(len(logits) // self._group, self._group, logits.shape[1])
        shape = logits.shape[1], len(groups)
        promising, winners = np.zeros(shape, bool), compiled.empty(shape, np.int32)
        best_logits = compiled.empty(shape)
        outputs = promising, winners, best_logits
        compiled.launch(_best_of_groups, shape[0], 1024, groups, least, *outputs)
        anchors = np.flatnonzero(promising)
        channels, scores = winners.take(anchors), sigmoid(best_logits.take(anchors))
        if np.isnan(scores).any():
            raise PrecisionError("the class scores are not finite. Check the scale of the input.")
        passing = np.flatnonzero(scores >= np.resize(thresholds, len(logits)).take(channels))
        if ious is not None:
            scores = scores * ((ious.reshape(len(groups), -1).T.flat[anchors] + 1) / 2) ** 4
        if self._lists == 1 and len(passing) > self.max_candidates:  # Sort only those that count.
            last = -np.partition(-scores[passing], self.max_candidates)[self.max_candidates]
            passing = passing[~(scores[passing] < last)]
        ranked = passing[np.argsort(-scores[passing], kind="stable")]
        lists = channels[ranked] % self._lists
        firsts = [np.flatnonzero(lists == one)[: self.max_candidates] for one in range(self._lists)]
        best = ranked[np.sort(np.concatenate(firsts))]
        cells = (anchors[best] // len(groups)).astype(np.int32)
        return [cells, channels[best], scores[best], np.array(len(best), np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        ious = next(iter(inputs[self._leading :]), None)
        self._launch(gpu, inputs, outputs, ious=ious)

    def _launch(
        self,
        gpu: Gpu,
        inputs: Buffers,
        outputs: Buffers,
        *,
        ious: Buffer | None = None,
        coords: Buffer | None = None,
        sites: Buffer | None = None,
        map_width: int = 0,
    ) -> None:
        from pointdet.layers.primitives.candidates import kernels

        places, channels, steps = layout_of(inputs[0])
        slots, lists, limit = channels // self._group, self._lists, self.max_candidates
        room = product([places, slots // lists])
        keys, found = gpu.scratch([lists, room], "int64"), gpu.zeroed(gpu.scratch([lists], "int32"))
        thresholds = inputs[1] if self.min_score is None else gpu.constant(self._fixed_thresholds)
        gpu.launch(
            kernels.collect_keys,
            (ceil_div(places, SCORES), slots),
            logits=inputs[0],
            thresholds=thresholds,
            ious=ious,
            count=sites,
            places=places,
            keys=keys,
            found=found,
            flag=gpu.overflow_flag(),
            class_ids=gpu.constant(np.array(self.class_ids, np.int32)),
            STEPS=steps,
            CHANNELS=channels,
            CLASSES=len(self.class_ids),
            GROUP=self._group,
            LISTS=lists,
            BLOCK=SCORES,
        )
        launch_best_keys(gpu, keys, found, limit, channels, outputs, coords, map_width)


class SelectSites(SelectCandidates):
    """Does what `select_candidates` does, for sparse logits on a flat grid.

    Inputs: the logits, the thresholds, the coords and the count.
    Output: also each candidate's row, as a neighbour table of one tap.
    """

    type: ClassVar[str] = "select_sites"

    size: Extent2  # of the grid: y, x

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        logits, coords, count = self._check_inputs(inputs, "coords", "count")
        if not logits.rows or len(logits.shape) != 2 or logits.dtype == "int32":
            raise ConfigError(f"the logits have the shape {logits}; expected sparse features.")
        expect_sites(logits, (1, *self.size), coords=coords)
        expect_spec(coords, Spec((logits.shape[0], 4), "int32"), "the coords")
        expect_count(count, of=logits)
        outputs = self._outputs(logits.channels, self.size)
        return outputs | {
            "rows": Spec((1, *outputs["cells"].shape), "int32", Index(axes_of(logits)))
        }

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        rows, *others = self._select(inputs[0][: int(inputs[-1])].T, inputs)
        _, _, y, x = inputs[-2][rows].T
        return [y * self.size[1] + x, *others, rows[None]]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        coords, sites = inputs[-2:]
        self._launch(gpu, inputs, outputs, coords=coords, sites=sites, map_width=self.size[1])


def _best_of_groups(
    span: Span,
    logits: Array,  # (anchors, classes, places)
    least: Array,
    promising: Array,  # (places, anchors), as are the next two
    winners: Array,
    best_logits: Array,
) -> None:
    """Marks the anchors whose best logit reaches `least`, and notes that logit and its channel.

    An anchor with a logit that is not finite is marked too, and gets NaN.
    """
    anchors, classes, _ = logits.shape
    for anchor in cl.loop(anchors):
        for place in span:
            best, winner, zero_or_nan = Variable(-np.inf), Variable(0), Variable(0.0)
            for label in cl.loop(classes):
                logit = logits[anchor, label, place]
                winner.set(cl.where(logit > best, label, winner))
                best.set(cl.maximum(best, logit))
                zero_or_nan.set(zero_or_nan + logit * 0)
            with cl.when((best >= least[0]) | (zero_or_nan != 0)):
                promising[place, anchor] = 1
                winners[place, anchor] = anchor * classes + winner
                best_logits[place, anchor] = best + zero_or_nan


def launch_best_keys(
    gpu: Gpu,
    keys: Buffer,
    found: Buffer,
    limit: int,
    width: int,
    outputs: Buffers,
    coords: Buffer | None = None,
    map_width: int = 0,
) -> None:
    """Launches the kernels that sort the best `limit` keys. `kernels.py` describes a key.

    The outputs are each key's index // width, index % width and score, and then their count. `keys`
    may be several lists (lists, room), each of which then gives `limit`. With `coords`, index //
    width is a sparse row: it goes to a fifth output, and its cell to the first.
    """
    from pointdet.layers.primitives.candidates import kernels

    cells, channels, scores, count, *rows = outputs
    lists, room = keys.sizes[0] if len(keys.shape) > 1 else 1, keys.shape[-1]
    most = max(SLACK * limit, 4096)
    gpu.launch(
        kernels.shorten_keys,
        lists,
        keys=keys,
        found=found,
        room=room,
        kept=gpu.scratch([lists, most], "int64"),
        taken=gpu.zeroed(gpu.scratch([lists], "int32")),
        limit=limit,
        most=most,
        BLOCK=8192,
        warps=32,
    )
    most = min(most, room) if isinstance(room, int) else most
    if lists > 1:
        joined, joined_count = gpu.scratch([lists * limit], "int64"), gpu.scratch([], "int32")
        gpu.launch(
            kernels.join_lists,
            (ceil_div(most, RANKED), lists),
            keys=keys,
            found=found,
            room=room,
            limit=limit,
            joined=joined,
            joined_count=joined_count,
            BLOCK=RANKED,
        )
        keys, found, most, limit = joined, joined_count, lists * limit, lists * limit
    gpu.launch(
        kernels.rank_keys,
        ceil_div(most, RANKED),
        keys=keys,
        found=found,
        limit=limit,
        width=width,
        coords=coords,
        cells=cells,
        channels=channels,
        scores=scores,
        count=count,
        rows=rows[0] if rows else None,
        MAP_WIDTH=map_width,
        BLOCK=RANKED,
    )


def layout_of(values: Buffer) -> tuple[Size, int, tuple[int, int]]:
    """Returns the places and channels of a map or of sparse features, and the stride of each."""
    if len(values.shape) == 2:
        return values.shape[0], values.sizes[1], (values.sizes[1], 1)
    channels, height, width = values.sizes
    return height * width, channels, (1, height * width)


class GatherCells(Layer):
    """Reads a map's values at listed cells, as rows.

    Inputs: the map, the cells and their count.
    """

    type: ClassVar[str] = "gather_cells"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "a map", "cells", "count")
        expect_index(inputs[1], inputs[0], "the `cells` of select_candidates", slice(1, 3))
        expect_count(inputs[2], of=inputs[1])
        if len(inputs[1].shape) != 1 or inputs[1].dtype != "int32":
            raise ConfigError(f"the cells have the shape {inputs[1]}; expected an int32 list.")
        return {"rows": Spec((inputs[1].shape[0], dense_shape(inputs[0])[0]), "float32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [inputs[0].reshape(len(inputs[0]), -1)[:, inputs[1][: int(inputs[2])]].T]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers.primitives.candidates import kernels

        places, channels, steps = layout_of(inputs[0])
        capacity, columns = outputs[0].shape[0], min(power_of_two(channels), 64)
        gpu.launch(
            kernels.gather_cells,
            (ceil_div(capacity, 16), ceil_div(channels, columns)),
            source=inputs[0],
            cells=inputs[1],
            count=inputs[2],
            capacity=capacity,
            output=outputs[0],
            places=places,
            STEPS=steps,
            CHANNELS=channels,
            ROWS=16,
            COLUMNS=columns,
        )


class GatherSites(GatherCells):
    """Reads listed rows of sparse features.

    Inputs: the features, the row numbers (1, listed) and their count.
    """

    type: ClassVar[str] = "gather_sites"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "sparse features", "rows", "count")
        expect_index(inputs[1], inputs[0], "the `rows` of select_sites")
        expect_spec(inputs[1], Spec((1, *inputs[1].shape[-1:]), "int32"), "the rows")
        expect_count(inputs[2], of=inputs[1])
        if not map_or_features(inputs[:1]).rows:
            raise ConfigError(f"its first input has the shape {inputs[0]}; expected sparse rows.")
        return {"rows": Spec((inputs[1].shape[1], inputs[0].channels), "float32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [inputs[0][inputs[1][0, : int(inputs[2])]]]

    gpu = GatherCells.gpu  # its kernel reads rows too


class PickColumns(Layer):
    """Cuts a neighbour table down to some of its sites. Only a graph pass makes this layer.

    Inputs: the table (taps, sites), the rows of the wanted sites (1, listed), and their count.
    """

    type: ClassVar[str] = "pick_columns"

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        return {"table": Spec((inputs[0].shape[0], inputs[1].shape[1]), "int32", inputs[0].kind)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return [np.ascontiguousarray(inputs[0][:, inputs[1][0, : int(inputs[2])]])]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.layers.primitives.candidates import kernels

        taps, capacity = outputs[0].shape
        gpu.launch(
            kernels.pick_columns,
            (ceil_div(capacity, BLOCK), taps),
            table=inputs[0],
            rows=inputs[1],
            count=inputs[2],
            capacity=capacity,
            sites=inputs[0].shape[1],
            output=outputs[0],
            BLOCK=BLOCK,
        )


LAYERS = (GatherCells, GatherSites, SelectCandidates, SelectSites)
