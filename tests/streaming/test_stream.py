import json
import pickle
import weakref
from itertools import count, islice

import numpy as np
import pytest

from pointdet import streaming
from pointdet.boxes import Boxes
from pointdet.errors import ConfigError, InputError
from pointdet.frames import Setup
from pointdet.recordings import Frame, Inputs
from pointdet.recordings.read_ahead import THREADS
from pointdet.results import encode_result
from pointdet.runs.first_release import setup_of_first_release
from pointdet.specs import RecordingSpec
from pointdet.streaming import Playback
from tests.recordings.samples import KITTI, XYZI, MarkerDetector, marked, playback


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
    results = list(MarkerDetector(most_points=25_000).stream(folder, all_round=all_round))
    assert [frame.id for frame, _ in results] == list("012345678")
    assert found(results) == [[], [11], [12], [13], [], [15], [], [17], [18]]
    errors = {frame.id: frame.error for frame, _ in results if frame.error}
    assert errors.keys() == {"0", "4"}
    assert "0.bin: it is truncated" in errors["0"]
    assert errors["4"] == "too many points"


def test_a_plain_file_reaches_the_detector_uncopied(folder):
    detector = MarkerDetector()
    [(frame, _)] = detector.stream(folder / "3.bin", all_round=False)
    assert detector.clouds[0] is frame.points
    assert frame.points.tobytes() == (folder / "3.bin").read_bytes()


def test_a_slice_and_a_single_frame_use_the_set_up_of_the_whole(tmp_path):
    for index in range(6):
        points = marked((10, 0, -1)) * [1, 1, 1, 4000 if index < 3 else 200]
        np.save(tmp_path / f"{index}.npy", points - [0, 0, 1 + index / 20, 0])
    spec = pickle.loads(pickle.dumps(RecordingSpec(all_round=False)))
    whole, part = MarkerDetector(), MarkerDetector()
    list(Playback(whole.engine, tmp_path, spec).results())
    list(Playback(part.engine, tmp_path, spec).results(3, 5))
    assert Playback(part.engine, tmp_path, spec).detect(5)[1].frame == "5"
    np.testing.assert_array_equal(part.clouds, whole.clouds[3:])


def test_stored_set_ups_are_plain_data_and_are_not_settled_again(tmp_path):
    points = marked((10, 0, -1))
    np.save(tmp_path / "0.npy", points * [1e3, 1e3, 1e3, 255] - [0, 0, 1e3, 0])
    sensor = {"crop": {"max_range": 30}}
    first = playback(tmp_path, sensor=sensor)
    stored = json.loads(json.dumps(first.setups[0].as_dict()))
    for index in range(1, 5):
        np.save(tmp_path / f"{index}.npy", points * [1e3, 1e3, 1e3, 255] - [0, 0, 500, 0])
    kept = [Setup.from_dict(stored | {"own_quarters": False})]  # a key of run record 2
    again, anew = playback(tmp_path, KITTI, kept, sensor=sensor), playback(tmp_path, sensor=sensor)
    assert again.setups[0].as_dict() == stored != anew.setups[0].as_dict()
    np.testing.assert_array_equal(again.clouds(0), first.clouds(0))
    with pytest.raises(InputError, match="began with 2 recordings, and now has 1"):
        playback(tmp_path, KITTI, kept * 2)
    with pytest.raises(ConfigError, match=r"run's set-up: to_model"):
        Setup.from_dict(stored | {"to_model": [1, 2]})


def test_a_run_of_the_first_release_keeps_its_defaults(tmp_path):
    points = np.vstack([marked((10, 0, -1), (-10, 0, -1)), np.zeros((1, 4), np.float32)])
    (points * np.float32([1, 1, 1, 255])).tofile(tmp_path / "0.bin")
    identity = {"sensor": {"intensity": {"full_scale": 255.0}}, "all_round": False}
    identity |= {"sweeps": 1, "static": False, "rate": 10.0}
    setup, detector = setup_of_first_release(identity, KITTI, RecordingSpec()), MarkerDetector()
    [(_, result)] = Playback(detector.engine, tmp_path, RecordingSpec(), [setup]).results()
    np.testing.assert_allclose(detector.clouds, [points], rtol=1e-6)
    assert list(json.loads(encode_result(result))) == ["frame", "boxes"]
    for changed in {"all_round": True}, {"sensor": {"units": "mm"}}, {"frame": "map"}:
        with pytest.raises(ConfigError, match="began with other settings"):
            setup_of_first_release(identity, KITTI, RecordingSpec(**changed))


def test_sources_of_every_kind(folder):
    paths = [folder / "2.bin", folder / "1.bin"]
    arrays = [np.fromfile(path, np.float32).reshape(-1, 4) for path in paths]
    for source in (paths, iter(paths), arrays, iter(arrays), np.array(arrays)):
        assert found(MarkerDetector().stream(source)) == [[12], [11]]
    assert found(MarkerDetector().stream(arrays[0])) == [[12]]


def test_an_endless_driver_that_refills_one_buffer_and_starts_blank():
    def driver():
        yield from [np.zeros((0, 4))] * 30
        yield "nonsense"
        buffer = marked((0, 0, -1))
        for index in count(10):
            buffer[-1, 0] = index
            yield buffer

    results = list(islice(MarkerDetector().stream(driver()), 51))
    assert found(results) == [[]] * 31 + [[x] for x in range(10, 30)]
    assert [frame.id for frame, _ in results if frame.error] == ["000030"]


@pytest.mark.parametrize("failing", [False, True])
def test_only_a_few_frames_are_alive_at_once(failing, tmp_path, monkeypatch):
    for index in range(100):
        data = np.float32([5, 0, 0, 1]).tobytes()
        (tmp_path / f"{index}.bin").write_bytes(data[:-1] if failing and index > 2 else data)
    alive = weakref.WeakSet()

    def watched(self, index, data=None, read=Inputs.read):
        alive.add(frame := read(self, index, data))
        return frame

    monkeypatch.setattr(Inputs, "read", watched)
    counts = [len(alive) for _ in MarkerDetector().stream(tmp_path)]
    assert len(counts) == 100 and 1 < max(counts) <= THREADS + 8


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
    monkeypatch.setattr(streaming, "time", clock := Clock())
    frames = [Frame(str(t), np.float32([[5, 0, 0, 1]]), XYZI, t) for t in stamps]
    times = []
    for _, boxes in MarkerDetector().stream(frames, pace=True, rate=2):
        assert isinstance(boxes, Boxes)
        times.append(clock.now)
        clock.sleep(0.02)  # the consumer's own work must not add up
    assert times == pytest.approx(shown)


def test_a_sensor_files_topic_does_not_stand_in_the_way_of_plain_frames(folder):
    assert found(MarkerDetector().stream(folder, sensor={"topic": "/points"}, stop=1)) == [[10]]
    with pytest.raises(ConfigError, match="--topic picks"):
        list(MarkerDetector().stream(folder, topic="/points"))
