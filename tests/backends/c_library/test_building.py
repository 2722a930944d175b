"""The options of `pointdet build --c-library`."""

import pytest

from pointdet.errors import ConfigError
from tests.support.engines import write_model
from tests.support.networks import VOXELS, small_model


def test_capacities_are_doubled_unless_given(build, tmp_path):
    assert "3,000  point_size\n       1,200  voxels.voxel_num\n" in build("--c-library", tmp_path)
    text = build("--c-library", tmp_path, "--capacity", "10", "--capacity", "point_size=77")
    assert "  77  point_size\n       2,304  voxels.voxel_num\n" in text  # the whole grid
    assert [path.name for path in tmp_path.rglob("*.engine")] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--capacity", "500000"], "is a factor.*point_size=500000"),
        (["--capacity", "nan"], "is a factor"),
        (["--capacity", "big"], "not a number.*point_size=500000"),
        (["--capacity", "voxel_num=9"], "Did you mean 'voxels.voxel_num'"),
        (["--capacity", "point_size=0"], "whole number from 1 to 16,777,216"),
        (["--capacity", "point_size=inf"], "whole number"),
        (["--backend", "cpu"], "for --backend cuda"),
        (["--out", "library/a.engine"], "must lie outside"),
    ],
)
def test_a_wrong_option_writes_nothing(build, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        build("--c-library", "library", *options)
    assert not list(tmp_path.iterdir())


def test_an_output_must_be_named(build, tmp_path):
    with pytest.raises(ConfigError, match="Say what to write"):
        build()
    with pytest.raises(ConfigError, match="is for --c-library"):
        build("--out", tmp_path / "a.engine", "--capacity", "2")


def test_an_edited_library_is_not_replaced(build, tmp_path):
    build("--c-library", tmp_path)
    (tmp_path / "example.c").write_text("mine")
    with pytest.raises(ConfigError, match="has changed since"):
        build("--c-library", tmp_path)
    assert (tmp_path / "example.c").read_text() == "mine"


def test_a_model_with_no_boxes_is_refused(build, tmp_path):
    with pytest.raises(ConfigError, match="returns only `boxes`"):
        build("--c-library", tmp_path / "library", model=write_model(tmp_path, small_model(VOXELS)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("intensity: {constant: 0.2}", "leave out `units`.*pointdet inspect"),
        ("units: m, mount: {translation: [0, 0, 1]}", "`full_scale` and the mount's `to`"),
        ("units: m, intensity: {full_scale: 9}, layout: 'x,y,z'", "needs the field intensity"),
        ("units: m, intensity: {full_scale: 9}, layout: 'x,y,z,i:f2'", "types of a ROS"),
        ("units: m, intensity: {full_scale: 255, wrap: 256}", "cannot unwrap"),
        ("units: m, intensity: {constant: 0}, crop: {camera_view: .}", "one calibration"),
        ("units: m, intensity: {constant: 0}, lidars: {a: {units: mm}, b: {}}", "2 lidars"),
    ],
)
def test_sensor_settings_must_need_no_recording(build, tmp_path, settings, message):
    (tmp_path / "sensor.yaml").write_text(f"sensor: {{{settings}}}")
    with pytest.raises(ConfigError, match=message):
        build("--c-library", tmp_path / "library", "--sensor", tmp_path / "sensor.yaml")


def test_all_round_comes_with_a_sensor_or_when_asked(build, tmp_path):
    (tmp_path / "sensor.yaml").write_text("sensor: {units: m, intensity: {full_scale: 255}}")
    sensor = "--sensor", tmp_path / "sensor.yaml"
    for options, passes in [
        ((), 1),
        (["--all-round"], 4),
        (sensor, 4),
        ([*sensor, "--no-all-round"], 1),
    ]:
        told = build("--c-library", tmp_path / "library", *options)
        assert f".passes = {passes}," in (tmp_path / "library/generated/engine.c").read_text()
        assert ("four sides" in told, "add --all-round" in told) == (passes == 4, not options)
