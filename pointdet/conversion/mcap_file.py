"""Writes results as a ROS 2 MCAP file, which Foxglove opens and `ros2 bag play` plays into RViz."""

from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdet.conversion import ros_messages as ros
from pointdet.conversion.frames import ExportedFrames, TrackNumbers
from pointdet.errors import InputError, require
from pointdet.evaluation.exports import DETECTIONS_TOPIC, FRAMES_METADATA
from pointdet.results import UNNAMED, FrameResult, encode_result

WORLD = "map"  # RViz's fixed frame until it is told another
_ROUNDING = 1_000_000  # nanoseconds by which a timestamp may differ from the exact stamp


def write_mcap(frames: ExportedFrames, path: Path) -> None:
    mcap = require("mcap.writer", "formats", "Writing MCAP")
    tracks, period = TrackNumbers(), round(1e9 / frames.rate)
    with path.open("wb") as file:
        bag, delay = _Bag(mcap.Writer(file)), 0
        lines = []  # so that the boxes can be read back under their frames' ids
        for result in frames:
            frame, points = result.coordinate_frame, None
            if frames.clouds:
                cloud, points = frames.clouds.of(result, full_scale=None)
                frame = frame or cloud.tf_frame
                result = replace(result, stamp_ns=cloud.stamp_ns, logged_ns=cloud.logged_ns)
            frame = frame or UNNAMED
            number = frames.summary.frames + frames.summary.failed - 1  # among the input's frames
            stamp, logged = _times(result) or (number * period, number * period)
            # Players sort by the logged time, so a recording that starts earlier is put after.
            earliest = bag.time + 1 if result.logged_ns is None else bag.time
            if logged + delay < earliest:
                delay = bag.time + period - logged
            bag.time = logged + delay
            if points is not None:
                # Without clouds the file is played beside the recording, whose tree must stand.
                if frame != WORLD:
                    bag.add("/tf", _transform(stamp, frame, result.pose))
                bag.add("/pointdet/points", _cloud(stamp, frame, points))
            boxes = replace(result.boxes, track_ids=np.array(tracks.of(result), np.int64))
            bag.add(DETECTIONS_TOPIC, ros.detection_array(boxes, stamp, frame))
            bag.add(
                "/pointdet/markers", ros.marker_array(boxes, stamp, frame, list(frames.classes))
            )
            lines.append(encode_result(replace(result, boxes=boxes[:0])).decode())
        bag.writer.add_metadata(FRAMES_METADATA, {"frames": "".join(lines)})
        bag.writer.finish()


class _Bag:
    """An MCAP file that is being written. Messages are logged at `time`, in nanoseconds."""

    def __init__(self, writer: Any) -> None:
        self.writer, self.time = writer, -1
        self._channels: dict[str, int] = {}
        writer.start(profile="ros2", library="pointdet")

    def add(self, topic: str, message: Any) -> None:
        kind = message.__msgtype__
        if topic not in self._channels:
            definition = ros.typestore().generate_msgdef(kind, ros_version=2)[0]
            schema = self.writer.register_schema(kind, "ros2msg", definition.encode())
            qos = {"offered_qos_profiles": ""}
            self._channels[topic] = self.writer.register_channel(topic, "cdr", schema, qos)
        data = ros.serialize(message)
        self.writer.add_message(self._channels[topic], self.time, data, self.time)


def _times(result: FrameResult) -> tuple[int, int] | None:
    """Returns a frame's stamp and log time in nanoseconds, or None if it has no time."""
    if result.timestamp is None:
        return None
    if not 0 <= result.timestamp < 2**31:
        raise InputError(
            f"Frame {result.frame!r} has the timestamp {result.timestamp}. ROS's stamps are "
            "seconds from 0 to 2,147,483,647."
        )
    written = int(Decimal(repr(result.timestamp)).scaleb(9))
    stamp, logged = result.stamp_ns or result.logged_ns, result.logged_ns
    if stamp is None or logged is None or not (0 <= stamp < 2**31 * 10**9 and 0 <= logged < 2**63):
        return written, written
    edited = min(abs(stamp - written), abs(logged - written)) > _ROUNDING
    return (written, written) if edited else (stamp, logged)


def _cloud(stamp_ns: int, frame: str, points: NDArray[np.float32]) -> Any:
    """Returns a sensor_msgs/PointCloud2 of (P, 4) points: x, y, z and intensity."""
    types, names = ros.message_types(), ("x", "y", "z", "intensity")
    fields = [types.PointField(n, 4 * i, types.PointField.FLOAT32, 1) for i, n in enumerate(names)]
    data = np.ascontiguousarray(points, "<f4").reshape(-1).view(np.uint8)
    header = ros.make_header(stamp_ns, frame)
    return types.PointCloud2(header, 1, len(points), fields, False, 16, len(data), data, True)


def _transform(stamp_ns: int, frame: str, pose: NDArray[np.float64] | None) -> Any:
    """Returns a tf2_msgs/TFMessage that puts `frame` at its (4, 4) pose, or else at the origin."""
    from scipy.spatial.transform import Rotation

    if pose is None or np.linalg.det(pose) <= 0:  # tf cannot hold a left-handed sensor's pose
        pose = np.eye(4)
    types = ros.message_types()
    rotation = types.Quaternion(*Rotation.from_matrix(pose[:3, :3]).as_quat().tolist())
    placed = types.Transform(types.Vector3(*pose[:3, 3].tolist()), rotation)
    return types.TFMessage(
        [types.TransformStamped(ros.make_header(stamp_ns, WORLD), frame, placed)]
    )
