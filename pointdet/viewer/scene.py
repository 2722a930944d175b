"""A scene: the points, boxes and trails that are drawn for one frame."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.results import FrameResult, pose_of
from pointdet.sensor.ground import Ground

TRAIL_FRAMES = 20  # that a trail reaches back


@dataclass(frozen=True, eq=False)
class Scene:
    id: str
    points: NDArray[np.floating]  # (N, 3 or more) x, y, z in metres, then intensity if there is one
    boxes: Boxes
    overlay: Boxes | None = None  # labels, or a second run's boxes
    timestamp: float | None = None  # seconds
    inference_time: float | None = None  # seconds; None for saved results
    problem: str = ""  # why the frame has no points or no results
    overlay_is_labels: bool = True
    has_results: bool = True  # false where only points are shown, so nothing can be missed
    trails: dict[int, NDArray[np.float64]] = field(default_factory=dict)  # as `trails` returns
    relative: bool = False  # its tracks' speeds are relative to the sensor
    frame_name: str | None = None  # of the points' coordinate frame
    # Says which boxes lie where nothing was labelled, so that they are not marked as extra.
    unlabelled: Callable[[Boxes], NDArray[np.bool_]] | None = None

    def __post_init__(self) -> None:
        finite = np.isfinite(self.points)
        if not finite.all():
            placed = self.points[finite[:, :3].all(axis=1)]
            object.__setattr__(self, "points", np.nan_to_num(placed, posinf=0, neginf=0))

    @property
    def overlay_name(self) -> str:
        return "Labels" if self.overlay_is_labels else "Second run"

    @property
    def has_intensity(self) -> bool:
        return self.points.shape[1] > 3


def levelled(scene: Scene, up: NDArray[np.float64]) -> Scene:
    """Returns the scene turned about the sensor, so that the road's normal `up` is the z axis."""
    turn = Ground(up, np.zeros(3)).levelling
    points, unlabelled = scene.points.copy(), scene.unlabelled
    points[:, :3] = points[:, :3] @ turn[:3, :3].T
    return replace(
        scene,
        points=points,
        boxes=scene.boxes.transformed(turn, levels=True),
        overlay=scene.overlay and scene.overlay.transformed(turn, levels=True),
        trails={id: path @ turn[:3, :3].T for id, path in scene.trails.items()},
        unlabelled=unlabelled and (lambda boxes: unlabelled(boxes.transformed(turn.T))),
    )


def frame_interval(scene: Scene, following: Scene) -> float:
    """Returns the seconds between two frames: as recorded, up to 1 s, or else a tenth."""
    if scene.timestamp is None or following.timestamp is None:
        return 0.1
    recorded = following.timestamp - scene.timestamp
    return min(recorded, 1.0) if recorded > 0 else 0.1


def trails(now: FrameResult, earlier: Iterable[FrameResult]) -> dict[int, NDArray[np.float64]]:
    """Returns where each track has just been: (N, 3) places in `now`'s coordinates, newest first.

    `earlier` go back in time. With poses a trail lies over the ground, so a parked car has none.
    """
    if now.boxes.track_ids is None:
        return {}
    paths: dict[int, list[NDArray]] = {id: [] for id in now.boxes.track_ids.tolist()}
    paths.pop(NO_TRACK, None)
    to_now = None if (pose := pose_of(now)) is None else np.linalg.pinv(pose)
    for result in (now, *earlier):
        boxes = result.boxes
        if result.recording != now.recording or boxes.track_ids is None:
            continue
        places = boxes.centers - boxes.sizes * (0, 0, 0.5)
        if to_now is not None and (pose := pose_of(result)) is not None:
            step = to_now @ pose
            places = places @ step[:3, :3].T + step[:3, 3]
        for id, place in zip(boxes.track_ids.tolist(), places, strict=True):
            if id in paths:
                paths[id].append(place)
    return {id: np.array(path) for id, path in paths.items()}
