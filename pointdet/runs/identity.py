"""All that decides a run's results and is not settled from its frames, as JSON data."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from pointdet.detector import Detector
from pointdet.recordings import Inputs
from pointdet.runs.inputs import contents_digest, digest_of, first_format_digest
from pointdet.sensor.settings import stated_sensor
from pointdet.specs import RecordingSpec

_IN_SENSOR_OR_FILE = ("sensor", "topic", "layout", "camera_view", "poses")


def identity_of(detector: Detector, inputs: Inputs, spec: RecordingSpec) -> dict[str, Any]:
    """Files count by their contents, and options left at their defaults are left out.

    So the data may move, and a later release may add options.
    """
    sensor = stated_sensor(spec).model_dump(
        mode="json", exclude_defaults=True, exclude={"crop": {"camera_view"}}
    )
    options = {
        option.name: getattr(spec, option.name)
        for option in fields(spec)
        if option.name not in _IN_SENSOR_OR_FILE and getattr(spec, option.name) != option.default
    }
    # An engine of format 1 has a fingerprint that leaves these out.
    conventions = {"intensity_max": detector.info.intensity_max, "ground_z": detector.info.ground_z}
    return {
        **_in_every_format(detector, inputs, spec),
        **conventions,
        **sensor,
        **options,
        "camera_view": contents_digest(camera_view(spec), inputs.ids),
        "frame_ids": digest_of(inputs.ids),
    }


def first_format_identity(
    before: dict[str, Any], detector: Detector, inputs: Inputs, spec: RecordingSpec
) -> dict[str, Any]:
    """`before`, as it would be now. Its options are compared when its set-up is rebuilt."""
    now = before | _in_every_format(detector, inputs, spec)
    now["inputs"] = first_format_digest(inputs.files, inputs.ids)
    # It names the calibration only by its path. Where that is gone, the data has moved.
    named = before.get("sensor", {}).get("crop", {}).get("camera_view")
    if named and Path(named).exists():
        was, digest = (contents_digest(path, inputs.ids) for path in (named, camera_view(spec)))
        if was != digest:
            now["camera_view"] = digest
    return now


def camera_view(spec: RecordingSpec) -> Path | None:
    crop = stated_sensor(spec).crop
    return crop.camera_view if crop else None


def _in_every_format(detector: Detector, inputs: Inputs, spec: RecordingSpec) -> dict[str, Any]:
    return {
        "model_fingerprint": list(detector.fingerprints),
        "backend": detector.backend,
        "precision": detector.precision,
        "score_threshold": dict(detector.score_threshold),
        "poses": contents_digest(spec.poses),
        "frames": len(inputs),
    }
