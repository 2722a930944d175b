"""Exact farthest-point sampling."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from pointdet.graph import Arrays, Buffer, Gpu, Layer, Network, Rows, Spec, Weights
from pointdet.graph.layer import expect_inputs
from pointdet.graph.wiring import expect_count
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Variable
from pointdet.plugins.point_sampling.points import FAR, in_vectors, points_of, squared_distances

SHORTLIST = 512  # points that one round chooses among, in a warp's registers
BINS = 128
BLOCK = 64


class FarthestPoints(Layer):
    """Picks the first point, and then each time the one farthest from all those picked so far.

    Ties go to the earlier point. It gives x, y and z of `samples` points, or of fewer if the cloud
    has no more distinct ones.
    """

    type: ClassVar[str] = "farthest_points"

    samples: Annotated[int, Field(ge=1, le=16384)]

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        return super().add_to(network, name, network.with_counts(inputs), prefix)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "points", "count")
        points_of(inputs[0])
        expect_count(inputs[1], of=inputs[0])
        samples = Spec((Rows("count", self.samples), 3), "float32")
        return {"points": samples, "count": Spec((), "int32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        points = inputs[0][: int(inputs[1]), :3]
        points = points[np.isfinite(points).all(1)]
        axes, chosen = in_vectors(points), np.full(min(self.samples, len(points)), -1)
        distances = np.where(np.isnan(axes[0]), np.float32(0), np.float32(FAR))
        compiled.launch(_sample, len(chosen), len(chosen), axes, distances, chosen)
        chosen = chosen[chosen >= 0]
        return [points[chosen], np.array(len(chosen), np.int32)]

    @property
    def rounds(self) -> int:
        """Enough for a lidar sweep, where each round adds a share of the samples so far."""
        return self.samples.bit_length() ** 2 * 3 // 8

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.point_sampling.farthest_kernels import sample_farthest

        points, count = inputs
        shared: dict[str, Any] = {
            "points": points,
            "count": count,
            "capacity": points.shape[0],
            "distances": gpu.scratch(points.shape[:1], "float32"),
            "state": gpu.zeroed(gpu.scratch([2], "int32")),
            "farthest": gpu.zeroed(gpu.scratch([], "int64")),
            "sizes": gpu.zeroed(gpu.scratch([BINS], "int32")),
            "bins": gpu.scratch([BINS, SHORTLIST], "int32"),
            "samples": outputs[0],
            "taken": gpu.zeroed(outputs[1]),
            "limit": self.samples,
            "COLUMNS": points.sizes[1],
            "BINS": BINS,
            "SHORTLIST": SHORTLIST,
            "stages": 1,
        }
        programs = gpu.target.programs(points.shape[0], BLOCK, each=4)
        for _ in range(self.rounds):
            gpu.launch(sample_farthest, programs, **shared, STEP="measure", BLOCK=BLOCK, warps=2)
            gpu.launch(sample_farthest, 1, **shared, STEP="choose", BLOCK=0, warps=1)
        gpu.launch(sample_farthest, 1, **shared, STEP="finish", BLOCK=1024, warps=16)


def _sample(span: Span, axes: Array, distances: Array, chosen: Array) -> None:
    """Each sample depends on the one before, so one thread finds them all."""
    lanes, best = compiled.lanes(), Variable(0)
    for sample in span:
        chosen[sample] = best
        place, largest = [axes[axis, best] for axis in range(3)], Variable(cl.zeros(lanes))
        for first in cl.loop(0, distances.shape[0], lanes):
            fresh = squared_distances(axes, first, place)
            distances[first] = nearest = cl.minimum(distances.vector(first, lanes), fresh)
            largest.set(cl.maximum(largest, nearest))
        farthest = largest.largest()
        cl.break_if(farthest == 0)
        for first in cl.loop(0, distances.shape[0], lanes):
            matches = (distances.vector(first, lanes) == farthest).as_bits()
            best.set(first + cl.lowest_bit(matches))
            cl.break_if(matches != 0)
