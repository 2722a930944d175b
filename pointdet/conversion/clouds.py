"""The points that a results file's boxes were found in."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.recordings import Frame, Recording
from pointdet.results import UNNAMED, FrameResult, printable
from pointdet.runs.provenance import require_same_source
from pointdet.runs.record import read_record
from pointdet.sensor.intensity import estimate_intensity, intensity_field, unwrapped
from pointdet.sensor.sampling import InputsInMetres, sampled_frames
from pointdet.sensor.settings import Intensity, stated_sensor
from pointdet.specs import RecordingSpec

_SAME_TIME = 1e-3  # seconds


class Clouds:
    def __init__(self, paths: Any, spec: RecordingSpec, results: Path) -> None:
        self._recording = InputsInMetres(paths, spec)
        if record := read_record(results):
            require_same_source(results, record, self._recording)
        self._stated = stated_sensor(spec).intensity or Intensity()
        self._indices = {printable(id): index for index, id in enumerate(self._recording.ids)}
        self._settled: dict[Recording, Intensity] = {}
        self.files = self._recording.files
        self.frame_name = UNNAMED  # of the last cloud given

    def of(self, result: FrameResult, full_scale: float | None) -> NDArray[np.float32]:
        """(P, 4) finite x, y, z in metres, and intensity from 0 to `full_scale` or as recorded."""
        if (index := self._indices.get(result.frame)) is None:
            raise InputError(
                f"--clouds has no frame {result.frame!r}; it starts with "
                f"{self._recording.ids[0]!r}. Give the paths that `pointdet detect` was given."
            )
        frame = self._recording[index]
        self.frame_name = frame.tf_frame or UNNAMED
        self._check(frame, result)
        intensity = self._intensity(frame, self._recording.recording_of(index), full_scale)
        cloud = np.column_stack([frame.points[:, :3], intensity])
        x, y, z, values = cloud.T
        usable = np.isfinite(x + y + z + values) & ((x != 0) | (y != 0) | (z != 0))
        return cloud if usable.all() else cloud[usable]

    def _check(self, frame: Frame, result: FrameResult) -> None:
        if frame.error:
            raise InputError(f"Frame {frame.id} has boxes but no cloud. {frame.error}")
        ours, theirs = frame.timestamp, result.timestamp
        if ours is not None and theirs is not None and abs(ours - theirs) > _SAME_TIME:
            raise InputError(
                f"Frame {frame.id} is from {ours} s in --clouds and {theirs} s in the results. "
                "Give the recording and the --topic that `pointdet detect` was given."
            )
        if result.coordinate_frame not in (None, self.frame_name):
            raise InputError(
                f"The boxes of {frame.id} are in the coordinate frame {result.coordinate_frame!r} "
                f"and its cloud in {self.frame_name!r}. Give the same --topic."
            )

    def _intensity(
        self, frame: Frame, part: Recording, full_scale: float | None
    ) -> NDArray[np.float32]:
        if part not in self._settled:
            sample = sampled_frames(self._recording, part)
            self._settled[part] = estimate_intensity(sample, self._stated)[0]
        settled = self._settled[part]
        field = settled.field.lower() if settled.field else intensity_field(frame)
        if settled.constant is not None or field is None or field not in frame.fields:
            constant = (settled.constant or 0) * (full_scale or 1)
            return np.full(len(frame.points), constant, np.float32)
        if full_scale is None:
            return frame.column(field)
        zero = settled.zero or 0
        factor = np.float32(full_scale / ((settled.full_scale or 1) - zero))
        values = unwrapped(frame.column(field), settled.wrap)
        return ((values - np.float32(zero)) * factor).clip(0, full_scale)
