"""Finding the road around a sensor."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_NEAREST, _FARTHEST = 2.5, 22.0  # metres; nearer is the vehicle, and farther the road bends away
_CELL = 0.5
_THICKNESS = 0.08
_STEEPEST = np.cos(np.radians(50))
_STEEP_STREET = 7.0  # degrees
_LOWEST_CEILING = 0.8  # metres; a nearer plane overhead is what the topmost beam draws
_TRIALS = 300
_LEAST_CELLS = 60
_LEAST_OPEN_CELLS = 110  # on the plane, with nothing standing beside them


@dataclass(frozen=True, eq=False)
class Ground:
    up: NDArray[np.float64]  # (3,) the plane's unit normal in the sensor's frame
    height: float  # of the sensor's origin above the plane, in metres
    support: int = 0  # cells on the plane, less those beneath it

    def __str__(self) -> str:
        side = "above" if self.height >= 0 else "below"
        pose = "upside down" if self.tilt > 170 else f"tilted by {self.tilt:.1f} degrees"
        return f"{abs(self.height):.2f} m {side} the ground, {pose}"

    @property
    def angles(self) -> tuple[float, float]:
        """The roll and pitch that level the plane, in degrees."""
        x, y, z = self.up.tolist()
        return math.degrees(math.atan2(y, z)), math.degrees(math.atan2(-x, math.hypot(y, z)))

    @property
    def tilt(self) -> float:
        """Degrees between the plane's normal and the sensor's z axis."""
        return float(np.degrees(np.arccos(np.clip(self.up[2], -1, 1))))


def find_ground(xyz: NDArray[np.float32]) -> Ground | None:
    """The widest plane with next to nothing beneath it. `xyz` is (N, 3), finite, in metres.

    The sensor may lean by up to 50 degrees, from upright or from upside down.
    """
    cells = _thinned(xyz)
    if len(cells) < _LEAST_CELLS:
        return None
    first, second, third = cells[np.random.default_rng(0).integers(len(cells), size=(3, 4000))]
    normals = np.cross(second - first, third - first)
    lengths = np.linalg.norm(normals, axis=1)
    level = np.flatnonzero(np.abs(normals[:, 2]) > _STEEPEST * np.maximum(lengths, 4))[:_TRIALS]
    normals = normals[level] / np.copysign(lengths[level], normals[level, 2])[:, None]
    offsets = -(normals * first[level]).sum(axis=1)
    upright, flipped = _best(cells, normals, offsets), _best(cells, -normals, -offsets)
    if flipped is None or flipped.height < _LOWEST_CEILING:
        return upright
    # Indoors, a ceiling is as good a plane as the floor, so a floor below the sensor is preferred.
    if upright and upright.support * (3 if upright.height > 0 else 1) >= flipped.support:
        return upright
    return flipped


def is_hill(plane: Ground, xyz: NDArray[np.float32], z: float, straight: bool) -> bool:
    """Whether the plane found in `xyz` is a slope ahead, with the nearest ground at `z`.

    The road must bend between the two, unless a `straight` slope is to count as well.
    """
    cells = _thinned(xyz)
    cells = cells[np.argsort(cells[:, 2], kind="stable")]
    lowest = cells[np.unique(_columns(cells), return_index=True)[1]]
    ranges = np.hypot(lowest[:, 0], lowest[:, 1])
    nearest = lowest[ranges < np.sort(ranges)[len(ranges) // 50] + 2.5]
    road = nearest[np.abs(nearest[:, 2] - z) < 0.25]  # other columns are parked cars
    if len(road) < len(nearest) / 3 or np.mean(nearest[:, 2] < z - 0.4) > 0.1:
        return False
    # A raised and pitched sensor also sees near road at `z`, but on the plane. If that is no
    # steeper than streets are, the model cannot tell it from a hill either.
    off_plane = np.mean(np.abs(road @ plane.up + plane.height) > 0.1)
    return bool((straight and plane.tilt < _STEEP_STREET) or off_plane > 0.4)


def _thinned(xyz: NDArray[np.float32]) -> NDArray[np.float32]:
    """A point for each occupied cell nearby, so that area counts and density does not."""
    x, y, z = xyz.T
    with np.errstate(over="ignore"):
        squared = x**2 + y**2
    near = np.flatnonzero((squared > _NEAREST**2) & (squared < _FARTHEST**2) & (np.abs(z) < 200))
    column, row, level = (np.floor(axis[near] / _CELL).astype(np.int32) for axis in (x, y, z))
    keys = (column << 20) + (row << 10) + level
    # Most of a scan's points are in the cell of the one before, and need not be sorted.
    entering = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
    cells = xyz[near[entering[np.unique(keys[entering], return_index=True)[1]]]]
    return cells[:: len(cells) // 2000 + 1]


def _counts(marks: NDArray[np.bool_]) -> NDArray[np.int16]:
    """For each plane. Summing in a narrow type is several times as quick."""
    return marks.view(np.int8).sum(axis=1, dtype=np.int16)


def _best(cells: NDArray, normals: NDArray, offsets: NDArray) -> Ground | None:
    if not len(normals):
        return None
    heights = normals @ cells.T
    heights += offsets[:, None]
    beneath = _counts(heights < -0.4)
    on = _counts(np.abs(heights, out=heights) < _THICKNESS)
    best = np.argmax(on - beneath)
    if on[best] < max(_LEAST_CELLS, 0.06 * len(cells), 2 * beneath[best]):
        return None
    up, height = normals[best].astype(np.float64), float(offsets[best])
    for _ in range(4):
        road = cells[np.abs(cells @ up + height) < _THICKNESS].astype(np.float64)
        centre = road.mean(axis=0)
        fitted = np.linalg.eigh((road - centre).T @ (road - centre))[1][:, 0]
        up = fitted * np.sign(fitted @ up)
        height = float(-centre @ up)
    if not _is_road(cells, cells @ up + height, height):
        return None
    return Ground(up, height, int(on[best] - beneath[best]))


def _is_road(cells: NDArray, heights: NDArray, origin_height: float) -> bool:
    """Planes also fit the sides of cars in a cloud whose ground was removed, and level beams."""
    columns = _columns(cells)
    blocked = columns[(np.abs(heights) > 0.3) & (np.abs(heights) < 1.5)]
    open_cells = ~np.isin(columns[np.abs(heights) < _THICKNESS], blocked)
    if open_cells.sum() < _LEAST_OPEN_CELLS or open_cells.mean() < 0.35:
        return False
    return origin_height > 0.3 or bool(np.count_nonzero(heights > 1) >= 5)


def _columns(cells: NDArray) -> NDArray:
    """A number for the square metre that each cell is in."""
    return np.floor(cells[:, :2]) @ np.array([1 << 10, 1], np.float32)
