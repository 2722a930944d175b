"""What a tensor means, beyond its shape and number type.

Kernels trust the indices that they read. Kinds let a shape rule refuse a table or an index that
was made for another tensor, and let a layer find what belongs with its input. A kind refers to
a tensor by its name in the graph, or within `Layer.infer` to the layer's own output by its port.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pointdet.errors import ConfigError

MAX_STRIDE = 1 << 16
Stride = tuple[float, float]  # voxels to a cell, along y and x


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


@dataclass(frozen=True)
class Plain:
    """Numbers with no further meaning."""


@dataclass(frozen=True)
class Map:
    """A dense map (channels, height, width)."""

    stride: Stride


@dataclass(frozen=True)
class Sites:
    """Sparse rows, one for each occupied cell of `grid` (z, y, x), sorted by z, then y, then x."""

    coords: str  # (rows, 4) int32: sample, z, y, x
    count: str
    occupancy: str  # this and `ranks` find a cell's row; see `layers.primitives.site_index`
    ranks: str
    grid: tuple[int, int, int]
    stride: Stride = (1, 1)
    space: Space | None = None  # the voxel grid in metres, which `stride` counts in


@dataclass(frozen=True)
class Index:
    """int32 positions in another tensor, or -1 for none."""

    # The axes that are indexed, flattened: a length, or the name of a variable axis's count.
    # Empty for the tables that a graph pass makes over several tensors.
    into: tuple[int | str, ...]
    classes: tuple[int, ...] = ()  # of each position, where they are the channels of class scores


@dataclass(frozen=True)
class BoxList:
    """float32 rows `x y z length width height yaw score class`, then `vx vy` with a velocity."""

    velocity: bool
    marked: bool = False  # rows with a negative score are still to be dropped

    @property
    def columns(self) -> int:
        return 11 if self.velocity else 9


SCORE, CLASS = 7, 8  # columns of a `BoxList`

Kind = Plain | Map | Sites | Index | BoxList


def renamed(kind: Kind, names: Mapping[str, str]) -> Kind:
    """Returns a kind in which port names are replaced by the names of their tensors."""
    if isinstance(kind, Index):
        into = tuple(names.get(axis, axis) if isinstance(axis, str) else axis for axis in kind.into)
        return replace(kind, into=into)
    if isinstance(kind, Sites):
        tensors = kind.coords, kind.count, kind.occupancy, kind.ranks
        coords, count, occupancy, ranks = (names.get(name, name) for name in tensors)
        return replace(kind, coords=coords, count=count, occupancy=occupancy, ranks=ranks)
    return kind
