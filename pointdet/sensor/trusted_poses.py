"""Chooses the poses to trust: a recording's own if its clouds agree, or else lidar odometry's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pointdet.errors import SetupError
from pointdet.frames import Frame, Setup, Transform
from pointdet.recordings import Inputs
from pointdet.sensor.motion import ESTIMATED, EstimatedPoses, FromRecordedSweeps, Motion, go_upwards
from pointdet.sensor.odometry import Odometry, motion_size
from pointdet.sensor.sampling import spread
from pointdet.specs import RecordingSpec

CONTRADICTED = "The recording's own poses are ignored, since its clouds show another motion."
UNREGISTERED = "Lidar odometry finds the clouds too far apart or too bare to give poses."
UNCHECKED = "The poses say that the sensor stands still, and no clouds confirm that."
_STANDING = 0.1  # metres, or radians, within which poses may be a placeholder's
_CHECKED_FRAMES = 6  # at each place
_AGREEMENT = np.array([0.3, 0.05])  # metres and radians, besides a quarter of the motion
_PLAIN_MAJORITY = 2  # places


class TrustedPoses(NamedTuple):
    poses: Sequence[Transform | None]  # from each frame's points to a fixed frame that never jumps
    are_own: bool  # They are the ones that were given.
    notes: tuple[str, ...] = ()  # sentences that tell the user, where there is something to say


def trusted_poses(
    inputs: Inputs, frames: range, setup: Setup, own: Sequence[Transform | None] = ()
) -> TrustedPoses:
    """Returns a pose, or None, for each of one recording's `frames`.

    `own` has the recording's smooth poses for the same frames. They stand unless the clouds
    contradict them. Otherwise lidar odometry gives the poses, where it can be trusted.
    """
    notes: tuple[str, ...] = ()
    if known := [pose for pose in own if pose is not None]:
        suspect = _are_suspect(known, setup)
        wrong = _are_wrong(inputs, frames, setup, lambda at, _: own[at - frames.start], suspect)
        if not wrong:
            unchecked = wrong is None and stand_still(known)
            return TrustedPoses(own, True, (UNCHECKED,) if unchecked else ())
        notes = (CONTRADICTED,)
    estimated: EstimatedPoses = {}
    try:
        if any(_short_motions(inputs, frames, setup, 2)):
            odometry = FromRecordedSweeps(
                setup, RecordingSpec(frame="map"), inputs, frames, estimated
            )
            odometry.catch_up(frames.stop)
    except SetupError as error:
        return TrustedPoses([None] * len(frames), False, (*notes, str(error)))
    poses = [*estimated.values()]
    # A first frame's pose is a mere convention, until the next one is registered to it.
    if poses and poses[1] is None:
        poses[0] = None
    if sum(pose is not None for pose in poses) <= len(frames) / 2:
        return TrustedPoses([None] * len(frames), False, (*notes, UNREGISTERED))
    return TrustedPoses(poses, False, (*notes, ESTIMATED))


def with_odometry(
    setup: Setup, motion: Motion, inputs: Inputs, frames: range, sampled: Sequence[Frame]
) -> Setup:
    """Returns the set-up with lidar odometry, if that can replace missing or false poses.

    Only poses that stand still or climb are checked against the clouds, as that takes time.
    """
    own = [pose for frame in sampled if (pose := motion.at(0, frame).to_smooth) is not None]
    if not own:
        return replace(setup, lidar_odometry=any(_short_motions(inputs, frames, setup, 2)))
    if _are_suspect(own, setup):
        wrong = _are_wrong(inputs, frames, setup, lambda *at: motion.at(*at).to_smooth, True)
        if wrong:
            return replace(setup, lidar_odometry=True, notes=(*setup.notes, CONTRADICTED))
        motion.stacks = motion.stacks or wrong is not None
    return setup


def stand_still(poses: Sequence[Transform]) -> bool:
    return bool(np.ptp(poses, axis=0).max() <= _STANDING)


def _are_suspect(poses: Sequence[Transform], setup: Setup) -> bool:
    """Returns whether poses look like a placeholder's or a camera's."""
    return stand_still(poses) or go_upwards(np.array(poses), setup)


def _are_wrong(
    inputs: Inputs,
    frames: range,
    setup: Setup,
    pose_of: Callable[[int, Frame], Transform | None],
    suspect: bool,
) -> bool | None:
    """Checks a recording's poses against odometry over a few frames, at places spread through it.

    `pose_of(index, frame)` is the sensor-to-world transform. Unless the poses are `suspect`,
    it takes a plain majority of the places to overrule them. It returns None if no place could be
    checked.
    """
    wrong, right, checked = 0, 0, False
    with suppress(SetupError):  # Without KISS-ICP they stay unchecked.
        for ends, measured in _short_motions(inputs, frames, setup, _CHECKED_FRAMES):
            first, last = (pose_of(index, frame) for index, frame in ends)
            if first is None or last is None:
                continue
            stated, checked = np.linalg.inv(first) @ last, True
            # Standing proves nothing: a placeholder agrees, and odometry in a convoy may say it.
            if (motion_size(measured) > _AGREEMENT).any():
                size = np.maximum(motion_size(stated), motion_size(measured))
                if (motion_size(np.linalg.inv(measured) @ stated) > _AGREEMENT + size / 4).any():
                    wrong += 1
                elif (size > 2 * _AGREEMENT).any():
                    right += 1
            if right - wrong == _PLAIN_MAJORITY or (suspect and wrong - right == _PLAIN_MAJORITY):
                break
    return wrong - right >= (1 if suspect else _PLAIN_MAJORITY) if checked else None


def _short_motions(
    inputs: Inputs, frames: range, setup: Setup, length: int
) -> Iterator[tuple[list[tuple[int, Frame]], Transform]]:
    """Runs odometry over `length` frames at a time, at places spread through a recording.

    For each that it can trust, it yields the first and last frames with their indices, and the
    transform from the last one's points to the first one's.
    """
    for start in spread(frames[: max(len(frames) - length, 0) + 1]) if len(frames) > 1 else ():
        odometry, indices = Odometry(setup), range(start, min(start + length, frames.stop))
        read = [(index, inputs[index]) for index in indices]
        poses = [odometry.add(frame, frame.timestamp or 0) for _, frame in read]
        trusted = [pose for pose in poses if pose is not None]
        if len(trusted) == len(poses):
            yield [read[0], read[-1]], np.linalg.inv(trusted[0]) @ trusted[-1]
