"""Multi-head attention: linear projections around one fused scaled dot-product kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights
from pointdet.graph.layer import Width, expect_inputs, expect_spec
from pointdet.graph.tensors import ceil_div, power_of_two, product
from pointdet.graph.wiring import expect_index, rows_of
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.plugins.linear import add_linear, take_linear
from pointdet.plugins.window_sets import MAX_SET_SIZE, ListSets

MAX_HEAD_CHANNELS = 128
QUERIES = 64  # of one tile
SET_TILE = 16  # queries and keys at a time, within sets

Heads = Annotated[int, Field(ge=1, le=64)]


class Attention(LayerType):
    """Computes `torch.nn.MultiheadAttention`, with its weights, and gives a row for each query.

    Inputs: queries, then optionally keys, values and a `window_sets`. Keys that are left out are
    the queries, and values that are left out are the keys. With sets, a row sees only its own set.
    """

    type: ClassVar[str] = "attention"

    heads: Heads

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        maker, ports = network.source_of(inputs[-1]) if inputs else (None, {})
        sets = []
        if isinstance(maker, ListSets):
            inputs, sets = inputs[:-1], [ports["order"], ports["sets"]]
        widths = [rows_of(spec)[1] for spec in network.specs(inputs)]
        if not 1 <= len(inputs) <= 3 or len(set(widths)) > 1:
            raise ConfigError(
                f"its inputs have {widths} channels; expected queries, keys and values of one "
                "width, then optionally the output of window_sets."
            )
        channels = widths[0]
        weight, bias = take_projections(network, prefix, channels)
        projected: list[str] = []
        starts: list[int] = []
        # Roles that share an input are projected by one product.
        for source, group in groupby([*inputs, inputs[-1], inputs[-1]][:3]):
            first, roles = len(projected), len(list(group))
            band = slice(first * channels, (first + roles) * channels)
            label = f"{name}.{'qkv'[first : first + roles]}"
            projected += [add_linear(network, label, source, weight[band], bias[band])] * roles
            starts += range(0, roles * channels, channels)
        fields = {"heads": self.heads, "channels": channels, "starts": starts}
        if isinstance(maker, ListSets):
            fields["set_size"] = maker.size
        layer = DotAttention.checked(fields, self.type)
        (mixed,) = network.add(f"{name}.heads", layer, [*projected, *sets])
        output = take_linear(network, f"{prefix}.out_proj", channels, channels)
        return [add_linear(network, name, mixed, *output)]


def take_projections(network: Network, prefix: str, channels: int) -> tuple[NDArray, NDArray]:
    """Returns the weight and bias of the queries, the keys and the values, one below the other."""
    weight = network.weights.take(prefix, "in_proj_weight", (3 * channels, channels))
    return weight, network.weights.take(prefix, "in_proj_bias", (3 * channels,))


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
    """Computes scaled dot-product attention, over all keys or within sets.

    Inputs: projected queries, keys and values, which begin at the columns `starts`. With a
    `set_size`, the `order` and `sets` of `window_sets` follow.
    """

    type: ClassVar[str] = "dot_attention"

    heads: Heads
    channels: Width
    starts: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0)
    set_size: Annotated[int, Field(ge=0, le=MAX_SET_SIZE)] = 0

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        optional = ["order", "sets"] if self.set_size else []
        expect_inputs(inputs, "queries", "keys", "values", *optional)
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

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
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
        """Launches attention over all keys, split among programs if the queries are few."""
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


class OnlineSoftmax:
    """A softmax over scores that come one at a time, in each SIMD lane of a CPU kernel."""

    def __init__(self, lanes: int) -> None:
        self.best, self.total = Variable(cl.zeros(lanes) - np.inf), Variable(cl.zeros(lanes))

    def add(self, score: Value) -> tuple[Value, Value]:
        """Takes a score. Returns the factor for the sums so far, and this score's weight."""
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
    """Attends for each item: one head of a set or, with no sets, of a SIMD vector of queries."""
    (queries, keys, values), lanes = tensors, compiled.lanes()
    transposed, zeros = cl.scratch(cl.FLOAT, DEPTH * lanes), cl.zeros(lanes)

    def row(place: Value) -> Value:
        return place if sets is None else sets[0][place]

    for item in span:
        group, first = item // heads, item % heads * DEPTH
        if sets is None:
            query_span = Span(group * lanes, cl.minimum((group + 1) * lanes, output.shape[0]))
            key_span = Span(0, keys.shape[0])
        else:
            query_span = key_span = Span(sets[1][group, 0], sets[1][group, 1])
        for start in cl.loop(query_span.start, query_span.stop, lanes):
            for lane in cl.loop(lanes):
                query = queries[row(cl.minimum(start + lane, query_span.stop - 1)), first:]
                for column in cl.loop(DEPTH):
                    transposed[column * lanes + lane] = query[column] * DEPTH**-0.5
            softmax, sums = OnlineSoftmax(lanes), [Variable(zeros) for _ in range(DEPTH)]
            for place in key_span:
                key, value, score = keys[row(place), first:], values[row(place), first:], zeros
                for axis in range(DEPTH):
                    score = cl.fma(transposed.vector(axis * lanes, lanes), key[axis], score)
                old, new = softmax.add(score)
                for axis, mixed in enumerate(sums):
                    mixed.set(cl.fma(new, value[axis], mixed * old))
            for axis, mixed in enumerate(sums):
                transposed[axis * lanes] = mixed / cl.maximum(
                    softmax.total, 1
                )  # It is 0 with no keys.
            for lane in cl.loop(cl.minimum(query_span.stop - start, lanes)):
                for column in cl.loop(DEPTH):
                    output[row(start + lane), first + column] = transposed[column * lanes + lane]


LAYERS = (Attention, DotAttention)
