"""The coordinate frames that a bag describes, in /tf_static, /tf and odometry topics."""

from array import array
from collections import defaultdict, deque

import numpy as np

from pointdet.errors import ConfigError
from pointdet.recordings.recording import Recording
from pointdet.sensor.trajectory import Chain, Trajectory

TRANSFORMS, ODOMETRY = "tf2_msgs/msg/TFMessage", "nav_msgs/msg/Odometry"
# Frames with x forward and z up: those of REP 105, then of common simulators and drivers.
_VEHICLES = ("base_link", "base_footprint", "base", "ego_vehicle", "vehicle", "os_sensor")
GLOBAL = ("map", "world", "odom")  # fixed frames, the least drifting first
SMOOTH = ("odom", "map", "world")  # and with the one first that never jumps

_Link = tuple[str, str]  # parent, child


class FrameTree:
    def __init__(self, recording: Recording | None = None, odometry: str | None = None) -> None:
        """`odometry` names the one topic to take the vehicle's motion from, in place of /tf's."""
        self._links: dict[str, dict[str, tuple[Trajectory, bool]]] = defaultdict(dict)
        self._roots: set[str] = set()
        self._children: set[str] = set()
        transforms, topics = _samples(recording) if recording else ({}, {})
        if odometry and not (topics := {t: s for t, s in topics.items() if t == _name(odometry)}):
            raise ConfigError(f"The recording has no nav_msgs/Odometry messages on {odometry}.")
        measured = sorted(topics.values(), key=lambda links: -sum(map(len, links.values())))
        for links in [*measured, transforms] if odometry else [transforms, *measured]:
            for (parent, child), samples in links.items():
                self._join(
                    parent, child, np.frombuffer(samples).reshape(-1, 8), links is not transforms
                )

    def chains(self, source: str | None) -> dict[str, Chain]:
        """The way from `source` to each frame that it is joined to, nearest first."""
        found = {(start := _name(source or "")): Chain(start, ())}
        waiting = deque([start])
        while waiting:
            chain = found[waiting.popleft()]
            for name, link in self._links.get(chain.target, {}).items():
                if name not in found:
                    found[name] = Chain(name, (*chain.links, link))
                    waiting.append(name)
        return found

    def to_vehicle(self, source: str | None, vehicle: str | None = None) -> Chain | None:
        chains = self.chains(source)
        if vehicle and _name(vehicle) not in chains:
            raise ConfigError(
                f"No transforms lead from the points' frame, {source}, to the vehicle_frame "
                f"{vehicle}. They lead to: {', '.join(list(chains)[1:40]) or 'none'}."
            )
        return chains[_name(vehicle)] if vehicle else next(iter(_named(chains, _VEHICLES)), None)

    def to_world(self, source: str | None, names: tuple[str, ...] = GLOBAL) -> Chain | None:
        """A chain that moves comes first: a still one is often a placeholder for a viewer."""
        chains = self.chains(source)
        named = _named(chains, names)
        roots = [chain for name, chain in chains.items() if name in self._roots - self._children]
        return next(iter([chain for chain in named + roots if chain.measured] + named), None)

    def _join(self, parent: str, child: str, samples: np.ndarray, odometry: bool) -> None:
        """The first way between two frames stands."""
        usable = np.isfinite(samples).all(axis=1) & samples[:, 4:].any(axis=1)
        if usable.any() and parent not in self.chains(child):
            link = Trajectory(samples[usable], odometry)
            self._links[child][parent], self._links[parent][child] = (link, False), (link, True)
            self._roots.add(parent)
            self._children.add(child)


def _named(chains: dict[str, Chain], names: tuple[str, ...]) -> list[Chain]:
    """Also under a robot's prefix, as in robot1/base_link."""
    return [c for name in names for c in chains.values() if c.target.rpartition("/")[2] == name]


def _name(written: str) -> str:
    return written.strip("/ ")  # ROS 1 wrote frames with and without a leading slash


def _samples(
    recording: Recording,
) -> tuple[dict[_Link, array], dict[str, dict[_Link, array]]]:
    """Rows for a `Trajectory`: of each link in the transform topics, and in each odometry topic."""
    static: dict[_Link, array] = {}
    timed: dict[_Link, array] = {}
    odometry: dict[str, dict[_Link, array]] = defaultdict(dict)
    messages = (
        (kind, found) for kind in (TRANSFORMS, ODOMETRY) for found in recording.messages(kind)
    )
    for kind, (topic, logged_ns, message) in messages:
        for item in message.transforms if kind == TRANSFORMS else [message]:
            if kind == TRANSFORMS:
                at, turn = item.transform.translation, item.transform.rotation
            else:
                at, turn = item.pose.pose.position, item.pose.pose.orientation
            stamp = item.header.stamp
            time = (stamp.sec * 10**9 + stamp.nanosec or logged_ns) / 10**9
            row = time, at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w
            link = _name(item.header.frame_id) or "odom", _name(item.child_frame_id) or "base_link"
            if topic.endswith("tf_static"):
                static[link] = array("d", row)  # the last one stands, as in ROS
            else:
                links = timed if kind == TRANSFORMS else odometry[_name(topic)]
                links.setdefault(link, array("d")).extend(row)
    return static | timed, odometry
