"""The colours that the window and the pictures share. Points are quiet, so boxes stand out."""

from colorsys import hsv_to_rgb
from itertools import count

import numpy as np
from numpy.typing import NDArray

Color = tuple[int, int, int]

BACKGROUND = (11, 14, 20)
PANEL = (21, 26, 36)
RING = (46, 55, 72)
TEXT = (226, 232, 240)
FAINT = (132, 144, 164)
ALERT = (255, 128, 112)
OVERLAY = (255, 255, 255)
MISSED = (255, 56, 56)
EXTRA = (226, 80, 255)
SELECTED = (255, 244, 96)  # the points in a clicked box
SENSOR = (120, 255, 214)

_CLASS_COLORS = {
    "car": (255, 184, 48),
    "pedestrian": (255, 92, 160),
    "cyclist": (150, 240, 70),
    "truck": (255, 120, 56),
    "bus": (250, 245, 110),
    "motorcycle": (190, 140, 255),
    "trailer": (205, 150, 110),
    "construction_vehicle": (245, 70, 70),
    "barrier": (200, 200, 160),
    "traffic_cone": (255, 180, 200),
}
_SYNONYMS = {"vehicle": "car", "person": "pedestrian", "bicycle": "cyclist"}


def class_colors(classes: tuple[str, ...]) -> dict[str, Color]:
    """Returns a different colour for each class. Common ones keep theirs from model to model."""
    free = dict(_CLASS_COLORS)
    names = {name: _SYNONYMS.get(name.lower(), name.lower()) for name in sorted(classes)}
    colors = {name: free.pop(usual) for name, usual in names.items() if usual in free}
    spare, hues = list(free.values()), count(0.1, 0.381966)
    for name in names:
        if name not in colors:
            colors[name] = spare.pop(0) if spare else _bright(next(hues) % 1)
    return colors


def dimmed(color: Color) -> Color:
    red, green, blue = (round(0.62 * part) for part in color)
    return red, green, blue


def _bright(hue: float) -> Color:
    red, green, blue = (round(255 * part) for part in hsv_to_rgb(hue, 0.6, 1))
    return red, green, blue


def _ramp(stops: dict[float, Color]) -> NDArray[np.uint8]:
    levels = np.linspace(0, 1, 256)
    channels = [np.interp(levels, list(stops), values) for values in np.array([*stops.values()]).T]
    return np.stack(channels, axis=1).round().astype(np.uint8)


HEIGHT_RAMP = _ramp(  # (256, 3), low to high
    {
        0: (44, 58, 122),
        0.15: (52, 86, 166),
        0.35: (44, 150, 220),
        0.6: (60, 200, 220),
        1: (150, 232, 208),
    }
)
INTENSITY_RAMP = _ramp({0: (66, 62, 76), 0.5: (128, 122, 128), 1: (196, 188, 170)})
