"""A run's identity: the model and stated options that decide its results, as JSON data.

A run is resumed only by a job with the same identity.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from pointdet.detector import Detector
from pointdet.model.fingerprint import scheme_of
from pointdet.recordings import Inputs
from pointdet.recordings.provenance import format_1_digest
from pointdet.sensor.settings import stated_sensor
from pointdet.specs import RecordingSpec

_IN_SENSOR_OR_FILE = ("sensor", "topic", "layout", "camera_view", "poses")
_DIGESTS = ("inputs", "frame_ids", "poses", "camera_view", "model_fingerprint")


def identity_of(
    detector: Detector, inputs: Inputs, frames: range, spec: RecordingSpec
) -> dict[str, Any]:
    """Returns the identity of a run over the `frames` of `inputs`.

    Files count by their contents, so the data may move. Options at their defaults are left out, so
    a later release may add options.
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
        **_in_every_format(detector, frames, spec),
        **conventions,
        **sensor,
        **options,
        "camera_view": _contents_digest(camera_view(spec), inputs.ids),
        "frame_ids": digest_of(inputs.ids),
    }


def format_1_identity(
    recorded: dict[str, Any], detector: Detector, inputs: Inputs, frames: range, spec: RecordingSpec
) -> dict[str, Any]:
    """Returns a job's identity in the form of the `recorded` one, which has format 1.

    The recorded options are copied, since `setup_of_first_release` compares those.
    """
    now = recorded | _in_every_format(detector, frames, spec)
    now["inputs"] = format_1_digest(inputs.files, inputs.ids)
    # It names the calibration only by its path. Where that is gone, the data has moved.
    named = recorded.get("sensor", {}).get("crop", {}).get("camera_view")
    if named and Path(named).exists():
        digest = _contents_digest(camera_view(spec), inputs.ids)
        if digest != _contents_digest(named, inputs.ids):
            now["camera_view"] = digest
    return now


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Returns a phrase for each part of an identity that has changed."""
    changes = []
    for key in now | before:
        was, value = before.get(key), now.get(key)
        if was != value and not (key == "model_fingerprint" and _same_model(was, value)):
            was, value = ("not given" if one is None else one for one in (was, value))
            changes.append(f"{key} changed" if key in _DIGESTS else f"{key} was {was}, is {value}")
    return changes


def camera_view(spec: RecordingSpec) -> Path | None:
    """Returns the calibration that the points are cropped by, if there is one."""
    crop = stated_sensor(spec).crop
    return crop.camera_view if crop else None


def digest_of(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()


def _in_every_format(detector: Detector, frames: range, spec: RecordingSpec) -> dict[str, Any]:
    return {
        "model_fingerprint": list(detector.fingerprints),
        "backend": detector.backend,
        "precision": detector.precision,
        "score_threshold": dict(detector.score_threshold),
        "poses": _contents_digest(spec.poses),
        "start": frames.start or None,
        "frames": len(frames),
    }


def _contents_digest(path: Path | str | None, frames: Sequence[str] = ()) -> str | None:
    """Returns the digest of a file, or of the KITTI calibrations in a folder that `frames` use."""
    if path is None:
        return None
    path = Path(path)
    files = [path]
    if path.is_dir():
        files = [*sorted(path.glob("calib_*.txt")), *(path / f"{frame}.txt" for frame in frames)]
    digest = hashlib.sha256()
    for file in files:
        with suppress(OSError):  # The frames that need it will be recorded as failed.
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _same_model(before: Any, now: Any) -> bool:
    """Returns whether two models' fingerprints agree, by the newest scheme that both have."""
    first, second = _by_scheme(before), _by_scheme(now)
    scheme = max(first.keys() & second.keys(), default=None)
    return scheme is not None and first[scheme] == second[scheme]


def _by_scheme(fingerprints: Any) -> dict[int, Any]:
    listed = fingerprints if isinstance(fingerprints, list) else [fingerprints]
    return {scheme_of(str(fingerprint)): fingerprint for fingerprint in listed}
