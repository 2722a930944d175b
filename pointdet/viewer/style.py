"""What is shown and in which colours. The window's keys change these settings."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.errors import ConfigError
from pointdet.sensor.ground import find_ground
from pointdet.viewer.colors import Color, class_colors
from pointdet.viewer.scene import Scene

HEIGHT_SPAN = (-0.5, 3.0)  # metres above the ground that the colour ramp covers


@dataclass
class Style:
    classes: tuple[str, ...]
    color_by: Literal["height", "intensity"] = "height"
    score_threshold: float = 0.3
    hidden: set[str] = field(default_factory=set)
    show_truth: bool = True
    show_labels: bool = True
    # Taken from the first frame that has points, so that colours do not flicker.
    ground_z: float | None = None
    intensity_max: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.score_threshold <= 1:
            raise ConfigError(
                f"The score threshold is {self.score_threshold}. Give a number from 0 to 1."
            )
        self.colors: dict[str, Color] = class_colors(self.classes)

    def settle(self, scene: Scene) -> None:
        if self.ground_z is not None or not len(scene.points):
            return
        ground = find_ground(scene.points[:, :3].astype(np.float32))
        if ground and ground.tilt < 10:
            self.ground_z = -ground.height
        else:
            self.ground_z = float(np.percentile(scene.points[:, 2], 10))
        if scene.has_intensity:
            self.intensity_max = float(np.percentile(scene.points[:, 3], 98)) or 1.0

    def toggle(self, name: str) -> None:
        self.hidden ^= {name}

    def shown(self, boxes: Boxes) -> Boxes:
        enabled = np.array([name not in self.hidden for name in boxes.classes], bool)
        return boxes[(boxes.scores >= np.float32(self.score_threshold)) & enabled[boxes.class_ids]]

    def shown_truth(self, scene: Scene) -> Boxes:
        return self.shown(scene.truth) if scene.truth and self.show_truth else Boxes.empty()

    def uses_intensity(self, scene: Scene) -> bool:
        return self.color_by == "intensity" and scene.has_intensity

    def levels(self, scene: Scene) -> NDArray[np.uint8]:
        """Each point's row of the colour ramp."""
        if self.uses_intensity(scene):
            values, low, high = scene.points[:, 3], 0.0, self.intensity_max
        else:
            values = scene.points[:, 2]
            low, high = ((self.ground_z or 0) + height for height in HEIGHT_SPAN)
        return ((values.clip(low, high) - low) * (255 / (high - low))).astype(np.uint8)
