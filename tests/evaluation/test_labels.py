import json
from math import cos, degrees, sin
from zipfile import ZipFile

import numpy as np
import pytest

from pointdet.errors import ConfigError, InputError
from pointdet.evaluation import evaluate, open_labels
from tests.evaluation.samples import box, write_lines
from tests.results.samples import CALIBRATION

CAR = box("Car", 11.5, -2, z=-0.75, yaw=0.5)
TEXT = "11.5 -2 -0.75 4 2 1.5 0.5 Car\n"
KITTI = "Car 0 0 -1.7 535 200 650 275 1.5 2 4 2 1.5 12 -2.070796\n"
PLACEMENT = {"position": (11.5, -2, -0.75), "scale": (4, 2, 1.5), "rotation": (0.01, 0, 0.5)}
PSR = {key: dict(zip("xyz", values, strict=True)) for key, values in PLACEMENT.items()}
SUSTECH = json.dumps([{"psr": PSR, "obj_type": "Car", "obj_id": "8"}])
UNSCORED = json.dumps({"frame": "7", "boxes": [{k: v for k, v in CAR.items() if k != "score"}]})

LIDAR_KITTI = "Car 0 0 0 0 0 0 0 1.5 2 4 11.5 -2 -0.75 0.5\n"
CAMERA_ZEROS = "Car 0 0 0 0 0 0 0 1.5 2 4 2 1.5 12 -2.070796\n"
QUATERNION = [11.5, -2, -0.75, 0, 0, sin(0.25), cos(0.25), 4, 2, 1.5]
# From a camera with x right, y down and z ahead, as CALIBRATION has it.
TO_LIDAR = [0, 0, 1, -0.5, -1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 0, 1]


def labelcloud(angle, **more):
    item = {"name": "Car", "centroid": PSR["position"], "rotations": {"x": 0, "y": 0, "z": angle}}
    item["dimensions"] = {"length": 4, "width": 2, "height": 1.5}
    return json.dumps({"filename": "7.pcd", "objects": [item | more]})


def vertices():
    signs = [(x, y, z) for z in (-1, 1) for x, y in [(-1, -1), (-1, 1), (1, 1), (1, -1)]]
    turn = np.array([[cos(0.5), sin(0.5), 0], [-sin(0.5), cos(0.5), 0], [0, 0, 1]])
    return (np.multiply(signs, (2, 1, 0.75)) @ turn + (11.5, -2, -0.75)).tolist()


def openlabel(values, system=None, properties=None, **root):
    """One car in frame 7, as the standard has it, after a frame with nothing."""
    cuboid = {"name": "box", "val": values, "coordinate_system": system}
    frame = {"objects": {"8": {"object_data": {"cuboid": [cuboid]}}}}
    frames = {"6": {}, "7": frame | {"frame_properties": properties or {}}}
    objects = {"8": {"name": "a", "type": "Car"}}
    return json.dumps({"openlabel": {"objects": objects, "frames": frames, **root}})


TUMTRAF_CAR = {"object_data": {"type": "Car", "cuboid": {"name": "shape3D", "val": QUATERNION}}}
TUMTRAF = json.dumps({"openlabel": {"frames": {"0": {"objects": {"a-b": TUMTRAF_CAR}}}}})
IN_CAMERA = {
    "streams": {"top": {"type": "lidar"}},
    "coordinate_systems": {"cam": {"parent": "top", "pose_wrt_parent": {"matrix4x4": TO_LIDAR}}},
}
MOVED = {"src": "top", "dst": "odom"}
MOVED["transform_src_to_dst"] = {"quaternion": [0, 0, 0, 1], "translation": [100, 0, 0]}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


