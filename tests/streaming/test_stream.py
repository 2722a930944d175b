import gc
import json
import pickle
import threading
import time
import weakref
from contextvars import copy_context
from itertools import count, islice
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from pointdet.boxes import Boxes
from pointdet.errors import ConfigError, InputError
from pointdet.recordings import Frame, Inputs, decoders, open_recording, prefetch
from pointdet.recordings.decoders import read_here
from pointdet.recordings.records import ALLOCATE
from pointdet.results import encode_result
from pointdet.specs import RecordingSpec
from pointdet.streaming import Feed, pacing, setups_of_first_release, stream
from pointdet.streaming.read_ahead import THREADS, read_ahead
from pointdet.streaming.reading import read_frames
from tests.recordings.samples import KITTI, XYZI, MarkerDetector, marked
from tools.point_writers import (
    OUSTER,
    as_records,
    velodyne_packets,
    write_capture,
    write_mcap,
    write_pcd,
    write_ros1,
)


@pytest.fixture
def folder(tmp_path):
    for index in range(9):
        marked((10 + index, 0, -1)).tofile(tmp_path / f"{index}.bin")
    return tmp_path


def found(results):
    return [boxes.centers[:, 0].tolist() for _, boxes in results]


@pytest.mark.parametrize("all_round", [False, True])
def test_failed_frames_keep_their_places_and_the_run_goes_on(all_round, folder):
    (folder / "0.bin").write_bytes((folder / "0.bin").read_bytes()[:-3])
    (folder / "4.bin").write_bytes((folder / "4.bin").read_bytes() * 2)
    (folder / "6.bin").write_bytes(b"")
    results = list(stream(MarkerDetector(most_points=25_000), folder, all_round=all_round))
    assert [frame.id for frame, _ in results] == list("012345678")
    assert found(results) == [[], [11], [12], [13], [], [15], [], [17], [18]]
    errors = {frame.id: frame.error for frame, _ in results if frame.error}
    assert errors.keys() == {"0", "4"}
    assert "0.bin: it is truncated" in errors["0"]
    assert errors["4"] == "too many points"


def test_a_plain_file_reaches_the_detector_uncopied(folder):
    detector = MarkerDetector()
    [(frame, _)] = stream(detector, folder / "3.bin", all_round=False)
    assert detector.clouds[0] is frame.points
    assert frame.points.tobytes() == (folder / "3.bin").read_bytes()


def test_a_slice_and_a_single_frame_use_the_set_up_of_the_whole(tmp_path):
    for index in range(6):
        points = marked((10, 0, -1)) * [1, 1, 1, 4000 if index < 3 else 200]
        np.save(tmp_path / f"{index}.npy", points - [0, 0, 1 + index / 20, 0])
    spec = pickle.loads(pickle.dumps(RecordingSpec(all_round=False)))
    whole, part = MarkerDetector(), MarkerDetector()
    list(Feed(tmp_path, KITTI, spec).stream(whole))
    list(Feed(tmp_path, KITTI, spec).stream(part, start=3, stop=5))
    assert Feed(tmp_path, KITTI, spec).detect(part, -1)[0].id == "5"
    np.testing.assert_array_equal(part.clouds, whole.clouds[3:])


def test_stored_set_ups_are_plain_data_and_are_not_settled_again(tmp_path):
    points = marked((10, 0, -1))
    np.save(tmp_path / "0.npy", points * [1e3, 1e3, 1e3, 255] - [0, 0, 1e3, 0])
    first = Feed(tmp_path, KITTI, spec := RecordingSpec(sensor={"crop": {"max_range": 30}}))
    stored = json.loads(json.dumps(first.setups))
    for index in range(1, 5):
        np.save(tmp_path / f"{index}.npy", points * [1e3, 1e3, 1e3, 255])
    again = Feed(tmp_path, KITTI, spec, stored)
    assert again.setups == stored != Feed(tmp_path, KITTI, spec).setups
    np.testing.assert_array_equal(again.clouds(0)[1], first.clouds(0)[1])
    with pytest.raises(InputError, match="began with 2 recordings, and now has 1"):
        Feed(tmp_path, KITTI, spec, stored * 2)


