"""Soaks `pointdet ros` in clouds: its memory, the share that it skips, and the time that it adds.

python -m tools.bench.ros [--seconds 300] [--rate 20] [--points 120000] [-- OPTIONS OF THE NODE]

It runs in a network namespace of its own. One process publishes the clouds and 100 Hz of /tf, and
subscribes to the detections and the markers. The node is the real command, in a second process,
with clocks put round its work. `--stub N` gives it a model that returns N boxes at once.
"""

import argparse
import json
import os
import signal
import struct
import subprocess
import sys
import tempfile
import time
from array import array
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from pointdet import Boxes, cli
from pointdet.conversion import ros_messages as ros
from pointdet.live import node, program
from pointdet.live.dds import Participant
from pointdet.live.environment import RosArguments
from pointdet.live.inbox import Received
from pointdet.recordings.formats.point_cloud2 import TYPE
from pointdet.scenes import street_drive
from pointdet.sensor.frame_tree import TRANSFORMS
from pointdet.specs import ModelInfo
from pointdet.streaming.pipeline import Pipeline
from tools.loopback import isolated
from tools.stub_detector import StubDetector

SELF = sys.executable, "-m", "tools.bench.ros"
DETECTIONS, MARKERS = "/pointdet/detections", "/pointdet/markers"
SCENES = 10  # clouds, which are played forwards and backwards
METRES_A_SCENE = 0.7
TF_RATE = 100
WARM_UP = 10  # frames, each of which is answered before the next is sent
XYZI = "x", "y", "z", "intensity"


def timed_node(times_file: Path, stub: int, options: list[str]) -> None:
    """Runs the command, and saves five clock readings for each frame."""
    times, marks = array("q"), {}

    def after(owner: type, name: str, action: Any) -> None:
        original = getattr(owner, name)

        def wrapped(*args: Any) -> Any:
            began = time.time_ns()
            returned = original(*args)
            action(began, time.time_ns(), *args[1:])
            return returned

        setattr(owner, name, wrapped)

    def staged(began: int, ended: int, frame: Any, _: Any) -> None:
        marks.update(stamp=frame.stamp_ns, arrived=frame.logged_ns, detector=ended - began)

    def detected(began: int, ended: int, *_: Any) -> None:
        marks["detector"] += ended - began

    def published(began: int, ended: int, topic: str, _: Any) -> None:
        if topic == DETECTIONS:
            times.extend((marks["stamp"], marks["arrived"], marks["detector"], ended, ended))
        elif topic == MARKERS and times[-1] == times[-2]:
            times[-1] = ended

    after(Pipeline, "sweep", staged)
    after(Pipeline, "start", detected)
    after(Pipeline, "_result", detected)
    after(node.Participant, "publish", published)
    if stub:
        rows = np.random.default_rng(0).uniform(1, 4, (stub, 7)) * [20, 9, 1, 1, 1, 1, 1]
        boxes = Boxes.from_array(rows, ["Car"] * stub)
        info = ModelInfo("stub", ("Car",), XYZI, (-80, -80, -3, 80, 80, 3), -1.73)
        program.open_detector = lambda _: StubDetector(info, lambda _: boxes)
    sys.argv = ["pointdet", "ros", "--topic", "/points", *options]
    try:
        cli.main()
    finally:
        times_file.write_bytes(times.tobytes())


class Lidar:
    """Publishes a drive, and notes when each cloud's detections come back."""

    def __init__(self, points: int) -> None:
        self.clouds = [np.resize(cloud, (points, 4)) for cloud, _ in street_drive(SCENES)]
        self.answers: dict[int, tuple[int, int]] = {}  # arrival and boxes, by stamp
        self.participant = Participant(
            RosArguments("lidar"), lambda topic, _: topic in (DETECTIONS, MARKERS), self._answered
        )
        self.participant.advertise("/points", TYPE)
        self.participant.advertise("/tf", TRANSFORMS)

    def send_cloud(self, frame: int) -> int:
        types, stamp = ros.message_types(), time.time_ns()
        data = self.clouds[round(_scene(frame))].reshape(-1).view(np.uint8)
        fields = [types.PointField(name, 4 * i, 7, 1) for i, name in enumerate(XYZI)]
        header, count = ros.make_header(stamp, "lidar"), len(data) // 16
        cloud = types.PointCloud2(header, 1, count, fields, False, 16, len(data), data, True)
        self.participant.publish("/points", cloud)
        return stamp

    def send_pose(self, frame: float) -> None:
        types, header = ros.message_types(), ros.make_header(time.time_ns(), "odom")
        place = types.Vector3(METRES_A_SCENE * _scene(frame), 0, 0)
        pose = types.Transform(place, types.Quaternion(0, 0, 0, 1))
        moved = types.TransformStamped(header, "lidar", pose)
        self.participant.publish("/tf", types.TFMessage([moved]))

    def _answered(self, message: Received) -> None:
        if message.topic == DETECTIONS:
            # Decoding it all would keep this thread from the next message. The frame is "lidar".
            seconds, nanos, boxes = struct.unpack_from("<4x iI 12x I", message.data)
            self.answers[seconds * 10**9 + nanos] = message.arrived_ns, boxes


