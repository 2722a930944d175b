"""A recording's units and mount, estimated from a few frames and held against a model's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pointdet.recordings import Frame
from pointdet.sensor.ground import Ground, find_ground, is_hill
from pointdet.sensor.settings import MAX_SHIFT, METRES, Mount, Units

# Height in metres, roll and pitch in degrees. In KITTI's frames, slope and camber alone move the
# estimates by up to 0.23, 3.8 and 1.5.
_REFUSED_FROM = (0.4, 6.0, 4.0)
_CORRECTED_FROM = (0.1, 2.5, 1.0)  # less is more often the road's doing than the mount's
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
            (np.abs(_correction(ground, ground_z)) < _REFUSED_FROM).all()
            or is_hill(ground, cloud, ground_z)
            for ground, cloud in zip(self.grounds, self.clouds, strict=True)
            if ground
        )

    def mount(self, ground_z: float) -> Mount | None:
        """What levels the ground and puts it at `ground_z`."""
        if (ground := self.ground) is None:
            return None
        correction = _correction(ground, ground_z).round(2)
        shift, roll, pitch = np.where(np.abs(correction) < _CORRECTED_FROM, 0, correction).tolist()
        return Mount(translation=(0, 0, shift), rotation_deg=(roll, pitch, 0))


def _correction(ground: Ground, ground_z: float) -> NDArray[np.float64]:
    return np.array([ground.height + ground_z, *ground.angles])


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
