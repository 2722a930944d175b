"""Reads the clouds that go with exported boxes."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.errors import InputError
from pointdet.host.record import matching_record
from pointdet.recordings import Frame, Recording
from pointdet.recordings.provenance import require_same_recording
from pointdet.results import UNNAMED, FrameResult, printable
from pointdet.sensor.intensity import estimate_intensity, intensity_field, unwrapped
from pointdet.sensor.lidars import open_without_model
from pointdet.sensor.sampling import sampled_frames
from pointdet.sensor.settings import Intensity, stated_sensor
from pointdet.specs import RecordingSpec

_SAME_TIME = 1e-3  # seconds


class Clouds:
    """The frames of `--clouds`, each checked against the result that asks for it."""

    def __init__(self, paths: Any, spec: RecordingSpec, results: Path) -> None:
        self._inputs = open_without_model(paths, spec, matching_record(results))
        require_same_recording(results, self._inputs)
        self._stated = stated_sensor(spec).intensity or Intensity()
        self._indices = {printable(id): index for index, id in enumerate(self._inputs.ids)}
        self._estimated: dict[Recording, Intensity] = {}
        self.ids, self.first_recording = list(self._indices), self._inputs.recording_of(0).name
        self.files = self._inputs.files

    def of(
        self, result: FrameResult, full_scale: float | None
    ) -> tuple[Frame, NDArray[np.float32]]:
        """Returns a result's frame, and (P, 4) its usable points in metres with their intensity.

        Intensity runs from 0 to `full_scale` or, for None, is as recorded.
        """
        if (index := self._indices.get(result.frame)) is None:
            raise InputError(
                f"--clouds has no frame {result.frame!r}; it starts with "
                f"{self._inputs.ids[0]!r}. Give the paths that `pointdet detect` was given."
            )
        frame = self._inputs[index]
        self._check(frame, result)
        intensity = self._intensity(frame, self._inputs.recording_of(index), full_scale)
        cloud = np.column_stack([frame.points[:, :3], intensity])
        x, y, z, values = cloud.T
        usable = np.isfinite(x + y + z + values) & ((x != 0) | (y != 0) | (z != 0))
        return frame, cloud if usable.all() else cloud[usable]

    def _check(self, frame: Frame, result: FrameResult) -> None:
        if frame.error:
            raise InputError(f"Frame {frame.id} has boxes but no cloud. {frame.error}")
        ours, theirs = frame.timestamp, result.timestamp
        if ours is not None and theirs is not None and abs(ours - theirs) > _SAME_TIME:
            raise InputError(
                f"Frame {frame.id} is from {ours} s in --clouds and {theirs} s in the results. "
                "Give the recording and the --topic that `pointdet detect` was given."
            )
        name = frame.tf_frame or UNNAMED
        if result.coordinate_frame not in (None, name):
            raise InputError(
                f"The boxes of {frame.id} are in the coordinate frame {result.coordinate_frame!r} "
                f"and its cloud in {name!r}. Give the same --topic."
            )

    def _intensity(
        self, frame: Frame, recording: Recording, full_scale: float | None
    ) -> NDArray[np.float32]:
        if recording not in self._estimated:
            sample = sampled_frames(self._inputs, recording)
            self._estimated[recording] = estimate_intensity(sample, self._stated)[0]
        scale = self._estimated[recording]
        field = scale.field.lower() if scale.field else intensity_field(frame)
        if scale.constant is not None or field is None or field not in frame.fields:
            constant = (scale.constant or 0) * (full_scale or 1)
            return np.full(len(frame.points), constant, np.float32)
        if full_scale is None:
            return frame.column(field)
        zero = scale.zero or 0
        factor = np.float32(full_scale / ((scale.full_scale or 1) - zero))
        values = unwrapped(frame.column(field), scale.wrap)
        return ((values - np.float32(zero)) * factor).clip(0, full_scale)
