import numpy as np
import pytest

from pointdet.errors import ConfigError
from pointdet.recordings import open_recording
from tests.recordings.samples import XYZI, failure, only_frame, street

POINTS = street()[:12_000]  # a count whose bytes divide by every width
COUNT = len(POINTS)
EXTRA = {
    "ring": np.arange(COUNT) % 32,
    "time": np.arange(COUNT) // 1200 * 0.05,
    "elongation": np.random.default_rng(0).uniform(0, 1.2, COUNT),
    "column5": np.linspace(0, 0.1, COUNT),  # the time within one sweep
}


def saved(tmp_path, *columns):
    np.column_stack(columns).astype(np.float32).tofile(path := tmp_path / "a.bin")
    return path


@pytest.mark.parametrize("fifth", EXTRA)
@pytest.mark.parametrize("order", ["fired", "shuffled", "mostly_blank"])
def test_five_floats_are_read_as_five_and_named(fifth, order, tmp_path):
    table = np.column_stack([POINTS, EXTRA[fifth]]).astype(np.float32)
    rng = np.random.default_rng(1)
    if order == "shuffled":
        rng.shuffle(table)
    elif order == "mostly_blank":
        table[rng.random(COUNT) < 0.7, :4] = 0
    frame = only_frame(saved(tmp_path, table))
    assert frame.fields == (*XYZI, fifth)
    np.testing.assert_array_equal(frame.points, table)


@pytest.mark.parametrize("width", [3, 4, 5, 6, 7, 8, 12])
def test_no_width_is_read_as_another(width, tmp_path):
    rng, read = np.random.default_rng(width), 0
    for trial in range(40):
        extra = [np.zeros(COUNT), np.ones(COUNT), *EXTRA.values()]
        table = np.column_stack([POINTS, *(extra[i] for i in rng.integers(6, size=8))])
        table = (rng.permutation(table) if trial % 2 else table)[rng.integers(6000) :]
        table = table[: rng.choice([20, 60, 240, 1200, 6000]), :width].astype(np.float32)
        [frame] = open_recording(saved(tmp_path, table))
        if frame.error:
            assert "--layout" in frame.error
            assert width > 6 or len(table) < 1200
        else:
            np.testing.assert_array_equal(frame.points, table)
            read += 1
    assert read >= 30 or width > 6


@pytest.mark.parametrize("count", [0, 1, 2, 5, 15, 100])
def test_a_few_kitti_points_are_read(count, tmp_path):
    np.testing.assert_array_equal(
        only_frame(saved(tmp_path, POINTS[:count])).points, POINTS[:count]
    )


def test_a_cut_that_leaves_whole_five_float_records_is_still_a_truncation(tmp_path):
    (path := tmp_path / "a.bin").write_bytes(POINTS.tobytes()[: 20 * 4001])
    assert "truncated" in failure(path)


@pytest.mark.parametrize("size", [3, 12, 20, 100, 120, 1000])
def test_a_stub_of_a_file_is_not_read_as_another_width(size, tmp_path):
    (path := tmp_path / "a.bin").write_bytes(np.abs(POINTS).tobytes()[:size])
    assert "truncated" in failure(path)


def test_an_ambiguous_file_names_the_layouts_that_fit(tmp_path):
    error = failure(saved(tmp_path, np.arange(20.0)[:, None] + 2))
    assert all(name in error for name in ("kitti", "nuscenes", "waymo"))


def test_a_declared_layout_with_mixed_types(tmp_path):
    kinds = [("y", "<f4"), ("x", "<f4"), ("z", "<f4"), ("_", "u1"), ("intensity", "<u2")]
    records = np.zeros(COUNT, kinds)
    records["x"], records["y"], records["z"], records["intensity"] = (POINTS * [1, 1, 1, 999]).T
    records.tofile(path := tmp_path / "a.bin")
    assert "--layout" in failure(path)
    frame = only_frame(path.rename(tmp_path / "a.dat"), layout="y, x, z, _:u1, Intensity:u2")
    assert frame.fields == XYZI
    np.testing.assert_array_equal(frame.points[:, :3], POINTS[:, :3])
    np.testing.assert_array_equal(frame.column("intensity"), records["intensity"])


def test_a_declared_layout_that_the_values_contradict_is_refused(tmp_path):
    assert "repeat every 20" in failure(saved(tmp_path, POINTS, EXTRA["ring"]), layout="kitti")
    assert "repeat every 16" in failure(saved(tmp_path, POINTS), layout="nuscenes")


def test_points_that_alternate_with_blank_second_returns_can_be_declared(tmp_path):
    path = saved(tmp_path, POINTS, POINTS * 0)
    assert "--layout" in failure(path)
    np.testing.assert_array_equal(only_frame(path, layout="kitti").points[::2], POINTS)


def test_random_bytes_are_not_points(tmp_path):
    (path := tmp_path / "a.bin").write_bytes(np.random.default_rng(0).bytes(48_000))
    assert "not plain float32" in failure(path)


@pytest.mark.parametrize("layout", ["kiti", "x,y,intensity", "x,y,z,x", "x,y,z,i:O", "x,y,z,"])
def test_a_bad_layout_stops_the_run(layout, tmp_path):
    with pytest.raises(ConfigError, match="layout"):
        open_recording(saved(tmp_path, POINTS), layout=layout)[0]
