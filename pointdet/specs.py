"""What a model expects, and how to open a detector and a recording.

All are plain data, which can cross to another process.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pointdet.errors import ConfigError

if TYPE_CHECKING:
    from pointdet.settings import Settings

DEFAULT_MODEL = "centerpoint_street"
EARLIER_DEFAULT_MODEL = "second_kitti"
MAX_SWEEPS = 64
CONFIDENT_SCORE = 0.5  # from which a model is mostly right, unless its config says otherwise
FRAMES = ("sensor", "base_link", "map")


@dataclass(frozen=True)
class ModelInfo:
    """What a model expects of its input: all that readers and viewers know of a network."""

    name: str
    classes: tuple[str, ...]
    # Column names in order: "x", "y", "z", then any of "intensity", "time" (a point's age in
    # seconds), "elongation" or a name of the user's.
    point_features: tuple[str, ...]
    point_cloud_range: tuple[float, ...]  # min x, y, z, max x, y, z in metres
    ground_z: float | None = None  # height of the road in the training data; None if unknown
    intensity_max: float = 1.0  # the training data's intensity ran from 0 to this
    sweeps: int = 1  # sweeps stacked into one input cloud
    fingerprint: str = ""  # a digest of all in the model that decides its results
    bounds_intensity: bool = False  # by a tanh of its own, as for Waymo, so none is clipped for it
    sensor: str | None = None  # JSON: the sensor settings to use where no others are given
    drop_own_vehicle: bool = False  # whether a box on the vehicle that carries the lidar is dropped
    confident_score: float = CONFIDENT_SCORE  # for tracking; it decides no detection

    @property
    def sees_all_round(self) -> bool:
        reach = self.point_cloud_range
        return not reach or reach[0] < -reach[3] / 2


@dataclass(frozen=True)
class DetectorSpec:
    model: str | None = None
    weights: Path | None = None
    engine: Path | None = None
    backend: str = "auto"
    precision: str | None = None
    score_threshold: Sequence[str] | None = None  # each "0.3" or "Car=0.5"

    @property
    def thresholds(self) -> tuple[float | None, dict[str, float]]:
        """The score threshold for every class, if there is one, and those for single classes."""
        values = numbers_by_class(self.score_threshold, "--score-threshold")
        return values.pop("", None), values


@dataclass(frozen=True)
class RecordingSpec:
    sensor: "Path | str | Settings | dict | None" = None  # its YAML file, or the settings
    topic: str | Sequence[str] | None = None  # in a bag or MCAP file; several are merged
    layout: str | None = None  # columns of a file that does not name them, as "x,y,z,intensity"
    # None corrects what does not suit the model, True also levels what does, False does neither.
    auto_setup: bool | None = None
    camera_view: Path | str | None = None  # a KITTI calibration file or folder to crop by
    # Rotated passes, for a model that only looks forward. None: where points lie behind it.
    all_round: bool | None = None
    poses: Path | str | None = None  # a file of the sensor's poses, in place of a bag's own
    static: bool = False  # the sensor stands still, so stacking and tracking need no poses
    sweeps: int | None = None  # sweeps to stack; the model's number by default
    rate: float = 10.0  # frames a second, where the recording has no timestamps
    frame: str | None = None  # one of FRAMES, to give boxes in; the sensor's by default

    def __post_init__(self) -> None:
        if self.frame not in (None, *FRAMES):
            raise ConfigError(f"--frame must be one of {', '.join(FRAMES)}, not {self.frame!r}.")
        if self.sweeps is not None and not 1 <= self.sweeps <= MAX_SWEEPS:
            raise ConfigError(f"--sweeps must be from 1 to {MAX_SWEEPS}, not {self.sweeps}.")
        if not isinstance(self.poses, str | os.PathLike | None):
            raise ConfigError(
                f"`poses` must be the path of a file, not a {type(self.poses).__name__}. Save "
                '(frames, 4, 4) matrices with np.save("poses.npy", matrices), and give that path. '
                "Or give each cloud its pose, through pointdet.LiveDetector."
            )
        if self.poses and self.static:
            raise ConfigError(
                "Give --poses for a moving sensor or --static for a still one, not both."
            )
        if not 0.01 <= self.rate <= 10_000:
            raise ConfigError(f"--rate must be from 0.01 to 10,000 a second, not {self.rate}.")

    def with_sensor_of(self, info: ModelInfo) -> "RecordingSpec":
        """Returns this with an engine's stored sensor settings, unless it has some of its own."""
        if self.sensor is None and info.sensor:
            return replace(self, sensor=json.loads(info.sensor))
        return self


def numbers_by_class(
    texts: Sequence[str] | None, option: str, example: str = "0.3 or Car=0.5"
) -> dict[str, float]:
    """Parses option values such as "Car=0.5". A plain "0.3", for every class, goes under ""."""
    values = {}
    for text in texts or ():
        label, _, number = text.rpartition("=")
        if label in values:
            raise ConfigError(
                f"{option} is given twice for {label or 'all classes'}. Give it once."
            )
        try:
            values[label] = float(number)
        except ValueError:
            raise ConfigError(
                f"{option} {text!r} is not a number. Write it as {example}."
            ) from None
    return values
