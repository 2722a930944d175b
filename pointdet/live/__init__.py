"""Detecting in a lidar's clouds as they come: `LiveDetector` in Python, and a ROS 2 node on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import time_ns
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pointdet.boxes import Boxes
from pointdet.detector import Detector
from pointdet.errors import InputError
from pointdet.frames import Frame, Setup, Transform
from pointdet.recordings.arrays import frame_of_stream
from pointdet.recordings.container import Message
from pointdet.results import FrameResult, pose_of
from pointdet.specs import RecordingSpec
from pointdet.streaming import Feed
from pointdet.streaming.pipeline import Observation
from pointdet.tracking.live import Tracker
from pointdet.tracking.table import check_poses


class LiveDetector:
    """Takes a sensor's clouds in order, and answers each at once. Use it from one thread at a time.

    With `track`, boxes get `track_ids` and velocities. `options` are those of `Detector.stream`.
    """

    def __init__(self, detector: Detector, *, track: bool = False, **options: Any) -> None:
        self._spec = RecordingSpec(**options).with_sensor_of(detector.info)
        self._feed = Feed(detector.engine, self._spec, tracked=track)
        self._tracker = Tracker(confident_score=detector.info.confident_score) if track else None
        self._frames = 0
        self._clock: tuple[float, int] | None = None  # the last new stamp, and when it came
        # Tracks lie in the frame of the first poses. `_to_tracks` leads there from later ones'.
        self._motion, self._to_tracks = self._feed.motion, np.eye(4)
        self._pose: Transform | None = None

    @property
    def setup(self) -> Setup | None:
        """The set-up, once a good cloud has come. Its `notes` say what was estimated."""
        return self._feed.setup

    def add_transforms(self, message: Any, topic: str = "/tf", received_ns: int = 0) -> None:
        """Takes a TFMessage or an Odometry message, as rclpy, rospy or rosbags holds it."""
        if not (hasattr(message, "transforms") or hasattr(message, "twist")):
            raise InputError(
                f"Found a {type(message).__name__}. Expected a tf2_msgs/TFMessage or a "
                "nav_msgs/Odometry."
            )
        self._feed.tree.add(Message(topic, received_ns or time_ns(), message))

    def __call__(
        self, cloud: Any, time: float | None = None, pose: ArrayLike | None = None
    ) -> Boxes:
        """Returns the boxes of an array or a PointCloud2, or of a dictionary of them by topic.

        `time` is in seconds, and by default a message's stamp. `pose` is the main lidar's (4, 4)
        sensor-to-world transform. A refused cloud raises an error, and does not affect later ones.
        """
        return self.detect(cloud, time, pose).boxes

    def detect(
        self, cloud: Any, time: float | None = None, pose: ArrayLike | None = None
    ) -> FrameResult:
        """Does what a call does, and also returns the boxes' coordinate frame and the pose."""
        now = self._observed(cloud, time, pose)
        result = self._feed.pipeline.start(now)()
        if self._tracker is None:
            return result
        seconds = self._frames / self._spec.rate if now.time is None else now.time
        boxes = self._tracker.update(result.boxes, seconds, self._continued(pose_of(result)))
        return replace(result, boxes=boxes)

    def skip(self, cloud: Any, time: float | None = None, pose: ArrayLike | None = None) -> None:
        """Takes a cloud that there is no time to detect in, for later ones to stack."""
        self._feed.pipeline.remember(self._observed(cloud, time, pose))

    def _observed(self, cloud: Any, time: float | None, pose: ArrayLike | None) -> Observation:
        self._frames += 1
        if time is not None and not np.isfinite(time):
            raise InputError(f"The cloud's time is {time}. Expected a number of seconds.")
        if pose is not None:
            pose = np.array(pose, np.float64)
            check_poses(pose[None], ["The pose"])
        return self._feed.observe([self._timed(frame, time) for frame in self._row(cloud)], pose)

    def _row(self, cloud: Any) -> Sequence[Frame]:
        """Returns a frame for each lidar, which is a failed one for a lidar that is left out."""
        topics, layout = self._feed.stated.topics, self._feed.stated.layout
        if len(topics) < 2 and not isinstance(cloud, Mapping):
            return [frame_of_stream(cloud, layout, self._frames - 1)]
        if not (isinstance(cloud, Mapping) and cloud and set(cloud) <= set(topics)):
            raise InputError(
                "Several lidars' clouds come as a dictionary by topic, with the topics that "
                f"`topic` or the sensor file names. Those are: {', '.join(topics) or 'none'}."
            )
        absent = Frame.failed(f"{self._frames - 1:06d}", InputError("It has no sweep."))
        return [frame_of_stream(cloud.get(t, absent), layout, self._frames - 1) for t in topics]

    def _timed(self, frame: Frame, time: float | None) -> Frame:
        """Gives a frame its time. If the stamp is zero or stuck, that is the arrival time."""
        if frame.stamp_ns is None or time is not None:
            return frame if time is None else replace(frame, timestamp=float(time))
        arrived, stamp = frame.logged_ns or time_ns(), frame.timestamp
        if stamp is None:
            stamp = arrived / 1e9
        elif len(self._feed.stated.topics) < 2:  # A slow lidar's sweep may join two frames.
            if self._clock is None or self._clock[0] != stamp:
                self._clock = stamp, arrived
            stamp += (arrived - self._clock[1]) / 1e9
        return replace(frame, timestamp=stamp, logged_ns=arrived)

    def _continued(self, pose: Transform | None) -> Transform | None:
        """Returns a pose that goes on from the last one, even if it has another source."""
        if pose is None:
            self._pose = None
            return None
        if self._motion is not self._feed.motion and self._pose is not None:
            self._to_tracks = self._pose @ np.linalg.inv(pose)
        self._motion, self._pose = self._feed.motion, self._to_tracks @ pose
        return self._pose
