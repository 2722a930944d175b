"""Small generated files under the names that the manual uses."""

import re
import shutil
from pathlib import Path

import torch
from onnx import helper
from typer.testing import CliRunner

from pointdet.cli import make_app
from pointdet.model import CONFIGS, read_config
from pointdet.results import FrameResult, encode_result
from pointdet.scenes import street_drive
from pointdet.weights import write_wts
from tests.importers import caffe_net, mmdet3d_configs, openpcdet_configs, pair_samples
from tests.importers.plain_mmdet3d import Plain
from tests.importers.samples import onnx_model, tiny_checkpoint
from tests.results.samples import CALIBRATION
from tests.sensor.test_bags import tf
from tests.sensor.test_lidars import split_bag
from tests.support.networks import cloud, seeded_weights
from tools.point_writers import as_records, write_mcap

FRAME = "000001"
LABEL = "Car 0 0 -1.57 400 150 600 300 1.5 1.6 3.9 0 1.73 12 -1.57"


class StandIns:
    def __init__(self, folder):
        self.folder = folder
        points, cars = next(street_drive(1))
        x, y = points[:, 0], points[:, 1]
        self.points = points[(x > 0) & (x < 16) & (abs(y) < 5)][::3]
        self.points[0, :3] = 1, 0.5, -0.5  # the tiny models' range ends before the street's points

        for name in ("drive", "drives/a/velodyne", "recording", "scans", "velodyne"):
            self._write(f"{name}/{FRAME}.bin", self.points.tobytes())
        self._write(f"training/velodyne/{FRAME}.bin", self.points.tobytes())
        for index in range(2, 6):  # the viewer's page starts at the fifth
            self._write(f"drive/{index:06}.bin", self.points[::40].tobytes())
        write_mcap(folder / "drive.mcap", {"/lidar/points": [as_records(self.points)]})

        split_bag(folder / "two_lidars.mcap", points[::20])
        backwards = points[::7] * [-1, -1, 1, 255] - [0, 0, 0.4, 0]
        mount = tf(2, "base_link", "lidar", (1, 0, 2.13), 180)
        topics = {"/tf_static": [mount], "/points": [as_records(backwards.astype("f4"))]}
        write_mcap(folder / "roof.mcap", topics)

        self._write(f"training/calib/{FRAME}.txt", CALIBRATION.encode())
        self._write(f"training/label_2/{FRAME}.txt", LABEL.encode())
        self._write(f"result_files/{FRAME}.txt", f"{LABEL} 0.9".encode())
        self._write("val.txt", FRAME.encode())
        for name in ("results", "before", "after"):
            self._write(f"{name}.jsonl", encode_result(FrameResult(FRAME, cars, None, None)))

        self._run_demo()

        for name in ("second_7862.pth", "checkpoint_epoch_80.pth"):
            shutil.copy(CONFIGS / "second_kitti.wts.gz", folder / name)
        write_wts(folder / "mine.pth", _quiet_weights("pointpillars_kitti"))
        near = "point_cloud_range: [-30, -30, -3.4, 30, 30, 2.6]"
        street = (CONFIGS / "centerpoint_street.yaml").read_text()
        self._write("near.yaml", re.sub("point_cloud_range: .*", near, street).encode())
        tiny_checkpoint(folder).rename(folder / "checkpoint.pth")
        openpcdet_configs.write(folder / "my_config.yaml", openpcdet_configs.tiny())
        second = openpcdet_configs.shipped()["second_kitti"]
        second["DATA_CONFIG"]["POINT_CLOUD_RANGE"] = [0, -8, -3, 19.2, 8, 1]  # quick to verify
        openpcdet_configs.write(folder / "second.yaml", second)
        config = mmdet3d_configs.CONFIGS["legacy_pillars"]
        (plain := Plain(config))(cloud(count=9))
        self._write("my_config.py", (text := mmdet3d_configs.text(config)).encode())
        torch.save({"meta": {"cfg": text}, "state_dict": plain.state}, folder / "epoch_80.pth")
        pair_samples.encoder_file(folder)
        pair_samples.head_file(folder, pair_samples.WIDTHS.values())
        pair_samples.parameters(folder)
        head = onnx_model([helper.make_node("Relu", ["x"], ["y"])])
        self._write("head.onnx", head.SerializeToString())
        self._write("deploy.prototxt", caffe_net.PROTOTXT.encode())
        self._write("trained.caffemodel", caffe_net.caffemodel(caffe_net.BLOBS))
        _pointdet("import", *self._paths("second.yaml second_7862.pth --out mine.yaml"))
        _pointdet("build", "--backend=cpu", *self._paths("--model mine.yaml --out mine.engine"))

    def _run_demo(self):
        """Runs the demo, and writes the cars that it placed as labels."""
        _pointdet("demo", "--backend=cpu", "--no-window", "--out", self.folder / "pointdet-demo")
        placed = [cars for _, cars in street_drive(10)]
        results = [FrameResult(f"{index:06}", cars) for index, cars in enumerate(placed)]
        self._write("placed.jsonl", b"".join(map(encode_result, results)))
        _pointdet("convert", "--to=cvat", *self._paths("placed.jsonl --out corrected.zip"))
        _pointdet("convert", "--to=sustechpoints", *self._paths("placed.jsonl --out truth"))

    def _paths(self, words):
        return [word if word.startswith("--") else self.folder / word for word in words.split()]

    def provide(self, words):
        """Copies to the working folder those that `words` name and no earlier step has made."""
        for name in {word.split("/")[0] for word in words}:
            if name and (source := self.folder / name).exists() and not Path(name).exists():
                (shutil.copytree if source.is_dir() else shutil.copy)(source, name)

    def _write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)


def _pointdet(verb, *arguments):
    result = CliRunner().invoke(make_app((verb,)), [verb, *map(str, arguments)])
    assert result.exit_code == 0, result.exception


def _quiet_weights(model):
    """Seeded, with low class scores: thousands of random boxes would be slow to suppress."""
    tensors = seeded_weights(read_config(model))
    return {
        name: t - 20 * ("cls.bias" in name and "dir" not in name) for name, t in tensors.items()
    }
