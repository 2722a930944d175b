"""A network of the test's own, which has only loopback, and the processes on it."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from queue import SimpleQueue

import pytest

from pointdet.conversion import ros_messages as ros
from tests.conftest import ROOT
from tools.loopback import isolated

ROS_PYTHON = Path(os.environ.get("POINTDET_ROS_PYTHON", Path(sys.prefix, "ros/bin/python")))
PATIENCE = 90  # seconds; no test waits for this to pass
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
WITH_MARKER_DETECTOR = """
import time
from pointdet import cli
from pointdet.live import program
from tests.recordings.samples import KITTI, NUSCENES, MarkerDetector

class Slow(MarkerDetector):
    def _find(self, cloud):
        time.sleep({seconds})
        self.clouds.clear()
        return super()._find(cloud)

program.open_detector = lambda _: Slow({info})
cli.main()
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Peer:
    """Drives a process of peer.py."""

    def __init__(self, process):
        self.process, self.types = process, {}
        self.queues = defaultdict(SimpleQueue, reply=SimpleQueue())
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        for line in self.process.stdout:
            topic, value = json.loads(line)
            self.queues[topic].put(value)

    def ask(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        return self.queues["reply"].get(timeout=PATIENCE)

    def subscribe(self, topic, type):
        self.types[topic], self.queues[topic] = type, SimpleQueue()
        self.ask("subscribe", topic, type)

    def advertise(self, topic, type, reliable=True):
        """Returns once the node listens."""
        self.ask("advertise", topic, type, reliable)
        eventually(lambda: self.ask("is_heard", topic))
        time.sleep(0.3)  # for both ends to know of the match

    def publish(self, topic, message):
        self.ask("publish", topic, ros.serialize(message).hex())

    def next(self, topic, suits=lambda _: True):
        deadline = time.monotonic() + PATIENCE
        while True:
            data = self.queues[topic].get(timeout=max(deadline - time.monotonic(), 0))
            message = ros.typestore().deserialize_cdr(bytes.fromhex(data), self.types[topic])
            if suits(message):
                return message


class Network:
    def __init__(self, holder, folder):
        self.processes, self.folder = [holder], folder
        as_root = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        self._enter = ["nsenter", f"--target={holder.pid}", "--net", *as_root]
        ours = ("ROS_", "RMW_", "CYCLONEDDS_")
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        self.variables |= {"ROS_LOG_DIR": str(folder), "PYTHONPATH": str(ROOT)}
        self.variables["FASTDDS_BUILTIN_TRANSPORTS"] = "UDPv4"  # Shared memory is the whole host's.

    def start(self, *command, **options):
        command = [*self._enter, *map(str, command)]
        process = subprocess.Popen(command, env=self.variables, cwd=self.folder, **options)
        self.processes.append(process)
        return process

    def peer(self, kind):
        python = ROS_PYTHON if kind == "rclpy" else sys.executable
        return Peer(self.start(python, Path(__file__).with_name("peer.py"), kind, **PIPES))

    def node(self, *arguments, marker_model=None, seconds=0):
        """Starts `pointdet ros`. `marker_model` names the model of a MarkerDetector to run."""
        script = WITH_MARKER_DETECTOR.format(info=marker_model, seconds=seconds)
        program = ["-c", script] if marker_model else ["-m", "pointdet"]
        with (self.folder / "node.log").open("w") as log:
            return self.start(sys.executable, *program, "ros", *arguments, stderr=log)

    @property
    def log(self):
        return (self.folder / "node.log").read_text()

    def interrupt(self, node):
        node.send_signal(signal.SIGINT)
        assert node.wait(PATIENCE) == 0 and "Traceback" not in self.log, self.log


@pytest.fixture
def network(tmp_path):
    lack = pytest.fail if os.environ.get("POINTDET_REQUIRE_ROS") else pytest.skip
    if not ROS_PYTHON.exists():
        lack(f"no ROS 2 in {ROS_PYTHON}; tools/install puts it there")
    holder = subprocess.Popen(isolated("sh", "-c", "echo up; exec cat"), **PIPES)
    if holder.stdout.readline() != "up\n":
        holder.wait()
        lack("no network namespace can be made")
    network = Network(holder, tmp_path)
    yield network
    for process in reversed(network.processes):
        process.kill()
        process.wait()
    if (tmp_path / "node.log").exists():
        print(network.log)
