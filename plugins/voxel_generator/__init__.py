"""Points to voxels."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from pointdet.graph import Arrays, Buffer, Gpu, Spec, Weights, power_of_two
from pointdet.graph.tensors import product
from pointdet.host import compiled
from pointdet.layers.primitives.site_index import find_rows, index_keys, launch_ranking
from pointdet.plugins.voxel_generator.grid import BLOCK, VoxelGrid, gather_voxels


class VoxelGenerator(VoxelGrid):
    """Groups points into voxels, sorted by (z, y, x). Each keeps its first points in input order.

    Inputs: `point_data` and `point_size`.
    """

    type: ClassVar[str] = "voxel_generator"

    max_point_num_per_voxel: Annotated[int, Field(ge=1, le=256)]
    output: Literal["mean", "points"] = "mean"
    truncate: bool = False  # keep only the first max_voxel_num voxels to appear, as in training

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        slots = (self.max_point_num_per_voxel,) if self.output == "points" else ()
        outputs = self.voxel_specs(inputs, slots, grows=not self.truncate)
        return outputs | {
            "voxel_point_num": Spec(outputs["coords"].shape[:1], "int32"),
            "dropped_point_num": Spec((), "int32"),
        }

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        points = inputs[0][: int(inputs[1])]
        keys, dropped = self.locate(points)
        kept = keys
        if self.truncate:
            inside = keys[keys >= 0]
            kept = inside[np.sort(np.unique(inside, return_index=True)[1])[: self.max_voxel_num]]
        coords, count, occupancy, ranks = index_keys(kept, self.grid)
        slots = self.max_point_num_per_voxel
        shape = (slots,) if self.output == "points" else ()
        features = compiled.empty((len(coords), *shape, self.point_feature_num))
        counts = gather_voxels(points, find_rows(occupancy, ranks, keys), slots, features)
        return [features, coords, count, occupancy, ranks, counts, dropped]

    def gpu(
        self, gpu: Gpu, inputs: Sequence[Buffer], outputs: Sequence[Buffer], weights: Weights
    ) -> None:
        from pointdet.plugins.voxel_generator import kernels

        points, point_size = inputs
        features, coords, voxel_num, occupancy, ranks, point_num, dropped = outputs
        max_points, max_voxels = points.shape[0], features.shape[0]
        blocks, slot_count = gpu.target.programs(max_points, BLOCK), self.max_point_num_per_voxel
        every_voxel = gpu.scratch(occupancy.shape, "int32") if self.truncate else occupancy
        located: dict[str, Any] = {
            "keys": self.launch_locating(gpu, inputs, every_voxel, dropped),
            "point_size": point_size,
            "max_points": max_points,
        }
        claim_slots = partial(
            gpu.launch, kernels.claim_slots, blocks, SAMPLE=gpu.sample, GRID=self.grid, BLOCK=BLOCK
        )
        if self.truncate:
            launch_ranking(gpu, every_voxel, ranks, None)
            firsts = gpu.zeroed(gpu.scratch([max_points], "int32"))
            everywhere: dict[str, Any] = located | {
                "occupancy": every_voxel,
                "ranks": ranks,
                "max_voxels": max_points,
            }
            claim_slots(**everywhere, slots=firsts, coords=None, SLOTS=1, LOOK_BACK=0)
            gpu.launch(
                kernels.keep_first_voxels,
                1,
                **everywhere,
                firsts=firsts,
                kept=gpu.zeroed(occupancy),
                limit=self.max_voxel_num,
                BLOCK=2048,
                warps=16,
            )

        launch_ranking(gpu, occupancy, ranks, voxel_num)
        slots = gpu.zeroed(gpu.scratch([max_voxels, slot_count], "int32"))
        claim_slots(
            **located,
            occupancy=occupancy.read_only,
            ranks=ranks.read_only,
            slots=slots,
            max_voxels=max_voxels,
            coords=coords,
            SLOTS=slot_count,
            LOOK_BACK=min(4 * slot_count, 32),
            warps=8,
        )
        block = max(1024 // power_of_two(self.point_feature_num), 1)
        gpu.launch(
            kernels.gather_points,
            gpu.target.programs(product(features.shape[:-1]), block),
            points=points,
            slots=slots,
            voxel_num=voxel_num.read_only,
            max_voxels=max_voxels,
            features=features,
            point_num=point_num,
            MEAN=self.output == "mean",
            SLOTS=slot_count,
            FEATURES=self.point_feature_num,
            BLOCK=block,
            warps=8,
        )


LAYERS = (VoxelGenerator,)
