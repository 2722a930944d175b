import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from pointdet import viewer
from pointdet.cli import make_app
from pointdet.errors import PointdetError
from pointdet.viewer.colors import OVERLAY
from pointdet.viewer.export import file_stem
from tests.viewer.samples import (
    CAR,
    OneCarDetector,
    make_boxes,
    road,
    where,
    write_drive,
    write_labels,
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    write_drive(tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def view(options, paths="drive"):
    arguments = ["view", str(paths), *options.split()]
    return CliRunner().invoke(make_app(("view",)), arguments, catch_exceptions=False)


def on_map(image, color=CAR, tolerance=50):
    return where(np.asarray(image)[:, 216:], color, tolerance)


def test_a_folder_gets_a_picture_for_each_frame(folder):
    assert view("--results results.jsonl --out pictures").exit_code == 0
    files = sorted((folder / "pictures").iterdir())
    assert [file.name for file in files] == [f"{index:06}.png" for index in range(5)]
    cars = [on_map(Image.open(file)) for file in files]
    assert len(cars.pop(3)) == 0
    assert (np.diff([car[:, 1].mean() for car in cars]) > 50).all()


def test_a_png_holds_the_frame_at_start():
    result = view("--results results.jsonl --out one.PNG --start 3 --size 640 360")
    assert "1 of 2 frames" in result.stdout
    assert Image.open("one.PNG").size == (640, 360)
    assert len(on_map(Image.open("one.PNG"))) == 0


def test_a_video_has_the_pictures_at_the_recorded_rate():
    av = pytest.importorskip("av")
    view("--results results.jsonl --out pictures")
    view("--results results.jsonl --out video.mp4 --rate 4")
    with av.open("video.mp4") as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.25, 0.5, 0.75, 1])
    expected, decoded = Image.open("pictures/000004.png"), frames[4].to_image()
    centres = [np.median(on_map(image, CAR, 70), axis=0) for image in (expected, decoded)]
    np.testing.assert_allclose(*centres, atol=15)
    swatch = np.median(where(expected.crop((0, 0, 30, 720)), CAR, 0), axis=0).astype(int)
    np.testing.assert_allclose(decoded.getpixel(tuple(swatch)), CAR, atol=8)


def test_ground_truth_is_placed_by_its_calibration(folder):
    scenes = viewer.open_scenes("drive", labels=write_labels(folder, 4))
    np.testing.assert_allclose(scenes[0].overlay.centers, [[25, 5, -0.95]], atol=1e-4)
    assert "no labels for this frame" in scenes[4].problem
    view("--points-only --labels label_2 --out one.png")
    assert len(on_map(Image.open("one.png"), OVERLAY, 70)) > 100


def test_results_are_matched_by_frame_and_gaps_are_reported(folder):
    lines = (folder / "results.jsonl").read_text().splitlines()
    (folder / "some.jsonl").write_text("\r\n".join(lines[:0:-1]), "utf-8-sig")
    (folder / "drive/000002.bin").write_bytes(b"12345")
    assert viewer.open_scenes("drive", results="some.jsonl")[4].boxes.centers[0, 1] == -8
    result = view("--results some.jsonl --out pictures")
    assert result.exit_code == 1
    assert "000000: The results file has no line" in result.stderr
    assert "000002.bin" in result.stderr
    assert len(list((folder / "pictures").iterdir())) == 5


def test_millimetres_are_never_drawn_under_boxes_in_metres(folder):
    view("--results results.jsonl --out metres.png")
    for file in (folder / "drive").iterdir():
        (road() * np.float32([1000, 1000, 1000, 1])).tofile(file)
    view("--results results.jsonl --out scaled.png")
    cars = [on_map(Image.open(name)).mean(axis=0) for name in ("metres.png", "scaled.png")]
    np.testing.assert_allclose(*cars, atol=0.5)


def test_a_detector_gives_boxes_and_its_time():
    scene = viewer.open_scenes("drive", detector=OneCarDetector(lambda: time.sleep(0.01)))[1]
    assert (scene.id, scene.boxes.labels.tolist()) == ("000001", ["Car"])
    assert scene.inference_time >= 0.01


def test_the_bundled_model_detects_live(shared):
    frame = shared / "data/kitti/velodyne/000134.bin"
    assert (
        view(
            "--model second_kitti --backend cpu --area 0 -40 70 40 --out live.png", frame
        ).exit_code
        == 0
    )
    view(
        f"--results {shared}/expected/second_kitti.jsonl --area 0 -40 70 40 --out saved.png", frame
    )
    live, saved = (len(on_map(Image.open(name))) for name in ("live.png", "saved.png"))
    assert saved > 200
    assert live == pytest.approx(saved, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--results results.jsonl --out movie.gif", "Expected FILE.png"),
        ("--results results.jsonl --out results.jsonl", "Expected FILE.png"),
        ("--results results.jsonl --model second_kitti --out a.png", "only one of"),
        ("--results other.jsonl --out a.png", "starts at frame 'x'"),
        ("--results twice.jsonl --out a.png", "frame '000000' twice"),
        ("--points-only --start 5 --out a.png", "has 5"),
        ("--points-only --labels drive --out a.png", "such as 000001.txt"),
        ("--points-only --labels other.jsonl --out a.png", "starts at frame 'x'"),
        ("--points-only --labels drive --compare results.jsonl --out a.png", "or --compare"),
        ("--points-only --only 00004 --out a.png", "Did you mean '000004'"),
        ("--points-only --rate 0 --out a.png", "--rate"),
        ("--points-only --calib drive --out a.png", "Give --labels"),
        ("--points-only --size 641 360 --out a.mp4", "even width"),
        ("--points-only --area 0 0 9 9", "use the mouse"),
    ],
)
def test_mistakes_are_named_and_write_nothing(folder, options, message):
    (folder / "other.jsonl").write_text('{"frame": "x", "boxes": []}\n')
    (folder / "twice.jsonl").write_text((folder / "results.jsonl").read_text() * 2)
    before = set(folder.iterdir())
    with pytest.raises(PointdetError, match=message):
        view(options)
    assert set(folder.iterdir()) == before


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_no_display_is_explained():
    with pytest.raises(PointdetError, match=r"no display.*--out"):
        view("")


def test_missing_open3d_is_explained(monkeypatch):
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setitem(sys.modules, "open3d", None)
    assert "[viewer]" in viewer.window_problem()


def test_pictures_need_no_extra(pytestconfig):
    code = (
        f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r});"
        "sys.modules.update(open3d=None, av=None, onnxruntime=None);"
        "from pointdet.viewer import *;"
        "render(open_scenes('drive', results='results.jsonl'), 'one.png')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(on_map(Image.open("one.png"))) > 100


def test_save_picture_takes_plain_arrays():
    viewer.save_picture("a/b.png", road()[:, :3].astype(float), make_boxes((0, 0.9, 15, 0, 0)))
    assert len(on_map(Image.open("a/b.png"))) > 100


def test_frame_ids_become_distinct_names_inside_the_folder():
    stems = [file_stem(name) for name in ("a/b", "a_b", "a%2Fb", "../b")]
    assert len(set(stems)) == 4
    assert "/" not in "".join(stems)
