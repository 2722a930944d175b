"""Several lidars as one sensor: their sweeps are moved into the first one's frame and merged."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache, cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.frames import MAX_SWEEP_AGE, XYZ, Frame, FrameInput, Setup, Sweep, Transform
from pointdet.frames.preprocess import model_cloud
from pointdet.host.record import Record
from pointdet.host.threads import on_all_cores
from pointdet.recordings import Inputs, Paths, Recording
from pointdet.recordings.formats import is_container
from pointdet.recordings.paths import Search, find_files
from pointdet.recordings.provenance import changed_files
from pointdet.recordings.records import Bytes
from pointdet.sensor.estimate import Estimator
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.motion import Motion, Pose, find_motion
from pointdet.sensor.pose_file import read_poses
from pointdet.sensor.sampling import (
    InputsInMetres,
    recorded_setups,
    recorded_topics,
    sampled_frames,
    setup_for,
    spread,
)
from pointdet.sensor.settings import Intensity, stated_sensor
from pointdet.sensor.sweeps import sweep_of
from pointdet.specs import ModelInfo, RecordingSpec

_NO_MODEL = ModelInfo("the viewer", (), (*XYZ, "intensity"), ())


def lidar_setups(
    estimator: Estimator, samples: Sequence[Sequence[Frame]], tree: FrameTree
) -> list[Setup]:
    """Returns each lidar's units, columns and crop, and its place relative to the main lidar.

    `samples` has some frames with points for each of the stated topics, the main one first.
    """
    setups: list[Setup] = []
    for topic, frames in zip(estimator.stated.topics, samples, strict=True):
        # With no height for the ground, a mount is taken as it is stated or as the bag has it.
        alone = estimator.variant(
            replace(estimator.info, ground_z=None),
            replace(estimator.spec, frame="base_link", all_round=False),
            estimator.stated.of_lidar(topic),
        )
        setup = replace(alone.estimate(frames, tree), topic=topic, to_model=None)
        if not frames:
            setup = replace(setup, coordinate_frame=None)  # All its sweeps are then refused.
        elif setups:
            setup = replace(setup, to_main=_to_main(setup, setups[0], frames, tree))
        setups.append(setup)
    return setups


def merged_setup(
    estimator: Estimator, setups: Sequence[Setup], merged: Sequence[Frame], tree: FrameTree
) -> Setup:
    """Returns the main lidar's set-up with the others' in it, levelled by the `merged` frames."""
    main, info = setups[0], estimator.info
    as_features = {
        "units": "m",
        "crop": None,
        "intensity": Intensity(full_scale=info.intensity_max),
    }
    stated = estimator.stated.of_lidar(estimator.stated.topics[0]).model_copy(update=as_features)
    spec = replace(estimator.spec, frame=estimator.spec.frame or "base_link")
    whole = estimator.variant(info, spec, stated).estimate(merged, tree)
    notes = [f"{len(setups)} lidars are merged.", *whole.notes]
    for setup in setups:
        notes += [f"{setup.topic}: {note}" for note in setup.notes if note not in whole.notes]
    notes += [
        f"{other.topic}'s points are in the same frame as {main.topic}'s, so they are not moved."
        for other in setups[1:]
        if other.coordinate_frame == main.coordinate_frame
        if other.to_main is not None and other.to_vehicle is None
    ]
    main = replace(main, to_model=whole.to_model, ground=whole.ground, passes=whole.passes)
    return replace(main, others=tuple(setups[1:]), notes=tuple(notes))


def estimate_merged(
    estimator: Estimator,
    inputs: Inputs,
    recording: Recording,
    samples: Sequence[Sequence[Frame]],
    tree: FrameTree,
) -> tuple[Setup, list[Frame]]:
    """Returns the set-up of a recording's lidars, and the merged frames that levelled it."""
    setups = lidar_setups(estimator, samples, tree)
    sampled = ([lidar[index] for lidar in inputs.lidars] for index in spread(recording.frames))
    merged = [merged_frame([*map(sweep_of, frames, setups)]) for frames in sampled]
    usable = [*compress(merged, on_all_cores(lambda frame: frame.has_points, merged))]
    return merged_setup(estimator, setups, usable, tree), usable


def merged_frame(sweeps: Sequence[Sweep]) -> Frame:
    """Returns the features of several lidars' sweeps as one frame, in the main lidar's frame."""
    main, *others = usable_sweeps(sweeps)
    if main.refusal:
        return replace(main.frame, error=str(main.refusal))
    header = {one.name: getattr(main.frame, one.name) for one in fields(Frame) if one.init}
    header["fields"] = tuple(column.name for column in main.setup.features)
    frame = _MergedFrame(**header)
    del frame.records
    frame.sweeps = [replace(sweep) for sweep in (main, *others)]  # Copies hold no GPU memory.
    return frame


