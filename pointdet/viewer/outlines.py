"""Turns boxes, with their headings, velocities, trails and marks, into lines in 3D."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.viewer import colors
from pointdet.viewer.colors import Color
from pointdet.viewer.review import Selection, review, turned
from pointdet.viewer.scene import Scene
from pointdet.viewer.style import Style

RING_STEP = 10  # metres
MOVING = 0.3  # m/s; a slower box is drawn as standing

# In a box's own frame, where it spans -1 to 1 on each axis and heads along +x.
_CORNERS = [(1, 1), (1, -1), (-1, -1), (-1, 1), (1, 1)]
_HEADING = [(0.45, 1), (1, 0), (0.45, -1)]
_ROOF = [[(*a, 1), (*b, 1)] for path in (_CORNERS, _HEADING) for a, b in pairwise(path)]
_WALLS = [
    edge for a, b in pairwise(_CORNERS) for edge in ([(*a, -1), (*b, -1)], [(*a, -1), (*a, 1)])
]


@dataclass(frozen=True, eq=False)
class Outline:
    """Lines of one colour. One with a caption is a box, and the others belong to boxes."""

    segments: NDArray[np.float64]  # (N, 2, 3)
    color: Color
    width: float  # pixels
    caption: str = ""
    corners: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 3)))  # of a box alone


def outlines(
    scene: Scene, style: Style, *, walls: bool, selection: Selection | None = None
) -> list[Outline]:
    """Returns a scene's lines by importance: differences, boxes by falling score, then the rest."""
    shown = review(scene, style)
    chosen = selection.index(scene, shown) if selection else None
    first: list[Outline] = []
    later: list[Outline] = []
    marks: list[Outline] = []  # trails and rings
    for in_overlay in (False, True):
        boxes, unmatched = (
            (shown.overlay, shown.missed) if in_overlay else (shown.boxes, shown.extra)
        )
        mark, mark_color = ("Missed", colors.MISSED) if in_overlay else ("Extra", colors.EXTRA)
        captions = _captions(boxes, scores=not (in_overlay and scene.overlay_is_labels))
        all_edges = _edges(boxes, walls)
        for index, label in enumerate(boxes.labels):
            edges = all_edges[index]
            color, width = (colors.OVERLAY, 1.3) if in_overlay else (style.colors[label], 1.7)
            caption, segments = captions[index], edges
            if boxes.unconfirmed is not None and boxes.unconfirmed[index]:
                color, caption = colors.dimmed(color), f"{label}?"
            if not in_overlay:
                segments = np.vstack([edges, *_arrow(boxes, index, edges[:4, 0].mean(axis=0))])
                marks += _trail(scene, style, boxes, index, colors.dimmed(color))
            if boxes.filled is not None and boxes.filled[index]:
                segments = _dashed(segments)
            if unmatched[index]:
                caption = f"{mark}: {caption}"
                radius = np.hypot(*boxes.sizes[index, :2]) / 2 + (0.9 if in_overlay else 0.5)
                floor = boxes.centers[index] - (0, 0, boxes.sizes[index, 2] / 2)
                marks.append(Outline(ring_segments(radius, 0, 36) + floor, mark_color, 2.0))
            elif in_overlay and scene.has_results:
                caption = " "  # its partner's says enough
            clicked = index == chosen and selection and selection.in_overlay == in_overlay
            outline = Outline(
                segments, color, 2 * width if clicked else width, caption, edges[:, 0]
            )
            (first if unmatched[index] or clicked else later).append(outline)
    return first + later + marks


def _edges(boxes: Boxes, walls: bool) -> NDArray[np.float64]:
    """Returns (boxes, N, 2, 3) the edges of each roof, a chevron at its front, and the walls."""
    local = np.array(_ROOF + _WALLS if walls else _ROOF) * boxes.sizes[:, None, None] / 2
    return turned(local, boxes.yaws[:, None, None]) + boxes.centers[:, None, None]


def _arrow(boxes: Boxes, index: int, start: NDArray) -> Iterator[NDArray[np.float64]]:
    """Yields an arrow to where a box will be in one second, if it moves."""
    if boxes.velocities is not None and np.hypot(*boxes.velocities[index]) >= MOVING:
        yield arrow_segments(*boxes.velocities[index]) + start


def arrow_segments(x: float, y: float) -> NDArray[np.float64]:
    """Returns (3, 2, 3) a level arrow from the origin to a point."""
    tip, length = np.array([x, y, 0], np.float64), np.hypot(x, y)
    barbs = tip + turned(np.array([tip, tip]), np.array([2.7, -2.7])) * min(0.7 / length, 0.5)
    return np.array([(np.zeros(3), tip), (barbs[0], tip), (barbs[1], tip)])


def _trail(scene: Scene, style: Style, boxes: Boxes, index: int, color: Color) -> Iterator[Outline]:
    if style.show_trails and boxes.track_ids is not None:
        path = scene.trails.get(int(boxes.track_ids[index]))
        if path is not None and len(path) > 1:
            yield Outline(np.stack([path[:-1], path[1:]], 1), color, 2.4)


def _dashed(segments: NDArray[np.float64]) -> NDArray[np.float64]:
    shares = np.array([(0, 0.2), (0.4, 0.6), (0.8, 1)])[:, None, :, None]
    return (segments[:, :1] + shares * np.diff(segments, axis=1)).reshape(-1, 2, 3)


def _captions(boxes: Boxes, scores: bool) -> list[str]:
    """Returns each box's caption. A track shows its number in place of its changing score."""
    ids = [NO_TRACK] * len(boxes) if boxes.track_ids is None else boxes.track_ids.tolist()
    speeds = np.zeros(len(boxes)) if boxes.velocities is None else np.hypot(*boxes.velocities.T)
    captions = []
    for caption, id, score, speed in zip(boxes.labels, ids, boxes.scores, speeds, strict=True):
        if id != NO_TRACK:
            caption += f" #{id}"
        elif scores:
            caption += f" {score:.2f}"
        captions.append(f"{caption}  {speed:.1f} m/s" if speed >= MOVING else caption)
    return captions


def ring_segments(radius: float, z: float, count: int = 180) -> NDArray[np.float64]:
    """Returns (count, 2, 3) a circle round the origin."""
    angles = np.linspace(0, 2 * np.pi, count + 1)
    path = np.stack([radius * np.cos(angles), radius * np.sin(angles), np.full(count + 1, z)], -1)
    return np.stack([path[:-1], path[1:]], 1)
