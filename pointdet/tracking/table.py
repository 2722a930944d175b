"""Boxes as the rows of one table, in a frame that stands still where there are poses.

Positions, headings and velocities on the ground plane are complex numbers, x + iy.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK, Boxes, compact, wrap_yaw
from pointdet.errors import ConfigError, InputError, LimitError

MAX_BOXES = 2_000  # in one frame
BATCH = 50_000  # rows that are worked on at once, which bounds the temporary arrays

ROW = np.dtype(
    [
        ("position", "c16"),  # of the centre
        ("track", "i8"),
        ("heading", "c8"),  # of length 1
        ("velocity", "c8"),  # the model's own or 0, until the tracker's replaces it
        ("z", "f4"),
        ("size", "f4", 3),
        ("range", "f4"),  # from the sensor, on the ground plane
        ("score", "f4"),
        ("log_odds", "f4"),  # of the score, less those of a score that is just confident
        ("evidence", "f4"),  # that it adds to its track's
        ("frame", "i4"),
        ("class_id", "i4"),
        ("confident", "?"),
        ("has_velocity", "?"),
        ("given", "?"),  # it came in, and was not made to fill a gap
        ("filled", "?"),  # by this tracking or an earlier one
        ("retracked", "?"),  # an earlier tracking made it an object's box
        ("confirmed", "?"),  # its track has been shown to be an object
        ("duplicate", "?"),  # it lies on the box of a stronger track
    ]
)
Table = NDArray[Any]  # (N,) of `ROW`; `take` and `put` copy its rows much faster than indexing does
Poses = NDArray[np.float64]  # (F, 4, 4) from each frame's boxes to the world


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `njit`, with the machine code kept on disk if any of its folders is writable."""
    try:
        return numba.njit(function, cache=True, error_model="numpy")
    except RuntimeError:
        return numba.njit(function, error_model="numpy")


def check_confident_score(score: float) -> float:
    if not 0 < score < 1:
        raise ConfigError(f"The confident score is {score}. Give a number between 0 and 1.")
    return score


def check_count(boxes: Boxes, name: str) -> None:
    if len(boxes) > MAX_BOXES:
        raise LimitError(
            f"{name} has {len(boxes):,} boxes; tracking takes {MAX_BOXES:,}. "
            "Detect with a higher --score-threshold."
        )


def to_table(frames: Sequence[Boxes], classes: dict[str, int], confident_score: float) -> Table:
    """Returns a row for each box, in order. New class names are numbered and added to `classes`."""

    def joined(name: str) -> NDArray:
        return np.concatenate([getattr(boxes, name) for boxes in frames])

    centers, scores = joined("centers"), joined("scores")
    table = np.zeros(len(scores), ROW)
    table["position"], table["z"] = as_complex(centers), centers[:, 2]
    table["size"], table["heading"] = joined("sizes"), np.exp(1j * joined("yaws"))
    table["score"], table["range"] = scores, np.abs(table["position"])
    table["given"], table["confident"] = True, scores >= np.float32(confident_score)
    table["log_odds"] = _log_odds(scores) - _log_odds(np.float32(confident_score))
    table["frame"] = np.repeat(np.arange(len(frames)), [len(boxes) for boxes in frames])
    class_ids, start = [], 0
    for boxes in frames:
        numbers = [classes.setdefault(name, len(classes)) for name in boxes.classes]
        class_ids.append(np.array(numbers, np.int32)[boxes.class_ids])
        own = table[start : start + len(boxes)]
        if boxes.filled is not None:
            own["filled"] = boxes.filled
        if boxes.track_ids is not None:
            unconfirmed = np.False_ if boxes.unconfirmed is None else boxes.unconfirmed
            own["retracked"] = (boxes.track_ids != NO_TRACK) & ~unconfirmed
        if boxes.velocities is not None:
            own["velocity"] = as_complex(boxes.velocities)
            own["has_velocity"] = True
        start += len(boxes)
    table["class_id"] = np.concatenate(class_ids)
    return table


