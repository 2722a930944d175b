"""Against the figures of OpenPCDet's evaluator."""

import json
import re
import tarfile

import pytest

from pointdet.evaluation import evaluate


def test_whole_validation_set(shared, tmp_path):
    with tarfile.open(shared / "data/kitti_eval/val.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    figures = evaluate(tmp_path / "detections", tmp_path / "label_2").as_dict()
    assert figures["frames"]["scored"] == 3769
    checked = 0
    for line in (shared / "data/kitti_eval/expected_ap.txt").read_text().splitlines():
        if heading := re.match(r"(\w+) AP(_R40)?@(.*), (.*), ", line):
            label, r40, image_iou, space_iou = heading.groups()
            continue
        metric, values = line.replace("bbox", "2d").split("AP:")
        loose = image_iou != space_iou and metric.strip() in ("bev", "3d")
        key = f"{label}_{metric.strip()}{'_loose' * loose}{'' if r40 else '_r11'}"
        assert figures[key] == pytest.approx(json.loads(f"[{values}]"), abs=0.01), key
        checked += 1
    assert checked == 48


@pytest.mark.parametrize("model", ["second_kitti", "pointpillars_kitti", "second_lite_kitti"])
def test_json_lines(shared, model):
    figures = evaluate(shared / f"expected/{model}.jsonl", shared / "data/kitti/label_2").as_dict()
    for key, expected in json.loads((shared / "expected/kitti_ap.json").read_text())[model].items():
        assert figures[key] == pytest.approx(expected, abs=0.1), key
