"""Finds the clouds that results were made from, and gives the results poses that those bear out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointdet.errors import InputError, PointdetError
from pointdet.frames import Setup, Transform
from pointdet.host.record import Record, matching_record
from pointdet.recordings import Inputs, Paths
from pointdet.recordings.provenance import require_same_recording
from pointdet.results import FrameResult, pose_of, printable
from pointdet.sensor.sampling import InputsInMetres, recorded_setups, recorded_topics
from pointdet.sensor.trusted_poses import UNCHECKED, stand_still, trusted_poses
from pointdet.specs import RecordingSpec
from pointdet.tracking.stretches import recordings


def with_trusted_poses(
    results: Iterable[FrameResult], path: Path | None, clouds: Paths | None, notes: list[str]
) -> Iterator[FrameResult]:
    """Yields the results from the file `path`, if any, with poses that were checked or estimated.

    Where the clouds that the run's record names are gone, the results stay as they are. `clouds`
    that the user names must be the right ones.
    """
    record, source, problem = None, None, None
    try:
        record = matching_record(path) if path else None
        stated = record and (record.identity.get("poses") or record.identity.get("static"))
        if clouds or (record and record.identity and not stated):
            source = _Clouds(clouds, record, path)
    except PointdetError as error:
        if clouds:
            raise
        problem = f"The run's clouds cannot be used for poses: {error}"
    for recording in recordings(results):
        own = [pose for result in recording if (pose := _own_pose(result)) is not None]
        if source:
            recording = source.with_poses(recording, notes)
        elif problem and (not own or stand_still(own)):
            notes += [UNCHECKED, problem] if own else [problem]
        yield from recording


class _Clouds:
    """A run's inputs, opened as the run opened them."""

    def __init__(self, paths: Paths | None, record: Record | None, results: Path | None) -> None:
        setups = recorded_setups(record)
        self._setups = {printable(setup.recording or ""): setup for setup in setups}
        self._named = bool(paths)
        paths = paths or (record.paths if record else ())
        if not paths:
            raise InputError("Its record does not say where they are. Give them with --clouds.")
        try:
            self._inputs = _open(paths, record, setups)
        except PointdetError as error:
            if self._named:
                raise
            raise InputError(f"{error} If they have moved, give them with --clouds.") from None
        if results:
            require_same_recording(results, self._inputs)
        self._indices = {printable(id): index for index, id in enumerate(self._inputs.ids)}

    def with_poses(self, results: list[FrameResult], notes: list[str]) -> list[FrameResult]:
        """Returns one recording's results with trusted poses. Clouds between theirs count too."""
        if absent := [result.frame for result in results if result.frame not in self._indices]:
            problem = (
                f"The clouds have no frame {absent[0]!r}; they start with {self._inputs.ids[0]!r}. "
                "Give --clouds the paths that `pointdet detect` was given."
            )
            if self._named:
                raise InputError(problem)
            notes.append(problem)
            return results
        indices = [self._indices[result.frame] for result in results]
        frames = range(min(indices), max(indices) + 1)
        own = dict(zip(indices, map(_own_pose, results), strict=True))
        setup = self._setups.get(results[0].recording or "", Setup())
        trusted = trusted_poses(self._inputs, frames, setup, [*map(own.get, frames)])
        notes += trusted.notes
        if trusted.are_own:
            return results
        poses = (trusted.poses[index - frames.start] for index in indices)
        return [*map(with_sensor_at, results, poses)]


def with_sensor_at(result: FrameResult, pose: Transform | None) -> FrameResult:
    """Returns a result with, in place of its own poses, one from its points to a fixed frame."""
    if pose is not None and result.sensor_pose is not None:
        pose = pose @ np.linalg.inv(result.sensor_pose)
    return replace(result, pose=pose, smooth_pose=None)


def _own_pose(result: FrameResult) -> Transform | None:
    """Returns the transform from a result's points to the frame that it would be tracked in."""
    pose = pose_of(result)
    return pose if pose is None or result.sensor_pose is None else pose @ result.sensor_pose


def _open(paths: Paths, record: Record | None, setups: Sequence[Setup]) -> Inputs:
    if record and setups:  # The set-ups have the units, and the order of several lidars.
        return Inputs(paths, recorded_topics(record, setups), record.identity.get("layout"))
    sensor = record.identity.get("sensor", {}) if record else {}  # as format 1 has it
    return InputsInMetres(
        paths, RecordingSpec(topic=sensor.get("topic"), layout=sensor.get("layout"))
    )
