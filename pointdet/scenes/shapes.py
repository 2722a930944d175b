"""The things in a street, as convex solids that stand at the origin and face +x."""

import numpy as np
from numpy.typing import ArrayLike

from pointdet.scenes.lidar import Solid

_OCTAGON = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(8) * np.pi / 4])

# Outlines run anticlockwise, in shares of the car's length (x), width (y) and height (z).
_BODY_SIDE = [
    *((-0.47, 0.17), (0.47, 0.15), (0.5, 0.26), (0.49, 0.44), (0.42, 0.54)),
    *((0.22, 0.64), (-0.47, 0.66), (-0.5, 0.36)),
]
_BODY_TOP = [
    *((-0.5, -0.3), (-0.47, -0.44), (-0.36, -0.5), (0.32, -0.5), (0.45, -0.42), (0.5, -0.22)),
    *((0.5, 0.22), (0.45, 0.42), (0.32, 0.5), (-0.36, 0.5), (-0.47, 0.44), (-0.5, 0.3)),
]
_BODY_FRONT = [(-0.47, 0.15), (0.47, 0.15), (0.5, 0.45), (0.46, 0.66), (-0.46, 0.66), (-0.5, 0.45)]
_GLASS_SIDE = [(-0.47, 0.62), (0.25, 0.62), (0.06, 0.93), (-0.38, 0.93)]
_GLASS_FRONT = [(-0.46, 0.62), (0.46, 0.62), (0.37, 0.93), (-0.37, 0.93)]
_ROOF_SIDE = [(-0.39, 0.92), (0.07, 0.92), (0.0, 0.98), (-0.14, 1.0), (-0.35, 0.98)]
_ROOF_FRONT = [(-0.37, 0.92), (0.37, 0.92), (0.28, 1.0), (-0.28, 1.0)]


def car(length: float, width: float, height: float, paint: float) -> list[Solid]:
    """Returns a hatchback's body, seats, roof and wheels, and glass that lets most rays through."""
    side, top, front = np.array([[length, height], [length, width], [width, height]])
    solids = [
        _solid(paint, side=_BODY_SIDE * side, top=_BODY_TOP * top, front=_BODY_FRONT * front),
        _solid(0.0, side=_GLASS_SIDE * side, front=_GLASS_FRONT * front, opacity=0.4),
        _solid(paint, side=_ROOF_SIDE * side, front=_ROOF_FRONT * front),
    ]
    for seats in (-0.28, -0.07):
        back = _rectangle(seats - 0.02, 0.6, seats + 0.02, 0.8) * side
        across = _rectangle(-0.33, 0.6, 0.33, 0.8) * front
        solids.append(_solid(0.05, side=back, front=across, opacity=0.6, roughness=0.04))
    for axle in (-0.3 * length, 0.31 * length):
        for track in (-0.5 * width + 0.11, 0.5 * width - 0.11):
            tread = _rectangle(track - 0.1, 0, track + 0.1, 0.62)
            solids.append(_solid(0.05, side=0.31 * _OCTAGON + [axle, 0.31], front=tread))
    return solids


def block(length: float, width: float, height: float, reflectance: float) -> list[Solid]:
    side = _rectangle(-length / 2, 0, length / 2, height)
    return [_solid(reflectance, side=side, front=_rectangle(-width / 2, 0, width / 2, height))]


def tree(radius: float) -> list[Solid]:
    crown = radius * _OCTAGON + [0, 2.2 + radius]
    return [
        _solid(0.3, side=_rectangle(-0.16, 0, 0.16, 2.6), top=0.16 * _OCTAGON),
        _solid(0.35, side=crown, front=crown, top=radius * _OCTAGON, opacity=0.7, roughness=0.15),
    ]


def _rectangle(left: float, bottom: float, right: float, top: float) -> np.ndarray:
    return np.array([(left, bottom), (right, bottom), (right, top), (left, top)])


def _solid(
    reflectance: float,
    *,
    side: ArrayLike,
    top: ArrayLike = (),
    front: ArrayLike = (),
    opacity: float = 1.0,
    roughness: float = 0.0,
) -> Solid:
    """Returns the solid inside outlines seen from the side (x, z), top (x, y) and front (y, z)."""
    normals, offsets, vertices = [], [], []
    for outline, axes in ((side, [0, 2]), (top, [0, 1]), (front, [1, 2])):
        starts = np.reshape(outline, (-1, 2))
        outward = (np.roll(starts, -1, axis=0) - starts)[:, ::-1] * [1, -1]
        normals.append(outward @ np.eye(3)[axes])
        offsets.append((outward * starts).sum(axis=1))
        vertices.append(starts)
    xs, ys = vertices[0][:, 0], np.r_[vertices[1][:, 1], vertices[2][:, 0]]
    corners = _rectangle(xs.min(), ys.min(), xs.max(), ys.max()) @ np.eye(2, 3)
    return Solid(np.vstack(normals), np.hstack(offsets), corners, reflectance, opacity, roughness)
