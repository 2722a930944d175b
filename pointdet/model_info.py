"""What a model expects of its input: all that readers, sensors and viewers know of a network."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelInfo:
    name: str
    classes: tuple[str, ...]
    # Column names in order: "x", "y", "z", then any of "intensity", "time" (a point's age in
    # seconds), "elongation" or a name of the user's.
    point_features: tuple[str, ...]
    point_cloud_range: tuple[float, ...]  # min x, y, z, max x, y, z in metres
    ground_z: float | None = None  # height of the road in the training data; None if unknown
    intensity_max: float = 1.0  # the training data's intensity ran from 0 to this
    sweeps: int = 1  # sweeps stacked into one input cloud
    fingerprint: str = ""  # SHA-256 of the resolved layers and their weights
