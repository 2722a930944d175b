"""Lidar odometry: estimates a sensor's poses from its own sweeps.

KISS-ICP registers each sweep to a map of the earlier ones. It cannot tell when it is wrong, and it
follows heavy traffic. So `Scan` says where it starts, whether the sensor moved, and what to trust.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import SetupError
from pointdet.frames import MAX_SWEEP_AGE, Frame, Setup, Transform
from pointdet.sensor.scans import FARTHEST, Scan, levelling

HOW_TO_INSTALL = (
    "It needs KISS-ICP, which is installed with pointdet on Python 3.11 to 3.13. Elsewhere, "
    "`pip install kiss-icp` builds it with a C++ compiler. Without it, give --poses FILE."
)
_ITERATIONS, _CONVERGED = 20, 3e-3  # Steps of under 3 mm only follow the noise.
_LOOSE, _TIGHT = (3.0, 1.0), (0.8, 0.1)  # KISS-ICP's reach for a match and its kernel, in metres
_WIDE, _NARROW = (5.0, 0.5), (0.75, 0.25)  # the reach and step of a search for a shift, in metres
_GROUND_STEP = 4  # One ground point in so many is registered.
_COAST = 0.35  # seconds for which the last velocity stands in for a registration that fails
# Metres and radians: a smaller step ends a motion, and a larger one from the key scan begins one.
_STOP, _START = (0.07, 0.005), (0.15, 0.02)
_MISFIT, _NEW_MISFIT = 0.6, 0.25  # A motion that was not predicted must fit better.
_JUMP = 0.5  # metres


class Odometry:
    """Estimates poses from one lidar's sweeps, given in order. Its results are repeatable."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._random = setup, np.random.default_rng(0)
        self._key: Scan | None = None  # the scan at which the sensor last moved
        self._pose = np.eye(4)  # of the key scan
        self._velocity: Transform | None = None  # the change in a motion's matrix each second
        self._beginning = 0  # how many sweeps in a row have seemed to begin a motion from rest
        self._last_time, self._step = math.nan, 0.1  # seconds; the step serves where times do not
        self._key_age = self._lost_for = 0.0  # seconds

    def add(self, frame: Frame, time: float) -> Transform | None:
        """Returns the transform from a frame's points, in metres, to a level and fixed frame.

        It is None where registration cannot be trusted. `time` is in seconds.
        """
        if not len(frame.records):  # One that failed has no time of its own.
            time = self._last_time + self._step
        elif time < self._last_time - MAX_SWEEP_AGE:  # The recording has begun again.
            Odometry.__init__(self, self._setup)
        step = time - self._last_time if time > self._last_time else self._step
        self._last_time, self._step = time, step
        self._key_age, self._lost_for = self._key_age + step, self._lost_for + step
        scan, pose = Scan(frame, self._setup, self._random), None
        if not scan.is_bare and self._key is None:
            self._begin_map(scan)
            pose = self._pose
        elif not scan.is_bare and self._key and self._register(scan, self._key, step):
            pose = self._pose
        elif self._velocity is not None and self._lost_for <= _COAST:
            pose = self._pose @ self._predicted_motion()
        elif not scan.is_bare and self._lost_for > MAX_SWEEP_AGE:
            self._begin_map(scan)  # No sweep from the old map is young enough to be stacked.
        return None if pose is None else pose @ levelling(self._setup)

    def _begin_map(self, scan: Scan) -> None:
        self._map: Any = None  # It is made when a second scan needs it.
        self._keep(scan, self._pose, None)
        self._previous, self._lost_for = scan, 0

    def _keep(self, scan: Scan, pose: Transform, velocity: Transform | None) -> None:
        self._key, self._pose, self._velocity, self._key_age = scan, pose, velocity, 0
        self._beginning, self._unmapped = 0, np.vstack([scan.upright, scan.flat])

    def _register(self, scan: Scan, key: Scan, step: float) -> bool:
        """Registers a scan and takes its pose. If the match is unreliable, it returns False."""
        unsure = self._velocity is None or self._lost_for > min(step, _COAST)
        pose = self._aligned(scan, key, _WIDE if unsure else _NARROW)
        motion = np.linalg.inv(self._pose) @ pose
        moved = self._has_moved(motion, *key.witnesses(scan, motion))
        at_rest = self._velocity is not None and not self._velocity.any()
        stands = (at_rest or not moved) and any(
            earlier.pins_down(scan, np.eye(4), _MISFIT) for earlier in (self._previous, key)
        )
        misfit = _NEW_MISFIT if unsure or at_rest else _MISFIT
        moved = moved or (self._beginning > 0 and not stands)  # An abrupt start cannot wait.
        moved = moved and key.pins_down(scan, motion, misfit)
        if not (moved or stands):
            return False
        if moved:
            self._keep(scan, pose, (motion - np.eye(4)) / self._key_age)
        else:
            self._velocity = np.zeros((4, 4))
        self._previous, self._lost_for = scan, 0
        return True

    def _predicted_motion(self) -> Transform:
        if self._velocity is None or self._key_age > MAX_SWEEP_AGE:
            return np.eye(4)
        return _rigid(np.eye(4) + self._velocity * self._key_age)

    def _aligned(self, scan: Scan, key: Scan, search: tuple[float, float]) -> Transform:
        """Adds the key scan to the map, and returns the pose at which `scan` best fits that."""
        try:
            from kiss_icp.mapping import VoxelHashMap
            from kiss_icp.registration import Registration
            from kiss_icp.voxelization import voxel_down_sample
        except ImportError as error:
            raise SetupError(f"Lidar odometry is unavailable ({error}). {HOW_TO_INSTALL}") from None

        self._map = self._map or VoxelHashMap(1.0, FARTHEST, max_points_per_voxel=10)
        self._map.update(self._unmapped, self._pose)
        self._unmapped = self._unmapped[:0]
        # The beams' rings on a flat road travel with the sensor, and would hold the estimate still.
        # Scattered along the road, those points give only its height and tilt.
        ground = voxel_down_sample(scan.flat[scan.flat[:, 2] < -0.3], 1.5)[::_GROUND_STEP].copy()
        ground[:, :2] += self._random.uniform(-1, 1, (len(ground), 2))
        points = np.vstack([voxel_down_sample(scan.upright, 1.5), ground])
        # On more than one thread, the last digits would vary.
        align = Registration(_ITERATIONS, _CONVERGED, max_num_threads=1).align_points_to_map
        # A loose fit finds the turn, but its shift would follow the traffic and the beams' pattern.
        guess = self._predicted_motion()
        loose = align(points[::3], self._map, self._pose @ guess, *_LOOSE)
        guess[:3, :3] = self._pose[:3, :3].T @ loose[:3, :3]
        guess = key.best_shift(scan, _rigid(guess), *search)
        return align(points, self._map, self._pose @ guess, *_TIGHT)

    def _has_moved(self, motion: Transform, for_motion: float, for_standing: float) -> bool:
        """Judges a motion from the key scan by its witnesses, and by the motion before it."""
        size = np.hypot(*motion[:2, 3]), motion_size(motion)[1]  # Traffic may hide the road.
        begins = bool(np.greater(size, _START).any() and for_motion > for_standing)
        if self._velocity is None:
            return begins
        if self._velocity.any():
            return bool(np.greater(size, _STOP).any() and for_standing <= for_motion + 1)
        # From rest it takes a few sweeps in a row, and a jump is more likely to be the traffic's.
        self._beginning = self._beginning + 1 if begins else 0
        return self._beginning >= (2 if size[0] < _JUMP else 3)


def _rigid(motion: Transform) -> Transform:
    """Returns the nearest rigid motion, since KISS-ICP aborts the process on any other."""
    left, _, right = np.linalg.svd(motion[:3, :3])
    rigid = motion.copy()
    rigid[:3, :3] = left @ right
    return rigid


def motion_size(motion: Transform) -> NDArray[np.float64]:
    """Returns a motion's length in metres and, approximately, its angle in radians."""
    return np.array([np.linalg.norm(motion[:3, 3]), np.abs(motion[:3, :3] - np.eye(3)).max()])
