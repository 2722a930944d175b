"""Smooth lines and quick text on a Pillow image."""

from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from pointdet.viewer.colors import BACKGROUND, Color

_OVERSAMPLING = 3


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@lru_cache(maxsize=4096)
def text_mask(text: str, size: int) -> Image.Image:
    text = " ".join(text[:200].splitlines())
    mask = Image.new("L", (int(font(size).getlength(text)) + 1, round(size * 1.3)))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font(size))
    return mask


def draw_segments(image: Image.Image, segments: NDArray, color: Color, width: float) -> None:
    """Antialiased (N, 2, 2) pixel segments. Only the area that they cover is oversampled."""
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


def draw_captions(
    image: Image.Image, captions: Iterable[tuple[str, Color, NDArray]], scale: float
) -> None:
    """Put each text beside its box, given as pixel corners, where it covers nothing else.

    Earlier captions choose first. One with no free side may cover a box, but never a caption.
    """
    entries = [
        (text, color, (*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()))
        for text, color, corners in captions
    ]
    outlines = np.array([bounds for _, _, bounds in entries])
    taken = np.zeros((0, 4))
    pad = round(3 * scale)
    for text, color, (left, top, right, bottom) in entries:
        mask = text_mask(text, round(12 * scale))
        width, height = mask.width + 2 * pad, mask.height
        x, y = (left + right - width) / 2, (top + bottom - height) / 2
        above, below = top - height - pad, bottom + pad
        starts = np.array([(x, above), (x, below), (right + pad, y), (left - width - pad, y)])
        places = np.hstack([starts, np.add(starts, (width, height))])
        inside = (starts >= 0).all(axis=1) & (places[:, 2:] <= image.size).all(axis=1)
        free = inside & ~_overlaps(places, taken)
        if free.any():
            place = places[np.argmax(free * (2 - _overlaps(places, outlines)))]
            taken = np.vstack([taken, place])
            x, y = place[:2].astype(int).tolist()
            image.paste(BACKGROUND, (x, y), Image.new("L", (width, height), 205))
            image.paste(color, (x + pad, y), mask)


def _overlaps(these: NDArray, others: NDArray) -> NDArray:
    """Whether each (left, top, right, bottom) rectangle meets any of the others."""
    meets = (these[:, None, :2] < others[:, 2:]) & (these[:, None, 2:] > others[:, :2])
    return meets.all(axis=2).any(axis=1)
