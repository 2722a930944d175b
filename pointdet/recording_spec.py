"""How to read a recording for a model, as plain data that can cross to another process."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pointdet.errors import ConfigError

if TYPE_CHECKING:
    from pointdet.model_info import ModelInfo
    from pointdet.recordings import Paths, Recording
    from pointdet.sensor import Sensor
    from pointdet.streaming import Feed, Source


@dataclass(frozen=True)
class RecordingSpec:
    sensor: "Path | str | Sensor | dict | None" = None  # its YAML file, or the settings
    topic: str | None = None  # in a bag or MCAP file
    layout: str | None = None  # columns of a file that does not name them, as "x,y,z,intensity"
    auto_setup: bool = False  # estimate the units and the mount where `sensor` leaves them out
    camera_view: Path | str | None = None  # a KITTI calibration file or folder to crop by
    all_round: bool = False  # rotated passes, for a model that only looks forward
    poses: Path | str | None = None  # one sensor pose a frame, to stack sweeps
    static: bool = False  # stack sweeps without poses
    sweeps: int | None = None  # sweeps to stack; the model's number by default
    rate: float = 10.0  # frames a second, where the recording has no timestamps

    def __post_init__(self) -> None:
        if not 0.01 <= self.rate <= 10_000:
            raise ConfigError(f"--rate must be from 0.01 to 10,000 a second, not {self.rate}.")

    def open(self, source: "Source", info: "ModelInfo") -> "Feed":
        """The recording made ready for a model. Refuses one whose set-up does not suit it."""
        from pointdet.streaming import Feed

        return Feed(source, info, self)

    def open_frames(self, paths: "Paths") -> "Recording":
        """The frames alone, in metres, as saved results need: no model is involved."""
        from pointdet.streaming.opening import open_frames

        return open_frames(paths, self)
