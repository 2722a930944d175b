"""Scaled dot-product attention, over all keys or within sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Gpu, Layer, Spec, Weights, ceil_div, power_of_two
from pointdet.graph.layer import Width, expect_inputs, expect_spec
from pointdet.graph.tensors import product
from pointdet.graph.wiring import expect_index, rows_of
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.plugins.window_sets import MAX_SET_SIZE

MAX_HEAD_CHANNELS = 128
QUERIES = 64  # of one tile
SET_TILE = 16  # queries and keys at a time, within sets

Heads = Annotated[int, Field(ge=1, le=64)]


@dataclass(frozen=True)
class HeadShape:
    """Where the kernels find each head. `widths` and `starts` are of queries, keys and values."""

    heads: int
    depth: int
    padded: int  # `depth`, as the tensor cores need it
    widths: tuple[int, ...]
    starts: tuple[int, ...]


def head_depth(channels: int, heads: int) -> int:
    if channels % heads or channels // heads > MAX_HEAD_CHANNELS:
        raise ConfigError(
            f"heads is {heads}; it must divide {channels} channels, and leave each head at most "
            f"{MAX_HEAD_CHANNELS}."
        )
    return channels // heads


class DotAttention(Layer):
    """Inputs: projected queries, keys and values, which begin at the columns `starts`.

    With a `set_size`, the `order` and `sets` of `window_sets` follow.
    """

    type: ClassVar[str] = "dot_attention"

    heads: Heads
    channels: Width
    starts: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0)
    set_size: Annotated[int, Field(ge=0, le=MAX_SET_SIZE)] = 0

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "queries", "keys", "values", *["order", "sets"] * (self.set_size > 0))
        head_depth(self.channels, self.heads)
        queries, keys, values = (rows_of(spec)[0] for spec in inputs[:3])
        for spec, start in zip(inputs, self.starts, strict=False):
            if start + self.channels > spec.channels or spec.dtype != "float":
                raise ConfigError(
                    f"its input {spec.name!r} is {spec.dtype} {spec}; expected the output of a "
                    f"projection, with at least {start + self.channels} channels."
                )
        if keys != values or (self.set_size and queries != keys):
            roles = "queries, keys and values" if self.set_size else "keys and values"
            raise ConfigError(f"its {roles} must have the same rows.")
        if self.set_size:
            order, sets = inputs[3:]
            expect_index(order, inputs[0], "the `order` of window_sets")
            expect_index(sets, order, "the `sets` of window_sets")
            expect_spec(order, Spec((queries,), "int32"), "the order")
            expect_spec(sets, Spec((sets.rows or 0, 2), "int32"), "the sets")
        return {"rows": Spec((queries, self.channels))}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        tensors = tuple(rows[:, start:] for rows, start in zip(inputs, self.starts, strict=False))
        output = compiled.empty((len(inputs[0]), self.channels))
        groups = len(inputs[4]) if self.set_size else -(-len(output) // compiled.lanes())
        arguments = tensors, tuple(inputs[3:]) or None, self.heads, output
        depth, chunk = self.channels // self.heads, 16 if self.set_size else 1
        compiled.launch(_attend, groups * self.heads, chunk, *arguments, DEPTH=depth)
        return [output]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        tensors, depth = tuple(inputs[:3]), self.channels // self.heads
        widths = tuple(tensor.sizes[1] for tensor in tensors)
        shape = HeadShape(self.heads, depth, max(power_of_two(depth), 16), widths, self.starts)
        if self.set_size:
            self._in_sets(gpu, tensors, shape, inputs[3], inputs[4], outputs[0])
        else:
            self._to_all(gpu, tensors, shape, outputs[0])

    def _in_sets(
        self,
        gpu: Gpu,
        tensors: tuple[Buffer, ...],
        shape: HeadShape,
        order: Buffer,
        sets: Buffer,
        output: Buffer,
    ) -> None:
        from pointdet.plugins.attention import kernels

        tiles = -(-self.set_size // SET_TILE)
        gpu.launch(
            kernels.attend_in_sets,
            gpu.target.programs(product([sets.shape[0], tiles, self.heads]), 1, each=64),
            tensors=tensors,
            order=order,
            capacity=order.shape[0],
            sets=sets,
            set_count=sets.count,
            set_capacity=sets.shape[0],
            output=output,
            SHAPE=shape,
            QUERIES=SET_TILE,
            TILES=tiles,
            KEYS=SET_TILE,
            warps=1,
            stages=1,
        )

    def _to_all(
        self, gpu: Gpu, tensors: tuple[Buffer, ...], shape: HeadShape, output: Buffer
    ) -> None:
        """A few queries cannot fill the GPU, so their keys are shared out among programs."""
        from pointdet.plugins.attention import kernels

        queries, keys, _ = tensors
        capacity, step = queries.shape[0], 128 if shape.padded <= 32 else 32
        programs = -(-queries.sizes[0] // QUERIES) * self.heads
        wanted = min(4 * gpu.target.multiprocessors // programs, keys.sizes[0] // (2 * step), 32)
        shares, parts, statistics = power_of_two(wanted + 1) // 2 or 1, output, None
        if shares > 1:
            parts = gpu.scratch([capacity, self.heads, shares, shape.padded], "float32")
            statistics = gpu.scratch([capacity, self.heads, shares, 2], "float32")
        gpu.launch(
            kernels.attend_to_all,
            (ceil_div(capacity, QUERIES), self.heads, shares),
            tensors=tensors,
            query_count=queries.count,
            query_capacity=capacity,
            key_count=keys.count,
            key_capacity=keys.shape[0],
            output=parts,
            statistics=statistics,
            SHAPE=shape,
            QUERIES=QUERIES,
            KEYS=step,
            SHARES=shares,
            stages=3,
            registers=128 if output.dtype == "float16" else None,  # for four programs at once
        )
        if statistics is not None:
            gpu.launch(
                kernels.combine_shares,
                (ceil_div(capacity, 8), self.heads),
                parts=parts.read_only,
                statistics=statistics.read_only,
                count=queries.count,
                capacity=capacity,
                output=output,
                SHAPE=shape,
                QUERIES=8,
                SHARES=shares,
            )


class Softmax:
    """The shares of scores that come one at a time, in a CPU kernel. Each lane has its own."""

    def __init__(self, lanes: int) -> None:
        self.best, self.total = Variable(cl.zeros(lanes) - np.inf), Variable(cl.zeros(lanes))

    def add(self, score: Value) -> tuple[Value, Value]:
        """Returns the factor for what has been summed so far, and this score's share of `total`."""
        rises, less = score > self.best, cl.exp(-cl.absolute(score - self.best))
        old, new = cl.where(rises, less, 1), cl.where(rises, 1, less)
        self.best.set(cl.maximum(self.best, score))
        self.total.set(cl.fma(self.total, old, new))
        return old, new


