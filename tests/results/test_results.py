import json
import math
from dataclasses import replace

import numpy as np
import pytest

from pointdet import results
from pointdet.boxes import Boxes, wrap_yaw
from pointdet.errors import InputError, LimitError
from pointdet.results import FrameResult, decode_result, encode_result, read_results
from tests.results.samples import make_boxes

# As release 0.1 wrote it. Later releases must still read this text.
FIRST_FORMAT = (
    b'{"frame":"000001","boxes":[{"label":"Pedestrian","score":0.91,"center":[10.5,-2.0,-0.8],'
    b'"size":[0.8,0.6,1.7],"yaw":0.31,"velocity":[1.0,-0.5]}],"timestamp":1700000000.123456,'
    b'"dropped_points":3}\n'
    b'{"frame":"000002","boxes":[],"error":"cut short"}\n'
    b'{"frame":"000003","boxes":[{"label":"Car","score":0.5,"center":[1.0,2.0,3.0],'
    b'"size":[4.0,2.0,1.5],"yaw":-3.14159}]}\n'
)


def read(tmp_path, content):
    (tmp_path / "r.jsonl").write_bytes(content)
    return read_results(tmp_path / "r.jsonl")


def test_first_format_is_read(tmp_path):
    first, failed, last = read(tmp_path, FIRST_FORMAT)
    assert (first.frame, first.timestamp, first.error) == ("000001", 1700000000.123456, None)
    assert first.boxes.dropped_points == 3
    np.testing.assert_allclose(first.boxes.centers, [[10.5, -2, -0.8]])
    np.testing.assert_allclose(first.boxes.sizes, [[0.8, 0.6, 1.7]])
    np.testing.assert_allclose(first.boxes.velocities, [[1, -0.5]])
    assert (failed.error, len(failed.boxes)) == ("cut short", 0)
    assert [*first.boxes.labels, *last.boxes.labels] == ["Pedestrian", "Car"]
    assert first.boxes.track_ids is first.boxes.filled is first.pose is first.recording is None
    assert first.boxes.classes == last.boxes.classes == ("Car", "Pedestrian")


@pytest.mark.parametrize(
    "content",
    [
        FIRST_FORMAT,
        b"\xef\xbb\xbf" + FIRST_FORMAT.replace(b"\n", b"\r\n\r\n"),
        FIRST_FORMAT.rstrip(),
        FIRST_FORMAT.replace(b'"Car"', b'" Car "'),
        FIRST_FORMAT.replace(b'"boxes"', b'"later_key": [1], "boxes"'),
    ],
)
def test_saved_variants_are_written_back_as_the_original(tmp_path, content):
    assert b"".join(map(encode_result, read(tmp_path, content))) == FIRST_FORMAT


def test_tracks_and_the_sensors_place_are_written_and_read_back():
    boxes = make_boxes(*[("Car", score, 0, 0, 0, 1, 1, 1, 0) for score in (0.9, 0.8, 0.7)])
    boxes = replace(boxes, track_ids=np.array([0, -1, 7]), filled=np.array([False, False, True]))
    boxes = replace(boxes, unconfirmed=np.array([True, False, False]))
    pose = np.eye(4)
    pose[:3, 3] = 456_789.123456, 5_432_109.876543, 112.5
    line = encode_result(FrameResult("a", boxes, None, None, "os_sensor", "drive.mcap", pose, True))
    written = [
        (box["track_id"], box.get("filled"), box.get("unconfirmed"))
        for box in json.loads(line)["boxes"]
    ]
    assert written == [(0, None, True), (None, None, None), (7, True, None)]
    back = decode_result(line)
    assert back.boxes.rows() == boxes.rows()
    assert (back.coordinate_frame, back.recording, back.empty) == ("os_sensor", "drive.mcap", True)
    np.testing.assert_array_equal(back.pose, pose)


