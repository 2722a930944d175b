"""Sweeps of simulated streets, from a sensor that follows any course among any traffic."""

import numpy as np

from pointdet.scenes import shapes
from pointdet.scenes.lidar import scan


def houses(rng, reach=150):
    """Each thing is its solids, x, y, and its speed along x."""
    for y in (-17, 19):
        for x in np.arange(-80, reach, 18.0):
            yield shapes.block(rng.uniform(10, 16), 8, 7, 0.3), x, y + rng.uniform(-1, 1), 0
            yield shapes.tree(1.5), x + rng.uniform(0, 9), y * 0.6, 0


def lorries(rng, speed, lanes=(-3.5, 3.5)):
    """Nose to tail on both sides, so that they hide most of the street."""
    for y in lanes:
        for x in np.arange(-120, 80, 16.0):
            yield shapes.block(12, 2.5, 3.8, 0.4), x + rng.uniform(0, 2), y, speed


def tunnel():
    return [(shapes.block(60, 1, 6, 0.3), x, y, 0) for x in range(-120, 240, 60) for y in (-5, 5)]


def pose(x, y=0.0, yaw=0.0):
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


def sweeps(things, poses, seed=0):
    """Yields (N, 4) points for each pose, ten a second."""
    rng, things = np.random.default_rng(seed), list(things)
    for index, at in enumerate(poses):
        solids = [
            solid.moved(x + speed * index / 10 - at[0, 3], y - at[1, 3])
            for own, x, y, speed in things
            for solid in own
            if abs(x + speed * index / 10 - at[0, 3]) < 110
        ]
        points = scan(solids, rng)[0]
        points[:, :3] = points[:, :3] @ at[:3, :3]
        yield points