def _attend(
    span: Span,
    tensors: tuple[Array, Array, Array],
    sets: tuple[Array, Array] | None,  # the order, and each set's start and stop in it
    heads: Value,
    output: Array,
    DEPTH: int,
) -> None:
    """An item is one head of a set or, with no sets, of a vector of queries, one in each lane."""
    (queries, keys, values), lanes = tensors, compiled.lanes()
    turned, zeros = cl.scratch(cl.FLOAT, DEPTH * lanes), cl.zeros(lanes)

    def row(place: Value) -> Value:
        return place if sets is None else sets[0][place]

    for item in span:
        group, first = item // heads, item % heads * DEPTH
        if sets is None:
            asking = Span(group * lanes, cl.minimum((group + 1) * lanes, output.shape[0]))
            asked = Span(0, keys.shape[0])
        else:
            asking = asked = Span(sets[1][group, 0], sets[1][group, 1])
        for start in cl.loop(asking.start, asking.stop, lanes):
            for lane in cl.loop(lanes):
                query = queries[row(cl.minimum(start + lane, asking.stop - 1)), first:]
                for column in cl.loop(DEPTH):
                    turned[column * lanes + lane] = query[column] * DEPTH**-0.5
            softmax, sums = Softmax(lanes), [Variable(zeros) for _ in range(DEPTH)]
            for place in asked:
                key, value, score = keys[row(place), first:], values[row(place), first:], zeros
                for axis in range(DEPTH):
                    score = cl.fma(turned.vector(axis * lanes, lanes), key[axis], score)
                old, new = softmax.add(score)
                for axis, mixed in enumerate(sums):
                    mixed.set(cl.fma(new, value[axis], mixed * old))
            for axis, mixed in enumerate(sums):
                turned[axis * lanes] = mixed / cl.maximum(softmax.total, 1)  # It is 0 with no keys.
            for lane in cl.loop(cl.minimum(asking.stop - start, lanes)):
                for column in cl.loop(DEPTH):
                    output[row(start + lane), first + column] = turned[column * lanes + lane]
