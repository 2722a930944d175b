"""Draws antialiased lines, text and captions on a Pillow image."""

from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from pointdet.viewer.colors import BACKGROUND, Color

_OVERSAMPLING = 3


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Returns a font for Latin, Greek and Cyrillic text. Pillow's own has no accents."""
    path = files("pointdet.viewer") / "Roboto-Regular.ttf"  # Google's, under Apache-2.0
    return ImageFont.truetype(str(path), size, layout_engine=ImageFont.Layout.BASIC)


@lru_cache(maxsize=4096)
def text_mask(text: str, size: int) -> Image.Image:
    """Returns one line of text as a mask to paste a colour through."""
    text = " ".join(text[:200].splitlines())
    large = font(size * _OVERSAMPLING)  # small letters snap to pixels, and are unevenly spaced
    width, height = int(large.getlength(text) / _OVERSAMPLING) + 1, round(size * 1.3)
    mask = Image.new("L", (width * _OVERSAMPLING, height * _OVERSAMPLING))
    ImageDraw.Draw(mask).text((0, 0), text, 255, large)
    return mask.reduce(_OVERSAMPLING)


def draw_segments(image: Image.Image, segments: NDArray, color: Color, width: float) -> None:
    """Draws (N, 2, 2) pixel segments, antialiased by oversampling only the area that they cover."""
    ends = segments.clip(-1e5, 1e5).reshape(-1, 2)
    left, top = np.maximum(ends.min(axis=0) - width - 1, 0).astype(int).tolist()
    right, bottom = np.minimum(ends.max(axis=0) + width + 1, image.size).astype(int).tolist()
    if right <= left or bottom <= top:
        return
    mask = Image.new("L", ((right - left) * _OVERSAMPLING, (bottom - top) * _OVERSAMPLING))
    draw = ImageDraw.Draw(mask)
    for line in ((ends - (left, top)) * _OVERSAMPLING).reshape(-1, 4).tolist():
        draw.line(line, 255, round(width * _OVERSAMPLING))
    image.paste(color, (left, top), mask.reduce(_OVERSAMPLING))


class Caption(NamedTuple):
    text: str
    color: Color
    corners: NDArray  # (N, 2) pixel positions of the thing that it names


def place_captions(
    captions: list[Caption], view_size: tuple[int, int], font_size: int
) -> Iterator[tuple[int, int, int]]:
    """Yields the index, left and top of each caption that finds room beside its corners.

    Earlier captions choose first. One with no clear side may cover a box, but never a caption.
    A blank one only keeps others off its box.
    """
    bounds = np.array([[*corners.min(axis=0), *corners.max(axis=0)] for *_, corners in captions])
    taken = np.zeros((0, 4))
    gap = font_size // 4
    for index, (left, top, right, bottom) in enumerate(bounds.tolist()):
        if not captions[index].text.strip():
            continue
        width, height = text_mask(captions[index].text, font_size).size
        x, y = (left + right - width) / 2, (top + bottom - height) / 2
        above, before = top - height - gap, left - width - 2 * gap
        starts = np.array([(x, above), (right + 2 * gap, y), (before, y), (x, bottom + gap)])
        places = np.hstack([starts, np.add(starts, (width, height))])
        inside = (starts >= 0).all(axis=1) & (places[:, 2:] <= view_size).all(axis=1)
        free = inside & ~_overlaps(places, taken)
        if free.any():
            clear = free & ~_overlaps(places, bounds)
            place = places[np.argmax(clear if clear.any() else free)]
            taken = np.vstack([taken, np.add(place, (-gap, 0, gap, 0))])
            yield index, int(place[0]), int(place[1])


def draw_captions(image: Image.Image, captions: list[Caption], font_size: int) -> None:
    for index, left, top in place_captions(captions, image.size, font_size):
        mask = text_mask(captions[index].text, font_size)
        image.paste(BACKGROUND, (left - 2, top), Image.new("L", (mask.width + 4, mask.height), 205))
        image.paste(captions[index].color, (left, top), mask)


def _overlaps(these: NDArray, others: NDArray) -> NDArray:
    """Returns whether each (left, top, right, bottom) rectangle meets any of the others."""
    meets = (these[:, None, :2] < others[:, 2:]) & (these[:, None, 2:] > others[:, :2])
    return np.any(np.all(meets, axis=2), axis=1)
