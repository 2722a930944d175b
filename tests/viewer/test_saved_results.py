"""Saved boxes are drawn only on the points that they were found in."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from pointdet.errors import InputError
from pointdet.evaluation import labels
from pointdet.host.record import record_path
from pointdet.recordings import open_recording
from pointdet.recordings.provenance import format_1_digest
from pointdet.results import read_results
from pointdet.specs import RecordingSpec
from pointdet.viewer import open_scenes
from tests.recordings.samples import street
from tests.runs.fakes import detect, fake_job, write_frames
from tools.point_writers import as_records, write_mcap


def ahead():
    points = street()
    return points[points[:, 0] > 0]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "r.jsonl"


@pytest.fixture(params=[1, 2], ids="record format {}".format)
def record(request, out):
    """Detects in `path`, and leaves the run's record in each format."""

    def make(path, **options):
        detect(replace(fake_job(path), recording=RecordingSpec(**options)), out)
        if request.param == 1:
            recording = open_recording(path, **options)
            identity = {"inputs": format_1_digest(recording.files, recording.ids)}
            old = {"format": 1, "identity": identity | {"sensor": options}}
            record_path(out).write_text(json.dumps(old))

    return make


def test_another_drive_is_refused_and_a_moved_one_or_a_part_is_not(tmp_path, out, record):
    record(drive := write_frames(tmp_path / "a", 4))
    other = write_frames(tmp_path / "b", 3, seed=1)  # with the same names and sizes
    for path in (other, other / "000002.bin"):
        with pytest.raises(InputError, match="made from other data"):
            open_scenes(path, results=out)
    moved = shutil.copytree(drive, tmp_path / "moved")
    for path in (moved, moved / "000002.bin"):
        assert len(open_scenes(path, results=out)[0].boxes) == 1


def test_another_topic_is_refused(tmp_path, out, record):
    clouds = [as_records(ahead())]
    write_mcap(bag := tmp_path / "drive.mcap", {"/front": clouds, "/rear": clouds})
    record(bag, topic="/front")
    assert open_scenes(bag, results=out, recording=RecordingSpec(topic="/front"))[0].boxes
    with pytest.raises(InputError, match="topic /front, not /rear"):
        open_scenes(bag, results=out, recording=RecordingSpec(topic="/rear"))


def test_with_no_record_a_line_of_another_time_is_not_drawn(tmp_path, out):
    write_mcap(bag := tmp_path / "drive.mcap", {"/front": [as_records(ahead())]})
    detect(fake_job(bag), out)
    record_path(out).unlink()
    line = json.loads(out.read_text())
    assert open_scenes(bag, results=out)[0].boxes
    out.write_text(json.dumps(line | {"timestamp": line["timestamp"] + 0.05}))
    scene = open_scenes(bag, results=out)[0]
    assert not scene.boxes and "another time" in scene.problem


def test_boxes_in_another_frame_are_drawn_on_their_points(tmp_path, out):
    job = fake_job(drive := write_frames(tmp_path / "a", 2))
    np.savetxt(poses := tmp_path / "poses.txt", [[0, -1, 0, 5e5, 1, 0, 0, 4e6, 0, 0, 1, 9]] * 2)
    detect(job, own := tmp_path / "own.jsonl")
    detect(replace(job, recording=RecordingSpec(poses=poses, frame="map")), out)
    assert read_results(out)[0].boxes.centers[:, 0].min() > 4e5
    found, expected = (open_scenes(drive, results=path)[0].boxes for path in (out, own))
    np.testing.assert_allclose(found.array, expected.array, atol=1e-4)


def test_only_the_lines_shown_are_decoded(tmp_path, out, monkeypatch):
    detect(fake_job(drive := write_frames(tmp_path / "a", 20)), out)
    decoded, decode = [], labels.decode_result
    monkeypatch.setattr(labels, "decode_result", lambda *a: decoded.append(a) or decode(*a))
    scenes = open_scenes(drive, results=out, start=7)
    assert (scenes.classes, len(scenes[0].boxes)) == (("Car",), 1)
    assert [where for _, where, _ in decoded] == [f"{out}, line 8"]
