"""The catalogue's data. Nothing here downloads."""

import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from pointdet.catalogue import CATALOGUE, entries
from pointdet.cli import make_app
from pointdet.importers import import_model
from pointdet.model import load_model, model_info, read_config, shipped_models
from pointdet.settings import read_yaml
from pointdet.specs import DEFAULT_MODEL
from pointdet.weights import write_wts
from tests.support.networks import seeded_weights

ENTRIES = {entry.name: entry for entry in entries()}
OF_MMDET3D = [name for name in ENTRIES if name.startswith("mmdet3d_")]


def test_published_models_are_pinned_and_shipped_weights_have_terms():
    assert set(read_yaml(CATALOGUE / "entries.yaml")) <= set(ENTRIES)
    for name, entry in ENTRIES.items():
        if name in shipped_models():
            assert not entry.downloads and bool(entry.licence) == bool(read_config(name).weights)
            continue
        assert entry.downloads and entry.licence and entry.box_convention
        for download in entry.downloads:
            url, digits = download["url"], download["sha256"]
            assert url.startswith("https://") and re.fullmatch("[0-9a-f]{8}|[0-9a-f]{64}", digits)
            assert len(digits) == 64 or re.search(rf"/v1\.[01]\.0_models/.*-{digits}\.pth$", url)


@pytest.mark.parametrize("name", [*shipped_models(), *OF_MMDET3D])
def test_the_listed_facts_are_the_models(name):
    info = model_info(CATALOGUE / f"models/{name}.yaml" if name in OF_MMDET3D else name)
    entry = ENTRIES[name]
    listed = tuple(entry.classes), tuple(entry.point_cloud_range), entry.sweeps
    assert listed == (info.classes, info.point_cloud_range, info.sweeps)


IN_THE_ZOO = {
    "pointpillars_kitti": "pointpillars_kitti",
    "second_kitti": "second_kitti",
    "second_dynamic_kitti": "second_dynamic_kitti",
    "pointpillars_nuscenes": "pointpillars_secfpn_nuscenes",
    "pointpillars_fpn_nuscenes": "pointpillars_fpn_nuscenes",
    "centerpoint_pillar02_nuscenes": "centerpoint_pillar02_circlenms_nuscenes",
    "centerpoint_voxel0075_nuscenes": "centerpoint_voxel0075_nuscenes",
}


@pytest.mark.parametrize("name", list(IN_THE_ZOO))
def test_a_model_file_gives_the_graph_of_upstreams_config(name, shared, tmp_path):
    text = (shared / f"zoo/seeded/mmdet3d.{IN_THE_ZOO[name]}/config.txt").read_text()
    # The zoo's CenterPoint on voxels has rotated NMS, and the published checkpoint circle NMS.
    (tmp_path / "config.py").write_text(text.replace("nms_type='rotate'", "nms_type='circle'"))
    path, weights = CATALOGUE / f"models/mmdet3d_{name}.yaml", tmp_path / "seeded.wts"
    config = read_config(path)
    write_wts(weights, seeded_weights(config))
    options = {"box_convention": "mmdet3d", "sparse_layout": config.sparse_layout}
    written = import_model(tmp_path / "config.py", weights, out=tmp_path / "a.yaml", **options)
    assert load_model(path, weights).info.fingerprint == load_model(written.yaml).info.fingerprint
    assert config.thresholds == written.config.thresholds


def listing(*options):
    return CliRunner().invoke(make_app(("models",)), ["models", *options]).output


def test_the_listing_has_every_model_and_its_facts():
    described = {text.split()[0]: text for text in listing().split("\n\n")}
    assert described.keys() == ENTRIES.keys()
    assert "(the default)" in described[DEFAULT_MODEL]
    assert "--weights" in described["dsvt_waymo"]
    assert described["mmdet3d_second_kitti"].splitlines()[1:] == [
        "  Classes  Pedestrian, Cyclist, Car",
        "  Range    x 0 to 70.4 m, y -40 to 40 m; 1 sweep",
        "  Weights  downloaded on first use; we have not run them",
        "  Licence  Apache-2.0, but trained on KITTI, whose terms are non-commercial",
        "  Accuracy KITTI mAP 65.3",
    ]
    facts = {model["name"]: model for model in json.loads(listing("--json"))}
    assert [name for name, model in facts.items() if model["default"]] == [DEFAULT_MODEL]
    assert facts["autoware_centerpoint"]["download_mb"] is None
    assert facts["autoware_centerpoint"]["box_convention"] == "autoware"


def test_a_shipped_name_loads_nothing_heavy():
    script = """
import sys
from pointdet.catalogue import model_file
assert model_file("second_kitti") == "second_kitti"
assert not {"numpy", "pydantic", "yaml", "pooch", "onnx"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
