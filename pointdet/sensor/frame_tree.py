"""Joins the coordinate frames that /tf, /tf_static and odometry topics describe, as tf2 does."""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from pointdet.errors import ConfigError
from pointdet.recordings.container import Message
from pointdet.recordings.formats.point_cloud2 import nanoseconds
from pointdet.recordings.recording import Recording
from pointdet.sensor.rotations import Transform
from pointdet.sensor.trajectory import Trajectory

TRANSFORMS, ODOMETRY = "tf2_msgs/msg/TFMessage", "nav_msgs/msg/Odometry"
# Frames with x forward and z up: those of REP 105, then of common simulators and drivers.
_VEHICLES = ("base_link", "base_footprint", "base", "ego_vehicle", "vehicle", "os_sensor")
GLOBAL = ("map", "world", "odom")  # fixed frames, the least drifting first
SMOOTH = ("odom", "map", "world")  # and with the one first that never jumps
_OTHER_POSES = re.compile(r"(Pose(WithCovariance)?|Transform)Stamped|FrameTransform|PoseInFrame")
_UNIT_TOLERANCE = 0.01  # tf2's, for a quaternion's squared length
_JUMP_BACK = 1.0  # seconds; a sample that is later than this shows that time has restarted


class Link:
    """The poses that one topic gives of a child frame in its parent."""

    def __init__(self, topic: str, parent: str, child: str, odometry: bool) -> None:
        self.topic, self.parent, self.child, self.odometry = topic, parent, child, odometry
        self.moves = False  # It changed in two steps in a row, which a mere jump does not.
        self.turns = False
        self.rate = 0  # samples in its first second
        self._runs: list[Trajectory] = []  # one for each time that the clock started
        self._last: tuple[float, float, tuple[float, ...]] | None = None  # stamp, logged and pose
        self._changed, self._began = True, math.nan

    @property
    def measured(self) -> bool:
        """Whether the poses are measured. A constant transform is often a mere placeholder."""
        return self.moves or self.odometry

    @property
    def places_body(self) -> bool:
        """Whether it places a vehicle or a pole in the world, not a part on its vehicle."""
        in_world = _is_one_of(self.parent, GLOBAL) and not _is_one_of(self.child, GLOBAL)
        return (self.measured or in_world) and not _is_one_of(self.parent, _VEHICLES)

    def add(self, stamp: float, logged: float, pose: tuple[float, ...], history: float) -> None:
        last, time = self._last, stamp
        if last is None or self.topic.endswith("/tf_static"):  # The last static one stands.
            self._runs, self._began = [self._new_run()], stamp
        elif stamp == last[0] and pose == last[2]:
            return
        else:
            changed = pose != last[2]
            self.moves, self._changed = self.moves or (changed and self._changed), changed
            self.turns = self.turns or pose[3:] != last[2][3:]
            if stamp == last[0]:  # The stamps are coarse or have stopped, so the log times it.
                time += logged - last[1]
            elif stamp < last[0] - _JUMP_BACK:
                self._runs.append(self._new_run())
        self._last = stamp, last[1] if last and stamp == last[0] else logged, pose
        if len(self._runs) == 1 and time < self._began + 1:
            self.rate += 1
        self._runs[-1].add(time, pose, logged)
        if history < math.inf:
            del self._runs[:-2]
            self._runs[-1].forget(time - history)

    def lookup(self, time: float | None, logged_ns: int | None) -> tuple[Trajectory, float | None]:
        """Returns the samples that hold a cloud's pose, and the cloud's time by their clock."""
        if time is None or logged_ns is None:
            return self._runs[-1], time
        logged = logged_ns / 10**9
        run = self._runs[max(bisect_right(self._runs, logged, key=_first_logged) - 1, 0)]
        return run, run.on_own_clock(time, logged)

    def _new_run(self) -> Trajectory:
        return Trajectory(held=_is_one_of(self.child, GLOBAL))


@dataclass(frozen=True)
class Chain:
    """The links that lead from a frame to `target`, each with whether it is walked downwards."""

    target: str
    links: tuple[tuple[Link, bool], ...]

    @property
    def measured(self) -> bool:
        return any(link.measured for link, _ in self.links)

    @property
    def changes_body(self) -> bool:
        """Whether it climbs to a shared frame and then descends to another vehicle."""
        climbs = bool(self.links) and not self.links[0][1]
        return climbs and any(downwards and link.places_body for link, downwards in self.links)

    def at(self, time: float | None, logged_ns: int | None = None) -> Transform | None:
        """Returns the transform to `target` for a cloud, given its stamp and its logged time."""
        transform = np.eye(4)
        for link, downwards in self.links:
            run, own_time = link.lookup(time, logged_ns)
            if (step := run.at(own_time)) is None:
                return None
            transform = (np.linalg.inv(step) if downwards else step) @ transform
        return transform

    def is_on_another_clock(self, time: float | None, logged_ns: int | None) -> bool:
        return any(link.lookup(time, logged_ns)[1] != time for link, _ in self.links)


