"""The ROS 2 node: the newest cloud in, and its boxes out."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError

from pointdet.boxes import Boxes
from pointdet.conversion import ros_messages as ros
from pointdet.detector import Detector
from pointdet.errors import ConfigError, InputError, LimitError, PrecisionError
from pointdet.frames import Frame
from pointdet.host.files import errors_named_after
from pointdet.host.record import Record
from pointdet.live import LiveDetector
from pointdet.live.dds import Participant
from pointdet.live.environment import RosArguments
from pointdet.live.inbox import HELD_CLOUDS, Inbox, Pairing, Received, drained
from pointdet.live.status import Status
from pointdet.recordings.formats import point_cloud2
from pointdet.results import UNNAMED, FrameResult, encode_result
from pointdet.runs.results_file import ResultsFile
from pointdet.sensor.frame_tree import ODOMETRY, TRANSFORMS
from pointdet.sensor.settings import Sensor, stated_sensor
from pointdet.specs import RecordingSpec

CLOCK = "rosgraph_msgs/msg/Clock"
_OUTPUTS = {
    "~/detections": ros.DETECTION_ARRAY,
    "~/markers": ros.MARKER_ARRAY,
    "/diagnostics": "diagnostic_msgs/msg/DiagnosticArray",
}
_REPORT_PERIOD = 1.0  # seconds
_DISCOVERY = 2.0  # seconds for which further topics are awaited, once there is one
_REFUSALS = ConfigError, InputError, LimitError, PrecisionError  # A late /tf_static may end any.


class Node:
    """Runs a detector on a lidar's topic. `say` is given notes, and `show` each second's status."""

    def __init__(
        self,
        detector: Detector,
        spec: RecordingSpec,
        names: RosArguments,
        track: bool,
        say: Callable[[str], None],
        show: Callable[[Status], None],
    ) -> None:
        self._detector, self._names, self._track = detector, names, track
        self._say, self._show = say, show
        self._spec = spec.with_sensor_of(detector.info)
        self._stated = stated_sensor(self._spec)
        self._sweeps = spec.sweeps or detector.info.sweeps
        self._inputs: dict[tuple[str, str], str] = {}  # names before remapping, by topic and type
        self._lidars = [*map(names.resolve, self._stated.topics)]
        self._participant = Participant(names, self._wants, self._deliver)
        for topic, type in _OUTPUTS.items():
            self._participant.advertise(names.resolve(topic), type)
        self._detections, self._markers, self._diagnostics = map(names.resolve, _OUTPUTS)
        self.status, self._stopping = Status(), False
        self._notes: tuple[str, ...] | None = None
        self._clock_ns, self._reported, self._arrived = 0, time.monotonic(), False
        self._last: tuple[int, str] | None = None  # the last stamp and frame that were published
        self._frames = self._dropped = self._restarts = 0

    def run(self, out: Path | None = None) -> None:
        """Works until it is stopped, and writes each frame's line of results to `out`."""
        with self._participant:
            self._find_topic()
            if self._stopping:
                return
            self._subscribe()
            with self._results_file(out) if out else nullcontext() as file:
                while not self._stopping:
                    self._inbox.filled.wait(0.005 if self._pairing.is_waiting else 0.1)
                    self._inbox.filled.clear()
                    if (result := self._step()) and file:
                        file.write(encode_result(result))
                        file.flush()
                    self._report()
            self._clear_markers()

    def stop(self) -> None:
        """Lets `run` return after the frame in hand. A signal handler or any thread may call it."""
        self._stopping = True

    @contextmanager
    def _results_file(self, path: Path) -> Iterator[ResultsFile]:
        detector = self._detector
        identity = {"model": detector.info.name, "backend": detector.backend, "live": True}
        confident = detector.info.confident_score
        with errors_named_after(path), closing(ResultsFile(path)) as file:
            file.begin(Record(identity=identity, topics=self._lidars, confident_score=confident))
            yield file
            file.finish()

    def _find_topic(self) -> None:
        """Waits for the one PointCloud2 topic in the node's namespace, unless some are stated."""
        first_seen = None
        while not self._lidars and not self._stopping:
            time.sleep(0.05)
            self._report()
            if not (found := self._cloud_topics(f"{self._names.namespace}/")):
                continue
            first_seen = first_seen or time.monotonic()
            if len(found) > 1:
                raise ConfigError(
                    f"There are {len(found)} PointCloud2 topics: {', '.join(found)}. Pick one with "
                    "--topic, or repeat that to merge several lidars."
                )
            if time.monotonic() - first_seen > _DISCOVERY:
                self._lidars = found

    def _subscribe(self) -> None:
        resolve, main = self._names.resolve, self._lidars[0]
        sensor = _with_topics(self._stated, self._lidars)
        options = vars(replace(self._spec, sensor=sensor, topic=None))
        self._live = LiveDetector(self._detector, track=self._track, **options)
        self._inbox = Inbox(self._lidars, max(HELD_CLOUDS, self._sweeps))
        self._pairing = Pairing(self._lidars)

        inputs = {(topic, point_cloud2.TYPE): topic for topic in self._lidars}
        spaces = [main[: at + 1] for at, letter in enumerate(main) if letter == "/"]
        for name in ("tf", "tf_static"):
            remapped = resolve(f"/{name}") != f"/{name}"
            for space in ["/"] if remapped else spaces:
                inputs[resolve(space + name), TRANSFORMS] = space + name
        if odometry := self._stated.odometry:
            inputs[resolve(odometry), ODOMETRY] = odometry
        if self._names.use_sim_time:
            inputs[resolve("/clock"), CLOCK] = "/clock"
        self._inputs = inputs
        self._say(f"Reading {', '.join(self._lidars)}, and publishing {self._detections}.")

    def _wants(self, topic: str, type: str) -> bool:
        if type == ODOMETRY and self._inputs and not self._stated.odometry:
            return topic.startswith(f"{self._names.namespace}/")
        return (topic, type) in self._inputs

    def _deliver(self, message: Received) -> None:
        self._inbox.put(message)

    def _step(self) -> FrameResult | None:
        """Takes all that has come, and answers the newest frame, if there is one."""
        inbox = self._inbox
        clouds = [message for queue in inbox.clouds.values() for message in drained(queue)]
        for message in drained(inbox.static) + drained(inbox.others):
            self._take_other(message)
        for message in clouds:
            self._pairing.add(message.topic, _frame_of(message))
        self._arrived = self._arrived or bool(clouds)
        frames = self._pairing.frames(time.time_ns())
        if not frames:
            return None

        *older, newest = frames
        dropped = inbox.dropped
        skipped, self._dropped = len(older) + dropped - self._dropped, dropped
        self.status.skipped += skipped
        for sweeps in older[max(len(older) - self._sweeps + 1, 0) :]:
            with suppress(*_REFUSALS):
                self._live.skip(sweeps)
        name, self._frames = f"{self._frames + skipped:06d}", self._frames + skipped + 1
        result = self._answer({topic: replace(s, id=name) for topic, s in newest.items()})
        # Each pass of a looping bag is a recording of its own, so that it can be tracked.
        return replace(result, frame=name, recording=f"live_{self._restarts}")

    def _take_other(self, message: Received) -> None:
        try:
            content = _content_of(message)
        except InputError as error:
            self.status.problem = f"A message on {message.topic} is ignored: {error}."
            return
        if message.type == CLOCK:
            self._clock_ns = point_cloud2.nanoseconds(content.clock)
        else:
            topic = self._inputs.get((message.topic, message.type), message.topic)
            self._live.add_transforms(content, topic, message.arrived_ns)

    def _answer(self, sweeps: dict[str, Frame]) -> FrameResult:
        lead = next(iter(sweeps.values()))
        try:
            result = self._live.detect(sweeps)
        except _REFUSALS as error:
            # An empty array would say that the road is clear, so none is published.
            self.status.failed, self.status.problem = self.status.failed + 1, str(error)
            self._clear_markers()
            return FrameResult(lead.id, Boxes.empty(), lead.timestamp, str(error))
        stamp = result.stamp_ns or 0
        frame = (
            lead.tf_frame if result.sensor_pose is None else result.coordinate_frame
        ) or UNNAMED
        self._participant.publish(self._detections, ros.detection_array(result.boxes, stamp, frame))
        self.status.detected += 1
        self.status.latencies.append((time.time_ns() - (lead.logged_ns or 0)) / 1e9)
        self._draw(result.boxes, stamp, frame)
        self._restarts += bool(self._last and stamp < self._last[0])
        self._last = stamp, frame
        if result.missing_lidars:
            self.status.problem = f"No sweep came from {', '.join(result.missing_lidars)}."
        return result

    def _draw(self, boxes: Boxes, stamp_ns: int, frame: str) -> None:
        if self._participant.has_subscribers(self._markers):
            self._participant.publish(self._markers, ros.marker_array(boxes, stamp_ns, frame))

    def _clear_markers(self) -> None:
        if self._last:
            self._draw(Boxes.empty(), *self._last)

    def _report(self) -> None:
        """Shows and publishes the status, if it is time to."""
        if self._participant.failure:
            raise self._participant.failure
        status, now = self.status, time.monotonic()
        if now - self._reported < _REPORT_PERIOD:
            return
        status.rate = len(status.latencies) / (now - self._reported)
        status.lost = self._participant.lost(point_cloud2.TYPE)
        busy = self._arrived or status.latencies or status.problem
        status.waiting_for = "" if busy else self._awaited()
        if self._inputs and self._live.setup and self._live.setup.notes != self._notes:
            self._notes = self._live.setup.notes
            self._say("\n".join(self._notes) or "The points suit the model as they are.")
        stamp = self._clock_ns if self._names.use_sim_time else time.time_ns()
        name, hardware = f"{self._names.node}: detector", self._detector.backend
        self._participant.publish(self._diagnostics, status.diagnostics(name, stamp, hardware))
        self._show(status)
        self._reported, self._arrived, status.latencies, status.problem = now, False, [], ""

    def _awaited(self) -> str:
        domain, found = f"in ROS domain {self._participant.domain}", self._cloud_topics("/")
        others = [topic for topic in found if topic not in self._lidars]
        hint = f" There are clouds on {', '.join(others)}." if others else ""
        if not self._lidars:
            if own := self._cloud_topics(f"{self._names.namespace}/"):
                return f"a moment, in case {own[0]} is not the only lidar."
            return f"a PointCloud2 topic under {self._names.namespace}/ {domain}.{hint}"
        if absent := [topic for topic in self._lidars if topic not in found]:
            return f"a publisher of PointCloud2 on {', '.join(absent)} {domain}.{hint}"
        return f"clouds on {', '.join(self._lidars)}, whose publisher is there but silent."

    def _cloud_topics(self, under: str) -> list[str]:
        topics = {o.topic for o in self._participant.offers if o.type == point_cloud2.TYPE}
        return sorted(topic for topic in topics if topic.startswith(under))


def _with_topics(stated: Sensor, topics: list[str]) -> Sensor:
    """Returns the settings with each stated topic under its full name, or with the one found."""
    full = dict(zip((topic.strip("/") for topic in stated.topics), topics, strict=False))
    lidars = {full.get(name.strip("/"), name): own for name, own in (stated.lidars or {}).items()}
    return stated.model_copy(update={"topic": tuple(topics), "lidars": lidars or None})


def _content_of(message: Received) -> Any:
    try:
        return ros.typestore().deserialize_cdr(memoryview(message.data), message.type)
    except (SerdeError, ValueError, AssertionError) as error:
        raise InputError(f"it is not a {message.type}") from error


def _frame_of(message: Received) -> Frame:
    """Returns a cloud's frame, or a failed one. Its points stay in the message's own bytes."""
    try:
        cloud = _content_of(message)
        if cloud.header.stamp.nanosec >= 10**9:
            raise InputError("its stamp has more than a second of nanoseconds")
        frame = point_cloud2.decode(cloud)
    except (InputError, LimitError, ValueError) as error:
        frame = Frame.failed("", InputError(f"A cloud on {message.topic} is damaged: {error}."))
    frame.logged_ns = message.arrived_ns
    return frame
