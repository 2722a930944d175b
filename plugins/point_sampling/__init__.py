"""Layers that choose some of a cloud's points: cropping, and exact farthest-point sampling."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffers, Gpu, Layer, Network, Rows, Spec, Weights, ceil_div
from pointdet.graph.layer import expect_inputs
from pointdet.graph.wiring import expect_count
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Variable
from pointdet.plugins.point_sampling.points import FAR, in_vectors, points_of, squared_distances
from pointdet.plugins.voxel_generator import Metres

CROPPED = 512  # points to a program
SHORTLIST = 512  # points that one round chooses among, in a warp's registers
BINS = 128
BLOCK = 64


class CropPoints(Layer):
    """Keeps the finite points within `bounds`, ends included, at any height and in their order.

    `bounds` is min x, y and max x, y, and by default the voxels' range.
    """

    type: ClassVar[str] = "crop_points"

    bounds: tuple[Metres, ...] = ()  # min x, y and max x, y, if not the voxel generator's range

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        bounds = self.bounds or tuple(network.space.point_cloud_range[i] for i in (0, 1, 3, 4))
        return network.add(name, CropPoints(bounds=bounds), network.with_counts(inputs))

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        expect_inputs(inputs, "points", "count")
        rows, bounds = points_of(inputs[0]), self.bounds
        expect_count(inputs[1], of=inputs[0])
        if len(bounds) != 4 or bounds[0] > bounds[2] or bounds[1] > bounds[3]:
            raise ConfigError(f"bounds is {list(bounds)}; expected min x, y and max x, y.")
        shape = Rows("count", rows.capacity, rows.limit), inputs[0].sizes[1]
        return {"points": Spec(shape, "float32"), "count": Spec((), "int32")}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        points = inputs[0][: int(inputs[1])]
        low, high = np.array(self.bounds, np.float32).reshape(2, 2)
        inside = ((points[:, :2] >= low) & (points[:, :2] <= high)).all(1)
        kept = points[inside & np.isfinite(points).all(1)]
        return [kept, np.array(len(kept), np.int32)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.point_sampling import kernels

        points, count = inputs
        blocks = ceil_div(points.shape[0], CROPPED)
        shared: dict[str, Any] = {
            "points": points,
            "count": count,
            "capacity": points.shape[0],
            "totals": gpu.scratch([blocks], "int32"),
            "BOUNDS": tuple(np.array(self.bounds, np.float32).tolist()),
            "COLUMNS": points.sizes[1],
            "BLOCK": CROPPED,
        }
        gpu.launch(kernels.count_inside, blocks, **shared)
        gpu.launch(
            kernels.copy_inside,
            blocks,
            output=outputs[0],
            output_count=outputs[1],
            room=outputs[0].shape[0],
            **shared,
        )


class FarthestPoints(Layer):
    """Picks the first point, and then each time the one farthest from all those picked so far.

    Ties go to the earlier point. It gives x, y and z of `samples` points, or of fewer if the cloud
    has no more distinct ones.
    """

    type: ClassVar[str] = "farthest_points"
    takes_counts = True

    samples: Annotated[int, Field(ge=1, le=16384)]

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
        """How many rounds the GPU runs. Each adds a share of the samples so far, on a sweep."""
        return self.samples.bit_length() ** 2 * 3 // 8

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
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
    """Finds all the samples on one thread, since each depends on the one before."""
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


LAYERS = (CropPoints, FarthestPoints)
