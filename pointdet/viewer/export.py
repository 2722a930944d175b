"""Writing pictures as PNG files or an MP4."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

from PIL import Image

from pointdet.errors import require
from pointdet.files import atomic_path


def write_png(image: Image.Image, path: Path) -> None:
    with atomic_path(path) as temporary:
        image.save(temporary, "PNG", compress_level=2)