def test_a_run_of_the_first_release_keeps_its_defaults(tmp_path):
    points = np.vstack([marked((10, 0, -1), (-10, 0, -1)), np.zeros((1, 4), np.float32)])
    (points * np.float32([1, 1, 1, 255])).tofile(tmp_path / "0.bin")
    identity = {"sensor": {"intensity": {"full_scale": 255.0}}, "all_round": False}
    identity |= {"sweeps": 1, "static": False, "rate": 10.0}
    setups, detector = setups_of_first_release(identity, KITTI, RecordingSpec()), MarkerDetector()
    [result] = Feed(tmp_path, KITTI, RecordingSpec(), setups).results(detector)
    np.testing.assert_allclose(detector.clouds, [points], rtol=1e-6)
    assert list(json.loads(encode_result(result))) == ["frame", "boxes"]
    for changed in {"all_round": True}, {"sensor": {"units": "mm"}}, {"frame": "map"}:
        with pytest.raises(ConfigError, match="began with other settings"):
            setups_of_first_release(identity, KITTI, RecordingSpec(**changed))


def test_sources_of_every_kind(folder):
    paths = [folder / "2.bin", folder / "1.bin"]
    arrays = [np.fromfile(path, np.float32).reshape(-1, 4) for path in paths]
    for source in (paths, iter(paths), arrays, iter(arrays), np.array(arrays)):
        assert found(stream(MarkerDetector(), source)) == [[12], [11]]
    assert found(stream(MarkerDetector(), arrays[0])) == [[12]]


def test_an_endless_driver_that_refills_one_buffer_and_starts_blank():
    def driver():
        yield from [np.zeros((0, 4))] * 30
        yield "nonsense"
        buffer = marked((0, 0, -1))
        for index in count(10):
            buffer[-1, 0] = index
            yield buffer

    results = list(islice(stream(MarkerDetector(), driver()), 51))
    assert found(results) == [[]] * 31 + [[x] for x in range(10, 30)]
    assert [frame.id for frame, _ in results if frame.error] == ["000030"]


@pytest.mark.parametrize("failing", [False, True])
def test_only_a_few_frames_are_alive_at_once(failing):
    alive = weakref.WeakSet()

    def read(index):
        time.sleep(0.001)
        error = "unreadable" if failing and index > 2 else None
        alive.add(frame := Frame(str(index), np.float32([[5, 0, 0, 1]]), XYZI, error=error))
        return frame

    recording = Inputs(list(map(str, range(100))), read)
    assert max(len(alive) for _ in stream(MarkerDetector(), recording)) <= THREADS + 14


def test_reading_runs_ahead_on_threads_in_order_and_ends_with_the_stream():
    begun = [threading.Event() for _ in range(700)]

    def load(index):
        begun[index].set()
        time.sleep(0.005 if index < 12 and index % 3 == 0 else 0)  # so some finish out of turn
        return index

    loaded = read_ahead(load, iter(range(700)))
    assert next(loaded) == 0
    assert begun[1].wait(30)  # while the consumer is busy with frame 0
    assert list(loaded) == list(range(1, 700))
    abandoned = read_ahead(load, iter(range(700)))
    next(abandoned)
    del abandoned
    gc.collect()
    assert not any(thread.name.startswith("pointdet-read") for thread in threading.enumerate())


