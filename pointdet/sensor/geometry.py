"""The ground in a recording's frames, held against where a model expects it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.frames.preprocess import moved
from pointdet.host.threads import on_all_cores
from pointdet.recordings import Frame
from pointdet.sensor.ground import Ground, find_ground, is_hill
from pointdet.sensor.rotations import Transform
from pointdet.sensor.settings import Mount

# Height in metres, roll and pitch in degrees. In single KITTI frames, slope and camber alone move
# the estimates by up to 0.23, 4.4 and 2.
ONE_FRAME = (0.4, 6.0, 4.0)
MEDIAN = (0.2, 3.0, 1.4)  # for the median of many frames, in which the road's share is smaller
_WORTH_CORRECTING = (0.1, 2.5, 1.0)
_MANY_FRAMES = 4
LEAST_POINTS = 500  # in a frame that is judged

Clouds = Mapping[str, NDArray[np.float32]]  # (N, 3) returns, by frame id


class Geometry:
    def __init__(self, clouds: Clouds, transform: Transform | None = None) -> None:
        """`clouds` are in metres, and are judged as they lie after `transform`."""

        def searched(xyz: NDArray[np.float32]) -> tuple[Ground | None, NDArray[np.float32]]:
            placed = xyz if transform is None else moved(xyz, transform)
            return find_ground(placed), placed

        found = zip(clouds, on_all_cores(searched, clouds.values()), strict=True)
        self._seen = {frame: (ground, xyz) for frame, (ground, xyz) in found if ground}
        self.ground = _median([ground for ground, _ in self._seen.values()])

    def suits(self, ground_z: float) -> bool:
        """Whether the ground is as level, and as near to `ground_z`, as real roads are."""
        if len(self._seen) < _MANY_FRAMES:
            return not self._seen or any(
                _within(ground, ground_z, ONE_FRAME) or is_hill(ground, xyz, ground_z, True)
                for ground, xyz in self._seen.values()
            )
        level = Ground(np.array([0.0, 0, 1]), -ground_z)
        grounds = {
            frame: level
            if not _within(ground, ground_z, ONE_FRAME) and is_hill(ground, xyz, ground_z, False)
            else ground
            for frame, (ground, xyz) in self._seen.items()
        }
        return _within(_agreed(grounds), ground_z, MEDIAN)

    def correction(self, ground_z: float) -> Transform:
        """What levels the ground and puts it at `ground_z`."""
        ground = _agreed({frame: ground for frame, (ground, _) in self._seen.items()})
        errors = _errors(ground, ground_z).round(2)
        shift, roll, pitch = np.where(np.abs(errors) < _WORTH_CORRECTING, 0, errors).tolist()
        return Mount(translation=(0, 0, shift), rotation_deg=(roll, pitch, 0)).transform()


def returns(frame: Frame) -> NDArray[np.float32]:
    """The frame's points, without the NaN or zero ones that stand for beams with no echo."""
    x, y, z = frame.points.T[:3]
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.abs(x) + np.abs(y) + np.abs(z)
    kept = (size > 0) & (size < 1e30)
    return frame.points if kept.all() else np.compress(kept, frame.points, axis=0)


def with_returns_only(frames: Sequence[Frame]) -> list[Frame]:
    return on_all_cores(lambda frame: replace(frame, records=returns(frame)), frames)


def judged_clouds(frames: Sequence[Frame]) -> Clouds:
    """`frames` hold returns only."""
    return {frame.id: frame.points[:, :3] for frame in frames if len(frame.points) >= LEAST_POINTS}


def _errors(ground: Ground, ground_z: float) -> NDArray[np.float64]:
    return np.array([ground.height + ground_z, *ground.angles])


def _within(ground: Ground, ground_z: float, limits: tuple[float, float, float]) -> bool:
    return bool((np.abs(_errors(ground, ground_z)) < limits).all())


def _median(grounds: list[Ground]) -> Ground | None:
    if not grounds:
        return None
    # Actual members, so that two opposite estimates do not cancel.
    *up, height = np.sort([[*g.up, g.height] for g in grounds], axis=0)[len(grounds) // 2]
    return Ground(np.array(up) / np.linalg.norm(up), float(height))


def _agreed(grounds: dict[str, Ground]) -> Ground:
    """The median, if two thirds of the frames differ from it no more than a road does."""
    median = _median(list(grounds.values()))
    assert median is not None
    levelling = Mount(rotation_deg=(*median.angles, 0)).transform()[:3, :3]
    others = [
        frame
        for frame, ground in grounds.items()
        if not _within(Ground(levelling @ ground.up, ground.height), -median.height, ONE_FRAME)
    ]
    if len(others) > len(grounds) / 3:
        raise InputError(
            f"The frames disagree on the sensor's mount: it is typically {median}, but in frame "
            f"{others[0]} it is {grounds[others[0]]}. Put each sensor's files in a folder of their "
            "own, or state the `mount` in a sensor file and add --no-auto-setup."
        )
    return median
