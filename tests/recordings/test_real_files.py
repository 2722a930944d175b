"""Files as other people's tools wrote them, against those formats' own libraries."""

import laspy
import numpy as np
import pypcd4
import pytest

from pointdet.errors import InputError
from pointdet.recordings import open_recording
from tests.recordings.samples import XYZI, only_frame


def test_pcd_files_equal_pypcd4s_reading(shared):
    paths = list((shared / "data/formats").glob("*.pcd"))
    assert len(paths) == 9
    for path in paths:
        frame, cloud = only_frame(path), pypcd4.PointCloud.from_path(path)
        assert frame.fields == tuple(name for name in cloud.fields if name.isidentifier())
        np.testing.assert_array_equal(frame.points, cloud.numpy(frame.fields).astype(np.float32))


@pytest.mark.parametrize("name", ["simple.laz", "1_4_w_evlr.las"])
def test_las_files_equal_laspys_reading(name, shared):
    las = laspy.read(path := shared / "data/formats" / name)
    expected = np.column_stack([las.xyz, las.intensity]).astype(np.float32)
    np.testing.assert_array_equal(only_frame(path).points, expected)


def test_ply_files(shared):
    frame = only_frame(path := shared / "data/formats/lidar_scan_binary.ply")
    assert frame.fields == XYZI
    assert frame.points.tobytes() == path.read_bytes()[-69792 * 16 :]
    assert only_frame(shared / "data/formats/diamond_ascii.ply").points.shape == (6, 10)


def test_an_ousters_mcap_and_its_packet_bag(shared):
    first, second = open_recording(shared / "data/formats/pointcloud2.mcap")
    assert second.timestamp - first.timestamp == pytest.approx(0.0991, abs=1e-4)
    metres = np.linalg.norm(first.points[:, :3], axis=1)
    np.testing.assert_allclose(metres, first.column("range") / 1000, atol=0.05)
    with pytest.raises(InputError, match=r"point cloud topic.*lidar_packets.*raw packets"):
        open_recording(shared / "data/formats/ouster_packets_ros1.bag")


@pytest.mark.parametrize(("name", "beams"), [("vlp16", 16), ("vlp32", 32)])
def test_velodyne_captures(name, beams, shared):
    frame = open_recording(shared / f"data/formats/velodyne_{name}.pcap")[0]
    assert len(np.unique(frame.column("ring"))) == beams
    assert frame.column("z").min() > -10  # decoded as the wrong model, points dive far underground


@pytest.mark.parametrize(
    ("pattern", "extra"),
    [
        ("nuscenes/*.pcd.bin", ("ring",)),
        ("nuscenes/*sweeps.bin", ("time",)),
        ("waymo/*.bin", ("elongation",)),
        ("kitti/velodyne/*.bin", ()),
        ("kitti_drive/*.bin", ()),
    ],
)
def test_headerless_files_are_read_bit_for_bit(pattern, extra, shared):
    for path in (shared / "data").glob(pattern):
        frame = only_frame(path)
        assert frame.fields == (*XYZI, *extra)
        assert frame.points.tobytes() == path.read_bytes()
