import numpy as np
import pytest

from pointdet.errors import ConfigError
from pointdet.sensor import Mount, Sensor, read_sensor, write_sensor

YAML = """sensor:
  units: mm
  mount: {translation: [0, 0, 0.5], rotation_deg: [0, 0, 90]}
  intensity: {field: reflectivity, full_scale: 1e3}
  crop: {min_range: 2, camera_view: calib}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_windows_saves_it_and_back(encoding, tmp_path):
    (path := tmp_path / "S.YAML").write_text(YAML, encoding, newline="\r\n")
    sensor = read_sensor(path)
    assert (sensor.units, sensor.intensity.full_scale) == ("mm", 1000)
    assert sensor.crop.camera_view == tmp_path / "calib"
    np.testing.assert_allclose(sensor.mount.transform() @ [1, 0, 0, 1], [0, 1, 0.5, 1], atol=1e-12)
    write_sensor(sensor, tmp_path / "elsewhere/s.yaml")
    assert read_sensor(tmp_path / "elsewhere/s.yaml") == sensor


def test_roll_comes_before_pitch_and_positive_pitch_looks_down():
    rotation = Mount(rotation_deg=(90, 90, 0)).transform()[:3, :3]
    np.testing.assert_allclose(rotation.T, [[0, 0, -1], [1, 0, 0], [0, -1, 0]], atol=1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("units: mm", "no `sensor:` section"),
        ("sensor:\nunits: mm", "indent `units`"),
        ("sensor: {unit: mm}", "Did you mean 'units'"),
        ("sensor: {units: feet}", "'mm', 'ft' or 'in'"),
        ("sensor: {mount: {translation: [0, .nan, 0]}}", "finite"),
        ("sensor: {mount: {translation: [0, 5000000, 0]}}", "relative to the sensor"),
        ("sensor: {mount: {matrix: [[1,0,0,0],[0,-1,0,0],[0,0,1,0]]}}", "mirrors"),
        ("sensor: {mount: {matrix: [[1,0,0,0],[0,1,0,0],[0,0,1,0],[0,0,2,1]]}}", "transposed"),
        ("sensor: {intensity: {constant: 0.5, field: i}}", "not both"),
        ("sensor: {intensity: {full_scale: 0}}", "greater than 0"),
        ("sensor: {crop: {min_range: 5, max_range: 2}}", "less than"),
        ("sensor: {crop: {box: [0, 70, -40, 40, -3, 1]}}", "min x, y, z"),
    ],
)
def test_a_mistake_is_named(text, cause, tmp_path):
    (path := tmp_path / "s.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        read_sensor(path)


@pytest.mark.parametrize("name", ["model.yaml", "scan.bin"])
def test_writing_never_replaces_another_kind_of_file(name, tmp_path):
    (tmp_path / name).write_text("layers: []")
    with pytest.raises(ConfigError):
        write_sensor(Sensor(), tmp_path / name)
    assert (tmp_path / name).read_text() == "layers: []"


@pytest.mark.parametrize(
    "mount", [{"rotation": (0, 0, 1, 0)}, {"matrix": ((-1, 0, 0, 2), (0, -1, 0, 0), (0, 0, 1, 0))}]
)
def test_a_mount_is_written_only_in_the_form_that_it_was_given(mount, tmp_path):
    write_sensor(sensor := Sensor(mount=Mount(**mount)), path := tmp_path / "s.yaml")
    assert "rotation_deg" not in path.read_text() and read_sensor(path) == sensor
    assert ("translation" in path.read_text()) == ("rotation" in mount)
