"""A set-up for clouds that come one call at a time. It is settled from the first full one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from threading import Lock
from typing import Any

from pointdet.boxes import Boxes
from pointdet.errors import InputError, LimitError, PointdetError
from pointdet.intake import Cloud
from pointdet.intake.points import clouds_of
from pointdet.recordings import Frame
from pointdet.recordings.arrays import frame_from
from pointdet.recordings.parts import Recording
from pointdet.sensor.frame_tree import FrameTree
from pointdet.sensor.geometry import judged_clouds, with_returns_only
from pointdet.sensor.preparing import Preparation, from_model
from pointdet.sensor.settling import require_points_in_range, settle
from pointdet.sensor.setup import Setup
from pointdet.specs import ModelInfo, RecordingSpec
from pointdet.streaming.opening import stated_sensor
from pointdet.streaming.passes import Detects, Prepared, Route
from pointdet.streaming.placing import counting_silent

# With no sensor settings, fields are picked by name and taken as they are.
_AS_THEY_ARE = RecordingSpec(auto_setup=False, all_round=False)


class Calls:
    """Threads may share it. No call depends on an earlier one but through the set-up."""

    def __init__(self, info: ModelInfo) -> None:
        self._info, self._spec = info, RecordingSpec() if info.sensor else _AS_THEY_ARE
        self._stated, self._lock = stated_sensor(self._spec, info), Lock()
        self._preparation: Preparation | None = None

    @property
    def setup(self) -> Setup | None:
        return self._preparation.setup if self._preparation else None

    def map(self, detector: Detects, clouds: Iterable[Any]) -> Iterator[Boxes | PointdetError]:
        route = Route(detector)
        for prepared, found in route.detect(route.staged(self._prepare(c)) for c in clouds):
            yield counting_silent(found) if found else prepared.refusal or InputError()

    def cloud(self, points: Any) -> Cloud:
        """What the model is given in its first pass."""
        prepared = self._prepare(points)
        if prepared.intake is None:
            raise prepared.refusal or InputError()
        return clouds_of(replace(prepared.intake, passes=1))[0]

    def _prepare(self, points: Any) -> Prepared:
        try:
            frame = frame_from(points, self._stated.layout, self._info.point_features)
            preparation = self._preparation or self._settled(frame)
            return Prepared(frame, preparation.setup, preparation.intake(preparation.sweep(frame)))
        except (InputError, LimitError) as error:
            refusal = type(error)(*error.args)
            return Prepared(Frame.failed("", error), Setup(), refusal=refusal)

    def _settled(self, frame: Frame) -> Preparation:
        frames = [frame] if frame.has_points else []
        with self._lock:
            if self._preparation:
                return self._preparation
            tree = FrameTree(Recording("calls", range(0)))
            found = settle(frames, tree, self._stated, self._info, replace(self._spec, sweeps=1))
            preparation = Preparation(found.setup, from_model(found.setup, None))
            if judged_clouds(with_returns_only(frames)):
                if self._info.sensor:
                    require_points_in_range(found, self._info)
                self._preparation = preparation
        return preparation
