"""A tracker that answers each frame as it comes."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pointdet.boxes import NO_TRACK, Boxes, turned_velocities, wrap_yaw
from pointdet.errors import InputError
from pointdet.specs import CONFIDENT_SCORE
from pointdet.tracking.association import LIVE_PROOF, LONGEST_STEP, Associator
from pointdet.tracking.table import (
    as_pairs,
    check_confident_score,
    check_count,
    check_poses,
    levelling,
    to_table,
    transform,
)


class Tracker:
    """Gives each frame's boxes ids and velocities, from that frame and earlier ones alone.

    It holds only the open tracks. Every box from `confident_score` up gets an id.
    """

    def __init__(self, *, confident_score: float = CONFIDENT_SCORE) -> None:
        self.confident_score = check_confident_score(confident_score)
        self.relative = True  # the last frame's velocities are relative to the sensor
        self._classes: dict[str, int] = {}
        self._last_id = 0
        self.reset()
        self.update(Boxes.empty(), 0.0)  # compiles now, so that the first frame does not wait
        self.reset()

    def reset(self) -> None:
        """Ends every track. No id is used again."""
        self._associator, self._time = Associator(), -np.inf
        self._pose = np.eye(4)  # from the sensor to the frame that the tracks are in
        self._to_tracks: NDArray[np.float64] | None = None  # from the world, while there are poses
        self._sensor_velocity = 0j

    def update(self, boxes: Boxes, time: float, pose: ArrayLike | None = None) -> Boxes:
        """Returns the same boxes in the same order, with `track_ids` and `velocities`.

        A confirmed object's box is steadied in size, height and yaw by its earlier ones.
        `time` is in seconds; if it goes back, or far ahead, every track ends. `pose` (4, 4) leads
        from the boxes' frame to a fixed one that does not jump.
        """
        check_count(boxes, "The frame")
        if not np.isfinite(time):
            raise InputError(f"The frame's time is {time}. Expected a number of seconds.")
        if pose is not None:
            pose = np.asarray(pose, np.float64)
            check_poses(pose[None], ["The pose"])
        if not 0 <= time - self._time <= LONGEST_STEP:
            self.reset()
        self._follow_sensor(pose, time - self._time)
        self._time = time

        table = to_table([boxes], self._classes, self.confident_score)
        turn = self._pose[:2, :2]
        transform(table, self._pose[None], turn[None].copy())
        self._associator.step(table, float(time), not self.relative)
        tracks = self._associator.filters[: len(boxes)]
        confirmed = (tracks["evidence"] >= LIVE_PROOF) & tracks["confident"] & ~table["duplicate"]
        numbered = confirmed | table["confident"]
        for index in np.flatnonzero(numbered & (tracks["id"] == NO_TRACK)):
            self._last_id += 1
            tracks["id"][index] = self._last_id
        velocities = tracks["velocity"] + table["velocity"]
        steady = self._associator.last_boxes[: len(boxes)]
        rises = np.where(confirmed, steady["z"] - table["z"], 0)
        turns = np.where(confirmed, np.angle(steady["heading"] / table["heading"]), 0)
        up = self._pose[2, :3].astype(np.float32)
        return replace(
            boxes,
            centers=boxes.centers + rises[:, None] * up,
            sizes=np.where(confirmed[:, None], steady["size"], boxes.sizes),
            yaws=wrap_yaw(boxes.yaws + turns * np.sign(np.linalg.det(turn))),
            velocities=turned_velocities(as_pairs(velocities), turn.T).astype(np.float32),
            track_ids=np.where(numbered, tracks["id"], NO_TRACK),
            filled=np.zeros(len(boxes), bool),
            unconfirmed=numbered & ~confirmed,
        )

    def _follow_sensor(self, pose: NDArray[np.float64] | None, dt: float) -> None:
        """Moves the sensor among the tracks. Without two poses in a row, it stays where it was."""
        starting, before = dt == np.inf, self._pose
        relative = pose is None or (self._to_tracks is None and not starting)
        if pose is None:
            self._to_tracks = None
        else:
            if starting:
                self._to_tracks = levelling(pose[None])
            elif self._to_tracks is None:
                self._to_tracks = before @ np.linalg.inv(pose)
            self._pose = self._to_tracks @ pose
        moved = self._pose[:2, 3] - before[:2, 3]
        velocity = complex(*moved) / dt if dt else self._sensor_velocity
        if relative != self.relative:  # The tracks go on, from the ground's velocities or to them.
            self._associator.filters["velocity"] += velocity - self._sensor_velocity
        self.relative, self._sensor_velocity = relative, velocity
