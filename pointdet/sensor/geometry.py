"""A recording's units and mount, estimated from a few frames and held against a model's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pointdet.recordings import Frame
from pointdet.sensor.ground import Ground, find_ground, is_hill
from pointdet.sensor.settings import MAX_SHIFT, METRES, Mount, Units

# Roads alone move the estimate by up to 0.25 m and 4 degrees in KITTI's frames.
HEIGHT_TOLERANCE = 0.4
TILT_TOLERANCE = 6.0
# Smaller differences are more often the road's than the mount's, and are left alone.
_LEAST_SHIFT = 0.1
_LEAST_TILT = 2.0
_LEAST_POINTS = 500


@dataclass(frozen=True, eq=False)
class Geometry:
    units: Units
    clouds: list[NDArray[np.float32]]  # (N, 3) returns in metres, of frames large enough to judge
    grounds: list[Ground | None]  # of each cloud

    @property
    def ground(self) -> Ground | None:
        """The median over the frames that show one."""
        if not (found := [ground for ground in self.grounds if ground]):
            return None
        up = _median(np.array([ground.up for ground in found]))
        height = _median(np.array([ground.height for ground in found]))
        return Ground(up / np.linalg.norm(up), float(height))

    @property
    def in_map_coordinates(self) -> bool:
        return any(_far_from_origin(cloud) for cloud in self.clouds)

    def suits(self, ground_z: float) -> bool:
        """False only if a ground is found and no frame's is where the model expects it."""
        return not any(self.grounds) or any(
            (abs(ground.height + ground_z) < HEIGHT_TOLERANCE and ground.tilt < TILT_TOLERANCE)
            or is_hill(ground, cloud, ground_z)
            for ground, cloud in zip(self.grounds, self.clouds, strict=True)
            if ground
        )

    def mount(self, ground_z: float) -> Mount | None:
        """What levels the ground and puts it at `ground_z`."""
        if (ground := self.ground) is None:
            return None
        x, y, z = ground.up.tolist() if ground.tilt >= _LEAST_TILT else (0, 0, 1)
        roll, pitch = np.degrees([np.arctan2(y, z), -np.arcsin(x)]).round(2).tolist()
        shift = round(ground.height + ground_z, 2)
        return Mount(
            translation=(0, 0, shift if abs(shift) >= _LEAST_SHIFT else 0),
            rotation_deg=(roll + 0, pitch + 0, 0),  # adding 0 turns -0.0 into 0.0
        )


def estimate_geometry(frames: Sequence[Frame], units: Units | None = None) -> Geometry:
    clouds = [cloud for frame in frames if len(cloud := returns(frame)[:, :3]) >= _LEAST_POINTS]
    if units is None:
        units = _guess_units(clouds[0]) if clouds else "m"
    clouds = [cloud * np.float32(METRES[units]) for cloud in clouds]
    return Geometry(units, clouds, [find_ground(cloud) for cloud in clouds])


def returns(frame: Frame) -> NDArray[np.float32]:
    """The frame's points, without the NaN or zero ones that stand for beams with no echo."""
    x, y, z = frame.points.T[:3]
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.abs(x) + np.abs(y) + np.abs(z)
    return frame.points[(size > 0) & (size < 1e30)]


def _median(values: NDArray) -> NDArray:
    """Along the first axis. An actual member, so that two opposite estimates do not cancel."""
    return np.sort(values, axis=0)[len(values) // 2]


def _centre_and_spread(cloud: NDArray[np.float32]) -> tuple[float, float]:
    sample = cloud[:: len(cloud) // 2000 + 1].astype(np.float64)
    centre = _median(sample)
    return float(np.linalg.norm(centre)), float(_median(np.linalg.norm(sample - centre, axis=1)))


def _far_from_origin(cloud: NDArray[np.float32]) -> bool:
    centre, spread = _centre_and_spread(cloud)
    return centre > MAX_SHIFT and centre > 20 * spread > 0


def _guess_units(cloud: NDArray[np.float32]) -> Units:
    # Half of a street scan lies within 3 to 20 m of its middle.
    _, spread = _centre_and_spread(cloud)
    if spread < 150 or _far_from_origin(cloud):
        return "m"
    return "cm" if spread < 2000 else "mm"