@pytest.mark.parametrize(
    ("files", "opened"),
    [
        ({"labels/7.txt": TEXT, "labels/6.txt": "", "labels/._7.txt": "\0"}, "labels"),
        ({"labels/7.txt": TEXT, "ImageSets/val.txt": "7"}, "."),
        ({"a/7.TXT": "\ufeff# x y z\r\n\r\n" + TEXT.replace(" ", " \t") + "\r\n"}, "a"),
        ({"label/7.json": SUSTECH, "desc.json": "{}"}, "."),
        ({"a/7.json": SUSTECH.replace('"8"', "8").replace("11.5", '"11.5"')}, "a"),
        ({"a/7.json": f'{{"frame": "7", "objs": {SUSTECH}}}'}, "a"),
        ({"labels.jsonl": UNSCORED}, "labels.jsonl"),
        ({"label_2/7.txt": KITTI, "calib/7.txt": CALIBRATION}, "label_2"),
        ({"a/7.txt": CAMERA_ZEROS, "calib/7.txt": CALIBRATION}, "a"),
        ({"a/7.txt": LIDAR_KITTI, "calib/7.txt": CALIBRATION}, "a"),
        ({"label_02/0003.txt": f"7 8 {KITTI}", "calib/0003.txt": CALIBRATION}, "."),
        ({"a/0003.txt": f"7 8 {KITTI}", "calib/0003.txt": CALIBRATION}, "a/0003.txt"),
        ({"a/7.json": labelcloud(degrees(0.5))}, "a"),
        ({"a/7.json": labelcloud(0.5), "a/8x.json": labelcloud(-1)}, "a"),
        ({"a/7.json": labelcloud(0.5), "a/_classes.json": '{"format": "centroid_rel"}'}, "a"),
        ({"a/7.json": labelcloud(0, vertices=vertices())}, "a"),
        ({"a/7.json": TUMTRAF}, "a"),
        ({"7.json": TUMTRAF}, "7.json"),
        ({"a.json": openlabel(QUATERNION)}, "a.json"),
        ({"a.json": openlabel([11.5, -2, -0.75, 0, 0, 0.5, 4, 2, 1.5])}, "a.json"),
        (
            {"a.json": openlabel([2, 0.75, 12, 0, -2.070796, 0, 4, 1.5, 2], "cam", **IN_CAMERA)},
            "a.json",
        ),
        (
            {
                "a.json": openlabel(
                    [111.5, *QUATERNION[1:]], "odom", {"transforms": {"t": MOVED}}, **IN_CAMERA
                )
            },
            "a.json",
        ),
    ],
)
def test_every_format_gives_the_same_box(tmp_path, files, opened):
    write(tmp_path, files)
    labels = open_labels(tmp_path / opened)
    np.testing.assert_allclose(labels["7"].array, [(11.5, -2, -0.75, 4, 2, 1.5, 0.5)], atol=1e-6)
    assert labels["7"].labels.tolist() == ["Car"] and labels.get("other") is None
    assert labels.format != "sustechpoints" or labels["7"].track_ids.tolist() == [8]
    results = write_lines(tmp_path / "r.jsonl", {"7": [CAR]})
    rules = "general" if labels.format == "kitti" else None
    figures = evaluate(results, tmp_path / opened, rules=rules).as_dict()
    assert (figures["Car_3d"], figures["objects"]) == (100, {"Car": 1})


def test_a_zipped_folder_is_read_as_the_folder_is(tmp_path):
    with ZipFile(tmp_path / "scene.zip", "w") as archive:
        archive.writestr("scene/label/7.json", SUSTECH)
        archive.writestr("__MACOSX/scene/label/._7.json", "\0")
    assert open_labels(tmp_path / "scene.zip")["7"].track_ids.tolist() == [8]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tracklets.xml", b"<tracklets/>"),
        ("infos.pkl", b"\x80\x04\xff\xfe"),
        ("coco.json", b'{"images": [], "annotations": []}'),
        ("nuscenes/sample_annotation.json", b'[{"token": "a", "translation": [1, 2, 3]}]'),
        ("yolo/7.txt", b"0 0.5 0.5 0.1 0.1"),
        ("empty.zip", b"PK\x05\x06" + bytes(18)),
    ],
)
def test_another_format_is_refused_as_a_format(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=r"no label format that pointdet reads.*OpenLABEL"):
        open_labels(tmp_path / name.split("/")[0])


def test_tracking_labels_serve_one_sequence_or_several_and_judge_only_what_they_see(tmp_path):
    region = "1 -1 DontCare -1 -1 -10 0 0 300 375 -1000 -1000 -1000 -10 -1 -1 -1\n"
    write(tmp_path, {"label_02/0001.txt": f"0 8 {KITTI}{region}", "calib/0001.txt": CALIBRATION})
    write(tmp_path, {"label_02/0002.txt": f"5 8 {KITTI}", "calib/0002.txt": CALIBRATION})
    behind, in_region, in_view = box("Car", -20), box("Car", 30, 21, z=-1), box("Car", 30, z=-1)
    frames = {"0001/000000": [CAR | {"score": 0.5}, behind], "0001/000001": [in_region]}
    results = write_lines(tmp_path / "r.jsonl", frames | {"0009/000000": [in_view]})
    figures = evaluate(results, tmp_path / "label_02").as_dict()
    assert (figures["Car_3d"], figures["mistakes"]["false"]) == (100, 0)
    assert figures["frames"]["without_labels"] == ["0009/000000"]
    lines = [{"frame": f"00000{n}", "boxes": [CAR], "recording": "0002"} for n in (4, 5)]
    results.write_text("\n".join(map(json.dumps, lines)))
    by_frame = evaluate(results, tmp_path / "label_02").mistakes.frames
    assert by_frame == {"000004": (0, 0, 1), "000005": (1, 0, 0)}


