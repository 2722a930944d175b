"""A PointNet of two layers over each centre's neighbours."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, ClassVar

from numpy.typing import NDArray
from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Spec, Weights, power_of_two
from pointdet.graph.launches import padded
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.wiring import expect_count, expect_index
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.primitives.gather_conv import check_weight
from pointdet.layers.primitives.gather_conv.cpu import Product, multiply_tile, tiles_of
from pointdet.plugins.neighbour_pool.ball_query import MAX_NEIGHBOURS
from pointdet.plugins.point_sampling.points import points_of

BLOCK = 64

Channels = Annotated[int, Field(ge=1, le=128)]


class PoolNeighbours(Layer):
    """Runs two linear layers with ReLU on each neighbour in a table, and takes the maximum.

    The first layer reads the neighbour's offset from the centre, then its further columns. Its
    product with a point's features is the same for every centre, so that comes as an input. A
    centre with no neighbour gets one whose inputs are all zero.
    """

    type: ClassVar[str] = "pool_neighbours"

    channels: tuple[Channels, Channels]
    features: bool = True  # whether that product is among the inputs
    pool_first: bool = False  # the maximum comes between the two layers

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        hidden, last = self.channels
        first = {"weight0": (inputs[3].sizes[1], hidden), "bias0": (hidden,)}
        return first | {"weight1": (hidden, last), "bias1": (last,)}

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        optional = ["features"] if self.features else []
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
        first_layer = centers, points, features[0] if features else None, weight, bias
        hidden, last = self.channels
        pooled = compiled.empty((len(centers), hidden if self.pool_first else len(second.bias)))
        arguments = table, first_layer, None if self.pool_first else second.weight, second.bias
        widths = {"HIDDEN": hidden, "COLUMNS": second.weight.shape[2]}
        compiled.launch(_pool_rows, len(centers), 32, *arguments, pooled, **widths)
        return [second([pooled], len(pooled)) if self.pool_first else pooled[:, :last]]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.neighbour_pool import kernels

        table, centers, count, points, point_count, *features = inputs
        (output,) = outputs
        hidden, last = (max(power_of_two(width), 16) for width in self.channels)
        check_weight(weights["weight1"], dtype := output.dtype)
        gpu.launch(
            kernels.pool_neighbours,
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


def _first_layer(
    arrays: tuple, center: Value, neighbours: Array, width: int
) -> tuple[Array, Value]:
    """Returns the hidden rows of a centre's neighbours, one after another, and their count."""
    centers, points, features, weight, bias = arrays
    hidden, found = cl.scratch(cl.FLOAT, MAX_NEIGHBOURS * width), Variable(0)
    hidden[0] = cl.maximum(bias.vector(0, width), 0)  # for a centre with no neighbour
    for slot in cl.loop(neighbours.shape[0]):
        row = neighbours[slot, center]
        with cl.when(row.is_index_of(points.shape[0])):
            total = Variable(bias.vector(0, width))
            for column in cl.loop(points.shape[1]):
                origin = cl.where(column < 3, centers[center, cl.minimum(column, 2)], 0)
                offset = points[row, column] - origin
                total.set(cl.fma(offset, weight[column].vector(0, width), total))
            if features is not None:
                total.set(total + features[row].vector(0, width))
            hidden[found * width] = cl.maximum(total, 0)
            found.set(found + 1)
    return hidden, cl.maximum(found, 1)


def _pool_rows(
    span: Span,
    table: Array,
    first_layer: tuple,
    weight: Array | None,  # the second layer's panels, unless that comes after the maximum
    bias: Array,
    output: Array,
    HIDDEN: int,
    COLUMNS: int,
) -> None:
    def keep_larger(target: Array, values: Value) -> None:
        target[0] = cl.maximum(values, target.vector(0, values.lanes))

    for center in span:
        hidden, count = _first_layer(first_layer, center, table, HIDDEN)
        for channel in cl.loop(output.shape[1]):
            output[center, channel] = 0  # Starting from zero stands for the ReLU.
        if weight is None:
            for slot in cl.loop(count):
                keep_larger(output[center], hidden.vector(slot * HIDDEN, HIDDEN))
        else:
            for panel in cl.loop(weight.shape[0]):
                for _, slots in tiles_of(count, COLUMNS):
                    rows = [hidden[slot * HIDDEN :] for slot in slots]
                    biases = [bias.vector(panel * COLUMNS, COLUMNS)] * len(rows)
                    for total in multiply_tile(rows, weight[panel], HIDDEN, biases):
                        keep_larger(output[center, panel * COLUMNS :], total)
