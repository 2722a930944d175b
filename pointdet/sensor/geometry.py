"""The ground in a recording's frames, held against where a model expects it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pointdet.frames import Frame, Transform
from pointdet.frames.preprocess import moved
from pointdet.host.threads import on_all_cores
from pointdet.sensor.ground import Ground, could_be_ceiling, find_ground, is_hill
from pointdet.sensor.settings import Mount

# Limits on the ground's error: height in metres, then roll and pitch in degrees.
DRASTIC = np.array([0.4, 6.0, 4.0])  # A change past this must be judged.
# In single KITTI frames, slope and camber alone move the estimates by up to 0.28, 3.5 and 1.7.
_ONE_FRAME = np.array([0.3, 4.5, 2.2])
MEDIAN = np.array([0.2, 3.0, 1.4])  # for the median of many frames, which a road moves less
_WORTH_CORRECTING = np.array([0.1, 2.5, 1.0])
_MANY_FRAMES = 4
LEAST_POINTS = 500  # in a frame that is judged

Clouds = Mapping[str, NDArray[np.float32]]  # (N, 3) returns, by frame id


class Geometry:
    """The ground plane of each cloud after `transform`, and the median of those planes."""

    def __init__(self, clouds: Clouds, transform: Transform) -> None:
        def searched(xyz: NDArray[np.float32]) -> tuple[Ground | None, NDArray[np.float32]]:
            placed = xyz if (transform == np.eye(4)).all() else moved(xyz, transform)
            return find_ground(placed), placed

        found = zip(clouds, on_all_cores(searched, clouds.values()), strict=True)
        seen = {frame: (ground, xyz) for frame, (ground, xyz) in found if ground}
        clear = {frame: pair for frame, pair in seen.items() if pair[0].clear}
        self.transform, self.clear = transform, 3 * len(clear) >= len(clouds) > 0
        self._seen = clear if self.clear else seen
        self.ground = _median([ground for ground, _ in self._seen.values()])
        self.many = self.clear and len(clear) >= _MANY_FRAMES

    def suits(self, height: float, limits: NDArray[np.float64] | None = None) -> bool:
        """Returns whether the road is level and `height` below the origin, to within `limits`.

        By default those are what real roads differ by. Of a few frames, one that suits is enough.
        """
        if limits is None:
            limits = MEDIAN if self.many else _ONE_FRAME
        errors = []
        for ground, xyz in self._seen.values():
            off = not is_near(ground, height, DRASTIC if self.many else limits)
            on_hill = off and is_hill(ground, xyz, height, straight=not self.many)
            errors.append(np.zeros(3) if on_hill else _errors(ground, height))
        if self.many:
            return bool((np.abs(np.median(errors, axis=0)) < limits).all())
        return any((np.abs(error) < limits).all() for error in errors)

    def could_be_ceiling(self) -> bool:
        """Returns whether most frames look as a garage does from a sensor that is upside down."""
        return 2 * sum(could_be_ceiling(*pair) for pair in self._seen.values()) > len(self._seen)

    def levelled(self, ground_z: float, turn: bool = True) -> Transform:
        """Returns the transform that puts the ground at `ground_z` and, with `turn`, levels it."""
        assert self.ground is not None
        angles = np.round(self.ground.angles, 2)
        roll, pitch = np.where(turn & (np.abs(angles) >= _WORTH_CORRECTING[1:]), angles, 0)
        correction = Mount(rotation_deg=(roll, pitch, 0)).transform()
        # Where some tilt is left, it is the part of the ground in view that must be at ground_z.
        shift = round(ground_z - float(correction[2, :3] @ self.ground.centre), 2)
        correction[2, 3] = shift if abs(shift) >= _WORTH_CORRECTING[0] else 0
        return correction @ self.transform

    def disagreement(self) -> str | None:
        """Returns a message if the frames differ in their ground more than any road explains."""
        if not (self.clear and self.ground):
            return None
        height, levelling = self.ground.height, self.ground.levelling[:3, :3]
        grounds = {frame: ground.turned(levelling) for frame, (ground, _) in self._seen.items()}
        # A third of many frames is too many to be a little off, and a fifth of any to be far off.
        for share, limits in (0.35 if self.many else 1, DRASTIC), (0.2, 2 * DRASTIC):
            others = [
                frame
                for frame, ground in grounds.items()
                if not (is_near(ground, height, limits) or ground.could_be_ramp(height))
            ]
            if len(others) >= share * len(grounds):
                return (
                    f"The frames disagree on the sensor's mount: it is typically {self.ground}, "
                    f"but in frame {others[0]} it is {self._seen[others[0]][0]}. Put each sensor's "
                    "files in a folder of their own, or state the `mount` in a sensor file and add "
                    "--no-auto-setup."
                )
        return None


def is_near(ground: Ground, height: float, limits: NDArray[np.float64]) -> bool:
    """Returns whether a plane is level and `height` below the origin, to within `limits`."""
    return bool((np.abs(_errors(ground, height)) < limits).all())


def is_level(ground: Ground, limits: NDArray[np.float64]) -> bool:
    return is_near(ground, ground.height, limits)


def returns(frame: Frame) -> NDArray[np.float32]:
    """Returns a frame's points, without the NaN or zero ones that stand for beams with no echo."""
    x, y, z = frame.points.T[:3]
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.abs(x) + np.abs(y) + np.abs(z)
    kept = (size > 0) & (size < 1e30)
    return frame.points if kept.all() else np.compress(kept, frame.points, axis=0)


def with_returns_only(frames: Sequence[Frame]) -> list[Frame]:
    return on_all_cores(lambda frame: replace(frame, records=returns(frame)), frames)


def judged_clouds(frames: Sequence[Frame]) -> Clouds:
    """Returns the x, y and z of those frames that have enough points. They hold returns only."""
    return {frame.id: frame.points[:, :3] for frame in frames if len(frame.points) >= LEAST_POINTS}


def _errors(ground: Ground, height: float) -> NDArray[np.float64]:
    # A road that is seen only far off says little about the height right beneath the sensor.
    offset = min(ground.height - height, -ground.centre[2] - height, key=abs)
    return np.array([offset, *ground.angles])


def _median(grounds: list[Ground]) -> Ground | None:
    if not grounds:
        return None
    # Each value is one frame's own, so that two sensors' planes do not average to a third.
    rows = [[*one.up, one.height, *one.centre, one.clear, one.surrounds] for one in grounds]
    middle = np.sort(rows, axis=0)[len(grounds) // 2]
    up, height, centre = middle[:3] / np.linalg.norm(middle[:3]), middle[3], middle[4:7]
    return Ground(up, centre - (centre @ up + height) * up, *map(bool, middle[7:]))
