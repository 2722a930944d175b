"""Generated drives: things whose true course is known, as a flawed detector would report them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pointdet.boxes import Boxes
from pointdet.results import FrameResult, encode_result

CAR, PERSON, CONE = (4.2, 1.8, 1.5), (0.7, 0.7, 1.7), (0.4, 0.4, 0.7)


@dataclass
class Thing:
    path: Callable  # seconds to x + iy in the world
    label: str = "wagon"
    size: tuple = CAR
    score: float = 0.8
    seen: Callable = lambda index: True

    def velocity(self, time):
        return (self.path(time + 1e-4) - self.path(time - 1e-4)) / 2e-4

    def yaw(self, time):
        return np.angle(self.velocity(time))


def straight(start, velocity=0, acceleration=0, **options):
    return Thing(lambda t: start + velocity * t + acceleration * t * t / 2 + 0j, **options)


def arc(start, speed, radius, **options):
    """Sets off along +x, and bears left."""
    return Thing(lambda t: start + 1j * radius * (1 - np.exp(1j * speed * t / radius)), **options)


STANDING = straight(0)


def pose_of(sensor, time):
    place, turn = sensor.path(time), np.exp(1j * sensor.yaw(time))
    pose = np.eye(4)
    pose[:2] = [[turn.real, -turn.imag, 0, place.real], [turn.imag, turn.real, 0, place.imag]]
    return pose


def drive(
    things, times=None, sensor=STANDING, *, poses=False, velocities=False, noise=0.07, miss=0,
    clutter=0, seed=0,
):  # fmt: skip
    """`miss` is the share of boxes left out, and `clutter` the number of false ones a frame."""
    rng = np.random.default_rng(seed)
    frames = []
    for index, time in enumerate(np.arange(40) / 10 if times is None else times):
        pose = pose_of(sensor, time)
        shown = [thing for thing in things if thing.seen(index) and rng.random() >= miss]
        for place in rng.uniform(-50, 50, (clutter, 2)) @ (1, 1j) + sensor.path(time):
            shown.append(straight(place, score=rng.uniform(0.1, 0.6)))
        places = np.array([thing.path(time) for thing in shown], complex)
        rows = np.c_[places.real, places.imag, np.full(len(shown), -1.0)]
        rows = np.c_[
            rows, np.reshape([t.size for t in shown], (-1, 3)), [t.yaw(time) for t in shown]
        ]
        rows += (
            rng.normal(0, noise, rows.shape)
            * np.c_[np.ones((len(rows), 3)), rows[:, 3:6] / 2, np.ones(len(rows))]
        )
        boxes = Boxes.from_array(rows, [t.label for t in shown], [t.score for t in shown])
        if velocities:
            own = np.array([t.velocity(time) for t in shown], complex).view(float).reshape(-1, 2)
            boxes = replace(boxes, velocities=np.float32(own + rng.normal(0, 3 * noise, own.shape)))
        boxes = boxes.transformed(np.linalg.inv(pose))
        frames.append(FrameResult(f"{index:06}", boxes, float(time), pose=pose if poses else None))
    return frames


def changed(frames, change):
    """`change` gives new fields for a frame's boxes, from its index and the old boxes."""
    return [replace(r, boxes=replace(r.boxes, **change(i, r.boxes))) for i, r in enumerate(frames)]


def followed(frames, thing, sensor=STANDING):
    """For each frame with an object on the thing: its index, time, and that box in the world."""
    for index, result in enumerate(frames):
        time = index / 10 if result.timestamp is None else result.timestamp
        boxes = result.boxes.objects().transformed(pose_of(sensor, time))
        distances = np.abs(boxes.centers[:, :2] @ (1, 1j) - thing.path(time))
        if len(boxes) and distances.min() < 0.5:
            yield index, time, boxes[int(distances.argmin())]


def ids_of(frames, thing, sensor=STANDING):
    return [int(box.track_ids[0]) for *_, box in followed(frames, thing, sensor)]


def speed_errors(frames, thing, sensor=STANDING):
    found = followed(frames, thing, sensor)
    return np.array([abs(np.hypot(*b.velocities[0]) - abs(thing.velocity(t))) for _, t, b in found])


def write(path, frames):
    with path.open("wb") as file:
        file.writelines(map(encode_result, frames))
    return path
