"""Finding the road in one cloud."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pointdet.frames import Transform
from pointdet.frames.frame import sample_of
from pointdet.sensor.settings import Mount

_STEEPEST_RAMP = 15.0  # degrees
_NEAREST = 2.5  # metres; nearer points are the vehicle's own
_REACHES = (22.0, 44.0, 88.0)  # metres; the search ends at the first, if the road begins nearby
_CELL = 0.5  # metres
_MOST_CELLS = 2000
_THICKNESS = 0.08  # metres on either side of a plane
_BENEATH = 0.4  # metres; a point that is lower than this is not a dip in the same road
_STOREY = 2.5  # metres
_MOST_TILT = 50.0  # degrees
_STEEP_STREET = 7.0  # degrees
_TRIALS = 300  # planes
_LEAST_CELLS = 30
_CLEAR_CELLS = 110  # on the plane, with nothing standing beside them


@dataclass(frozen=True, eq=False)
class Ground:
    """A plane in a sensor's frame, in metres."""

    up: NDArray[np.float64]  # (3,) its unit normal
    centre: NDArray[np.float64]  # (3,) the middle of the part that is seen
    clear: bool = True  # whether enough open road is seen to be sure that it is the ground
    surrounds: bool = True  # whether it is seen on opposite sides of the sensor

    def __str__(self) -> str:
        side = "above" if self.height >= 0 else "below"
        pose = "upside down" if self.tilt > 170 else f"tilted by {self.tilt:.1f} degrees"
        return f"{abs(self.height):.2f} m {side} the ground, {pose}"

    @property
    def height(self) -> float:
        """The height of the origin above the plane."""
        return float(-self.centre @ self.up)

    @property
    def plane(self) -> tuple[float, float, float, float]:
        """The normal and then the height, rounded for storing."""
        x, y, z, height = (np.round([*self.up, self.height], 5) + 0).tolist()
        return x, y, z, height

    @property
    def angles(self) -> tuple[float, float]:
        """The roll and pitch that level the plane, in degrees."""
        x, y, z = self.up.tolist()
        return math.degrees(math.atan2(y, z)), math.degrees(math.atan2(-x, math.hypot(y, z)))

    @property
    def levelling(self) -> Transform:
        """The transform that levels the plane, by a roll and a pitch about the origin."""
        return Mount(rotation_deg=(*self.angles, 0)).transform()

    @property
    def tilt(self) -> float:
        """The angle between the plane's normal and the z axis, in degrees."""
        return float(np.degrees(np.arccos(np.clip(self.up[2], -1, 1))))

    def turned(self, rotation: NDArray[np.float64]) -> "Ground":
        """Returns the plane after a (3, 3) rotation of its frame's points."""
        return replace(self, up=rotation @ self.up, centre=rotation @ self.centre)

    def meets(self, height: float) -> bool:
        """Returns whether it meets a level road, `height` down, on the way to where it is seen."""
        gaps = height - self.height, height + self.centre[2]
        return bool(min(gaps) < _BENEATH and max(gaps) > -_BENEATH)

    def could_be_ramp(self, height: float) -> bool:
        """Returns whether a level road, `height` below the origin, could bend into this plane."""
        return self.meets(height) and self.tilt < _STEEPEST_RAMP and not self.surrounds


def find_ground(xyz: NDArray[np.float32]) -> Ground | None:
    """Returns the road among (N, 3) finite points in metres, from a sensor that leans up to 50°.

    A wide, open plane with next to nothing beneath it is clearly the road. Failing that, the most
    open plane may be, as on an embankment. Far roads bend away, so the search reaches only as far
    as it must: from a pole, the ground may begin 30 m out.
    """
    best, most_open = None, 0
    for reach in _REACHES:
        cells = _thinned(xyz, reach)
        for plane, is_lowest in _planes(_lowest(cells)):
            open_cells = _open_cells(cells, plane)
            if is_lowest and open_cells >= _CLEAR_CELLS and not _is_roof(plane, xyz):
                return plane
            if open_cells >= max(_LEAST_CELLS, most_open):
                best, most_open = replace(plane, clear=False), open_cells
    return best


def is_hill(plane: Ground, xyz: NDArray[np.float32], height: float, straight: bool) -> bool:
    """Returns whether the plane found in `xyz` is a slope, and the nearest road `height` down.

    The road must bend between the two, unless a `straight` slope is to count as well.
    """
    lowest = _lowest(_thinned(xyz, _REACHES[0]))
    if not (len(lowest) and plane.meets(height)):
        return False
    ranges = np.hypot(lowest[:, 0], lowest[:, 1])
    nearest = lowest[ranges < np.quantile(ranges, 0.02) + 2.5]
    road = nearest[np.abs(nearest[:, 2] + height) < 0.25]  # The other columns are parked cars.
    if len(road) < len(nearest) / 3 or np.mean(nearest[:, 2] + height < -_BENEATH) > 0.1:
        return False
    # A raised and pitched sensor also sees near road at that height, but on the plane. If that is
    # no steeper than streets are, the model cannot tell it from a hill either.
    off_plane = np.mean(np.abs(road @ plane.up + plane.height) > 0.1)
    gentle = plane.tilt < _STEEP_STREET and not plane.surrounds
    return bool((straight and gentle) or off_plane > 0.4)