def test_a_smooth_pose_is_read_back_and_follows_the_boxes_to_their_points():
    mount, smooth = np.eye(4), np.eye(4)
    mount[2, 3], smooth[0, 3] = 2, 30
    result = FrameResult("a", Boxes.empty(), pose=np.eye(4), sensor_pose=mount, smooth_pose=smooth)
    back = decode_result(encode_result(result))
    np.testing.assert_array_equal(back.smooth_pose, smooth)
    np.testing.assert_array_equal(back.on_its_points().smooth_pose[:3, 3], [30, 0, 2])


def test_only_labels_may_lack_a_score():
    line = b'{"frame":"a","boxes":[{"label":"Car","center":[1,2,3],"size":[4,2,1],"yaw":0}]}'
    assert decode_result(line, need_scores=False).boxes.scores.tolist() == [1]
    with pytest.raises(InputError, match="score"):
        decode_result(line)


def test_written_yaw_stays_in_the_half_open_range():
    for yaw in wrap_yaw(np.array([math.pi, -math.pi, math.pi - 1e-9, 3.14158, -3.141592])):
        boxes = make_boxes(("Car", 0.5, 0, 0, 0, 1, 1, 1, yaw))
        written = json.loads(encode_result(FrameResult("a", boxes)))["boxes"][0]["yaw"]
        assert -math.pi <= written < math.pi
        assert written == pytest.approx(yaw, abs=1e-5)


def test_any_file_name_stays_one_line_of_json():
    line = encode_result(FrameResult('a"\n\udcff', Boxes.empty(), error="bad \udcff"))
    assert line.count(b"\n") == 1
    assert json.loads(line) == {"frame": 'a"\n\\udcff', "boxes": [], "error": "bad \\udcff"}


def test_a_centre_on_a_map_is_read_to_the_millimetre():
    boxes = Boxes.from_array([[12.5, -5_432_109.876, 3, 4, 2, 1.5, 0]], ["Car"])
    decoded = decode_result(encode_result(FrameResult("a", boxes))).boxes
    np.testing.assert_allclose(decoded.centers, [[12.5, -5_432_109.876, 3]], rtol=0, atol=1e-4)


def test_boxes_from_elsewhere_are_sorted_and_wrapped():
    boxes = make_boxes(("Car", 0.2, 0, 0, 0, 1, 1, 1, 0), ("Cyclist", 0.7, 5, 0, 0, 1, 1, 1, 0))
    boxes = replace(boxes, yaws=np.float32([0, 4]))
    decoded = decode_result(encode_result(FrameResult("a", boxes))).boxes
    assert decoded.labels.tolist() == ["Cyclist", "Car"]
    np.testing.assert_allclose(decoded.yaws, [4 - 2 * math.pi, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FIRST_FORMAT[:-20], "line 3 .*--resume"),
        (FIRST_FORMAT.replace(b"[1.0,2.0,3.0]", b"[1.0,2.0]"), "line 3 .*boxes.0.center"),
        (FIRST_FORMAT.replace(b"0.91", b"NaN"), "line 1 .*score"),
        (FIRST_FORMAT.replace(b"0.91", b'"0.91"'), "line 1 .*score"),
        (FIRST_FORMAT.replace(b"[4.0", b"[-4.0"), "size"),
        (FIRST_FORMAT.replace(b'"000002"', b"2"), "line 2 .*frame"),
        (FIRST_FORMAT.decode().encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000 + b"\n", "line 1"),
    ],
    ids=["cut", "center", "nan", "text", "size", "frame", "utf-16", "nested"],
)
def test_errors_name_the_line_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_line_limit(tmp_path, monkeypatch):
    longest = max(map(len, FIRST_FORMAT.splitlines(keepends=True)))
    monkeypatch.setattr(results, "MAX_LINE_LENGTH", longest)
    assert len(read(tmp_path, FIRST_FORMAT)) == 3
    with pytest.raises(LimitError, match="line 1"):
        read(tmp_path, b" " + FIRST_FORMAT)


def test_labels_may_hold_any_characters():
    labels = ["100%b", 'a",\\', "é\n"]
    line = json.loads(encode_result(FrameResult("a", Boxes.from_array(np.ones((3, 7)), labels))))
    assert [box["label"] for box in line["boxes"]] == labels
