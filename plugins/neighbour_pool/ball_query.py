"""The first points within a radius of each centre."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from pointdet.graph import Arrays, Buffers, Gpu, Index, Layer, LayerType, Spec, Weights, ceil_div
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.wiring import axes_of, expect_count, expect_index
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Variable
from pointdet.plugins.point_sampling.points import in_vectors, points_of, squared_distances

MAX_NEIGHBOURS = 64
RUN = 128  # consecutive points that share a bounding box


class Ball(LayerType):
    radius: Annotated[float, Field(gt=0, le=1000)]  # in metres
    neighbours: Annotated[int, Field(ge=1, le=MAX_NEIGHBOURS)] = 16

    @property
    def squared_radius(self) -> float:
        return float(np.float32(self.radius) ** 2)

    def table_spec(self, centers: Spec, count: Spec, points: Spec) -> dict[str, Spec]:
        rows = points_of(centers)
        expect_count(count, of=centers)
        return {"table": Spec((self.neighbours, rows), "int32", Index(axes_of(points)))}


class BallQuery(Ball, Layer):
    """Lists each centre's first points within `radius`, in a table that is padded with -1.

    With `ordered`, a further input and its count list the points' rows in the order to try them.
    """

    type: ClassVar[str] = "ball_query"

    ordered: bool = False

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        optional = ["order", "its count"] if self.ordered else []
        expect_inputs(inputs, "centres", "their count", "points", "their count", *optional)
        centers, count, points, point_count, *order = inputs
        points_of(points)
        expect_count(point_count, of=points)
        if order:
            expect_spec(order[0], Spec(order[0].shape[:1] or (1,), "int32"), "the order")
            expect_index(order[0], points, "an order, as from voxel_order")
            expect_count(order[1], of=order[0])
        return self.table_spec(centers, count, points)

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        centers, points = inputs[0], inputs[2]
        rows = inputs[4][inputs[4] >= 0] if self.ordered else np.arange(len(points), dtype=np.int32)
        table = np.full((self.neighbours, len(centers)), -1, np.int32)
        axes, limit = in_vectors(points[rows]), np.array([self.squared_radius], np.float32)
        compiled.launch(_search_balls, len(centers), 32, centers, axes, rows, limit, table)
        return [table]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.neighbour_pool import kernels

        centers, count, points, point_count = inputs[:4]
        listed, listed_count = inputs[-2:]
        runs = ceil_div(listed.shape[0], RUN)
        shared: dict[str, Any] = {
            "listed_count": listed_count,
            "runs": runs,
            "order": listed if self.ordered else None,
            "places": gpu.scratch([3, runs, RUN], "float32"),
            "bounds": gpu.scratch([6, runs], "float32"),
            "max_listed": listed.shape[0],
            "RUN": RUN,
        }
        gpu.launch(
            kernels.bound_runs,
            gpu.target.programs(listed.shape[0], RUN, each=16),
            points=points,
            point_count=point_count,
            max_points=points.shape[0],
            COLUMNS=points.sizes[1],
            **shared,
            warps=1,
        )
        gpu.launch(
            kernels.ball_query,
            gpu.target.programs(centers.shape[0], 1, each=32),
            centers=centers,
            count=count,
            capacity=centers.shape[0],
            table=outputs[0],
            SQUARED_RADIUS=self.squared_radius,
            NEIGHBOURS=self.neighbours,
            COLUMNS=centers.sizes[1],
            **shared,
            warps=1,
            stages=1,
        )


def _search_balls(
    span: Span, centers: Array, axes: Array, rows: Array, squared_radius: Array, table: Array
) -> None:
    """Tries the points in order, a vector at a time, until a centre has its neighbours."""
    limit, room = squared_radius[0], table.shape[0]
    for center in span:
        place = [centers[center, axis] for axis in range(3)]
        found = Variable(0)
        for first in cl.loop(0, axes.shape[1], compiled.lanes()):
            cl.break_if(found == room)
            for lane in cl.set_bits((squared_distances(axes, first, place) < limit).as_bits()):
                cl.break_if(found == room)
                table[found, center] = rows[first + lane]
                found.set(found + 1)
