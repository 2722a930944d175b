"""The settings for what is shown and in which colours, which the window's keys change."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import Boxes
from pointdet.errors import ConfigError
from pointdet.evaluation.mistakes import SCORE_THRESHOLD, passes_threshold
from pointdet.evaluation.names import class_key
from pointdet.sensor.ground import find_ground
from pointdet.viewer.colors import HEIGHT_RAMP, INTENSITY_RAMP, Color, class_colors
from pointdet.viewer.scene import Scene

HEIGHT_SPAN = (-0.5, 3.0)  # metres above the ground that the colour ramp covers
_SPARSE = (50_000, 12_000)  # points in a frame, under each of which a dot grows by a pixel


@dataclass
class Style:
    classes: tuple[str, ...]
    color_by: Literal["height", "intensity"] = "height"
    score_threshold: float | None = None  # None: `SCORE_THRESHOLD`, but tracks are shown whole
    hidden: set[str] = field(default_factory=set)
    show_overlay: bool = True
    show_trails: bool = True
    show_labels: bool = True
    # Taken from the first frame that has points, so that colours do not flicker.
    ground_z: float | None = None
    intensity_max: float = 1.0
    dot: int = 1  # a point's width in a picture's pixels

    def __post_init__(self) -> None:
        if not 0 <= self.lowest_score <= 1:
            raise ConfigError(
                f"The score threshold is {self.score_threshold}. Give a number from 0 to 1."
            )
        self.colors: dict[str, Color] = class_colors(self.classes)

    @property
    def lowest_score(self) -> float:
        return SCORE_THRESHOLD if self.score_threshold is None else self.score_threshold

    def fit(self, scene: Scene) -> None:
        """Fits the colour scales and the dot size to the first scene that has points."""
        if self.ground_z is not None or not len(scene.points):
            return
        self.dot = 1 + sum(len(scene.points) < count for count in _SPARSE)
        ground = find_ground(scene.points[:, :3].astype(np.float32))
        if ground and ground.tilt < 10:
            self.ground_z = -ground.height
        else:
            self.ground_z = float(np.percentile(scene.points[:, 2], 10))
        if scene.has_intensity:
            self.intensity_max = float(np.percentile(scene.points[:, 3], 98)) or 1.0

    def toggle(self, name: str) -> None:
        self.hidden ^= {name}

    def enabled(self, boxes: Boxes) -> NDArray[np.bool_]:
        """Returns which boxes are of a class that is not hidden."""
        hidden = set(map(class_key, self.hidden))
        return np.array([class_key(c) not in hidden for c in boxes.classes], bool)[boxes.class_ids]

    def passing(self, boxes: Boxes, slack: float = 0) -> NDArray[np.bool_]:
        """Returns which boxes are shown, with the score threshold lowered by `slack`."""
        return passes_threshold(boxes, self.score_threshold, slack) & self.enabled(boxes)

    def shown(self, boxes: Boxes, slack: float = 0) -> Boxes:
        return boxes[self.passing(boxes, slack)]

    def ramp(self, scene: Scene) -> NDArray[np.uint8]:
        return INTENSITY_RAMP if self.uses_intensity(scene) else HEIGHT_RAMP

    def uses_intensity(self, scene: Scene) -> bool:
        return self.color_by == "intensity" and scene.has_intensity

    def levels(self, scene: Scene) -> NDArray[np.uint8]:
        """Returns each point's row of the colour ramp."""
        if self.uses_intensity(scene):
            values, low, high = scene.points[:, 3], 0.0, self.intensity_max
        else:
            values = scene.points[:, 2]
            low, high = ((self.ground_z or 0) + height for height in HEIGHT_SPAN)
        return ((values.clip(low, high) - low) * (255 / (high - low))).astype(np.uint8)
