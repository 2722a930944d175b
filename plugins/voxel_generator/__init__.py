"""Groups points into voxels. `VoxelGrid` is what this layer shares with `dynamic_voxels`."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from operator import and_
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from pointdet.errors import ConfigError
from pointdet.graph import Arrays, Buffer, Buffers, Gpu, Layer, Network, Sites, Spec, Weights
from pointdet.graph.kinds import Space
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.tensors import MAX_POINTS, Rows, power_of_two, product
from pointdet.graph.wiring import expect_count
from pointdet.host import compiled
from pointdet.host.compiled import language as cl
from pointdet.host.compiled.language import Array, Span, Value, Variable
from pointdet.layers.primitives.site_index import (
    find_rows,
    index_keys,
    index_spec,
    key_type,
    launch_ranking,
)

BLOCK = 256
POINTS = 1024  # that a CPU thread takes at a time

Metres = Annotated[float, Field(ge=-1e6, le=1e6)]
Step = Annotated[float, Field(ge=1e-4, le=1e6)]


class VoxelGrid(Layer):
    """The base of the layers that make voxels: the grid, and which cell a point is in."""

    capacity_field = "max_voxel_num"

    max_voxel_num: Annotated[int, Field(ge=1, le=MAX_POINTS)]  # the starting capacity
    point_cloud_range: tuple[Metres, Metres, Metres, Metres, Metres, Metres]
    point_feature_num: Annotated[int, Field(ge=3, le=64)]  # the length of `point_features`
    voxel_size: tuple[Step, Step, Step]  # x, y, z in metres
    extra_z_layers: Annotated[int, Field(ge=0, le=64)] = 0  # spconv backbones add one, empty
    crop: tuple[Metres, ...] = ()  # min x, y, z, max x, y, z: only points strictly inside count

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if len(self.crop) not in (0, 6):
            raise ValueError(f"crop is {list(self.crop)}; expected min x, y, z and max x, y, z")
        if min(self.cells) < 1:
            raise ValueError(
                f"point_cloud_range is {list(self.point_cloud_range)}; expected min x, y, z and "
                "then max x, y, z, at least one voxel apart"
            )
        return self

    @property
    def cells(self) -> tuple[int, ...]:
        """The number of voxels along x, y and z."""
        bounds = self.point_cloud_range
        return tuple(round((bounds[a + 3] - bounds[a]) / self.voxel_size[a]) for a in range(3))

    @property
    def ignores_z(self) -> bool:
        """Whether a voxel takes the points above and below the range too."""
        return False

    @property
    def grid(self) -> tuple[int, int, int]:
        depth = 1 if self.ignores_z else self.cells[2]
        return depth + self.extra_z_layers, self.cells[1], self.cells[0]

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        if inputs == ["point_data"]:
            inputs = [*inputs, "point_size"]
        return super().add_to(network, name, inputs, prefix)

    def voxel_specs(
        self, inputs: Sequence[Spec], slots: Sequence[int] = (), grows: bool = True
    ) -> dict[str, Spec]:
        """Returns the first five outputs' specs. With `slots`, a voxel keeps that many points."""
        expect_inputs(inputs, "point_data", "point_size")
        if inputs[0].sizes[1:] != (self.point_feature_num,):
            raise ConfigError(
                f"point_feature_num is {self.point_feature_num}, but the points have the shape "
                f"{inputs[0]}. It must be the length of the model's point_features."
            )
        expect_spec(inputs[0], Spec(inputs[0].shape, "float32"), "the points")
        expect_count(inputs[1], of=inputs[0])
        limit = min(MAX_POINTS, prod(self.cells)) if grows else 0
        voxels = Rows("voxel_num", self.max_voxel_num, limit)
        space = Space(self.point_cloud_range, self.voxel_size, self.cells)
        sites = Sites("coords", "voxel_num", "occupancy", "ranks", self.grid, space=space)
        return {
            "voxel_feature": Spec((voxels, *slots, self.point_feature_num), "float32", sites),
            "coords": Spec((voxels, 4), "int32", sites),
            "voxel_num": Spec((), "int32"),
            "occupancy": index_spec(self.grid),
            "ranks": index_spec(self.grid),
        }

    def locate(self, points: NDArray) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """Returns each point's key, or -1 if it is left out, and how many are not finite."""
        keys, dropped = compiled.empty((len(points),), np.int64), np.zeros(1, np.int32)
        corner, crop = self.point_cloud_range[:3], self.crop or (-np.inf,) * 3 + (np.inf,) * 3
        space = np.array([corner, self.voxel_size, self.cells, crop[:3], crop[3:]], np.float32)
        arguments = points, space, self.grid, keys, dropped
        constants = {"FEATURES": self.point_feature_num, "IGNORE_Z": self.ignores_z}
        compiled.launch(_locate_points, len(points), POINTS, *arguments, **constants)
        return keys, dropped.reshape(())

    def launch_locating(
        self, gpu: Gpu, inputs: Buffers, occupancy: Buffer, dropped: Buffer
    ) -> Buffer:
        """Fills `occupancy` and `dropped`. Returns each point's key, or -1."""
        from pointdet.plugins.voxel_generator import kernels

        points, point_size = inputs
        keys = gpu.scratch(points.shape[:1], key_type(self.grid))
        gpu.launch(
            kernels.locate_points,
            gpu.target.programs(points.shape[0], BLOCK),
            keys=keys,
            point_size=point_size,
            max_points=points.shape[0],
            points=points,
            occupancy=gpu.zeroed(occupancy),
            dropped=gpu.zeroed(dropped),
            ORIGIN=self.point_cloud_range[:3],
            VOXEL=self.voxel_size,
            GRID=self.cells[::-1],
            IGNORE_Z=self.ignores_z,
            CROP=tuple(np.array(self.crop, np.float32).tolist()),
            FEATURES=self.point_feature_num,
            BLOCK=BLOCK,
            warps=8,
        )
        return keys


