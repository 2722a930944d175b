"""The PointNet of `encode_pillars` and `pool_points` on the CPU."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointdet.graph import Arrays, Weights
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.primitives.gather_conv.cpu import Product

ADDED = 7  # values: a point's offsets from its voxel's mean and centre, and its distance


class PointNet:
    """One or two linear layers with ReLU on decorated points, and each voxel's maximum."""

    def __init__(
        self, weights: Weights, origin: Sequence[float], voxel_size: Sequence[float]
    ) -> None:
        self.space = np.array([origin, voxel_size])
        self.first = Product(weights["weight0"].T, weights["bias0"], relu=True)
        self.second = None
        if "weight1" in weights:
            of_point, of_voxel = np.vsplit(weights["weight1"].T, 2)
            self.second = Product(of_point), Product(of_voxel, weights["bias1"], relu=True)

    def of_pillars(self, inputs: Arrays) -> Arrays:
        pillars, coords, _, counts = inputs
        # All of a pillar's unused slots are alike, so one row of zeros stands for them.
        ends = np.minimum(counts + 1, pillars.shape[1]).cumsum()
        total = ends[-1] if len(ends) else 0
        values = compiled.empty((total, pillars.shape[2] + ADDED))
        owners = compiled.empty((total,), np.int32)
        arguments = pillars, counts, ends, coords, self.space, values, owners
        compiled.launch(_decorate_pillars, len(counts), 128, *arguments)
        return [self._pooled(values, owners, len(counts))]

    def of_points(self, inputs: Arrays) -> Arrays:
        means, coords, _, owners, points, _ = inputs
        values = compiled.empty((len(points), points.shape[1] + ADDED))
        arguments = points, owners, means, coords, self.space, values
        compiled.launch(_decorate_points, len(points), 1024, *arguments)
        return [self._pooled(values, owners, len(means))]

    def _pooled(self, values: NDArray, owners: NDArray, voxels: int) -> NDArray:
        hidden = self.first([values], len(values))
        largest = _largest(hidden, owners, voxels)
        if self.second is None:
            return largest
        # The second layer sees a point beside its voxel's maximum. That term is the same for all
        # the voxel's points, so it can be added after their maximum, as can the bias and the ReLU.
        of_point, of_voxel = self.second
        terms = _largest(of_point([hidden], len(hidden)), owners, voxels)
        return of_voxel([largest], voxels, residual=terms)


def _decorate(point: Array, mean: Sequence[Value], site: Array, space: Array, row: Array) -> None:
    (features,), (x, y, z) = point.shape, (point[axis] for axis in range(3))
    for feature in cl.loop(features):
        row[feature] = point[feature]
    for axis in range(3):
        center = (site[3 - axis] + 0.5) * space[1, axis] + space[0, axis]
        row[features + axis] = point[axis] - mean[axis]
        row[features + 3 + axis] = point[axis] - center.to(cl.FLOAT)
    row[features + 6] = cl.sqrt(x * x + y * y + z * z)


def _decorate_pillars(
    span: Span,
    pillars: Array,
    counts: Array,
    ends: Array,
    coords: Array,
    space: Array,
    values: Array,
    owners: Array,
) -> None:
    for pillar in span:
        count, last = counts[pillar], ends[pillar] - 1
        first, sums = last + 1 - count - (count < pillars.shape[1]), [Variable(0.0) for _ in "xyz"]
        for slot in cl.loop(count):
            for axis, total in enumerate(sums):
                total.set(total + pillars[pillar, slot, axis])
        owners[last], mean = pillar, [total / count for total in sums]
        for column in cl.loop(values.shape[1]):
            values[last, column] = 0
        for slot in cl.loop(count):
            owners[first + slot] = pillar
            _decorate(pillars[pillar, slot], mean, coords[pillar], space, values[first + slot])


def _decorate_points(
    span: Span,
    points: Array,
    owners: Array,
    means: Array,
    coords: Array,
    space: Array,
    values: Array,
) -> None:
    for index in span:
        for column in cl.loop(values.shape[1]):
            values[index, column] = 0
        with cl.when(owners[index] >= 0):
            mean = [means[owners[index], axis] for axis in range(3)]
            _decorate(points[index], mean, coords[owners[index]], space, values[index])


def _largest(values: NDArray, owners: NDArray, voxels: int) -> NDArray:
    """Returns the maximum of each voxel's rows. `owners` has each row's voxel, or -1."""
    largest = compiled.empty((voxels, values.shape[1]))
    chunk = compiled.even_chunk(voxels, each=2)
    compiled.launch(_take_largest, voxels, chunk, values, owners, largest)
    return largest


def _take_largest(span: Span, values: Array, owners: Array, largest: Array) -> None:
    for voxel in span:
        for channel in cl.loop(values.shape[1]):
            largest[voxel, channel] = -np.inf
    for row in cl.loop(values.shape[0]):
        voxel = owners[row]
        with cl.when(span.holds(voxel)):
            for channel in cl.loop(values.shape[1]):
                largest[voxel, channel] = cl.maximum(values[row, channel], largest[voxel, channel])