class _MergedFrame(Frame):
    """Merges its sweeps when its records are first read, since most callers want only the boxes."""

    sweeps: list[Sweep]

    @cached_property
    def records(self) -> NDArray:  # type: ignore[override]
        main, *others = self.sweeps
        unlevelled = replace(main, setup=replace(main.setup, to_model=None))
        motions = [sweep.to_main for sweep in others if sweep.to_main is not None]
        return model_cloud(FrameInput([unlevelled, *others], motions, [0] * len(others)))


def usable_sweeps(sweeps: Sequence[Sweep]) -> Sequence[Sweep]:
    """Returns a frame's sweeps without those of the lidars that have dropped out.

    The main lidar's sweep places the whole frame, so an empty one stands in for it if need be. It
    stays refused only if all the others are too.
    """
    if len(sweeps) == 1:
        return sweeps
    main, others = sweeps[0], [sweep for sweep in sweeps[1:] if not sweep.refusal]
    if main.refusal and others:
        nothing = np.zeros((0, 3), np.float32)
        stand_in = replace(others[0].frame, records=nothing, fields=XYZ)
        main = sweep_of(replace(stand_in, tf_frame=main.setup.coordinate_frame), main.setup)
    return [main, *others]


def compensate_motion(usable: Sequence[Sweep], index: int, motion: Motion) -> Pose:
    """Adds to each further lidar's `to_main` the vehicle's motion between the two sweeps.

    It takes a frame's `usable_sweeps`, and returns the main lidar's pose.
    """
    main, *others = usable
    pose = motion.at(index, main.frame)
    if (now := pose.to_smooth) is None:
        return pose
    for sweep in others:
        then = motion.at(index, sweep.frame).to_smooth
        same_clock = abs((sweep.frame.timestamp or 0) - (main.frame.timestamp or 0)) < MAX_SWEEP_AGE
        if same_clock and then is not None and sweep.to_main is not None:
            sweep.to_main = np.asarray(np.linalg.solve(now, then @ sweep.to_main), float)
    return pose


def open_without_model(paths: Paths, spec: RecordingSpec, record: Record | None = None) -> Inputs:
    """Opens frames in metres, to look at or to export. Several lidars come as one cloud.

    Frames that go with a run's `record` are read as that run read them. Its lidars are merged as
    they were then, since the boxes would not fit a cloud with another main lidar.
    """
    record = record or Record()
    setups, sensor = recorded_setups(record), stated_sensor(spec)
    topics = recorded_topics(record, setups)
    stated = {topic.strip("/") for topic in sensor.topics}
    of_the_run = topics and stated <= {topic.strip("/") for topic in topics}
    if of_the_run and any(map(is_container, find_files(paths))):
        spec = replace(spec, topic=topics)
    layout = None if sensor.layout else record.identity.get("layout")
    if layout and not changed_files(record.files, Search(paths, layout).files):  # not an export's
        spec = replace(spec, layout=layout)
    several = len(stated_sensor(spec).topics) > 1
    return (_MergedInputs if several else InputsInMetres)(paths, spec, setups)


class _MergedInputs(Inputs):
    def __init__(self, paths: Paths, spec: RecordingSpec, setups: Sequence[Setup]) -> None:
        self._estimator = Estimator(_NO_MODEL, spec)
        super().__init__(paths, self._estimator.stated.topics, self._estimator.stated.layout)
        self._spec, self._poses = spec, read_poses(spec.poses) if spec.poses else None
        self._recorded, self._placing = setups, cache(self._setups_and_motion)

    def read(self, index: int, data: Bytes | None = None) -> Frame:
        setups, motion = self._placing(self.recording_of(index))
        sweeps = [*map(sweep_of, (lidar[index] for lidar in self.lidars), setups)]
        compensate_motion(usable_sweeps(sweeps), index, motion)
        return merged_frame(sweeps)

    def _setups_and_motion(self, recording: Recording) -> tuple[list[Setup], Motion]:
        samples = [sampled_frames(lidar, recording) for lidar in self.lidars]
        tree = FrameTree(recording, self._estimator.stated.odometry)
        if (run := setup_for(recording, self._recorded)) and run.others:
            setups = [run, *run.others]
        else:
            setups = lidar_setups(self._estimator, samples, tree)
        return setups, find_motion(setups[0], self._spec, samples[0], self._poses, tree, len(self))


def _to_main(lidar: Setup, main: Setup, frames: Sequence[Frame], tree: FrameTree) -> Transform:
    """Returns the transform from a lidar to the main one, by their mounts or else by the bag."""
    if lidar.to_vehicle is not None and main.to_vehicle is not None:
        return np.asarray(np.linalg.solve(main.to_vehicle, lidar.to_vehicle), float)
    chain = tree.chains(frames[0].tf_frame).get((main.coordinate_frame or "").strip("/"))
    if chain and lidar.to_vehicle is None:  # Otherwise its stated mount would be ignored.
        for frame in frames:
            if (transform := chain.at(frame.timestamp)) is not None:
                return transform
    unplaced = lidar if lidar.to_vehicle is None else main
    raise InputError(
        f"The recording does not say where {unplaced.topic} is on the vehicle, so its points "
        "cannot be merged. Give each lidar's `mount` under `lidars` in a sensor file."
    )
