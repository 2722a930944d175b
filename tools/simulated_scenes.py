"""Ray-cast recordings from lidars of many kinds, in known mounts and among known cars.

The world's frame is a KITTI model's: level, with the road at z = -1.73 beneath the origin.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pointdet.scenes import shapes
from pointdet.scenes.lidar import GROUND_Z, MAX_RANGE, RANGE_NOISE, ROAD_REFLECTANCE, Solid
from pointdet.sensor import Mount
from pointdet.sensor.settings import METRES, Units

FEWEST_RETURNS = 20  # on a car that counts
# The lowest and highest elevation, the beams, the horizontal field of view and its steps.
LIDARS = {
    "16 beams": (-15, 15, 16, 360, 1800),
    "32 beams": (-30.7, 10.7, 32, 360, 1400),
    "64 beams": (-24.3, 2, 64, 360, 1200),
    "64 beams, even": (-22.5, 22.5, 64, 360, 1024),
    "64 beams, wide": (-45, 45, 64, 360, 1024),
    "forward": (-12.5, 12.5, 100, 120, 600),
    "forward, narrow": (-20, 20, 120, 70, 300),
}


@dataclass(frozen=True)
class Scene:
    """A sensor and its surroundings. Each frame has other cars and houses, as in a long drive."""

    lidar: str = "32 beams"
    height: float = -GROUND_Z  # of the sensor above the road, in metres
    rotation_deg: tuple[float, float, float] = (0, 0, 0)
    units: Units = "m"
    ceiling: float | None = None  # metres above the floor of a garage; None is a street
    slope_deg: float = 0  # of a ramp across the whole scene
    foot: float = 10  # the x at which the ramp begins
    occupied: float = 0.35  # the share of the places for cars that have one

    @property
    def mount(self) -> Mount:
        """The true mount, from the sensor's frame to the world's."""
        shift = 0, 0, self.height + GROUND_Z
        return Mount(translation=shift, rotation_deg=self.rotation_deg, to="model")

    def frames(self, count: int, seed: int = 0) -> list[tuple[NDArray, NDArray]]:
        """Returns each frame's (N, 4) points, and the (M, 3) centres of the cars that they show.

        Both are in the sensor's frame. The points are in `units`, and the centres in metres.
        """
        rng = np.random.default_rng(seed)
        return [self._frame(rng) for _ in range(count)]

    def _frame(self, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        cars = list(self._cars(rng))
        others = self._garage(rng) if self.ceiling else self._roadside(rng)
        things = [*cars, *others, *self._road_and_ceiling()]
        mount, rays = self.mount.transform(), _rays(*LIDARS[self.lidar])
        ranges, shades, struck = _cast(things, mount[:3, 3], mount[:3, :3] @ rays, rng)
        returned = ranges < MAX_RANGE
        xyz = (rays[:, returned] * ranges[returned]).T / METRES[self.units]
        reflectance = rng.normal(shades[returned], 0.05).clip(0, 0.99)
        counts = np.bincount(struck[returned], minlength=len(things))[: len(cars)]
        centres = np.reshape([car.centre for car in cars], (-1, 3))[counts >= FEWEST_RETURNS]
        return np.float32(np.c_[xyz, reflectance]), (centres - mount[:3, 3]) @ mount[:3, :3]

    def _cars(self, rng: np.random.Generator) -> Iterator["_Thing"]:
        if self.ceiling:
            places = [(x, y, np.pi / 2) for x in np.arange(-26, 28, 2.7) for y in (-5.5, 5.5)]
        else:
            places = [(x, y, 0) for x in np.arange(-45, 55, 7) for y in (-4.6, 0, 3.6, 8)]
        for x, y, yaw in places:
            if rng.random() < self.occupied and np.hypot(x, y) > 5.4:
                size = rng.uniform([3.7, 1.58, 1.42], [4.3, 1.74, 1.58])
                solids = shapes.car(*size, paint=rng.uniform(0.05, 0.3))
                heading = yaw + np.pi * rng.integers(2) + rng.uniform(-0.08, 0.08)
                yield self._stood(solids, size, x + rng.uniform(-0.3, 0.3), y, heading)

    def _roadside(self, rng: np.random.Generator) -> Iterator["_Thing"]:
        for kerb, outward in (-6.0, -1), (9.4, 1):
            for x in np.arange(-63, 72, 18):
                if rng.random() < 0.75:
                    size = rng.uniform([11, 8, 4], [18, 10, 12])
                    y = kerb + rng.uniform(7, 14) * outward
                    yield self._stood(shapes.block(*size, rng.uniform(0.25, 0.5)), size, x, y)
                tree = shapes.tree(rng.uniform(1.2, 1.8))
                yield self._stood(tree, (4, 4, 6), x + rng.uniform(0, 9), kerb + outward)
                if not self.slope_deg:
                    pavement = 18, 4, 0.12
                    yield self._stood(
                        shapes.block(*pavement, 0.32), pavement, x, kerb + 2 * outward
                    )

    def _garage(self, rng: np.random.Generator) -> Iterator["_Thing"]:
        half_width, height = rng.uniform(9, 18), self.ceiling
        for side in -1, 1:
            walls = ((60, 1, height), 0, side * half_width), ((1, 40, height), side * 30, 0)
            pillars = [((0.5, 0.5, height), x, side * 3.4) for x in np.arange(-24.65, 28, 8.1)]
            for size, x, y in *walls, *pillars:
                yield self._stood(shapes.block(*size, 0.4), size, x, y)

    def _road_and_ceiling(self) -> Iterator["_Thing"]:
        slope = np.radians(self.slope_deg)
        normals = np.array([[0, 0, 1], [-np.sin(slope), 0, np.cos(slope)]])
        offsets = normals @ [self.foot, 0, GROUND_Z]
        # A road that falls away is one convex solid, and one that rises is two.
        faces = (
            [(normals, offsets)] if slope <= 0 else [(normals[[i]], offsets[[i]]) for i in (0, 1)]
        )
        if self.ceiling:
            faces.append((-normals[:1], -offsets[:1] - self.ceiling))
        solids = [Solid(*face, np.zeros((4, 3)), ROAD_REFLECTANCE) for face in faces]
        yield _Thing(solids, np.zeros(3), np.inf)

    def _stood(
        self, solids: list[Solid], size: tuple, x: float, y: float, yaw: float = 0
    ) -> "_Thing":
        """Returns solids of this length, width and height, stood on the road at (x, y)."""
        slope = self.slope_deg if x > self.foot else 0
        place = np.array([x, y, GROUND_Z + (x - self.foot) * np.tan(np.radians(slope))])
        turn = _rotation(0, -slope, 0) @ _rotation(0, 0, np.degrees(yaw))
        turned = [replace(solid, normals=solid.normals @ turn.T) for solid in solids]
        centre = place + turn[:, 2] * size[2] / 2
        return _Thing([_shifted(one, place) for one in turned], centre, np.linalg.norm(size) / 2)


@dataclass(frozen=True)
class _Thing:
    solids: list[Solid]
    centre: NDArray  # (3,) of a sphere that holds them
    radius: float


def _rotation(*degrees: float) -> NDArray:
    return Mount(rotation_deg=degrees).transform()[:3, :3]


def _shifted(solid: Solid, shift: NDArray) -> Solid:
    return replace(solid, offsets=solid.offsets + solid.normals @ shift)


def _rays(lowest: float, highest: float, beams: int, field: float, steps: int) -> NDArray:
    """Returns a lidar's (3, N) unit rays, beam by beam."""
    azimuths = np.radians(np.linspace(-field / 2, field / 2, steps, endpoint=False))
    elevations = np.radians(np.linspace(lowest, highest, beams))
    azimuths, elevations = (angles.ravel() for angles in np.meshgrid(azimuths, elevations))
    flat = np.cos(elevations)
    return np.stack([flat * np.cos(azimuths), flat * np.sin(azimuths), np.sin(elevations)])


def _cast(
    things: list[_Thing], origin: NDArray, rays: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray, NDArray]:
    """Returns each ray's range, the reflectance there, and the index of the thing that it hit."""
    ranges = np.full(rays.shape[1], np.inf)
    shades, struck = np.zeros(len(ranges)), np.zeros(len(ranges), int)
    for index, thing in enumerate(things):
        towards = thing.centre - origin
        tangent_squared = towards @ towards - thing.radius**2
        least = np.sqrt(tangent_squared) if tangent_squared > 0 else -np.inf
        aimed = np.flatnonzero(towards @ rays > least)
        for solid in thing.solids:
            entry = _shifted(solid, -origin).entry(rays[:, aimed])
            stopped = (entry < ranges[aimed]) & (rng.random(len(aimed)) < solid.opacity)
            hits = aimed[stopped]
            ranges[hits] = rng.normal(entry[stopped], RANGE_NOISE + solid.roughness)
            shades[hits], struck[hits] = solid.reflectance, index
    return ranges, shades, struck
