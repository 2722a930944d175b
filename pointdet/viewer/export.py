"""Writes a recording as bird's-eye PNG files or an MP4."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from PIL import Image

from pointdet.errors import ConfigError, require
from pointdet.host.files import atomic_path
from pointdet.host.outputs import output_file, output_folder
from pointdet.viewer.birds_eye import DEFAULT_SIZE, Area, BirdsEye
from pointdet.viewer.loader import Loader, SceneSource
from pointdet.viewer.review import review
from pointdet.viewer.scene import Scene, frame_interval
from pointdet.viewer.style import Style

_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in '%/\\:*?"<>|'}
LISTED = 10  # frames that a summary names
_SAMPLES = 40  # frames whose boxes choose a video's area
_VIDEO_TICK = Fraction(1, 1000)  # seconds


@dataclass
class Rendered:
    """What `render` drew, for the command to print."""

    out: Path
    available: int  # frames
    frames: int = 0
    differing: list[str] = field(default_factory=list)  # frames with a miss or an extra
    problems: dict[str, str] = field(default_factory=dict)  # by frame id

    def __str__(self) -> str:
        text = f"Drew {self.frames} of {self.available} frames: {self.out}"
        if self.differing:
            more = ", ..." if len(self.differing) > LISTED else ""
            first = ", ".join(self.differing[:LISTED])
            text += f"\nMisses or extras in {len(self.differing)} of them: {first}{more}"
        return text


def render(
    scenes: SceneSource,
    out: Path | str,
    style: Style | None = None,
    size: tuple[int, int] = DEFAULT_SIZE,
    area: Area | None = None,
    progress: Callable[[range], Iterable[int]] = iter,
    overwrite: bool = True,
) -> Rendered:
    """Writes the first scene to a .png, or all of them to an .mp4 or a folder of PNG files.

    With `overwrite`, it replaces pictures that pointdet drew before. It never replaces others.
    """
    out = Path(out)
    kind = output_kind(out)
    sampled = range(0, 0 if area or kind == ".png" else len(scenes), 1 + len(scenes) // _SAMPLES)
    samples = [scene for index in sampled if (scene := scenes.peek(index))]
    view = BirdsEye(style or Style(scenes.classes), size, area, samples)
    rendered = Rendered(out, len(scenes))

    def pictures(count: int) -> Generator[tuple[Scene, Image.Image], None, None]:
        with closing(Loader(scenes, count)) as loader:
            for index in progress(range(count)):
                scene = loader.wait(index)
                rendered.frames += 1
                if scene.problem:
                    rendered.problems[scene.id] = scene.problem
                if review(scene, view.style).differs:
                    rendered.differing.append(scene.id)
                yield scene, view.draw(scene, (index, count))

    output = output_file(out, overwrite) if kind else output_folder(out, overwrite, only="*.png")
    with output as draft, closing(pictures(1 if kind == ".png" else len(scenes))) as drawn:
        if kind == ".mp4":
            _write_video(drawn, draft, size)
        else:
            for scene, picture in drawn:
                write_png(picture, draft if kind else draft / f"{file_stem(scene.id)}.png")
    return rendered


def output_kind(out: Path) -> str:
    """Returns the output's suffix, .png or .mp4, or "" for a folder."""
    suffix = out.suffix.lower()
    if suffix in (".png", ".mp4") and not out.is_dir():
        return suffix
    if out.is_dir() or not (out.exists() or suffix[1:2].isalpha()):
        return ""
    raise ConfigError(
        f"Cannot write pictures to {out}. Expected FILE.png, FILE.mp4 or a folder. If it is meant "
        "as a folder, make it first."
    )


def file_stem(frame_id: str) -> str:
    return frame_id.translate(_ESCAPES)


def write_png(image: Image.Image, path: Path) -> None:
    with atomic_path(path) as temporary:
        image.save(temporary, "PNG", compress_level=2)


def _write_video(
    pictures: Iterable[tuple[Scene, Image.Image]], path: Path, size: tuple[int, int]
) -> None:
    av = require("av", "video", "Writing an MP4")
    if size[0] % 2 or size[1] % 2:
        raise ConfigError(f"An MP4 needs an even width and height, not {size[0]} by {size[1]}.")
    with av.open(str(path.absolute()), "w", format="mp4") as container:
        stream = container.add_stream("libx264", 10, {"preset": "superfast", "crf": "20"})
        codec = stream.codec_context
        codec.width, codec.height = size
        codec.pix_fmt = "yuv420p"
        stream.time_base = codec.time_base = _VIDEO_TICK
        # Tagged, because players guess differently and the colours would shift.
        codec.colorspace = av.video.reformatter.Colorspace.ITU601
        previous, ticks = None, 0
        for scene, picture in pictures:
            if previous:
                ticks += max(round(frame_interval(previous, scene) / _VIDEO_TICK), 1)
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base, previous = ticks, _VIDEO_TICK, scene
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
