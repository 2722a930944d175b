"""Holds the messages that have come while the detector was busy, and groups clouds into frames."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from threading import Event
from typing import NamedTuple

from pointdet.frames import MAX_SWEEP_AGE, Frame
from pointdet.recordings.pairing import PAIRING_REACH, USUAL_PERIOD

HELD_CLOUDS = 16  # for each lidar, or as many as a frame stacks; older ones are dropped
_HELD_TRANSFORMS = 20_000
_SILENT = 2.5  # periods, after which the next lidar sets the frames' times


class Received(NamedTuple):
    topic: str
    type: str
    data: bytes
    arrived_ns: int  # since 1970


class Inbox:
    """One thread puts messages in, and another takes them out."""

    def __init__(self, topics: Sequence[str], clouds: int) -> None:
        self.clouds: dict[str, deque[Received]] = {t: deque(maxlen=clouds) for t in topics}
        self.others: deque[Received] = deque(maxlen=_HELD_TRANSFORMS)
        self.static: deque[Received] = deque()  # These come only once, so none may be dropped.
        self.dropped = 0  # of the main lidar's clouds
        self.filled, self._main = Event(), topics[0]

    def put(self, message: Received) -> None:
        others = self.static if message.topic.endswith("/tf_static") else self.others
        queue = self.clouds.get(message.topic, others)
        self.dropped += message.topic == self._main and len(queue) == queue.maxlen
        queue.append(message)
        self.filled.set()


def drained(queue: deque[Received]) -> list[Received]:
    return [queue.popleft() for _ in range(len(queue))]


class Pairing:
    """Groups sweeps as they come, as `pair_times` does a bag's. Each has its `logged_ns`.

    A frame waits for the other lidars' nearest sweeps, but no longer than one period.
    """

    def __init__(self, topics: Sequence[str]) -> None:
        held = HELD_CLOUDS if len(topics) > 1 else 1
        self._sweeps: dict[str, deque[Frame]] = {topic: deque(maxlen=held) for topic in topics}
        self._periods = dict.fromkeys(topics, USUAL_PERIOD)
        self._due: dict[str, list[Frame]] = {topic: [] for topic in topics}

    def add(self, topic: str, sweep: Frame) -> None:
        own = self._sweeps[topic]
        own.append(sweep)
        steps = [step for old, new in pairwise(own) if (step := _apart(new, old)) > 0]
        self._periods[topic] = min(median_low(steps), MAX_SWEEP_AGE) if steps else USUAL_PERIOD
        self._due[topic].append(sweep)

    @property
    def is_waiting(self) -> bool:
        return bool(self._due[self._leader()])

    def frames(self, now_ns: int) -> list[dict[str, Frame]]:
        """Returns the frames that are complete or overdue, oldest first, with the leader first."""
        leader, frames = self._leader(), []
        due, period = self._due[leader], self._periods[leader]
        while due:
            others = {t: self._nearest(t, due[0]) for t in self._sweeps if t != leader}
            complete = all(self._has_passed(topic, due[0]) for topic in others)
            if not complete and now_ns - (due[0].logged_ns or 0) < period * 1e9:
                break
            frames.append({leader: due.pop(0)} | {t: s for t, s in others.items() if s})
        if frames:
            self._due = {topic: [] for topic in self._due} | {leader: due}
        return frames

    def _leader(self) -> str:
        """Returns the first lidar that has not fallen silent while others went on."""
        last = {topic: own[-1] for topic, own in self._sweeps.items() if own}
        alive = (
            topic
            for topic, own in last.items()
            if all(_apart(other, own) <= _SILENT * self._periods[topic] for other in last.values())
        )
        return next(alive, next(iter(self._sweeps)))

    def _has_passed(self, topic: str, lead: Frame) -> bool:
        """Returns whether a lidar's next sweep would be farther from `lead` than its last."""
        own = self._sweeps[topic]
        return bool(own) and -self._periods[topic] / 2 <= _apart(own[-1], lead) <= MAX_SWEEP_AGE

    def _nearest(self, topic: str, lead: Frame) -> Frame | None:
        reach = PAIRING_REACH * self._periods[topic]
        near = [
            sweep for sweep in reversed(self._sweeps[topic]) if abs(_apart(sweep, lead)) <= reach
        ]
        return min(near, key=lambda sweep: abs(_apart(sweep, lead)), default=None)


def _apart(sweep: Frame, other: Frame) -> float:
    """Returns the seconds between two sweeps: by their stamps, unless those are on two clocks."""
    by_arrival = ((sweep.logged_ns or 0) - (other.logged_ns or 0)) / 1e9
    if not (sweep.stamp_ns and other.stamp_ns):
        return by_arrival
    by_stamp = (sweep.stamp_ns - other.stamp_ns) / 1e9
    return by_stamp if abs(by_stamp) <= MAX_SWEEP_AGE else by_arrival
