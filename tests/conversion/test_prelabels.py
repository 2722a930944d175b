import json
from zipfile import ZipFile

import numpy as np
import pytest
from pypcd4 import PointCloud

from pointdet.conversion import export_results
from pointdet.errors import ConfigError, InputError
from pointdet.evaluation import evaluate
from tests.evaluation.samples import box, run
from tests.runs.fakes import detect, fake_job, write_frames

NAMES = [f"drive_00000{n}" for n in range(3)]


def row(placement, size_key):
    assert placement["rotation"]["x"] == placement["rotation"]["y"] == 0
    vectors = placement["position"], placement[size_key]
    return [vector[axis] for vector in vectors for axis in "xyz"] + [placement["rotation"]["z"]]


def assert_cloud(path, points):
    cloud = PointCloud.from_path(path).numpy(("x", "y", "z", "intensity"))
    np.testing.assert_allclose(cloud, points * [1, 1, 1, 255], rtol=1e-6)


def test_openpcdet(tracked, tmp_path):
    out = tmp_path / "custom"
    said = run(
        "convert", tracked.results, "--to", "openpcdet", "--out", out, "--clouds", tracked.bag
    )
    assert "train.txt leaves out 1 frame with no box" in said.stdout
    assert (out / "ImageSets/train.txt").read_text().split() == NAMES[::2]
    for name, expected, points in zip(NAMES, tracked.arrays(), tracked.clouds, strict=True):
        lines = [line.split(" ") for line in (out / f"labels/{name}.txt").read_text().splitlines()]
        assert [list(map(float, line[:-1])) for line in lines] == expected
        np.testing.assert_array_equal(np.load(out / f"points/{name}.npy"), points, strict=True)
    figures = evaluate(tracked.results, out).as_dict()
    assert (figures["objects"], figures["mean"]["3d"]) == ({"Car": 2, "traffic_cone": 1}, 100)


def test_sustechpoints(tracked, tmp_path):
    export_results(tracked.results, tmp_path / "scene", "sustechpoints", clouds=tracked.bag)
    frames = [json.loads((tmp_path / f"scene/label/{name}.json").read_text()) for name in NAMES]
    assert [[row(item["psr"], "scale") for item in frame] for frame in frames] == tracked.arrays()
    told = [(item["obj_type"], item["obj_id"]) for frame in frames for item in frame]
    assert told == [("Car", "0"), ("traffic cone", ""), ("Car", "0")]
    assert_cloud(tmp_path / f"scene/lidar/{NAMES[2]}.pcd", tracked.clouds[2])
    assert evaluate(tracked.results, tmp_path / "scene").as_dict()["mean"]["3d"] == 100


@pytest.fixture
def cvat(tracked, tmp_path):
    for _ in range(2):
        export_results(
            tracked.results, tmp_path / "a.zip", "cvat", clouds=tracked.bag, overwrite=True
        )
    with ZipFile(tmp_path / "a.zip") as archive:
        archive.extractall(tmp_path / "cvat")
    return tmp_path / "cvat"


def test_cvats_keys_lead_to_the_boxes_and_their_tracks(tracked, cvat):
    keys, meta = (
        json.loads((cvat / f"{name}.json").read_text()) for name in ("key_id_map", "meta")
    )
    pages = [json.loads((cvat / f"ds0/ann/{name}.pcd.json").read_text()) for name in NAMES]
    assert [
        [row(f["geometry"], "dimensions") for f in p["figures"]] for p in pages
    ] == tracked.arrays()
    assert [keys["videos"][page["key"]] for page in pages] == [0, 1, 2]
    figures = [figure for page in pages for figure in page["figures"]]
    assert [keys["figures"][figure["key"]] for figure in figures] == [0, 1, 2]
    assert [keys["objects"][figure["objectKey"]] for figure in figures] == [0, 1, 0]
    assert [entry["title"] for entry in meta["classes"]] == ["Car", "traffic cone"]
    assert_cloud(cvat / f"ds0/pointcloud/{NAMES[0]}.pcd", tracked.clouds[0])


def test_datumaro_reads_the_same_boxes(tracked, cvat):
    """This is CVAT's own reader. It pins old versions of pandas and pyarrow, so `dev` lacks it."""
    dataset = pytest.importorskip("datumaro").Dataset.import_from(str(cvat), "sly_pointcloud")
    items = sorted(dataset, key=lambda item: item.attributes["frame"])
    assert [item.id for item in items] == NAMES and all(item.media.has_data for item in items)
    cuboids = [cuboid for item in items for cuboid in item.annotations]
    rows = [[*c.position, *c.scale, c.rotation[2]] for c in cuboids]
    np.testing.assert_allclose(rows, [r for frame in tracked.arrays() for r in frame], atol=0.005)
    [classes] = dataset.categories().values()
    assert [classes[cuboid.label].name for cuboid in cuboids] == ["Car", "traffic cone", "Car"]
    told = [[c.attributes[key] for key in ("track_id", "score")] for c in cuboids]
    assert told == [[0, 0.91], [1, 0.4], [0, 0.5]] and cuboids[2].attributes["keyframe"] is True


def test_recordings_share_no_track_and_ids_stay_inside_the_folder(tracked, tmp_path):
    cars = [box("Car", 0, track_id=0), box("Car", 9, track_id=1)]
    ids = {"a/1": "a", "../1": "b", "/2": "b"}
    tracked.save([{"frame": id, "boxes": cars, "recording": name} for id, name in ids.items()])
    export_results(tracked.results, tmp_path / "scene", "sustechpoints")
    files = (tmp_path / "scene/label").iterdir()
    tracks = {f.stem: [item["obj_id"] for item in json.loads(f.read_text())] for f in files}
    assert tracks == {"a_1": ["0", "1"], "_._1": ["2", "3"], "_2": ["2", "3"]}
    with pytest.raises(InputError, match="Two frames"):
        export_results(tracked.save(tracked.lines * 2), tmp_path / "twice", "cvat")
    assert not (tmp_path / "twice").exists()


def test_only_an_untouched_export_is_replaced(tracked, tmp_path):
    out = tmp_path / "scene"
    export_results(tracked.results, out, "openpcdet")
    with pytest.raises(ConfigError, match="--overwrite"):
        export_results(tracked.results, out, "sustechpoints")
    export_results(tracked.results, out, "sustechpoints", overwrite=True)
    assert [path.name for path in out.glob("[!.]*")] == ["label"]
    corrected = out / f"label/{NAMES[0]}.json"
    corrected.write_text("[]")
    for folder, reason in (out, "pointdet's own"), (tmp_path, "holds the input"):
        with pytest.raises(ConfigError, match=reason):
            export_results(tracked.results, folder, "sustechpoints", overwrite=True)
    assert corrected.read_text() == "[]"


def test_another_drives_clouds_of_the_same_names_are_refused(tmp_path):
    own, other = write_frames(tmp_path / "a", 2), write_frames(tmp_path / "b", 2, seed=1)
    detect(fake_job(own), results := tmp_path / "r.jsonl")
    assert export_results(results, tmp_path / "own", "openpcdet", clouds=own).frames == 2
    with pytest.raises(InputError, match="other data"):
        export_results(results, tmp_path / "other", "openpcdet", clouds=other)
