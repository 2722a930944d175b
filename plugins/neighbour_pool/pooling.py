"""A PointNet of two layers over each centre's neighbours."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, ClassVar

from numpy.typing import NDArray
from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Gpu, Layer, Spec, Weights, power_of_two
from pointdet.graph.launches import padded
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.wiring import expect_count, expect_index
from pointdet.host import compiled
from pointdet.host.compiled.language import (
    FLOAT,
    Array,
    Span,
    Variable,
    constant,
    fma,
    loop,
    maximum,
    minimum,
    scratch,
    when,
    where,
)
from pointdet.layers.primitives.gather_conv import check_weight
from pointdet.layers.primitives.gather_conv.cpu import (
    Product,
    multiply_tile,
    store_vectors,
    tile_height,
    vectors_of,
)
from pointdet.plugins.neighbour_pool.ball_query import MAX_NEIGHBOURS
from pointdet.plugins.point_sampling.points import points_of

BLOCK = 64

Channels = Annotated[int, Field(ge=1, le=128)]


class PoolNeighbours(Layer):
    """Two linear layers with ReLU for each neighbour in a table, and the maximum over them.

    The first layer sees the neighbour's offset from the centre, then its further columns. What it
    makes of a point's features is the same for every centre, so that term is an input. A centre
    with no neighbour has one whose inputs are all zero.
    """

    type: ClassVar[str] = "pool_neighbours"

    channels: tuple[Channels, Channels]
    features: bool = True  # whether there is such a term
    pool_first: bool = False  # the maximum comes between the two layers

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        hidden, last = self.channels
        first = {"weight0": (inputs[3].sizes[1], hidden), "bias0": (hidden,)}
        return first | {"weight1": (hidden, last), "bias1": (last,)}

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        optional = ["features"] * self.features
        expect_inputs(inputs, "table", "centres", "their count", "points", "their count", *optional)
        table, centers, count, points, point_count, *features = inputs
        rows, sources = points_of(centers), points_of(points)
        expect_count(count, of=centers)
        expect_count(point_count, of=points)
        expect_spec(table, Spec((*table.sizes[:1], rows), "int32"), "the table")
        expect_index(table, points, "a table, as from ball_query")
        if table.sizes[0] > MAX_NEIGHBOURS:
            raise ConfigError(f"its table is {table}; the limit is {MAX_NEIGHBOURS} neighbours.")
        for spec in features:
            expect_spec(spec, Spec((sources, self.channels[0])), "the features")
        return {"features": Spec((rows, self.channels[1]))}

    def prepare_cpu(self, inputs: Sequence[Spec], weights: Weights) -> Callable[[Arrays], Arrays]:
        second = Product(weights["weight1"], weights["bias1"], relu=True)
        return partial(self._pool, weights["weight0"], weights["bias0"], second)

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        return self.prepare_cpu([], weights)(inputs)

    def _pool(self, weight: NDArray, bias: NDArray, second: Product, inputs: Arrays) -> Arrays:
        table, centers, _, points, _, *features = inputs
        panels, hidden, columns = second.weight.shape
        pooled = compiled.empty((len(centers), hidden if self.pool_first else panels * columns))
        arguments = table, centers, points, features[0] if features else None, weight, bias
        last = None if self.pool_first else (second.weight, second.bias)
        compiled.launch(
            _pool_rows, len(centers), 32, *arguments, last, pooled, HIDDEN=hidden, COLUMNS=columns
        )
        return [second([pooled], len(pooled)) if self.pool_first else pooled[:, : self.channels[1]]]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.neighbour_pool import pool_kernels

        table, centers, count, points, point_count, *features = inputs
        (output,) = outputs
        hidden, last = (max(power_of_two(width), 16) for width in self.channels)
        check_weight(weights["weight1"], dtype := output.dtype)
        gpu.launch(
            pool_kernels.pool_neighbours,
            gpu.target.programs(centers.shape[0], BLOCK),
            table=table,
            centers=centers,
            count=count,
            capacity=centers.shape[0],
            points=points,
            point_count=point_count,
            max_points=points.shape[0],
            features=features[0] if features else None,
            first_weight=padded(gpu, weights["weight0"], points.sizes[1], hidden),
            first_bias=padded(gpu, weights["bias0"], hidden),
            second_weight=padded(gpu, weights["weight1"], hidden, last, dtype=dtype),
            second_bias=padded(gpu, weights["bias1"], last),
            output=output,
            flag=gpu.overflow_flag() if dtype == "float16" else None,
            CENTER_COLUMNS=centers.sizes[1],
            COLUMNS=points.sizes[1],
            NEIGHBOURS=table.sizes[0],
            CHANNELS=self.channels,
            POOL_FIRST=self.pool_first,
            HIDDEN=hidden,
            LAST=last,
            BLOCK=BLOCK,
            stages=1,
        )


def _pool_rows(
    span: Span,
    table: Array,
    centers: Array,
    points: Array,
    features: Array | None,
    weight: Array,
    bias: Array,
    second: tuple[Array, Array] | None,  # that layer's panels and bias, unless it comes later
    output: Array,
    HIDDEN: int,
    COLUMNS: int,
) -> None:
    hidden, height = scratch(FLOAT, MAX_NEIGHBOURS * HIDDEN), tile_height(COLUMNS)
    for center in span:
        found = Variable(0)
        hidden[0] = maximum(bias.vector(0, HIDDEN), 0)  # for a centre with no neighbour
        for slot in loop(table.shape[0]):
            row = table[slot, center]
            with when(row.is_index_of(points.shape[0])):
                total = Variable(bias.vector(0, HIDDEN))
                for column in loop(points.shape[1]):
                    origin = where(column < 3, centers[center, minimum(column, 2)], 0)
                    total.set(
                        fma(points[row, column] - origin, weight[column].vector(0, HIDDEN), total)
                    )
                if features is not None:
                    total.set(total + features[row].vector(0, HIDDEN))
                hidden[found * HIDDEN] = maximum(total, 0)
                found.set(found + 1)
        last = maximum(found - 1, 0)
        if second is None:
            output[center, 0] = hidden.vector(0, HIDDEN)
            for slot in loop(1, found):
                output[center, 0] = maximum(
                    hidden.vector(slot * HIDDEN, HIDDEN), output[center].vector(0, HIDDEN)
                )
        for panel in () if second is None else loop(second[0].shape[0]):
            target, starts = output[center, panel * COLUMNS :], second[1][panel * COLUMNS :]
            target[0] = constant(0.0).to(FLOAT, COLUMNS)  # which stands for the ReLU
            for tile in loop(0, last + 1, height):
                rows = [hidden[minimum(tile + line, last) * HIDDEN :] for line in range(height)]
                biases = [vectors_of(starts, COLUMNS)] * height
                for totals in multiply_tile(rows, second[0][panel], HIDDEN, biases):
                    store_vectors(target, list(map(maximum, totals, vectors_of(target, COLUMNS))))
