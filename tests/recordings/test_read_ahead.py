import gc
import threading
import time
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from pointdet.host.aio import has_aio
from pointdet.host.processes import ProcessDiedError, Subprocess
from pointdet.recordings import open_recording, read_ahead
from pointdet.recordings.read_ahead import ReadAhead
from pointdet.recordings.records import ordinary_memory
from tests.recordings.samples import marked
from tools.point_writers import (
    OUSTER,
    as_records,
    velodyne_packets,
    write_capture,
    write_mcap,
    write_pcd,
    write_ros1,
)


@pytest.fixture(autouse=True)
def every_recording_is_long(monkeypatch):
    monkeypatch.setattr(read_ahead, "LONG", 1)
    monkeypatch.setattr(read_ahead, "THREADS", 3)


def assert_same(frames, inputs):
    for found, expected in zip(frames, inputs, strict=True):
        assert (found.id, found.error) == (expected.id, expected.error)
        assert (found.timestamp, found.logged_ns) == (expected.timestamp, expected.logged_ns)
        np.testing.assert_array_equal(found.points, expected.points)


def test_threads_run_ahead_in_order_and_end_with_the_stream(tmp_path):
    for index in range(40):
        np.save(tmp_path / f"{index}.npy", np.float32([[index, 0, 0]]))
    inputs, begun = open_recording(tmp_path), [threading.Event() for _ in range(40)]

    def prepare(index, frame):
        begun[index].set()
        time.sleep(0.005 if index < 12 and index % 3 == 0 else 0)  # so some finish out of turn
        return frame.points[0, 0]

    loaded = ReadAhead(inputs, range(40)).map(prepare)
    assert next(loaded) == 0
    assert begun[1].wait(30)  # while the consumer is busy with frame 0
    assert list(loaded) == list(range(1, 40))
    abandoned = ReadAhead(inputs, range(40)).map(prepare)
    next(abandoned)
    del abandoned
    gc.collect()
    assert not any(thread.name.startswith("pointdet-read") for thread in threading.enumerate())


def test_slow_formats_are_decoded_in_processes_that_end_with_the_stream(tmp_path, monkeypatch):
    for index in range(3):
        write_pcd(tmp_path / f"{index}.pcd", marked((10 + index, 0, -1)), "binary_compressed")
    (tmp_path / "1.pcd").write_bytes((tmp_path / "1.pcd").read_bytes()[:-9])
    write_capture(tmp_path / "turns.pcap", velodyne_packets(160, 10))
    inputs, before = open_recording(sorted(tmp_path.iterdir())), set(psutil.Process().children())
    expected = list(inputs)
    reader = ReadAhead(inputs, range(len(inputs)), ordinary_memory)
    monkeypatch.setattr(inputs, "read", read_here := Mock(side_effect=inputs.read))
    assert reader.method == "processes"
    assert_same(reader.map(lambda _, frame: frame), expected)
    assert [call.args[0] for call in read_here.call_args_list] == [1]
    assert "truncated" in expected[1].error and set(psutil.Process().children()) == before


def test_a_subprocess_answers_raises_and_never_falls_out_of_step():
    process = Subprocess(dict, {})
    arrays = np.arange(5), np.ones((2, 2))
    for found, given in zip(process.call("setdefault", "a", arrays), arrays, strict=True):
        np.testing.assert_array_equal(found, given)
    with pytest.raises(KeyError):
        process.call("pop", "b")
    with pytest.raises(MemoryError):
        process.call("get", "a", allocate=Mock(side_effect=MemoryError))
    with pytest.raises(ProcessDiedError):
        process.call("get", "b")


@pytest.mark.skipif(not has_aio(), reason="needs glibc")
def test_plain_frames_are_read_ahead_with_no_python_thread(tmp_path):
    clouds = [as_records(marked((10 + index, 0, -1)), OUSTER) for index in range(9)]
    for index, records in enumerate(clouds):
        np.save(tmp_path / f"{index}.npy", records)
    write_mcap(tmp_path / "a.mcap", {"/points": clouds})
    write_ros1(tmp_path / "b.bag", {"/points": clouds})
    inputs = open_recording(sorted(tmp_path.iterdir()))
    (tmp_path / "1.npy").unlink()
    (tmp_path / "2.npy").write_bytes(b"")
    given, files = [], psutil.Process().num_fds()

    def allocate(size):
        given.append(np.empty(size, np.uint8))
        return given[-1]

    def prepare(_, frame):
        assert threading.current_thread() is threading.main_thread()
        assert frame.error or any(np.shares_memory(frame.records, data) for data in given)
        return frame

    assert_same(ReadAhead(inputs, range(27), allocate).map(prepare), inputs)
    next(ReadAhead(inputs, range(27), allocate).map(prepare))
    assert psutil.Process().num_fds() == files