class FrameTree:
    """The transforms that bear on one lidar. While it is filled, only one thread may use it."""

    def __init__(
        self,
        recording: Recording | None = None,
        odometry: str | None = None,
        topic: str = "",
        history: float = math.inf,
    ) -> None:
        """Reads a bag, or else starts empty for `add`, and then keeps `history` seconds of poses.

        `odometry` names the one topic to take the vehicle's motion from, in place of /tf. `topic`
        is the lidar's, by default the recording's, and its namespace says which /tf is meant.
        """
        self._topic = _absolute(topic or (recording.topic if recording else ""))
        self._odometry, self._history = odometry and _absolute(odometry), history
        self._links: dict[tuple[str, str, str], Link] = {}  # The last one heard of comes last.
        self._tf_topics: set[str] = set()
        self._invalid: Counter[tuple[str, str]] = Counter()  # by topic and reason
        self._chains: dict[str, dict[str, Chain]] = {}  # by source, until the next message
        self._to_world: dict[tuple, Chain | None] = {}  # likewise, by source and names
        self._unread: set[str] = set()  # the topics that hold poses in other types
        if recording:
            self._unread = {t.name for t in recording.topics if _OTHER_POSES.search(t.type)}
            for kind, only in (TRANSFORMS, None), (ODOMETRY, odometry):
                for message in recording.messages(kind, only):
                    self.add(message)
            if odometry and not any(link.odometry for link in self._links.values()):
                raise ConfigError(f"The recording has no nav_msgs/Odometry messages on {odometry}.")

    def add(self, message: Message) -> None:
        """Takes a TFMessage or an Odometry message, as rosbags, rclpy or rospy holds it."""
        topic, content = _absolute(message.topic), message.content
        self._chains.clear()
        self._to_world.clear()
        if hasattr(content, "transforms"):
            self._tf_topics.add(topic)
            if topic.endswith(("/tf", "/tf_static")) and self._topic.startswith(_namespace(topic)):
                for one in content.transforms:
                    where = one.transform.translation, one.transform.rotation
                    self._add(topic, message.logged_ns, one, *where, odometry=False)
        elif self._odometry in (None, topic):
            where = content.pose.pose.position, content.pose.pose.orientation
            self._add(topic, message.logged_ns, content, *where, odometry=True)

    def notes(self, unplaced: str | None = None) -> list[str]:
        """Returns sentences that name what is left out. `unplaced` is a frame that got no poses."""
        notes = [
            f"{count:,} of the transforms on {topic} are ignored, as they have {reason}."
            for (topic, reason), count in self._invalid.items()
        ]
        if others := ", ".join(sorted(self._tf_topics - self._own_tf_topics())):
            notes.append(f"The transforms on {others} are ignored: they are not {self._topic}'s.")
        unused = {link.topic for link in self._links.values() if link.places_body} | self._unread
        if unplaced and unused:
            notes.append(
                f"The poses on {', '.join(sorted(unused))} are not used: no TFMessage or Odometry "
                f"message joins them to {unplaced}."
            )
        return notes

    def chains(self, source: str | None) -> dict[str, Chain]:
        """Returns the way from `source` to each frame that it is joined to, nearest first."""
        start = _name(source or "")
        if start not in self._chains:
            steps = defaultdict(list)
            for link in self._links_in_force():
                steps[link.child].append((link.parent, link, False))
                steps[link.parent].append((link.child, link, True))
            found, waiting = {start: Chain(start, ())}, deque([start])
            while waiting:
                chain = found[waiting.popleft()]
                for name, link, downwards in steps[chain.target]:
                    if name not in found:
                        found[name] = Chain(name, (*chain.links, (link, downwards)))
                        waiting.append(name)
            self._chains[start] = found
        return self._chains[start]

    def to_vehicle(self, source: str | None, vehicle: str | None = None) -> Chain | None:
        """Returns the way to the frame `vehicle`, or else to the vehicle that carries `source`."""
        chains = self.chains(source)
        if not vehicle:
            return next(iter(_named(chains, _VEHICLES)), None)
        if _name(vehicle) not in chains:
            raise ConfigError(
                f"No transforms lead from the points' frame, {source}, to the vehicle_frame "
                f"{vehicle}. They lead to: {', '.join(list(chains)[1:40]) or 'none'}."
            )
        return chains[_name(vehicle)]

    def to_world(self, source: str | None, names: tuple[str, ...] = GLOBAL) -> Chain | None:
        """Returns the way to the first fixed frame in `names`.

        Where no such way is measured, the farthest frame that the sensor moves in comes first.
        """
        if (source, names) not in self._to_world:
            self._to_world[source, names] = self._way_to_world(source, names)
        return self._to_world[source, names]

    def _way_to_world(self, source: str | None, names: tuple[str, ...]) -> Chain | None:
        chains = self.chains(source)
        named = _named(chains, names)
        above = [
            chain
            for chain in reversed(chains.values())
            if chain.links and not chain.links[-1][1] and not chain.changes_body
            if any(link.places_body for link, _ in chain.links)
        ]
        return next(iter([chain for chain in named + above if chain.measured] + named), None)

    def _add(
        self, topic: str, logged_ns: int, item: Any, at: Any, turn: Any, odometry: bool
    ) -> None:
        parent, child = _name(item.header.frame_id), _name(item.child_frame_id)
        if odometry:  # Many publishers leave these empty, since tf2 does not check them.
            parent, child = parent or "odom", child or "base_link"
        pose = at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w
        if reason := _why_invalid(parent, child, pose):
            self._invalid[topic, reason] += 1
            return
        key = topic, parent, child
        link = self._links.pop(key) if key in self._links else Link(*key, odometry)
        self._links[key] = link
        stamp_ns = nanoseconds(item.header.stamp) or logged_ns
        link.add(stamp_ns / 10**9, logged_ns / 10**9, pose, self._history)

    def _own_tf_topics(self) -> set[str]:
        """Returns the /tf and the /tf_static of the innermost namespace that holds the lidar."""
        around = [topic for topic in self._tf_topics if self._topic.startswith(_namespace(topic))]
        kinds = ([t for t in around if t.endswith(kind)] for kind in ("/tf", "/tf_static"))
        return {max(topics, key=len) for topics in kinds if topics}

    def _links_in_force(self) -> list[Link]:
        """Returns each frame's one link to a parent: /tf's latest, or else an odometry topic's."""
        own = self._own_tf_topics()
        parents = {link.child: link for link in self._links.values() if link.topic in own}
        namespaces = {_namespace(topic) for topic in self._tf_topics if topic.endswith("/tf")}
        other_robots = tuple(space for space in namespaces if not self._topic.startswith(space))

        def rank(link: Link) -> tuple[bool, bool, bool, int, str]:
            same_robot = link.topic.split("/")[1] == self._topic.split("/")[1]
            return not same_robot, not link.turns, not link.moves, -link.rate, link.topic

        for link in sorted((link for link in self._links.values() if link.odometry), key=rank):
            body, climbed = link.child, set()
            while body in parents and not parents[body].places_body and body not in climbed:
                climbed.add(body)
                body = parents[body].parent
            placed = body in parents and parents[body].measured
            if self._odometry or not (placed or link.topic.startswith(other_robots)):
                parents[body] = link
        return sorted(parents.values(), key=lambda link: link.child)


