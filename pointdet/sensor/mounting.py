"""What is known of a sensor's mount before its points are asked: stated, or else in its bag."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointdet.errors import InputError
from pointdet.frames import Frame, Transform
from pointdet.frames.frame import sample_of
from pointdet.frames.preprocess import moved
from pointdet.sensor.frame_tree import GLOBAL, FrameTree
from pointdet.sensor.geometry import LEAST_POINTS, MEDIAN
from pointdet.sensor.rotations import angles_of
from pointdet.sensor.settings import Mount, Sensor
from pointdet.specs import ModelInfo

_RIGID = 0.25  # by which the entries of a mount's matrix may change, as a cab sways on its chassis
_STRAIGHT = (*MEDIAN[1:], 3.0)  # degrees of roll, pitch and yaw that a model does not notice
_GATHERED = 0.9  # the share of points that are nearer to a sensor than to an origin it has left


class Calibration(NamedTuple):
    """A bag's own transform from the points' frame to the frame named `vehicle`."""

    vehicle: str | None = None
    to_vehicle: Transform | None = None
    notes: tuple[str, ...] = ()

    def turn(self, info: ModelInfo) -> tuple[Transform, tuple[str, ...]]:
        """Returns the part of its rotation that matters to a model, and a note if there is any."""
        if self.to_vehicle is None:
            return np.eye(4), ()
        roll, pitch, yaw = angles_of(self.to_vehicle).tolist()
        angles = roll, pitch, 0 if info.sees_all_round else yaw
        if (np.abs(angles) < _STRAIGHT).all():
            return np.eye(4), ()
        roll, pitch, yaw = np.round(angles, 1) + 0
        note = (
            f"The tf transforms turn the sensor by roll {roll:g}, pitch {pitch:g} and "
            f"yaw {yaw:g} degrees."
        )
        return Mount(rotation_deg=angles).transform(), (note,)


def find_calibration(
    frames: Sequence[Frame], tree: FrameTree, stated: Sensor, automatic: bool
) -> Calibration:
    """Returns the bag's calibration. It refuses points in a frame that the sensor moves through."""
    if not frames:
        return Calibration()
    name, checked = frames[0].tf_frame, automatic and stated.mount is None
    if chain := tree.to_vehicle(name, stated.vehicle_frame):
        known = [found for frame in frames if (found := chain.at(frame.timestamp)) is not None]
        if known and np.ptp(known, axis=0).max() <= _RIGID:
            return Calibration(chain.target, known[len(known) // 2])
        moving = chain.target if known else None
    else:
        moving = _frame_amid_the_points(frames, tree)
    if moving and checked:
        raise InputError(
            f"The points are in the frame {name}, which moves against {moving}. A detector needs "
            "scans in a frame that is fixed to the vehicle: pick the driver's own topic with "
            "--topic, or add --no-auto-setup to take them as they are."
        )
    if checked and len(tree.chains(name).keys() - GLOBAL) > 1:
        note = (
            f"The tf transforms do not lead from {name} to base_link, so x is taken as "
            "forward. Name the vehicle's frame as `vehicle_frame` in a sensor file."
        )
        return Calibration(notes=(note,))
    return Calibration()


def _frame_amid_the_points(frames: Sequence[Frame], tree: FrameTree) -> str | None:
    """Returns a coordinate frame that moves in the points' own, and that they gather around.

    That is how SLAM publishes its registered scans, whatever it names the two frames.
    """
    full = [frame for frame in frames if len(frame.points) >= LEAST_POINTS]
    for name, chain in tree.chains(frames[0].tf_frame).items():
        if not (chain.measured and all(downwards for _, downwards in chain.links)):
            continue
        nearer = []
        for frame in full:
            if (transform := chain.at(frame.timestamp)) is not None:
                xyz = sample_of(frame.points, LEAST_POINTS)[:, :3]
                from_it = np.linalg.norm(moved(xyz, transform), axis=1)
                nearer.append(np.mean(from_it < np.linalg.norm(xyz, axis=1)))
        if nearer and np.median(nearer) > _GATHERED:
            return name
    return None
