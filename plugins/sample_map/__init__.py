"""A bird's-eye map's features at points."""

from collections.abc import Sequence
from itertools import product
from typing import ClassVar, Literal

import numpy as np

from pointdet.graph import Arrays, Buffers, Gpu, Layer, LayerType, Network, Spec, Weights, ceil_div
from pointdet.graph.layer import dense_shape, expect_inputs
from pointdet.graph.wiring import expect_count
from pointdet.plugins.point_sampling.points import points_of
from pointdet.plugins.voxel_generator import Metres, Step

ROWS, COLUMNS = 32, 32


class Edges(LayerType):
    # What a point gets that lacks some of its four cells: the others' share, or zeros.
    edges: Literal["fade", "zero"] = "fade"


class SampleMap(Edges):
    """Samples a map at each point, by bilinear interpolation. Inputs: points and a map.

    A cell's value stands at its lowest corner, as in OpenPCDet. Cells off the map count as zero or,
    with `edges: zero`, make the whole row zero.
    """

    type: ClassVar[str] = "sample_map"

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        expect_inputs(inputs, "points", "a map")
        points, features = network.specs(inputs)
        (_, height, width), space = dense_shape(features), network.space
        space.check_map(height, width)
        x, y = (space.voxel_size[a] * space.cells[a] / n for a, n in enumerate((width, height)))
        low_x, low_y = space.point_cloud_range[:2]
        layer = InterpolateMap(edges=self.edges, origin=(low_x, low_y), cell=(x, y))
        return network.add(name, layer, [inputs[0], points_of(points).count, inputs[1]])


class InterpolateMap(Edges, Layer):
    """Interpolates a map whose cell (row, column) stands at `origin + (column, row) * cell`."""

    type: ClassVar[str] = "interpolate_map"

    origin: tuple[Metres, Metres]
    cell: tuple[Step, Step]

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "points", "their count", "a map")
        rows = points_of(inputs[0])
        expect_count(inputs[1], of=inputs[0])
        return {"features": Spec((rows, dense_shape(inputs[2])[0]))}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        points, _, features = inputs
        origin, cell = np.array([self.origin, self.cell], np.float32)
        places, size = (points[:, :2] - origin) / cell, np.array(features.shape[:0:-1])
        low = np.floor(places)
        wanted = ((low >= 0) & (low + 1 < size)).all(1) | (self.edges == "fade")
        output = np.zeros((len(points), len(features)), np.float32)
        for step in product((0, 1), repeat=2):
            corner = low + np.array(step, np.float32)
            present = wanted & ((corner >= 0) & (corner < size)).all(1)
            x, y = corner[present].astype(np.intp).T
            shares = (1 - np.abs(places - corner)[present]).prod(1)
            output[present] += (features[:, y, x] * shares).T
        return [output]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.sample_map import kernels

        points, count, features = inputs
        gpu.launch(
            kernels.interpolate_map,
            (ceil_div(points.shape[0], ROWS), ceil_div(features.sizes[0], COLUMNS)),
            points=points,
            count=count,
            capacity=points.shape[0],
            features=features,
            output=outputs[0],
            flag=None if features.dtype == outputs[0].dtype else gpu.overflow_flag(),
            ORIGIN=self.origin,
            CELL=self.cell,
            SHAPE=features.sizes,
            FADE=self.edges == "fade",
            POINT_COLUMNS=points.sizes[1],
            ROWS=ROWS,
            COLUMNS=COLUMNS,
        )


LAYERS = (InterpolateMap, SampleMap)
