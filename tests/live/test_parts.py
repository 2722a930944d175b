"""The parts of the node that need no network."""

import sys

import numpy as np
import pytest

from pointdet.errors import ConfigError
from pointdet.frames import XYZ, Frame
from pointdet.host.terminal import escaped_output
from pointdet.live.environment import RosArguments, dds_config, domain_id
from pointdet.live.inbox import Pairing
from pointdet.live.program import _Console
from pointdet.live.status import Status
from pointdet.recordings.pairing import pair_times


def test_names_resolve_as_in_ros():
    words = "--ros-args -r __ns:=/r1 --remap __node:=front -r /tf:=tf -r ~/markers:=/boxes --"
    names = RosArguments.parse(words.split())
    given = "points", "/points", "~/detections", "~/markers", "/tf"
    expected = ["/r1/points", "/points", "/r1/front/detections", "/boxes", "/r1/tf"]
    assert [*map(names.resolve, given)] == expected and not names.use_sim_time
    assert RosArguments.parse(["--ros-args", "-p", "use_sim_time:=True"]).use_sim_time


@pytest.mark.parametrize("words", ["-p model:=x", "--track", "-r", "-r __ns:=/a-b", "-r __node:=1"])
def test_other_ros_arguments_are_refused(words):
    with pytest.raises(ConfigError):
        RosArguments.parse(["--ros-args", *words.split()])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ROS_DOMAIN_ID", "233"),
        ("ROS_DOMAIN_ID", "robot"),
        ("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCAL"),
        ("RMW_IMPLEMENTATION", "rmw_zenoh_cpp"),
        ("ROS_DISCOVERY_SERVER", "127.0.0.1:11811"),
        ("ROS_SECURITY_ENABLE", "true"),
    ],
)
def test_a_variable_that_cannot_be_honoured_is_named(name, value):
    with pytest.raises(ConfigError, match=name):
        dds_config({name: value}), domain_id({name: value})


def test_the_discovery_range_limits_who_is_asked():
    def config(reach):
        variables = {"ROS_AUTOMATIC_DISCOVERY_RANGE": reach, "ROS_STATIC_PEERS": "127.0.0.2"}
        return dds_config(variables | {"CYCLONEDDS_URI": "mine.xml"})

    ranges = "SUBNET", "LOCALHOST", "OFF", "SYSTEM_DEFAULT"
    assert ["Multicast>false" in config(one) for one in ranges] == [False, True, True, False]
    assert ["127.0.0.2" in config(one) for one in ranges] == [True, True, False, False]
    assert "<Tag>" in config("OFF") and config("OFF").endswith(",mine.xml")


def paired_live(times, clock_offsets=(0, 0)):
    """Each frame's sweep numbers, where sweeps arrive 5 ms after their stamps."""
    pairing, frames = Pairing(["a", "b"]), []
    arrivals = {
        (round(time * 1000) + 5, topic): number
        for topic, own in zip("ab", times, strict=True)
        for number, time in enumerate(own)
    }
    for now in range(3500):
        for topic, offset in zip("ab", clock_offsets, strict=True):
            if (number := arrivals.get((now, topic))) is not None:
                clocks = {"stamp_ns": (now + offset) * 10**6, "logged_ns": now * 10**6}
                pairing.add(topic, Frame(str(number), np.zeros((0, 3)), XYZ, **clocks))
        frames += pairing.frames(now * 10**6)
    return [[int(row[topic].id) if topic in row else None for topic in "ab"] for row in frames]


@pytest.mark.parametrize("clock_offsets", [(0, 0), (0, 10**6)])
@pytest.mark.parametrize(("period", "phase"), [(0.1, 0.03), (0.1, 0.07), (0.05, 0.01), (0.2, 0.02)])
def test_live_sweeps_pair_as_a_bags_do(period, phase, clock_offsets):
    times = [np.arange(0, 3, 0.1).tolist(), np.arange(phase, 3, period).tolist()]
    assert paired_live(times, clock_offsets)[5:29] == pair_times(times)[5:29]


def test_frames_go_on_while_either_lidar_is_silent():
    steady = np.arange(30) / 10
    gapped = np.delete(steady, range(10, 20))
    assert paired_live([steady, gapped + 0.03])[9:21] == [
        [9, 9],
        *([number, None] for number in range(10, 20)),
        [20, 10],
    ]
    without_main = paired_live([gapped, steady + 0.03])
    assert all([None, number] in without_main for number in range(10, 19))
    assert without_main[-1] == [19, 29] and len(without_main) <= 30


def test_the_status_line_rewrites_itself_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with escaped_output():
        console = _Console()
        console.show(Status(detected=1000, rate=10, latencies=[0.002]))
        console.show(Status(detected=1000))
        console.show(Status(waiting_for="clouds."))
    lines = [line.rstrip(" ") for line in capsys.readouterr().err.replace("\n", "").split("\r")]
    counts = "1,000 frames, 0 skipped, 0 failed"
    assert lines == [f"10.0 Hz, latency 2.0 ms; {counts}", counts, "Waiting for clouds."]