def could_be_ceiling(plane: Ground, xyz: NDArray[np.float32]) -> bool:
    """Returns whether the points end at a second plane, and gather nearer to that than to this.

    Cars stand on a floor, so that is how a garage looks to a sensor that hangs upside down.
    """
    heights = sample_of(xyz, _MOST_CELLS) @ plane.up + plane.height
    top = np.quantile(heights, 0.99)
    between = heights[(heights > _BENEATH) & (heights < top - _BENEATH)]
    has_lid = np.mean(np.abs(heights - top) < _THICKNESS) > 0.03
    return bool(has_lid and np.sum(between > top / 2) > len(between) / 2)


def _thinned(xyz: NDArray[np.float32], reach: float) -> NDArray[np.float32]:
    """Returns a point for each occupied cell in reach, so that area counts and density does not.

    The points come column by column, each from the bottom up.
    """
    x, y, z = xyz.T
    with np.errstate(over="ignore"):
        squared = x**2 + y**2
    near = np.flatnonzero((squared > _NEAREST**2) & (squared < reach**2) & (np.abs(z) < 200))
    column, row, level = (np.floor(axis[near] / _CELL).astype(np.int32) for axis in (x, y, z))
    keys = (column << 20) + (row << 10) + level
    # Most of a scan's points are in the cell of the one before, and need not be sorted.
    entering = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
    return xyz[near[entering[np.unique(keys[entering], return_index=True)[1]]]]


def _lowest(cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns the lowest cell of each column, so that walls and trees weigh little."""
    columns = _squares(cells, _CELL)
    lowest = cells[np.diff(columns, prepend=np.inf) != 0]
    return lowest[:: len(lowest) // _MOST_CELLS + 1]


def _planes(cells: NDArray[np.float32]) -> Iterator[tuple[Ground, bool]]:
    """Yields the likeliest planes among the cells, each with whether little lies beneath it."""
    if len(cells) < _LEAST_CELLS:
        return
    first, second, third = cells[np.random.default_rng(0).integers(len(cells), size=(3, 2000))]
    normals = np.cross(second - first, third - first)
    normals[::5] = 0, 0, 5  # Three random cells would seldom all lie on a narrow road.
    lengths = np.linalg.norm(normals, axis=1)
    # A triangle of under 2 square metres gives too rough a normal.
    upright = np.abs(normals[:, 2]) > np.cos(np.radians(_MOST_TILT)) * np.maximum(lengths, 4)
    tried = np.flatnonzero(upright)[:_TRIALS]
    normals = normals[tried] / np.copysign(lengths[tried], normals[tried, 2])[:, None]
    heights = normals @ cells.T
    heights -= (normals * first[tried]).sum(axis=1, keepdims=True)
    beneath = _counts(heights < -_BENEATH)
    on_plane = np.abs(heights, out=heights) < _THICKNESS
    on = _counts(on_plane)
    for best in np.argmax(on - beneath), np.argmax(on):
        if on[best] >= _LEAST_CELLS:
            yield _fitted(cells, cells[on_plane[best]]), on[best] >= 2 * beneath[best]


def _fitted(cells: NDArray[np.float32], road: NDArray[np.float32]) -> Ground:
    """Returns the plane of least squares through `road` and the other cells that lie on it."""
    for _ in range(4):
        centre = road.mean(axis=0, dtype=np.float64)
        normal = np.linalg.eigh((road - centre).T @ (road - centre))[1][:, 0]
        road = cells[np.abs((cells - centre) @ normal) < _THICKNESS]
    surrounds = bool(np.mean(road[:, :2] @ centre[:2] < 0) > 0.1)
    return Ground(normal * np.copysign(1, normal[2]), centre, surrounds=surrounds)


def _open_cells(cells: NDArray[np.float32], plane: Ground) -> int:
    """Returns how many cells on a plane have nothing standing beside them, or 0 if it is no road.

    Planes also fit the sides of cars in a cloud whose ground was removed, and a level beam's ring.
    """
    heights, squares = cells @ plane.up + plane.height, _squares(cells, 1)
    if plane.height < 0.3 and np.count_nonzero(heights > 1) < 5:
        return 0  # The highest beam drew it, since nothing stands on it.
    blocked = squares[(np.abs(heights) > 0.3) & (np.abs(heights) < 1.5)]
    is_open = ~np.isin(squares[np.abs(heights) < _THICKNESS], blocked)
    return int(is_open.sum()) if is_open.mean() >= 0.35 else 0


def _is_roof(plane: Ground, xyz: NDArray[np.float32]) -> bool:
    """Returns whether more points, however far off, lie a storey beneath a plane than on it."""
    heights = sample_of(xyz, _MOST_CELLS) @ plane.up + plane.height
    return bool(np.sum(heights < -_STOREY) > np.sum(np.abs(heights) < _THICKNESS))


def _counts(marks: NDArray[np.bool_]) -> NDArray[np.int16]:
    """Returns the marks in each row. Summing in a narrow type is several times as quick."""
    return marks.view(np.int8).sum(axis=1, dtype=np.int16)


def _squares(cells: NDArray[np.float32], side: float) -> NDArray[np.float32]:
    """Returns a number for the square of the xy plane that each cell is in."""
    return np.floor(cells[:, :2] / side) @ np.array([1 << 10, 1], np.float32)
