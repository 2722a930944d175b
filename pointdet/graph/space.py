"""The voxel grid, and how a network's maps must divide it."""

from dataclasses import dataclass

from pointdet.errors import ConfigError

MAX_STRIDE = 1 << 16


@dataclass(frozen=True)
class Space:
    """The voxel generator's grid, from which anchors and box centres derive. All are x, y, z."""

    point_cloud_range: tuple[float, ...]
    voxel_size: tuple[float, ...]
    cells: tuple[int, ...]

    def check_strides(self, x_stride: int, y_stride: int, model: str) -> None:
        """Refuses a range that the network's strides do not divide, and suggests the nearest."""
        bounds, cells = self.point_cloud_range, self.cells
        if cells[0] % x_stride == cells[1] % y_stride == 0:
            return
        if max(x_stride, y_stride) > MAX_STRIDE:
            raise ConfigError(
                f"{model}: its strides come to over {MAX_STRIDE:,} voxels. Check each `stride`."
            )
        nearest = list(bounds)
        for axis, stride in enumerate((x_stride, y_stride)):
            if cells[axis] % stride:
                extent = max(round(cells[axis] / stride), 1) * stride * self.voxel_size[axis]
                if bounds[axis] == -bounds[axis + 3]:
                    nearest[axis] = round(-extent / 2, 6)
                nearest[axis + 3] = round(nearest[axis] + extent, 6)
        raise ConfigError(
            f"{model}: point_cloud_range {list(bounds)} is {cells[0]} x {cells[1]} "
            f"voxels, which the network's strides of {x_stride} x {y_stride} do not divide. "
            f"The nearest valid range is {nearest}."
        )

    def check_map(self, height: int, width: int) -> None:
        """Refuses a map that does not divide the grid, since its cells have no place in metres."""
        if any(max(pair) % min(pair) for pair in zip(self.cells, (width, height), strict=False)):
            raise ConfigError(
                f"its maps are {width} x {height} cells, which do not divide the grid of "
                f"{self.cells[0]} x {self.cells[1]} voxels. Check the `padding` of the layers "
                "before it: a 3 x 3 kernel needs 1."
            )