def as_complex(vectors: NDArray) -> NDArray:
    """(N,) x + iy, from vectors (N, 2 or more)."""
    return vectors[:, 0] + 1j * vectors[:, 1]


def as_pairs(values: NDArray) -> NDArray:
    """(N, 2) x and y, from complex numbers (N,)."""
    return np.column_stack([values.real, values.imag])


def _log_odds(scores: Any) -> Any:
    scores = np.minimum(np.maximum(scores, 1e-6), 1 - 1e-6)
    return np.log(scores / (1 - scores))


def to_boxes(table: Table, frames: range, classes: tuple[str, ...]) -> Iterator[Boxes]:
    """Yields the boxes of each of `frames`, by falling score, from tracked rows in any order."""
    rows = table.take(np.lexsort((-table["score"], table["frame"])))
    centers = compact(np.column_stack([as_pairs(rows["position"]), rows["z"]]))
    yaws, velocities = wrap_yaw(np.angle(rows["heading"])), as_pairs(rows["velocity"])
    names = "size", "score", "class_id", "track", "filled"
    sizes, scores, class_ids, ids, filled = (rows[name].copy() for name in names)
    unconfirmed = ~rows["confirmed"] & (ids != NO_TRACK)
    bounds = np.searchsorted(rows["frame"], range(frames.start, frames.stop + 1)).tolist()
    for own in map(slice, bounds, bounds[1:]):
        detected = centers[own], sizes[own], yaws[own], scores[own], class_ids[own], classes
        yield Boxes(*detected, velocities[own], 0, ids[own], filled[own], unconfirmed[own])


def check_poses(poses: Poses, names: Sequence[str]) -> None:
    """Refuses poses that are not rigid. A left-handed sensor's hold a mirror, which is allowed."""
    if poses.shape[1:] != (4, 4):
        raise InputError(f"{names[0]} has the shape {poses.shape[1:]}; expected (4, 4).")
    turns = poses[:, :3, :3]
    errors = np.abs(turns @ turns.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    last_rows = np.abs(poses[:, 3] - (0, 0, 0, 1)).max(axis=1)
    rigid = (errors < 5e-3) & (last_rows < 1e-6) & np.isfinite(poses).all(axis=(1, 2))
    if not rigid.all():
        raise InputError(
            f"{names[rigid.argmin()]} is not rigid. Expected, by "
            "rows, a rotation with a shift in the last column, and 0 0 0 1 in the last row."
        )


def levelling(poses: Poses) -> NDArray[np.float64]:
    """(4, 4) from the poses' world to one whose z is up, and whose origin is the first pose's."""
    if np.abs(poses[:, 2, 2]).mean() < 0.5:  # such as a camera's world, whose y is down
        return np.linalg.inv(poses[0])
    shift = np.eye(4)
    shift[:3, 3] = -poses[0, :3, 3]
    return shift


@compiled
def transform(table: Table, poses: Poses, turns: NDArray[np.float64]) -> None:
    """Moves each row by its frame's pose. `turns` (F, 2, 2) act on headings and velocities."""
    for row in table:
        pose, turn = poses[row["frame"]], turns[row["frame"]]
        x, y, z = row["position"].real, row["position"].imag, row["z"]
        row["position"] = complex(
            pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3],
            pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3],
        )
        row["z"] = pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3]
        x_axis, y_axis = complex(turn[0, 0], turn[1, 0]), complex(turn[0, 1], turn[1, 1])
        heading = x_axis * row["heading"].real + y_axis * row["heading"].imag
        row["heading"] = heading * (1 / max(abs(heading), 1e-9))
        velocity = x_axis * row["velocity"].real + y_axis * row["velocity"].imag
        row["velocity"] = velocity * (abs(row["velocity"]) / max(abs(velocity), 1e-9))