def _scene(frame: float) -> float:
    return abs((frame + SCENES - 1) % (2 * SCENES - 2) - (SCENES - 1))


def soak(lidar: Lidar, process: psutil.Popen, seconds: float, rate: float) -> list[int]:
    """Returns the stamps of the clouds that were sent after the warm-up, and prints the memory."""

    def wait_for(condition: Any) -> None:
        deadline = time.monotonic() + 500  # An engine may have to be built.
        while not condition():
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit("The node does not answer.")
            lidar.send_pose(time.monotonic() % 0.01)
            time.sleep(1 / TF_RATE)

    wait_for(lambda: lidar.participant.has_subscribers("/points"))
    began = time.monotonic()
    wait_for(lambda: time.monotonic() > began + 1)
    for _ in range(WARM_UP):
        stamp = lidar.send_cloud(0)
        wait_for(lambda stamp=stamp: stamp in lidar.answers)

    frames, poses = round(seconds * rate), max(round(TF_RATE / rate), 1)
    stamps, began = [], time.monotonic()
    for tick in range(frames * poses):
        time.sleep(max(began + tick / poses / rate - time.monotonic(), 0))
        lidar.send_pose(tick / poses)
        if tick % poses == 0:
            stamps.append(lidar.send_cloud(tick // poses))
            if len(stamps) % max(frames // 10, 1) == 0:
                megabytes = process.memory_info().rss / 1e6
                print(f"{time.monotonic() - began:5.0f} s: {megabytes:,.1f} MB", flush=True)
    time.sleep(1)
    return stamps


def report(stamps: list[int], answers: dict[int, tuple[int, int]], times: np.ndarray) -> None:
    answered = [stamp for stamp in stamps if stamp in answers]
    stamp, arrived, detector, published, drawn = times[np.isin(times[:, 0], answered)].T
    back, boxes = np.array([answers[one] for one in stamp.tolist()]).T
    figures = {"sent": len(stamps), "skipped_percent": 100 * (1 - len(answered) / len(stamps))}
    print(json.dumps(figures | {"mean_boxes": round(boxes.mean(), 1)}))
    print(f"{'milliseconds':56}median     99%")
    for name, nanos in {
        "the detector itself, with its set-up": detector,
        "added by the node, from arrival to published detections": published - arrived - detector,
        "the markers, after that": drawn - published,
        "encoding by the publisher, and DDS both ways": arrived - stamp + back - published,
        "all, from the publisher to the subscriber": back - stamp,
    }.items():
        middle, high = np.percentile(nanos / 1e6, [50, 99])
        print(f"{name:56}{middle:6.2f}{high:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--rate", type=float, default=20)
    parser.add_argument("--points", type=int, default=120_000)
    parser.add_argument("--stub", type=int, default=0)
    parser.add_argument("--role", choices=["lidar", "node"], help=argparse.SUPPRESS)
    parser.add_argument("--times", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("node_options", nargs="*")
    options = parser.parse_args()
    if options.role is None:
        command = isolated(*SELF, "--role", "lidar", *sys.argv[1:])
        os.execvp(command[0], command)
    if options.role == "node":
        timed_node(options.times, options.stub, options.node_options)
        return

    lidar = Lidar(options.points)
    with tempfile.NamedTemporaryFile() as times, lidar.participant:
        command = [*SELF, "--role", "node", "--times", times.name, "--stub", str(options.stub)]
        process = psutil.Popen([*command, "--", *options.node_options], stdin=subprocess.DEVNULL)
        try:
            stamps = soak(lidar, process, options.seconds, options.rate)
        finally:
            if process.poll() is None:
                process.send_signal(signal.SIGINT)
            process.wait()
        report(stamps, lidar.answers, np.fromfile(times.name, np.int64).reshape(-1, 5))


if __name__ == "__main__":
    main()