@pytest.mark.parametrize(
    "text",
    [
        "frame,label,x,y,z,length,width,height,yaw\n007,Car,11.5,-2,-0.75,4,2,1.5,0.5",
        "\ufeffYaw;Frame;Label;x;y;z;length;width;height;score\r\n;;\r\n"
        "0,5;7;Car;11,5;-2;-0,75;4;2;1,5;\r\n",
    ],
)
def test_a_table_may_come_back_from_a_spreadsheet(tmp_path, text):
    write(tmp_path, {"a.csv": text})
    results = write_lines(tmp_path / "r.jsonl", {"007": [CAR], "008": [box("Car", 1, score=0.4)]})
    figures = evaluate(results, tmp_path / "a.csv").as_dict()
    assert (figures["Car_3d"], figures["Car_errors"]["orientation"]) == (100, 0)
    assert figures["mistakes"]["by_frame"]["008"] == {"objects": 0, "missed": 0, "false": 1}


@pytest.mark.parametrize("name", ["labels/drive/7.txt", "labels/drive_7.txt"])
def test_a_frame_of_one_of_several_drives_finds_its_labels(tmp_path, name):
    write(tmp_path, {name: TEXT})
    results = write_lines(tmp_path / "r.jsonl", {"drive/7": [CAR]})
    assert evaluate(results, tmp_path / "labels").as_dict()["Car_3d"] == 100


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("7.txt", TEXT + TEXT.replace("Car", "Car 0.9"), "line 2: found 9 fields"),
        ("7.txt", "Car 11.5 -2 -0.75 4 2 1.5 0.5", "line 1: .*'Car'"),
        ("7.txt", TEXT.replace(" ", ","), "no label format.*a line starts '11.5,-2"),
        ("7.txt", TEXT.replace(" 4 ", " -4 "), "size is -4 by 2 by 1.5"),
        ("7.txt", TEXT.replace("11.5", "nan"), "not finite"),
        ("7.json", SUSTECH.replace("scale", "size"), "'scale' is missing"),
        ("7.json", SUSTECH.replace("Car", " "), "has no class"),
        ("7.json", SUSTECH[:-5], "line 1 column.*valid JSON"),
        ("7.json", labelcloud(0.5), "degrees or radians.*_classes.json"),
        ("7.json", TUMTRAF.replace("11.5, -2, ", ""), "a cuboid has 8 values"),
        ("7.json", openlabel(QUATERNION), "2 frames.*Name that file itself"),
        ("7.txt", f"7 8 {KITTI}x 8 {KITTI}", "line 2: .*'x'.*a frame, a track id"),
    ],
)
def test_unusable_labels_are_named_with_the_cause(tmp_path, name, text, message):
    write(tmp_path, {name: text})
    with pytest.raises(InputError, match=message):
        open_labels(tmp_path)["7"]


@pytest.mark.parametrize(
    ("label", "reason"),
    [
        (KITTI.replace("535 200 650 275", "0 0 0 0"), "1 'Car' with no 2D box"),
        (KITTI.replace("Car 0 0", "Car 17 0"), "1 'Car' with a truncation above 1"),
        (KITTI.replace("Car 0 0", "Car 0 250"), "1 'Car' with an occlusion above 3"),
        (KITTI.replace("Car", "Forklift"), "1 'Forklift' with a class that KITTI does not have"),
    ],
)
def test_kittis_rules_refuse_labels_that_they_would_leave_out(tmp_path, label, reason):
    write(tmp_path, {"labels/6.txt": KITTI, "labels/7.txt": label})
    write(tmp_path, {"found/6.txt": f"{KITTI[:-1]} 0.9", "found/7.txt": f"{label[:-1]} 0.9"})
    files = tmp_path / "found", tmp_path / "labels"
    with pytest.raises(InputError, match=rf"{reason}.*7\.txt.*--rules general"):
        evaluate(*files)
    general = evaluate(*files, rules="general").as_dict()
    assert (sum(general["objects"].values()), general["mean"]["3d"]) == (2, 100)
    assert evaluate(*files, rules="kitti").as_dict()["objects"]["Car"] == [1, 1, 1]


def test_kittis_rules_take_mapped_names_and_need_a_label_that_counts(tmp_path):
    write(tmp_path, {"labels/7.txt": KITTI.replace("Car", "Ute"), "found/7.txt": f"{KITTI[:-1]} 1"})
    files = tmp_path / "found", tmp_path / "labels"
    assert evaluate(*files, names={"Ute": "Car"}).as_dict()["objects"]["Car"] == [1, 1, 1]
    with pytest.raises(ConfigError, match="--rules general"):
        evaluate(*files, iou=0.5)
    write(tmp_path, {"labels/7.txt": KITTI.replace("Car 0 0", "Car 0.9 0")})
    with pytest.raises(InputError, match="counts at no difficulty"):
        evaluate(*files)
    scores = (KITTI.replace("Car 0 0", f"Car {n / 30} 0") for n in range(30))
    write(tmp_path, {"labels/7.txt": "".join(scores)})
    with pytest.raises(InputError, match=r"14 'Car' with a truncation above 0\.5"):
        evaluate(*files)
