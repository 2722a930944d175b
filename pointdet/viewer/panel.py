"""The side panel of the window and of pictures: frame, timings and legend."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from PIL import Image

from pointdet.viewer import colors
from pointdet.viewer.colors import Color
from pointdet.viewer.drawing import text_mask
from pointdet.viewer.review import review
from pointdet.viewer.scene import Scene
from pointdet.viewer.style import HEIGHT_SPAN, Style

WIDTH = 216
_MARGIN = 16
_ROW = 21


class Sheet:
    """An image filled with rows of text from the top down. Lengths are in pixels at scale 1."""

    def __init__(self, width: int, height: int, scale: float) -> None:
        self.image = Image.new("RGB", (round(width * scale), height), colors.PANEL)
        self.scale = scale
        self.span = width - 2 * _MARGIN
        self.y = _MARGIN

    def pixels(self, *lengths: float) -> tuple[int, ...]:
        return tuple(round(length * self.scale) for length in lengths)

    def row(self, name: str, value: str = "", color: Color = colors.FAINT, indent: int = 0) -> None:
        size, left, right, y = self.pixels(13, _MARGIN + indent, _MARGIN + self.span, self.y)
        self.image.paste(color, (left, y), text_mask(name, size))
        mask = text_mask(value, size)
        self.image.paste(colors.TEXT, (right - mask.width, y), mask)
        self.y += _ROW

    def title(self, text: str) -> None:
        size, left, y, span = self.pixels(17, _MARGIN, self.y, self.span)
        # The frames of a recording differ in how their names end.
        shortened = (f"...{text[-length:]}" for length in range(30, 0, -1))
        mask = text_mask(text, size)
        while mask.width > span:
            mask = text_mask(next(shortened), size)
        self.image.paste(colors.TEXT, (left, y), mask)
        self.y += _ROW + 6

    def paragraph(self, text: str, color: Color) -> None:
        for line in textwrap.wrap(text, 27, max_lines=9):
            self.row(line, color=color)

    def block(self, color: Color, width: float, height: float, drop: float = 0) -> None:
        top = self.y + drop
        left, top, right, bottom = self.pixels(_MARGIN, top, _MARGIN + width, top + height)
        self.image.paste(color, (left, top, right, bottom))

    def rule(self) -> None:
        self.block(colors.RING, self.span, 1, drop=7)
        self.y += 18


def card(rows: Sequence[tuple[str, str]], width: int, scale: float) -> Image.Image:
    """Returns a small table of names and values, such as the help."""
    sheet = Sheet(width, round((2 * _MARGIN + len(rows) * _ROW - 4) * scale), scale)
    for name, value in rows:
        sheet.row(name, value)
    return sheet.image


class Panel(Sheet):
    """The panel for one scene, which can tell what frame or class lies under a click."""

    def __init__(
        self,
        scene: Scene,
        style: Style,
        height: int,
        scale: float,
        position: tuple[int, int],
        status: Sequence[tuple[str, str]] = (),
        message: str = "",
    ) -> None:
        super().__init__(WIDTH, height, scale)
        self._count = position[1]
        self._classes = style.classes
        self.title(scene.id)
        self._timeline_y = self.y
        if self._count > 1:
            self._timeline(position[0])
        self.row("Points", f"{len(scene.points):,}")
        if scene.inference_time is not None:
            self.row("Inference", f"{scene.inference_time * 1000:.1f} ms")
        for name, value in status:
            self.row(name, value)
        self.rule()
        self._ramp(scene, style)
        self.rule()
        if scene.trails:
            self.row("Speeds", "relative" if scene.relative else "over the ground")
        if style.classes:
            whole = scene.trails and style.score_threshold is None
            self.row("Score at least", "any in a track" if whole else f"{style.lowest_score:.2f}")
        self._classes_y = self.y
        self._legend(scene, style)
        self.y += 10
        self.paragraph(scene.problem, colors.ALERT)
        self.paragraph(message, colors.TEXT)

    def beside(self, view: Image.Image) -> Image.Image:
        picture = Image.new("RGB", (self.image.width + view.width, view.height))
        picture.paste(self.image)
        picture.paste(view, (self.image.width, 0))
        return picture

    def frame_at(self, x: float, y: float) -> int | None:
        if not -6 <= y / self.scale - self._timeline_y < 14 + _ROW:
            return None
        share = (x / self.scale - _MARGIN) / self.span
        return min(max(int(share * self._count), 0), self._count - 1)

    def class_at(self, y: float) -> str | None:
        row = int((y / self.scale - self._classes_y) // _ROW)
        return self._classes[row] if 0 <= row < len(self._classes) else None

    def _timeline(self, index: int) -> None:
        self.block(colors.RING, self.span, 5)
        self.block(colors.FAINT, self.span * (index + 1) / self._count, 5)
        self.y += 14
        self.row("Frame", f"{index + 1:,} of {self._count:,}")

    def _ramp(self, scene: Scene, style: Style) -> None:
        if style.uses_intensity(scene):
            self.row("Intensity", f"0 to {style.intensity_max:.4g}")
        else:
            self.row("Height", "{:g} to {:g} m".format(*HEIGHT_SPAN))
        left, top, width, height = self.pixels(_MARGIN, self.y, self.span, 7)
        self.image.paste(
            Image.fromarray(style.ramp(scene)[None]).resize((width, height)), (left, top)
        )
        self.y += 14
        if style.color_by == "intensity" and len(scene.points) and not scene.has_intensity:
            self.row("This frame has no intensity")

    def _legend(self, scene: Scene, style: Style) -> None:
        shown = review(scene, style)
        counts = Counter(shown.boxes.labels)
        for name in style.classes:
            self._entry(name, style.colors[name], counts[name], name not in style.hidden)
        if scene.overlay is not None:
            self._entry(scene.overlay_name, colors.OVERLAY, len(shown.overlay), style.show_overlay)
            if scene.has_results and style.show_overlay:
                self._entry("Missed", colors.MISSED, shown.missed.sum(), True)
                self._entry("Extra", colors.EXTRA, shown.extra.sum(), True)

    def _entry(self, name: str, color: Color, count: int, enabled: bool) -> None:
        self.block(color if enabled else colors.RING, 10, 10, drop=3)
        text_color = colors.TEXT if enabled else colors.FAINT
        self.row(name[:21], str(count) if enabled else "off", text_color, indent=18)
