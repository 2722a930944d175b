import pytest

from pointdet.errors import InputError
from pointdet.recordings import open_recording


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_folder_is_read_in_natural_order_without_its_other_files(tmp_path):
    touch(tmp_path, "f10.bin", "f2.BIN", "F1.bin", "._f2.bin", "poses.txt", "f2.png")
    assert open_recording(tmp_path).ids == ["F1", "f2", "f10"]
    assert open_recording(f"{tmp_path}/f*").ids == ["f2", "f10"]


def test_named_files_keep_their_order(tmp_path):
    touch(tmp_path, "2.bin", "1 [a].bin")
    assert open_recording([tmp_path / "2.bin", tmp_path / "1 [a].bin"]).ids == ["2", "1 [a]"]


def test_repeated_stems_get_unique_ids(tmp_path):
    touch(tmp_path, "a/0.bin", "b/0.bin", "b/1.bin", "b/1.npy")
    assert open_recording(f"{tmp_path}/*").ids == ["a/0", "b/0", "b/1.bin", "b/1.npy"]


@pytest.mark.parametrize(
    ("names", "given", "hint"),
    [
        ([], "nowhere", "does not exist"),
        (["a.png"], "", r"\.pcd"),
        (["timestamps.txt", "data/0.bin"], "", "folder inside it.*data"),
        (["metadata.yaml", "a.db3.zstd"], "", "zstd -d"),
    ],
)
def test_a_path_without_lidar_files_says_what_to_do(names, given, hint, tmp_path):
    touch(tmp_path, *names)
    with pytest.raises(InputError, match=hint):
        open_recording(tmp_path / given)


def test_a_file_that_vanishes_is_a_failed_frame(tmp_path):
    touch(tmp_path, "0.bin", "1.bin")
    recording = open_recording(tmp_path)
    (tmp_path / "0.bin").unlink()
    assert "No such file" in recording[0].error
    assert recording[-1].error is None


@pytest.mark.parametrize(
    ("name", "seconds"),
    [
        ("n015-2018-07-24-11-22-45+0800__LIDAR_TOP__1532402927647951.pcd.bin", 1532402927.647951),
        ("1592833242.657266645.bin", 1592833242.657266645),
        ("1592833242657.bin", 1592833242.657),
        ("0000000012.bin", None),
        ("20240101120000.bin", None),
    ],
)
def test_a_timestamp_in_the_name_is_kept(name, seconds, tmp_path):
    touch(tmp_path, name)
    assert open_recording(tmp_path)[0].timestamp == seconds


def test_kittis_lists_of_times_are_kept(tmp_path):
    touch(tmp_path, "data/0000000001.bin", "velodyne/000001.bin")
    (tmp_path / "times.txt").write_text("0.0\n1.037e-01\n")
    (tmp_path / "timestamps.txt").write_text("1970-01-01 00:00:00\n1970-01-02 00:00:01.250000000\n")
    assert open_recording(tmp_path / "data")[0].timestamp == 86401.25
    assert open_recording(tmp_path / "velodyne")[0].timestamp == 0.1037
