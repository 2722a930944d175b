"""Finds where a frame's boxes differ from those laid over them, and which box was clicked."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.evaluation.matching import UNMATCHED, match_boxes
from pointdet.viewer.scene import Scene
from pointdet.viewer.style import Style

# A score that two runs put on either side of the threshold, this close to it, is no difference.
_SCORE_SLACK = 0.05


@dataclass(frozen=True, eq=False)
class Review:
    """The boxes on show in one scene, with the differences marked."""

    boxes: Boxes  # those on show
    overlay: Boxes
    extra: NDArray[np.bool_]  # for each of `boxes`: it has no partner in the overlay
    missed: NDArray[np.bool_]  # for each of `overlay`: it has no partner among the boxes

    @property
    def differs(self) -> bool:
        return bool(self.extra.any() or self.missed.any())


def review(scene: Scene, style: Style) -> Review:
    """Pairs a scene's boxes with its overlay as `pointdet eval` does: by class, within 2 m."""
    if scene.overlay is None or not style.show_overlay:
        boxes = style.shown(scene.boxes)
        return Review(boxes, Boxes.empty(), np.zeros(len(boxes), bool), np.zeros(0, bool))
    if scene.overlay_is_labels:  # a label counts whatever score it was exported with
        boxes, overlay = style.shown(scene.boxes), scene.overlay[style.enabled(scene.overlay)]
    else:
        boxes, overlay = (style.shown(side, _SCORE_SLACK) for side in (scene.boxes, scene.overlay))
    partners = match_boxes(overlay, boxes)
    extra, missed = partners == UNMATCHED, ~np.isin(np.arange(len(overlay)), partners)
    if not scene.has_results:
        missed[:] = False
    if scene.unlabelled:
        extra &= ~scene.unlabelled(boxes)
    if scene.overlay_is_labels:
        return Review(boxes, overlay, extra, missed)
    ours, theirs = style.passing(boxes), style.passing(overlay)
    return Review(boxes[ours], overlay[theirs], extra[ours], missed[theirs])


@dataclass(frozen=True, eq=False)
class Selection:
    """A clicked box. One that belongs to a track is found again in other frames."""

    frame: str
    box: Boxes  # of length 1
    in_overlay: bool

    def index(self, scene: Scene, shown: Review) -> int | None:
        """Returns the box's index among those on show, or those of the overlay."""
        boxes, track_id = shown.overlay if self.in_overlay else shown.boxes, track_of(self.box)
        if scene.id == self.frame:
            same = (boxes.array == self.box.array).all(axis=1)
        elif boxes.track_ids is not None and track_id is not None:
            same = boxes.track_ids == track_id
        else:
            return None
        return int(same.argmax()) if same.any() else None

    def found(self, scene: Scene, style: Style) -> Boxes | None:
        """Returns the box as it is in `scene`, if it is on show there."""
        shown = review(scene, style)
        if (index := self.index(scene, shown)) is None:
            return None
        return (shown.overlay if self.in_overlay else shown.boxes)[index]


def track_of(box: Boxes) -> int | None:
    return None if box.track_ids is None or box.track_ids[0] == NO_TRACK else int(box.track_ids[0])


def pick(scene: Scene, style: Style, eye: NDArray, ray: NDArray) -> Selection | None:
    """Returns the box that a ray from `eye` enters first. A detection wins over its own label."""
    shown, hits = review(scene, style), []
    for in_overlay, boxes in ((False, shown.boxes), (True, shown.overlay)):
        start = turned(eye - boxes.centers, -boxes.yaws)
        direction = turned(np.broadcast_to(ray, start.shape), -boxes.yaws)
        # A few pixels to spare, so that a distant pedestrian can be hit.
        halves = boxes.sizes / 2 + 0.004 * np.linalg.norm(start, axis=1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            near, far = np.sort(
                [(-halves - start) / direction, (halves - start) / direction], axis=0
            )
        enters, leaves = near.max(axis=1), far.min(axis=1)
        for index in np.flatnonzero((enters <= leaves) & (leaves > 0)).tolist():
            behind = 2.0 if in_overlay and not shown.missed[index] else 0.0
            hits.append((enters[index] + behind, Selection(scene.id, boxes[index], in_overlay)))
    return min(hits, key=lambda hit: hit[0])[1] if hits else None


def details(scene: Scene, box: Boxes, in_overlay: bool) -> list[tuple[str, str]]:
    """Returns the rows of a clicked box's card."""
    rows = [("Class", box.labels[0][:18])]
    if in_overlay:
        rows.append(("From", scene.overlay_name))
    if not (in_overlay and scene.overlay_is_labels):
        filled = box.filled is not None and box.filled[0]
        rows.append(("Score", f"{box.scores[0]:.2f}" + (", filled in" if filled else "")))
    if box.unconfirmed is not None and box.unconfirmed[0]:
        rows.append(("Object", "unconfirmed"))
    rows += [
        ("Size", "{:.2f} x {:.2f} x {:.2f} m".format(*box.sizes[0])),
        ("Range", f"{np.hypot(*box.centers[0, :2]):.1f} m"),
        ("Points inside", f"{box.contains(scene.points).sum():,}"),
    ]
    if (track_id := track_of(box)) is not None:
        rows.append(("Track", f"#{track_id}"))
    if box.velocities is not None:
        rows.append(("Speed", f"{np.hypot(*box.velocities[0]):.1f} m/s"))
    return rows


def turned(vectors: NDArray, yaws: NDArray) -> NDArray[np.float64]:
    """Returns (..., 3) vectors turned about z by angles that broadcast against (...)."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    cos, sin = np.cos(yaws), np.sin(yaws)
    return np.stack([x * cos - y * sin, x * sin + y * cos, z], -1)
