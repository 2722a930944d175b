"""Draws bird's-eye pictures with NumPy and Pillow alone. +x points right and +y up."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pointdet.errors import ConfigError
from pointdet.viewer import colors, panel
from pointdet.viewer.camera import fitted_area
from pointdet.viewer.drawing import Caption, draw_captions, draw_segments, text_mask
from pointdet.viewer.outlines import RING_STEP, Outline, outlines
from pointdet.viewer.review import review
from pointdet.viewer.scene import Scene
from pointdet.viewer.style import Style

Area = tuple[float, float, float, float]  # min x, min y, max x, max y in metres
DEFAULT_SIZE = (1280, 720)
_SENSOR_MARK = 7  # pixels from its middle to its tip
_REVIEWED_FRAMES = 10  # with labels, up to this many frames have every box in view

# The map is drawn as palette indices, and the highest wins a pixel: first the shades from the
# background to a ring's colour, then the point ramp at half its resolution.
_SHADES = 128
_SHADE_COLORS = np.linspace(colors.BACKGROUND, colors.RING, _SHADES).round().astype(np.uint8)


def check_size(size: tuple[int, int]) -> None:
    if not (480 <= size[0] <= 7680 and 270 <= size[1] <= 4320):
        raise ConfigError(
            f"The size is {size[0]} by {size[1]} pixels. Expected 480 by 270 up to 7680 by 4320."
        )


class BirdsEye:
    """Draws the frames of one recording.

    Without an `area`, the view fits the first frame's points and its boxes, along with those of
    `samples` from later in the recording. It then holds still.
    """

    def __init__(
        self,
        style: Style,
        size: tuple[int, int] = DEFAULT_SIZE,
        area: Area | None = None,
        samples: Sequence[Scene] = (),
    ) -> None:
        check_size(size)
        self.style = style
        self.size = size
        self._scale = max(min(size[0] / DEFAULT_SIZE[0], size[1] / DEFAULT_SIZE[1]), 0.75)
        self._map_size = np.array([size[0] - round(panel.WIDTH * self._scale), size[1]])
        self._area_is_stated = self._fitted = area is not None
        self._samples = samples
        if area and not all(1 <= extent <= 1e5 for extent in np.subtract(area[2:], area[:2])):
            raise ConfigError(
                f"The area {' '.join(f'{edge:g}' for edge in area)} is not 1 m to 100 km each "
                "way. Give XMIN YMIN XMAX YMAX in metres, as in 0 -40 70 40."
            )
        self._set_area(np.reshape(area or (-40.0, -40.0, 40.0, 40.0), (2, 2)))

    def draw(self, scene: Scene, position: tuple[int, int] = (0, 1)) -> Image.Image:
        """Returns a scene's picture. `position` is its index and the number of frames."""
        style = self.style
        style.fit(scene)
        if not self._fitted and len(scene.points):
            self._fitted = True
            reviews = (review(one, style) for one in (scene, *self._samples))
            boxes = [boxes for shown in reviews for boxes in (shown.boxes, shown.overlay)]
            few_frames = position[1] <= (1 if scene.overlay is None else _REVIEWED_FRAMES)
            self._set_area(fitted_area(scene.points, boxes, every_box=few_frames))
        image = self._draw_points(scene)
        self._draw_ranges(image)
        self._draw_boxes(image, outlines(scene, style, walls=False))
        return panel.Panel(scene, style, self.size[1], self._scale, position).beside(image)

    def pixels(self, points: NDArray) -> NDArray:
        """Returns where (..., 2 or more) points fall in the map, to the right of the panel."""
        return (points[..., :2] - self._top_left) * (self._zoom, -self._zoom)

    def _draw_boxes(self, image: Image.Image, shown: list[Outline]) -> None:
        for outline in reversed(shown):
            width = outline.width * self._scale
            draw_segments(image, self.pixels(outline.segments), outline.color, width)
        sensor = self.pixels(np.zeros(2)) + _SENSOR_MARK * self._scale * np.array([[-1], [1]])
        captions = [Caption("", colors.SENSOR, sensor)]  # keeps the others off it
        for box in (outline for outline in shown if outline.caption):
            corners = self.pixels(box.corners)
            if ((corners > 0) & (corners < self._map_size)).all(axis=1).any():
                captions.append(Caption(box.caption, box.color, corners))
            elif not self._area_is_stated:
                captions.append(self._pointer(image, box))
        if self.style.show_labels:
            draw_captions(image, captions, round(12 * self._scale))

    def _pointer(self, image: Image.Image, box: Outline) -> Caption:
        """Draws an arrowhead at the map's edge for a box beyond it, and returns its caption."""
        place, size = box.corners.mean(axis=0), 9 * self._scale
        tip = self.pixels(place).clip(size / 2, self._map_size - size / 2)
        right, down = self.pixels(place) - tip
        angle = np.arctan2(down, right)
        along, across = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
        base, half_width = tip - size * along, 0.6 * size * across
        corners = np.array([tip, base - half_width, base + half_width])
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), box.color)
        text = f"at {np.hypot(*place[:2]):.0f} m" if box.caption.strip() else ""
        return Caption(text, box.color, corners)

    def _set_area(self, area: NDArray) -> None:
        """Centres a (2, 2) area in the map, and draws the rings that every frame shares."""
        self._zoom = float((self._map_size / (area[1] - area[0])).min())  # pixels a metre
        self._top_left = area.mean(axis=0) + self._map_size * (-0.5, 0.5) / self._zoom
        self._ring_step = RING_STEP * 2 ** max(int(np.log2(10 * self._scale / self._zoom)), 0)
        width, height = self._map_size.tolist()
        x, y = self.pixels(np.zeros(2))
        radii = np.hypot(np.arange(width) + 0.5 - x, np.arange(height)[:, None] + 0.5 - y)
        spacing = self._ring_step * self._zoom
        gaps = np.abs(radii - np.maximum(np.round(radii / spacing), 1) * spacing)
        self._rings = ((0.5 + self._scale / 2 - gaps).clip(0, 1) * (_SHADES - 1)).astype(np.uint8)

    def _draw_points(self, scene: Scene) -> Image.Image:
        canvas = self._rings.copy()
        height, width = canvas.shape
        dot = round(max(self._scale * self.style.dot, self._scale + min(self._zoom / 40, 1)))
        left, top = self._top_left.tolist()
        with np.errstate(over="ignore"):
            x = (scene.points[:, 0] - left) * self._zoom
            y = (top - scene.points[:, 1]) * self._zoom
        seen = (x >= 0) & (x < width - dot + 1) & (y >= 0) & (y < height - dot + 1)
        cells = y[seen].astype(np.intp) * width + x[seen].astype(np.intp)
        indices = self.style.levels(scene)[seen] // 2 + _SHADES
        for row, column in np.ndindex(dot, dot):
            np.maximum.at(canvas.ravel()[row * width + column :], cells, indices)
        image = Image.fromarray(canvas)
        image.putpalette(np.vstack([_SHADE_COLORS, self.style.ramp(scene)[::2]]).tobytes())
        return image.convert("RGB")

    def _draw_ranges(self, image: Image.Image) -> None:
        """Draws the sensor's arrowhead, and the distance of each ring."""
        x, y = self.pixels(np.zeros(2)).tolist()
        if max(abs(x), abs(y)) > 1e5:
            return
        tip = _SENSOR_MARK * self._scale
        sensor = [
            (x + tip, y),
            (x - tip, y - 0.7 * tip),
            (x - tip / 2, y),
            (x - tip, y + 0.7 * tip),
        ]
        ImageDraw.Draw(image).polygon(sensor, colors.SENSOR)
        # Distances go along the line to the farthest corner, which crosses every ring in view.
        corners = np.array([(a - x, b - y) for a in (image.width, 0) for b in (image.height, 0)])
        lengths = np.linalg.norm(corners, axis=1)
        direction = corners[lengths.argmax()] / lengths.max()
        for metres in range(self._ring_step, int(lengths.max() / self._zoom), self._ring_step):
            mask = text_mask(f"{metres} m", round(11 * self._scale))
            middle = (x, y) + direction * metres * self._zoom
            left, top = map(round, middle - np.divide(mask.size, 2))
            image.paste(colors.BACKGROUND, (left, top, left + mask.width, top + mask.height))
            image.paste(colors.FAINT, (left, top), mask)
