"""Results that were detected with --frame give what those in the lidar's frame do."""

import json

import numpy as np
import pytest

from pointdet.conversion import export_results
from pointdet.evaluation import evaluate, open_labels
from pointdet.evaluation.comparison import compare_results
from pointdet.results import encode_result
from pointdet.viewer import open_scenes
from tests.sensor.test_bags import drive, results, tf


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    bag = drive(folder / "a.mcap", tf, "/tf")
    for frame in ("sensor", "base_link", "map"):
        lines = results(bag, frame=frame, all_round=False)
        (folder / f"{frame}.jsonl").write_bytes(b"".join(map(encode_result, lines)))
    export_results(folder / "sensor.jsonl", folder / "truth", "openpcdet")
    return folder


@pytest.mark.parametrize("frame", ["base_link", "map"])
@pytest.mark.parametrize("with_clouds", [False, True])
def test_pre_labels_lie_on_their_points(folder, frame, with_clouds, tmp_path):
    clouds = folder / "a.mcap" if with_clouds else None
    export_results(folder / f"{frame}.jsonl", tmp_path / "out", "openpcdet", clouds=clouds)
    labels, truth = open_labels(tmp_path / "out"), open_labels(folder / "truth")
    assert [len(boxes) for boxes in labels.values()] == [1] * 5
    for name, boxes in labels.items():
        np.testing.assert_allclose(boxes.array, truth[name].array, atol=1e-3)
        assert not clouds or boxes.contains(np.load(tmp_path / f"out/points/{name}.npy")).all()


@pytest.mark.parametrize("frame", ["base_link", "map"])
def test_scores_and_comparisons_do_not_depend_on_the_frame(folder, frame, tmp_path):
    own, other = folder / "sensor.jsonl", folder / f"{frame}.jsonl"
    lines = map(json.loads, other.read_text().splitlines())
    bare = [{key: line[key] for key in ("frame", "boxes", "coordinate_frame")} for line in lines]
    (named := tmp_path / "named.jsonl").write_text("\n".join(map(json.dumps, bare)))
    for pair in (other, folder / "truth"), (other, own), (own, other), (other, named):
        assert evaluate(*pair).as_dict()["Car_3d"] == 100
    assert compare_results(own, other).boxes.counted == 10
    assert compare_results(own, other).agrees


@pytest.mark.parametrize("name", ["boxes.csv", "boxes.mcap"])
def test_an_export_in_the_vehicles_frame_is_drawn_on_its_points_or_not_at_all(folder, name):
    bag, run = folder / "a.mcap", folder / "base_link.jsonl"
    export_results(run, folder / name)
    assert evaluate(run, folder / name).as_dict()["Car_3d"] == 100
    scene = open_scenes(bag, results=run, labels=folder / name)[0]
    np.testing.assert_allclose(scene.overlay.array, scene.boxes.array, atol=1e-3)
    alone = open_scenes(bag, results=folder / name)[0]
    if name.endswith(".csv"):  # which does not say where the lidar is on the vehicle
        assert not alone.boxes and "'base_link'" in alone.problem
    else:
        np.testing.assert_allclose(alone.boxes.array, scene.boxes.array, atol=1e-3)