def _locate_points(
    span: Span,
    points: Array,
    space: Array,  # (5, 3): the origin, voxel size, cells, and the crop's low and high corners
    grid: tuple,
    keys: Array,
    dropped: Array,
    FEATURES: int,
    IGNORE_Z: bool,
) -> None:
    origin, size, cells, low, high = ([space[row, axis] for axis in range(3)] for row in range(5))
    not_finite = Variable(0)
    for index in span:
        point = [points[index, feature] for feature in range(FEATURES)]
        kept = reduce(and_, [cl.absolute(value) < np.inf for value in point])
        not_finite.set(not_finite + 1 - kept)
        places = [(point[axis] - origin[axis]) / size[axis] for axis in range(3)]
        if IGNORE_Z:
            places[2] = cl.constant(0.0)
        for axis in range(3):
            kept &= (places[axis] >= 0) & (places[axis] < cells[axis])
            kept &= (point[axis] > low[axis]) & (point[axis] < high[axis])
        x, y, z = (place.to(cl.INT) for place in places)
        keys[index] = cl.where(kept, (z * grid[1] + y) * grid[2] + x, -1)
    dropped.atomic("add", 0, not_finite)


def gather_voxels(points: NDArray, voxels: NDArray, slots: int, features: NDArray) -> NDArray:
    """Fills `features` from the first `slots` points of each voxel, and returns how many that is.

    `voxels` has each point's voxel or -1. `features` is (voxels, slots, columns) for the points
    themselves, or (voxels, columns) for their means.
    """
    counts = compiled.empty((len(features),), np.int32)
    chunk = compiled.even_chunk(len(features), each=1)
    arguments = points, voxels, slots, features, counts
    compiled.launch(_gather_voxels, len(features), chunk, *arguments, COLUMNS=points.shape[1])
    return counts


def _gather_voxels(
    span: Span,
    points: Array,
    voxels: Array,
    slots: Value,
    features: Array,
    counts: Array,
    COLUMNS: int,
) -> None:
    """Fills some voxels. Each thread reads all the points, which keeps them in order."""
    means = len(features.shape) == 2
    for voxel in span:
        counts[voxel] = 0
        for slot in [0] if means else cl.loop(slots):
            target = features[voxel] if means else features[voxel, slot]
            target[0] = cl.zeros(COLUMNS)
    for index in cl.loop(voxels.shape[0]):
        voxel = voxels[index]
        with cl.when(span.holds(voxel)):
            slot, point = counts[voxel], points[index].vector(0, COLUMNS)
            with cl.when(slot < slots):
                counts[voxel] = slot + 1
                if means:
                    features[voxel, 0] = features[voxel].vector(0, COLUMNS) + point
                else:
                    features[voxel, slot, 0] = point
    for voxel in span if means else ():
        features[voxel, 0] = features[voxel].vector(0, COLUMNS) / counts[voxel]


class VoxelGenerator(VoxelGrid):
    """Groups points into voxels, sorted by (z, y, x). Each keeps its first points in input order.

    Inputs: `point_data` and `point_size`.
    """

    type: ClassVar[str] = "voxel_generator"

    max_point_num_per_voxel: Annotated[int, Field(ge=1, le=256)]
    output: Literal["mean", "points"] = "mean"
    truncate: bool = False  # keep only the first `max_voxel_num` voxels to appear, as in training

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

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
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
