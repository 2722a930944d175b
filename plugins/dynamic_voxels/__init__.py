"""Voxels and pillars that use all their points, however many."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from pointdet.errors import PrecisionError
from pointdet.graph import Arrays, Buffers, Gpu, Index, Spec, Weights, power_of_two
from pointdet.host import compiled
from pointdet.layers.primitives.site_index import find_rows, index_keys, launch_ranking
from pointdet.plugins.dynamic_voxels.encoder import DynamicEncoder, PoolPoints
from pointdet.plugins.voxel_generator import VoxelGrid, gather_voxels

# The GPU sums in 64-bit fixed point, since integer sums are the same in any order. The bits go to
# 2^24 points, values under 2^17, and this many after the binary point.
FRACTION_BITS = 22
MAX_VALUE = 1 << 17


class DynamicVoxels(VoxelGrid):
    """Averages all the points in each voxel. With `pillars`, a voxel takes points of any height.

    Its inputs and the voxels' order are those of `voxel_generator`. The output `point_voxel` has
    each point's voxel, or -1.
    """

    type: ClassVar[str] = "dynamic_voxels"

    pillars: bool = False  # make one layer of voxels, which take points of any height

    @property
    def ignores_z(self) -> bool:
        return self.pillars

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        return self.voxel_specs(inputs) | {
            "point_voxel": Spec(inputs[0].shape[:1], "int32", Index(("voxel_num",))),
            "dropped_point_num": Spec((), "int32"),
        }

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        points = inputs[0][: int(inputs[1])]
        keys, dropped = self.locate(points)
        coords, count, occupancy, ranks = index_keys(keys, self.grid)
        point_voxel = find_rows(occupancy, ranks, keys)
        if (np.abs(points) >= MAX_VALUE).take(np.flatnonzero(keys >= 0), 0).any():
            raise PrecisionError(
                f"a point has a value past {MAX_VALUE:,}. Check the scale of the input."
            )
        means = compiled.empty((len(coords), self.point_feature_num), np.float64)
        gather_voxels(points, point_voxel, len(points), means)
        return [means.astype(np.float32), coords, count, occupancy, ranks, point_voxel, dropped]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.dynamic_voxels import kernels

        points, point_size = inputs
        means, coords, voxel_num, occupancy, ranks, point_voxel, dropped = outputs
        keys = self.launch_locating(gpu, inputs, occupancy, dropped)
        launch_ranking(gpu, occupancy, ranks, voxel_num)
        features = self.point_feature_num
        sums = gpu.zeroed(gpu.scratch([means.shape[0], features + 1], "int64"))
        block = max(1024 // power_of_two(features + 1), 1)
        gpu.launch(
            kernels.sum_points,
            gpu.target.programs(points.shape[0], block),
            points=points,
            keys=keys,
            point_size=point_size,
            max_points=points.shape[0],
            occupancy=occupancy.read_only,
            ranks=ranks.read_only,
            max_voxels=means.shape[0],
            sums=sums,
            coords=coords,
            point_voxel=point_voxel,
            flag=gpu.overflow_flag(),
            SCALE=float(1 << FRACTION_BITS),
            LARGEST=float(MAX_VALUE),
            SAMPLE=gpu.sample,
            GRID=self.grid,
            FEATURES=features,
            BLOCK=block,
            warps=8,
        )
        gpu.launch(
            kernels.divide_sums,
            gpu.target.programs(means.shape[0], block),
            sums=sums,
            voxel_num=voxel_num.read_only,
            max_voxels=means.shape[0],
            means=means,
            SCALE=float(1 << FRACTION_BITS),
            FEATURES=features,
            BLOCK=block,
            warps=8,
        )


LAYERS = (DynamicEncoder, DynamicVoxels, PoolPoints)