def test_slow_formats_are_decoded_in_processes_that_end_with_the_stream(tmp_path, monkeypatch):
    for index in range(3):
        write_pcd(tmp_path / f"{index}.pcd", marked((10 + index, 0, -1)), "binary_compressed")
    (tmp_path / "1.pcd").write_bytes((tmp_path / "1.pcd").read_bytes()[:-9])
    write_capture(tmp_path / "turns.pcap", velodyne_packets(160, 10))
    paths, detector = sorted(tmp_path.iterdir()), MarkerDetector()
    expected = [frame for frame, _ in stream(detector, paths, auto_setup=False)]
    monkeypatch.setattr("pointdet.streaming.reading.THREADS", 3)
    monkeypatch.setattr("pointdet.streaming.reading.LONG", 1)
    detector.backend, before = "cuda", set(psutil.Process().children())
    results, repeated = stream(detector, paths, auto_setup=False), []
    monkeypatch.setattr(decoders, "read_here", lambda r: repeated.append(r) or read_here(r))
    for wanted in expected:
        frame, _ = next(results)
        assert (frame.error, frame.timestamp) == (wanted.error, wanted.timestamp)
        np.testing.assert_array_equal(frame.points, wanted.points)
    assert repeated == [(str(tmp_path / "1.pcd"), None)] and "truncated" in expected[1].error
    assert not list(results) and set(psutil.Process().children()) == before


def test_a_decoder_whose_answer_found_no_memory_still_gives_the_next(tmp_path):
    for index in range(2):
        write_pcd(tmp_path / f"{index}.pcd", marked((10 + index, 0, -1)), "binary_compressed")
    first, second = ((str(path), None) for path in sorted(tmp_path.iterdir()))
    decoder, short = decoders.Decoders(), copy_context()
    short.run(ALLOCATE.set, Mock(side_effect=[np.empty(16, np.uint8), MemoryError]))
    with pytest.raises(MemoryError):
        short.run(decoder.read, first)
    np.testing.assert_array_equal(decoder.read(second).records, read_here(second).records)


@pytest.mark.skipif(not prefetch.library(), reason="needs glibc")
def test_plain_frames_are_read_ahead_with_no_python_thread(tmp_path, monkeypatch):
    clouds = [as_records(marked((10 + index, 0, -1)), OUSTER) for index in range(9)]
    for index, records in enumerate(clouds):
        np.save(tmp_path / f"{index}.npy", records)
    write_mcap(tmp_path / "a.mcap", {"/points": clouds})
    write_ros1(tmp_path / "b.bag", {"/points": clouds})
    recording = open_recording(sorted(tmp_path.iterdir()))
    (tmp_path / "1.npy").unlink()
    (tmp_path / "2.npy").write_bytes(b"")
    monkeypatch.setattr("pointdet.streaming.reading.LONG", 1)
    large, files = [], psutil.Process().num_fds()

    def memory(size):
        large.extend([size] * (size > 1000))
        return np.empty(size, np.uint8)

    def load(index):
        assert threading.current_thread() is threading.main_thread()
        return recording[index]

    frames = read_frames(load, recording.indices(), recording, range(27), memory)
    for found, expected in zip(frames, recording, strict=True):
        assert found.error == expected.error
        np.testing.assert_array_equal(found.points, expected.points)
    assert len(large) == 25  # so none was read twice
    next(read_frames(load, recording.indices(), recording, range(27), memory))
    assert psutil.Process().num_fds() == files


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("stamps", "shown"),
    [([7, 7.05, 7.25, 900, 3], [0, 0.05, 0.25, 0.75, 1.25]), ([None] * 3, [0, 0.5, 1])],
)
def test_pacing_follows_the_timestamps_or_else_the_rate(stamps, shown, monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    frames = [Frame(str(t), np.float32([[5, 0, 0, 1]]), XYZI, t) for t in stamps]
    times = []
    for _, boxes in stream(MarkerDetector(), frames, pace=True, rate=2):
        assert isinstance(boxes, Boxes)
        times.append(clock.now)
        clock.sleep(0.02)  # the consumer's own work must not add up
    assert times == pytest.approx(shown)


def test_a_sensor_files_topic_does_not_stand_in_the_way_of_plain_frames(folder):
    assert found(stream(MarkerDetector(), folder, sensor={"topic": "/points"}, stop=1)) == [[10]]
    with pytest.raises(ConfigError, match="--topic picks"):
        list(stream(MarkerDetector(), folder, topic="/points"))
