"""One recording of a run: its set-up, and its frames made ready for the model."""

from collections.abc import Sequence
from functools import cached_property

from pointdet.errors import ConfigError, InputError, LimitError
from pointdet.recordings import Frame, Inputs
from pointdet.recordings.parts import Recording
from pointdet.sensor import Sensor
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.pose_file import Poses
from pointdet.sensor.preparing import Preparation
from pointdet.sensor.settling import model_columns, require_points_in_range, settle
from pointdet.sensor.setup import Setup, as_transform
from pointdet.sensor.sweeps import is_stacked
from pointdet.specs import ModelInfo, RecordingSpec
from pointdet.streaming.history import NO_POSE, History, sweeps_in_reach, sweeps_to_stack
from pointdet.streaming.motion import FromBag, Motion, Still, from_file
from pointdet.streaming.opening import sampled_frames, spread
from pointdet.streaming.passes import Prepared
from pointdet.streaming.placing import require_frame, to_fixed_frame


class PartFeed:
    def __init__(
        self,
        recording: Inputs,
        part: Recording,
        stated: Sensor,
        spec: RecordingSpec,
        poses: Poses | None,
    ) -> None:
        self._recording, self._part, self._stated = recording, part, stated
        self._spec, self._poses = spec, poses
        self.setup = Setup(recording=None if recording.live else part.name or None)
        self.refusal: InputError | ConfigError | None = None  # why no set-up could be settled
        self.settled = False  # whether there were points to settle it from

    def settle(self, info: ModelInfo, start: int = 0) -> None:
        """A stream that is still arriving is settled at its first frame with points."""
        try:
            self.setup = self._settled(info, sampled := self._sampled(info, start))
            self.settled = bool(sampled)
        except (InputError, ConfigError) as error:
            self.refusal = error
        self.forget()

    def take(self, setup: Setup) -> None:
        """One that was settled earlier. The crop is always as stated: it names a file."""
        self.setup, self.settled = setup.model_copy(update={"crop": self._stated.crop}), True

    def prepare(self, index: int, info: ModelInfo) -> Prepared:
        if self._recording.arriving and not self.settled and self._recording[index].has_points:
            self.settle(info, index)
            if self.refusal:
                raise self.refusal
        prepared = self._history.stacked(index) if self.setup.sweeps > 1 else self._load(index)
        if prepared.intake is None:
            return prepared
        if (pose := self.motion.pose(index, prepared.frame)) is not None:
            return prepared._replace(pose=pose, world=self.motion.world)
        return (
            prepared.failed(NO_POSE.format("--frame map"))
            if self._spec.frame == "map"
            else prepared
        )

    def forget(self) -> None:
        """Free the earlier sweeps, once the stream has moved on to another recording."""
        vars(self).pop("_history", None)
        vars(self).pop("_preparation", None)

    @cached_property
    def _preparation(self) -> Preparation:
        return Preparation(self.setup, to_fixed_frame(self._spec.frame, self.setup))

    @cached_property
    def motion(self) -> Motion:
        return self._motion(self.setup, None, None)

    @cached_property
    def _history(self) -> History:
        first = self._part.frames.start
        return History(self._load, self.setup.sweeps, first, self.motion, self._spec.rate)

    def _sampled(self, info: ModelInfo, start: int) -> list[Frame]:
        recording, spec = self._recording, self._spec
        if not recording.arriving:
            return sampled_frames(recording, self._part)
        if not any(recording[index].has_points for index in recording.indices(start, start + 1)):
            return []
        # It takes more than one frame to tell that a stream has single sweeps and no poses.
        sure = (spec.sweeps or info.sweeps) == 1 or bool(self._poses) or spec.static
        return sampled_frames(recording, self._part, start, lambda frame: sure or is_stacked(frame))

    def _settled(self, info: ModelInfo, sampled: Sequence[Frame]) -> Setup:
        spec, tree = self._spec, FrameTree(self._part, self._stated.odometry)
        found = settle(sampled, tree, self._stated, info, spec)
        require_points_in_range(found, info)
        setup, notes = found.setup, list(found.setup.notes)
        self.motion = motion = self._motion(setup, tree, sampled)
        if self._poses and self._poses.go_upwards(as_transform(setup.to_model)):
            raise InputError(
                f"By {spec.poses} the sensor travels straight up, as a camera's poses say of its "
                "forward z axis. Give the lidar's poses: for KITTI's odometry, multiply each on "
                "the right by `Tr` from calib.txt."
            )
        if sampled:
            require_frame(spec.frame, setup, motion)
        in_bag = isinstance(motion, FromBag)
        covered = not in_bag or any(motion.smooth_pose(0, frame) is not None for frame in sampled)
        sweeps = sweeps_to_stack(spec, info, sampled, motion.stacks and covered)
        period = self._period() if sweeps > 1 and not any(map(is_stacked, sampled)) else 0
        if (stacked := sweeps_in_reach(sweeps, period)) < sweeps:
            notes.append(f"At {1 / period:.3g} Hz, only {stacked} of {sweeps} sweeps are stacked.")
        elif sweeps > 1 and in_bag:
            notes.append(f"{sweeps} sweeps are stacked, by the bag's own poses.")
        elif sweeps == 1 < info.sweeps and not all(map(is_stacked, sampled)):
            notes.append(
                f"{info.name} expects {info.sweeps} stacked sweeps, and finds less in one."
            )
        columns = model_columns(found.sensor, self._stated, info, sweeps)
        settled = {"columns": columns, "sweeps": sweeps, "notes": tuple(notes)}
        return setup.model_copy(update=settled | {"recording": self.setup.recording})

    def _period(self) -> float:
        """The fewest seconds from a frame to the next, at a few places. 0 if that is unknown."""
        periods = []
        for later in [] if self._recording.live else spread(self._part.frames[1:])[::5]:
            pair = {index: self._recording[index] for index in (later - 1, later)}
            then, now = (self.motion.time(*item) for item in pair.items())
            if not any(frame.error for frame in pair.values()):
                periods.append(1 / self._spec.rate if then is None or now is None else now - then)
        return min(periods, default=0)

    def _motion(
        self, setup: Setup, tree: FrameTree | None, sampled: Sequence[Frame] | None
    ) -> Motion:
        if self._poses:
            frames = None if self._recording.live else len(self._recording)
            if self.settled and setup.coordinate_frame is None:
                sampled = []  # A run that release 0.1 began goes on as it began, by row.
            elif sampled is None:
                sampled = sampled_frames(self._recording, self._part)
            return from_file(str(self._spec.poses), self._poses, frames, sampled)
        if self._spec.static:
            return Still()
        if setup.coordinate_frame is None:  # a run that release 0.1 began
            return Motion()
        return FromBag(tree or FrameTree(self._part, self._stated.odometry), setup)

    def _load(self, index: int) -> Prepared:
        frame, preparation = self._recording[index], self._preparation
        if frame.error:
            return Prepared(frame, self.setup)
        try:
            if self.refusal:
                raise InputError(str(self.refusal))
            if not (self.settled or self._recording.live) and frame.has_points:
                raise InputError("It could not be read when its recording's set-up was settled.")
            return Prepared(frame, self.setup, preparation.intake(preparation.sweep(frame)))
        except (InputError, LimitError) as error:
            return Prepared(frame, self.setup).failed(str(error))
