"""Whatever `convert` writes is read back, and corrected labels become a data set to train on."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from pointdet import viewer
from pointdet.boxes import Boxes
from pointdet.conversion import FORMATS, export_results
from pointdet.errors import ConfigError, InputError, PointdetError
from pointdet.evaluation import evaluate, open_labels
from pointdet.evaluation.exports import FLAGS
from pointdet.results import FrameResult, encode_result
from tests.evaluation.samples import box, run, write_lines
from tests.results.samples import CALIBRATION
from tests.results.test_fuzz import mutated

OUTPUTS = [(to, f"out{format.suffix}") for to, format in FORMATS.items() if format.suffix]
OUTPUTS += [(to, out) for to in FORMATS if FORMATS[to].as_folder for out in ("out", "out.zip")]
WITHOUT_TRACKS = ("labelcloud", "openpcdet")


@pytest.mark.parametrize(("to", "name"), OUTPUTS)
def test_eval_and_view_read_back_every_format(tracked, tmp_path, to, name):
    out, calib = tmp_path / name, None
    if to == "kitti_tracking":
        (calib := tmp_path / "camera.txt").write_text(CALIBRATION)
        tracked.lines[0]["boxes"] = tracked.lines[0]["boxes"][:1]  # the other is behind the camera
        tracked.save(tracked.lines)
    export_results(tracked.results, out, to, calib=calib)
    figures = evaluate(tracked.results, out, calib).as_dict()
    assert (figures["mean"]["3d"], figures["frames"]["scored"]) == (100, 3)
    assert evaluate(out, out, calib).as_dict()["mean"]["3d"] == 100
    as_labels = viewer.open_scenes(tracked.bag, results=tracked.results, labels=out, calib=calib)
    as_results = viewer.open_scenes(tracked.bag, results=out, calib=calib)
    for first, second, expected in zip(as_labels, as_results, tracked.arrays(), strict=True):
        assert not first.problem and not second.problem
        for boxes in first.overlay, second.boxes:
            np.testing.assert_allclose(boxes.array, np.reshape(expected, (-1, 7)), atol=2e-4)
    if to not in WITHOUT_TRACKS:
        assert as_labels[0].overlay.track_ids.tolist() == as_labels[0].boxes.track_ids.tolist()


@pytest.mark.parametrize("to", ["csv", "spreadsheet", "parquet"])
def test_a_table_keeps_every_column_and_any_text(tmp_path, to):
    boxes = Boxes.from_array([(1, 2, 3, 4, 2, 1, 0.5)] * 2, ['=Piéton, "tall"', "-"], [0.5, 0.25])
    flags = {name: np.array([True, False]) for name in FLAGS}
    boxes = replace(
        boxes, velocities=np.float32([[1, 2], [3, 4]]), track_ids=np.array([7, 8]), **flags
    )
    (tmp_path / "r.jsonl").write_bytes(encode_result(FrameResult("+007", boxes)))
    out = tmp_path / f"out{FORMATS[to].suffix}"
    export_results(tmp_path / "r.jsonl", out, to)
    assert "filled" in FLAGS and open_labels(out)["+007"].rows() == boxes.rows()


def test_corrected_labels_become_a_data_set_with_their_own_clouds(tracked, tmp_path):
    export_results(
        tracked.results, scene := tmp_path / "scene", "sustechpoints", clouds=tracked.bag
    )
    [car, _] = json.loads((scene / "label/drive_000000.json").read_text())
    (scene / "label/drive_000001.json").write_text(json.dumps([car | {"obj_type": "Van"}]))
    options = ["--map", "Van=Car", "--map", "traffic_cone=", "--map", "Tram=Truck"]
    said = run("convert", scene, "--to", "openpcdet", "--out", out := tmp_path / "custom", *options)
    assert "3 boxes in 3 frames; its CLASS_NAMES are ['Car']" in said.stdout
    names = (out / "ImageSets/train.txt").read_text().split()
    assert (
        out / "labels/drive_000001.txt"
    ).read_text() == "12.34567 -2.5 -0.8 4.2 1.8 1.5 0.31 Car\n"
    points = [np.load(out / f"points/{name}.npy") for name in names]
    np.testing.assert_allclose(points, tracked.clouds, rtol=1e-6)


def test_labels_find_their_clouds_in_several_drives(tmp_path):
    for index, drive in enumerate("ab", 1):
        (tmp_path / drive).mkdir()
        np.full((9, 4), index / 4, "f4").tofile(tmp_path / drive / "0.bin")
    results = write_lines(tmp_path / "r.jsonl", {"a/0": [box("Car", 1)], "b/0": [box("Car", 2)]})
    export_results(results, tmp_path / "labels.zip", "cvat")
    clouds = [tmp_path / "a", tmp_path / "b"]
    export_results(tmp_path / "labels.zip", tmp_path / "out", "openpcdet", clouds=clouds)
    assert np.load(tmp_path / "out/points/b_0.npy")[0, 0] == 0.5


def test_a_threshold_keeps_or_drops_each_track_whole(tmp_path):
    def line(recording, index, scores):
        boxes = [box("Car", 9 * id, score=s, track_id=id) for id, s in enumerate(scores)]
        boxes.append(box("Car", 50, score=0.4))
        return {"frame": f"{recording}{index}", "boxes": boxes, "recording": recording}

    scores = {"a": [(0.2, 0.4), (0.9, 0.4), (0.3, 0.4)], "b": [(0.4, 0.1), (0.4, 0.5)]}
    lines = [line(name, *frame) for name in scores for frame in enumerate(scores[name])]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, lines)))
    summary = export_results(tmp_path / "t.jsonl", tmp_path / "t.csv", score_threshold=0.5)
    kept = {id: boxes.track_ids.tolist() for id, boxes in open_labels(tmp_path / "t.csv").items()}
    assert kept == {"a0": [0], "a1": [0], "a2": [0], "b0": [1], "b1": [1]}
    assert (summary.boxes, summary.below_threshold) == (5, 10)


def test_kittis_tracking_labels_have_its_columns(tmp_path):
    (tmp_path / "calib").mkdir()
    (tmp_path / "calib/0003.txt").write_text(CALIBRATION)
    boxes = [box("Car", 11.5, -2, 0.75, z=-0.75, track_id=8), box("Car", -9, score=0.5, track_id=9)]
    results = write_lines(tmp_path / "t.jsonl", {"0003/000012": boxes})
    with pytest.raises(ConfigError, match="--calib"):
        export_results(results, tmp_path / "out", "kitti_tracking")
    summary = export_results(results, tmp_path / "out", "kitti_tracking", calib=tmp_path / "calib")
    assert str(summary) == "1 box in 1 frame; left out 1 outside the camera's image"
    fields = (tmp_path / "out/0003.txt").read_text().split()
    assert fields[:3] == ["12", "8", "Car"]
    assert list(map(float, fields[10:])) == [1.5, 2, 4, 2, 1.5, 12, -1.5708, 0.75]


def test_labelcloud_gets_degrees_and_the_file_that_says_so(tracked, tmp_path):
    export_results(tracked.results, tmp_path / "out", "labelcloud", clouds=tracked.bag)
    setup = json.loads((tmp_path / "out/labels/_classes.json").read_text())
    assert setup["format"] == "centroid_abs"
    assert [entry["name"] for entry in setup["classes"]] == ["Car", "traffic cone"]
    page = json.loads((tmp_path / "out/labels/drive_000000.json").read_text())
    assert [round(item["rotations"]["z"], 2) for item in page["objects"]] == [17.76, 180]
    assert (tmp_path / "out" / page["path"]).exists()


def test_openlabel_has_an_object_for_each_track_with_its_intervals(tracked, tmp_path):
    export_results(tracked.results, tmp_path / "a.json", "openlabel")
    document = json.loads((tmp_path / "a.json").read_text())["openlabel"]
    spans = {
        item["type"]: [tuple(span.values()) for span in item["frame_intervals"]]
        for item in document["objects"].values()
    }
    assert spans == {"Car": [(0, 0), (2, 2)], "traffic cone": [(0, 0)]}
    assert document["frame_intervals"] == [{"frame_start": 0, "frame_end": 2}]


@pytest.mark.parametrize(("to", "name"), [(to, name) for to, name in OUTPUTS if "." in name])
def test_a_file_that_is_cut_short_is_refused(tracked, tmp_path, to, name):
    (calib := tmp_path / "camera.txt").write_text(CALIBRATION)
    export_results(tracked.results, out := tmp_path / name, to, calib=calib)
    out.write_bytes(out.read_bytes()[:-65])
    with pytest.raises(InputError, match=name):
        open_labels(out, calib)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("to", "name"), [(to, name) for to, name in OUTPUTS if name != "out.zip"])
def test_a_mutated_export_is_scored_or_refused(tracked, tmp_path, to, name):
    calib = tmp_path / "camera.txt" if to == "kitti_tracking" else None
    (tmp_path / "camera.txt").write_text(CALIBRATION)
    export_results(tracked.results, out := tmp_path / name, to, calib=calib)
    file = out if out.is_file() else min(out.rglob("drive*.*"))
    content, chance, refused = file.read_bytes(), random.Random(to), 0
    for _ in range(60):
        file.write_bytes(mutated(content, chance))
        try:
            assert 0 <= evaluate(tracked.results, out, calib).mean("3d") <= 100
        except PointdetError:
            refused += 1
    assert refused
