"""Compares two sweeps by what each of them could see, to judge a motion between them.

A motion is wrong where it puts a surface in space that the other sweep's beams passed through. That
does not depend on where the beams happened to fall, which is the same in every sweep of a tunnel.
"""

import numpy as np
from numpy.typing import NDArray

from pointdet.frames import Frame, Setup, Transform
from pointdet.frames.frame import field_of

NEAREST, FARTHEST = 3.0, 80.0  # metres; nearer points may be on the vehicle itself
_POINTS, _PROBES, _SEARCH_PROBES = 30_000, 1500, 400  # that are kept, compared, and searched with
_FEWEST_UPRIGHT = 30
_ROWS, _COLUMNS = 90, 360  # of a range image
_CELL, _CELLS = 0.1, 1610  # of a plan view: metres, and cells along each side
_NOISE = 0.1  # metres by which a point may lie in front of the surface that it is on
_NEXT_LANE = 5.5  # metres to its far side
_LINES = np.array([(1, 0, 0), (0, 1, 0), (0.7, 0.7, 0), (0.7, -0.7, 0)])

_Points = NDArray[np.floating]  # (3, ...) x, y and z in metres


class Scan:
    """A thinned sweep, turned level as for the model, with its sensor at the origin.

    In its methods, `motion` transforms a `later` scan's points into this scan's frame.
    """

    def __init__(self, frame: Frame, setup: Setup, random: np.random.Generator) -> None:
        # The same choice of beams in two sweeps would match best if the sensor had not moved.
        count = len(frame.records)
        records = frame.records.take(random.choice(count, min(count, _POINTS), False), axis=0)
        xyz = np.array([field_of(records, axis) for axis in range(3)], float) / setup.per_metre
        ranges = np.linalg.norm(xyz, axis=0)
        xyz = _moved(xyz[:, (ranges > NEAREST) & (ranges < FARTHEST)], levelling(setup))

        image = np.full((_ROWS, _COLUMNS), np.inf, np.float32)
        np.minimum.at(image.ravel(), *_pixels(xyz))
        for axis in (0, 1):  # A pixel takes its neighbours' range too, so that edges do no harm.
            image = np.minimum(image, np.minimum(np.roll(image, 1, axis), np.roll(image, -1, axis)))
        self._free_range = np.where(np.isinf(image), np.nan, image).ravel()

        # In voxels 0.5 m wide and 0.25 m high, one is upright if another lies 2 to 6 below it.
        indices = np.floor(xyz * [[2], [2], [4]]).astype(int) + 512
        keys = np.ravel_multi_index(tuple(indices), (1024, 1024, 1024))
        voxels, first, voxel_of = np.unique(keys, return_index=True, return_inverse=True)
        upright = np.searchsorted(voxels, voxels - 1) > np.searchsorted(voxels, voxels - 6)
        # (N, 3) a point from each voxel, in random order: of walls and poles, and of all the rest.
        self.upright, self.flat = xyz.T[np.sort(first[upright])], xyz.T[np.sort(first[~upright])]
        self.is_bare = len(self.upright) < _FEWEST_UPRIGHT

        self._plan = np.zeros((_CELLS, _CELLS), bool)  # where something upright is within a cell
        x, y = _cells(xyz[:, upright[voxel_of]])
        for dx, dy in np.ndindex(3, 3):
            self._plan[x + dx - 1, y + dy - 1] = True

    def best_shift(self, later: "Scan", motion: Transform, reach: float, step: float) -> Transform:
        """Returns `motion` with the level shift, up to `reach`, that best beats standing still."""
        steps = np.arange(-reach, reach + step / 2, step)
        shifts = np.array(sorted(((x, y, 0) for x in steps for y in steps), key=np.linalg.norm))
        probes = _moved(later.upright[:_SEARCH_PROBES].T, motion)
        on, through = self._compare(probes[:, None] + shifts.T[:, :, None])
        probes -= motion[:3, 3:]  # They are now only turned.
        on_if_still, through_if_still = self._compare(probes)
        votes = (on & through_if_still).astype(np.float32) - (through & on_if_still) - through
        weights = np.minimum(_aside(probes, motion[:3, 3] + shifts), 20) ** 2
        gains, fits = np.average(votes, axis=1, weights=weights + 1e-6), on.mean(axis=1)
        gains[fits < 0.6 * fits.max()] = -np.inf  # such as a shift from one lane to the next
        shifted = motion.copy()
        shifted[:3, 3] += shifts[gains.argmax()]
        return shifted

    def witnesses(self, later: "Scan", motion: Transform) -> tuple[float, float]:
        """Returns the evidence that the sensor made `motion`, and that it stood still.

        Each is the lateral distance, in metres, of the points that match only that hypothesis.
        Traffic keeps to the road and the fixed world lies beyond it, so the farther points are
        right. Points in the next lane count for nothing, unless the whole place is as narrow.
        """
        still = later.upright.T
        moved, aside = _moved(still, motion), _aside(still, motion[None, :3, 3])[0]
        matched, matched_if_still = self._plan[_cells(moved)], self._plan[_cells(still)]
        for_motion = matched & ~matched_if_still & ~self._hides(still)
        for_standing = matched_if_still & ~matched & ~self._hides(moved)
        enough = max(4, len(aside) // 300)
        aside[aside < min(_NEXT_LANE, np.sort(aside)[-enough] / 2)] = 0
        return np.sort(aside * for_motion)[-enough], np.sort(aside * for_standing)[-enough]

    def pins_down(self, later: "Scan", motion: Transform, misfit: float) -> bool:
        """Returns whether `motion` fits, and a metre more or less along any line would not.

        For each point on a surface, up to `misfit` points may lie in free space, as traffic's do.
        """
        probes = _moved(later.upright[:_PROBES].T, motion)
        on, through = self._compare(probes)
        shifts = np.array([_LINES, -_LINES]).T  # (3, lines, ways)
        _, through_if_shifted = self._compare(probes[:, None, None] + shifts[..., None])
        spoilt = (on & through_if_shifted).mean(axis=(1, 2))
        fits = on.mean() > 0.15 and through.mean() < misfit * on.mean()
        return bool(fits and spoilt.min() > 0.005)

    def _compare(self, points: _Points) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Returns which points lie on a surface that this scan saw, and which it saw through."""
        pixels, ranges = _pixels(points)
        behind = ranges - self._free_range[pixels]
        return (behind > -_NOISE) & (behind < _depth(ranges)), behind <= -_NOISE

    def _hides(self, points: _Points) -> NDArray[np.bool_]:
        pixels, ranges = _pixels(points)
        return ranges - self._free_range[pixels] >= _depth(ranges)


def levelling(setup: Setup) -> Transform:
    """Returns the rotation that levels the sensor's frame, as for the model."""
    turn = np.eye(4) if setup.to_model is None else setup.to_model.copy()
    turn[:3, 3] = 0
    return turn


def _moved(points: _Points, transform: Transform) -> _Points:
    """Transforms (3, N) points without BLAS, whose last digits may depend on its threads."""
    return np.einsum("ij,jn->in", transform[:3, :3], points) + transform[:3, 3:]


def _pixels(points: _Points) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Returns each point's place in a flattened range image, and its range."""
    x, y, z = points.astype(np.float32)
    level = np.sqrt(x * x + y * y)
    columns = ((np.arctan2(y, x) / np.pi + 1) * (_COLUMNS / 2)).astype(int) % _COLUMNS
    rows = ((np.arctan2(z, level) / np.pi + 0.5) * _ROWS).astype(int) % _ROWS
    return rows * _COLUMNS + columns, np.sqrt(level * level + z * z)


def _cells(points: _Points) -> tuple[NDArray[np.intp], ...]:
    return tuple((points[:2] / _CELL + _CELLS / 2).astype(int).clip(1, _CELLS - 2))


def _depth(ranges: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns how far a slanted surface recedes within a pixel and its neighbours."""
    return 0.5 + 0.05 * ranges


def _aside(points: _Points, ways: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns (W, N) each point's distance from the line along each of the (W, 3) ways."""
    headings = np.arctan2(ways[:, 1:2], ways[:, :1])
    return np.abs(np.cos(headings) * points[1] - np.sin(headings) * points[0])
