"""Sorts points into small groups that each lie in one voxel.

A maximum over a group then takes one atomic, and not one for each point. A voxel's last group is
filled up with copies of a point. Which points share a group, and the order of the groups, differ
from run to run; no maximum depends on that.
"""

from typing import Any

from pointdet.graph import Buffer, Gpu
from pointdet.graph.tensors import Size

GROUP = 8
BLOCK = 256


def group_points(
    gpu: Gpu, point_voxel: Buffer, point_size: Buffer, voxel_num: Buffer, max_voxels: Size
) -> dict[str, Any]:
    """Launches the kernels that sort points into groups, each of which lies in one voxel.

    A maximum over a group then takes one atomic, and not one for each point. A voxel's last group
    is filled up with copies of a point. The grouping differs from run to run, but no maximum does.
    Returns the buffers `members`, `group_voxel` and `group_num`. Groups cannot outnumber points.
    """
    from pointdet.plugins.dynamic_voxels import grouping_kernels as kernels

    max_points = point_voxel.shape[0]
    sizes, starts = (
        gpu.zeroed(gpu.scratch([max_voxels], "int32")),
        gpu.scratch([max_voxels], "int32"),
    )
    slots, group_voxel = (gpu.scratch([max_points], "int32") for _ in range(2))
    members = gpu.scratch([max_points, GROUP], "int32")
    group_num = gpu.zeroed(gpu.scratch([], "int32"))
    voxels: dict[str, Any] = {"voxel_num": voxel_num, "max_voxels": max_voxels, "BLOCK": BLOCK}
    points: dict[str, Any] = {
        "point_voxel": point_voxel,
        "point_size": point_size,
        "max_points": max_points,
        "sizes": sizes,
        "slots": slots,
    }
    for_points, for_voxels = (gpu.target.programs(rows, BLOCK) for rows in (max_points, max_voxels))
    gpu.launch(kernels.count_points, for_points, **points, **voxels)
    gpu.launch(
        kernels.reserve_groups,
        for_voxels,
        sizes=sizes,
        starts=starts,
        group_num=group_num,
        GROUP=GROUP,
        **voxels,
    )
    filled: dict[str, Any] = {"members": members, "group_voxel": group_voxel}
    gpu.launch(
        kernels.fill_groups, for_points, starts=starts, GROUP=GROUP, **filled, **points, **voxels
    )
    return filled | {"group_num": group_num}
