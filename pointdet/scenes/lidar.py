"""A spinning 64-beam lidar above a flat road, ray-cast against convex solids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

GROUND_Z = -1.73  # the road, below a sensor at KITTI's height
MAX_RANGE = 80.0
RANGE_NOISE = 0.012
ROAD_REFLECTANCE = 0.27
# The two laser blocks of a Velodyne HDL-64E.
ELEVATIONS = np.radians(np.r_[np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.33, 32)])
AZIMUTHS = np.linspace(-np.pi, np.pi, 2000, endpoint=False)


@dataclass(frozen=True, eq=False)
class Solid:
    """The points p with normals @ p <= offsets. It must not stand on the sensor's axis."""

    normals: NDArray[np.float64]  # (faces, 3)
    offsets: NDArray[np.float64]  # (faces,)
    corners: NDArray[np.float64]  # (4, 3) a footprint that holds the solid
    reflectance: float
    opacity: float = 1.0  # the share of rays that it stops: less for glass and leaves
    roughness: float = 0.0  # metres of scatter along the ray

    def moved(self, x: float, y: float, yaw: float = 0.0) -> "Solid":
        """Returns the solid turned about the origin, and then stood on the road at (x, y)."""
        cos, sin = np.cos(yaw), np.sin(yaw)
        turn, shift = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]), [x, y, GROUND_Z]
        normals = self.normals @ turn
        offsets, corners = self.offsets + normals @ shift, self.corners @ turn + shift
        return replace(self, normals=normals, offsets=offsets, corners=corners)

    def entry(self, rays: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns how far (3, ...) unit rays from the origin go to enter it, or inf for a miss."""
        slopes = np.einsum("fa,a...->f...", self.normals, rays)
        with np.errstate(divide="ignore", invalid="ignore"):
            crossings = (self.offsets / slopes.T).T
        enters = np.where(slopes < 0, crossings, 0).max(axis=0)
        leaves = np.where(slopes < 0, np.inf, crossings).min(axis=0)
        return np.where((enters > 0) & (enters < leaves), enters, np.inf)


def scan(
    solids: Sequence[Solid], rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """Returns a sweep's (N, 4) x y z reflectance, and the solid that each point hit (road: -1)."""
    azimuths, elevations = np.meshgrid(AZIMUTHS, ELEVATIONS)
    flat = np.cos(elevations)
    rays = np.stack([flat * np.cos(azimuths), flat * np.sin(azimuths), np.sin(elevations)])
    ranges = np.where(rays[2] < 0, GROUND_Z / rays[2], np.inf)
    struck = np.full(ranges.shape, -1)
    for index, solid in enumerate(solids):
        columns = _columns(solid)
        entry = solid.entry(rays[:, :, columns])
        beams, hits = np.nonzero(entry < ranges[:, columns])
        stopped = rng.random(len(beams)) < solid.opacity
        beams, hits = beams[stopped], hits[stopped]
        ranges[beams, columns[hits]], struck[beams, columns[hits]] = entry[beams, hits], index

    returned = ranges < MAX_RANGE
    struck = struck[returned]
    scatter = RANGE_NOISE + np.array([*(solid.roughness for solid in solids), 0])[struck]
    shade = np.array([*(solid.reflectance for solid in solids), ROAD_REFLECTANCE])[struck]
    points = np.empty((len(struck), 4), np.float32)
    points[:, :3] = (rays[:, returned] * rng.normal(ranges[returned], scatter)).T
    points[:, 3] = rng.normal(shade, 0.05).clip(0, 0.99).round(2)
    return points, struck


def _columns(solid: Solid) -> NDArray[np.intp]:
    """Returns the azimuth steps that pass over the solid's footprint."""
    corners = solid.corners[:, 0] + 1j * solid.corners[:, 1]
    middle = corners.mean()
    steps = (np.angle(middle) + np.angle(corners / middle) + np.pi) / (2 * np.pi) * len(AZIMUTHS)
    return np.arange(int(np.floor(steps.min())), int(np.ceil(steps.max())) + 1) % len(AZIMUTHS)
