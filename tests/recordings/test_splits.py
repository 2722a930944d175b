"""ROS 2 bags of several files."""

import gc
import shutil
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
import zstandard

from pointdet.errors import ConfigError, InputError, LimitError
from pointdet.recordings import open_recording
from pointdet.recordings.formats import packed
from tests.recordings.samples import street
from tests.recordings.test_parts import transform
from tools.point_writers import PERIOD_NS, START_NS, as_records, write_ros1, write_ros2

CLOUDS = [street(100 + index) for index in range(6)]


def split_bag(tmp_path, storage="SQLITE3", topics=("/points",) * 3):
    """Three files of two frames each. Returns the folder and the files."""
    (bag := tmp_path / "bag").mkdir()
    for number, topic in enumerate(topics):
        frames = range(2 * number, 2 * number + 2)
        content = {topic: [(START_NS + n * PERIOD_NS, as_records(CLOUDS[n])) for n in frames]}
        content["/tf_static"] = [transform(2, "lidar")] * (number == 0)
        write_ros2(one := tmp_path / f"bag_{number}", content, storage)
        [file] = one.glob("bag_*")
        file.rename(bag / file.name)
    files = sorted(bag.iterdir())
    listed = {"relative_file_paths": [f"{file.name}.zstd" for file in files]}
    (bag / "metadata.yaml").write_text(yaml.safe_dump({"rosbag2_bagfile_information": listed}))
    return bag, files


def pack(file, ended=True):
    data, stream = file.read_bytes(), zstandard.ZstdCompressor(1).compressobj()
    if not ended:  # as rosbag2 leaves a file whose size is a multiple of 128 KiB
        data += bytes(-len(data) % (128 << 10))
    mode = zstandard.COMPRESSOBJ_FLUSH_FINISH if ended else zstandard.COMPRESSOBJ_FLUSH_BLOCK
    (out := file.with_name(f"{file.name}.zstd")).write_bytes(
        stream.compress(data) + stream.flush(mode)
    )
    file.unlink()
    return out


def mounts(part):
    return len(list(part.messages("tf2_msgs/msg/TFMessage", "/tf_static")))


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
def test_compressed_and_plain_splits_are_one_recording(storage, tmp_path):
    bag, files = split_bag(tmp_path, storage)
    ids = open_recording(bag).ids
    pack(files[0])
    pack(files[2], ended=False)
    plain = files[1].read_bytes()
    pack(files[1])
    files[1].write_bytes(plain)  # unpacked by hand, beside the packed one
    for given in (bag, f"{bag}/*"):
        recording = open_recording(given)
        [part] = recording.recordings
        assert (recording.ids, recording.notes, part.name, mounts(part)) == (ids, [], "bag", 1)
        for index in (5, 0, 3, 4, 1, 2):
            np.testing.assert_array_equal(recording[index].points, CLOUDS[index])


def test_few_splits_are_unpacked_at_once_and_none_is_left(tmp_path, monkeypatch):
    bag, files = split_bag(tmp_path)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for file in files:
        pack(file)
    assert [len(frame.points) for frame in open_recording(bag)] == list(map(len, CLOUDS))
    assert len(list(scratch.iterdir())) == 2
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(LimitError, match=r"no room.*scratch.*TMPDIR"):
        open_recording(bag)
    packed._unpack.cache_clear()
    gc.collect()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
def test_a_compressed_split_that_was_cut_short_is_a_failed_frame(storage, tmp_path):
    bag, files = split_bag(tmp_path, storage)
    files[1].write_bytes(files[1].read_bytes()[:-8192])
    stream = zstandard.ZstdCompressor().compressobj()
    cut = stream.compress(files[1].read_bytes()) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    pack(files[1]).write_bytes(cut)
    [error] = [frame.error for frame in open_recording(bag) if frame.error]
    assert f"{files[1]}.zstd" in error


def test_a_missing_split_is_refused(tmp_path):
    bag, files = split_bag(tmp_path)
    files[1].unlink()
    with pytest.raises(InputError, match=r"lacks 1 of the 3 files.*bag_1\.db3"):
        open_recording(bag)


def test_a_split_named_alone_has_the_bags_mount_and_names_the_others(tmp_path):
    _, files = split_bag(tmp_path)
    recording = open_recording(files[2])
    assert (len(recording), mounts(recording.recordings[0])) == (2, 1)
    assert f"{files[0]}, {files[1]}." in recording.notes[0]


def test_splits_with_different_lidars_are_not_mixed(tmp_path):
    bag, _ = split_bag(tmp_path, topics=("/front", "/rear", "/front"))
    with pytest.raises(ConfigError, match=r"/front \(4 frames\), /rear \(2 frames\)"):
        open_recording(bag)
    recording = open_recording(bag, topic="/front")
    assert len(recording) == 4
    assert "bag_1.db3 has no messages on /front" in recording.notes[0]


def test_another_bag_without_the_topic_is_a_failed_frame(tmp_path):
    cloud = [as_records(CLOUDS[0])]
    write_ros1(tmp_path / "a.bag", {"/front": cloud, "/rear": cloud})
    write_ros1(tmp_path / "b.bag", {"/rear": cloud})
    first, second = open_recording(tmp_path, topic="/front")
    assert first.error is None
    assert "b.bag has no point cloud topic named /front" in second.error
