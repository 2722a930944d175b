"""Simulated lidar frames with known contents: a drive down a street with parked and moving cars."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes, wrap_yaw
from pointdet.scenes import shapes
from pointdet.scenes.lidar import GROUND_Z, Solid, scan

FRAME_SECONDS = 0.1
SPEED = 7.0  # the sensor's, in m/s
STREET_LENGTH = 144.0  # what falls behind comes round again, so a drive can be of any length
FEWEST_RETURNS = 20

# x, y, heading and speed at the start. No car hides another during the first second.
_CARS = (
    (15.0, -4.6, 0.0, 0.0),
    (26.0, -4.6, 0.0, 0.0),
    (39.0, -4.6, 0.0, 0.0),
    (18.0, 0.0, 0.0, SPEED),
    (36.0, 3.6, np.pi, 6.0),
    (17.0, 8.0, np.pi, 0.0),
    (28.0, 8.0, np.pi, 0.0),
)
_KERBS = ((-6.0, -1), (9.4, 1))  # y, and the way to the houses


@dataclass(frozen=True)
class _Thing:
    solids: list[Solid]
    x: float
    y: float
    yaw: float = 0.0
    velocity: float = 0.0  # along the street
    size: tuple[float, ...] = ()

    def x_at(self, seconds: float) -> float:
        x = self.x + (self.velocity - SPEED) * seconds
        return (x + STREET_LENGTH / 2) % STREET_LENGTH - STREET_LENGTH / 2


def street_drive(
    frames: int = 10, seed: int = 0, velocities: bool = False
) -> Iterator[tuple[NDArray[np.float32], Boxes]]:
    """Yields whole sweeps at 10 Hz as KITTI gives them: (N, 4) x y z reflectance, N near 125,000.

    Each comes with the cars that lie ahead of the sensor and that at least `FEWEST_RETURNS`
    points fall on, scored 1 and, with `velocities`, moving as they do over the ground. A seed
    always gives the same drive.
    """
    rng = np.random.default_rng(seed)
    cars = [_car(*start, rng) for start in _CARS]
    things = [*cars, *_roadside(rng)]
    owners = np.array([index for index, thing in enumerate(things) for _ in thing.solids])
    for frame in range(frames):
        seconds = frame * FRAME_SECONDS
        solids = [s.moved(t.x_at(seconds), t.y, t.yaw) for t in things for s in t.solids]
        points, struck = scan(solids, rng)
        returns = np.bincount(owners[struck[struck >= 0]], minlength=len(cars))[: len(cars)]
        boxes = _boxes(cars, seconds)
        if velocities:
            boxes = replace(boxes, velocities=np.array([(c.velocity, 0) for c in cars], np.float32))
        yield points, boxes[(boxes.centers[:, 0] > 0) & (returns >= FEWEST_RETURNS)]


def sensor_pose(frame: int) -> NDArray[np.float64]:
    """Returns the (4, 4) transform from the sensor's coordinates in a frame to the first's."""
    pose = np.eye(4)
    pose[0, 3] = SPEED * FRAME_SECONDS * frame
    return pose


def _car(x: float, y: float, heading: float, speed: float, rng: np.random.Generator) -> _Thing:
    length, width, height = rng.uniform([3.7, 1.58, 1.42], [4.3, 1.74, 1.58])
    return _Thing(
        shapes.car(length, width, height, paint=rng.uniform(0.05, 0.3)),
        x + rng.uniform(-1, 1),
        y + rng.uniform(-0.15, 0.15),
        heading + (0 if speed else rng.uniform(-0.08, 0.08)),
        speed * np.cos(heading),
        (length, width, height),
    )


def _roadside(rng: np.random.Generator) -> Iterator[_Thing]:
    plot = STREET_LENGTH / 8
    for kerb, outward in _KERBS:
        for x in np.arange(8) * plot:
            yield _Thing(shapes.block(plot, 4, 0.12, 0.32), x, kerb + 2 * outward)
            house = shapes.block(rng.uniform(13, plot), 8, 7, rng.uniform(0.25, 0.5))
            yield _Thing(house, x, kerb + rng.uniform(8, 10) * outward)
            yield _Thing(shapes.tree(rng.uniform(1.2, 1.8)), x + rng.uniform(0, 9), kerb + outward)


def _boxes(cars: list[_Thing], seconds: float) -> Boxes:
    centers = [(car.x_at(seconds), car.y, GROUND_Z + car.size[2] / 2) for car in cars]
    return Boxes(
        np.array(centers, np.float32),
        np.array([car.size for car in cars], np.float32),
        wrap_yaw(np.array([car.yaw for car in cars])),
        np.ones(len(cars), np.float32),
        np.zeros(len(cars), np.int32),
        ("Car",),
    )