def _why_invalid(parent: str, child: str, pose: tuple[float, ...]) -> str | None:
    """Returns the reason for which tf2 would ignore a transform."""
    if not (parent and child):
        return "an empty frame name"
    if parent == child:
        return "a frame as its own parent"
    if not math.isfinite(sum(pose)):
        return "a value that is not finite"
    if abs(math.hypot(*pose[3:]) ** 2 - 1) >= _UNIT_TOLERANCE:
        return "a quaternion that is not of unit length"
    return None


def _named(chains: dict[str, Chain], names: tuple[str, ...]) -> list[Chain]:
    """Returns the chains to frames of these names, in that order, without other vehicles'."""
    own = [chain for chain in chains.values() if not chain.changes_body]
    return [chain for name in names for chain in own if _is_one_of(chain.target, (name,))]


def _is_one_of(frame: str, names: tuple[str, ...]) -> bool:
    """Returns whether a frame has one of the names, perhaps after a robot's prefix."""
    return frame.rpartition("/")[2] in names


def _first_logged(run: Trajectory) -> float:
    return run.logged[0]


def _name(written: str) -> str:
    return written.strip("/ ")  # ROS 1 wrote frames with and without a leading slash


def _absolute(topic: str) -> str:
    return f"/{_name(topic)}"


def _namespace(topic: str) -> str:
    return topic[: topic.rfind("/") + 1]
