import struct

import laspy
import lzf
import numpy as np
import pytest

from pointdet.recordings import open_recording
from tests.recordings.samples import XYZI, failure, only_frame, street
from tools.point_writers import WRITERS, as_records

POINTS = street(61)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_points_written(name, tmp_path):
    WRITERS[name](tmp_path / name, POINTS)
    frame = only_frame(tmp_path / name)
    assert frame.fields[:4] == XYZI
    assert frame.points.dtype == np.float32
    if ".la" in name:
        np.testing.assert_allclose(frame.points / [1, 1, 1, 65535], POINTS, rtol=0, atol=5.1e-4)
    else:
        np.testing.assert_allclose(frame.points[:, :4], POINTS, 0, 1e-9 * (name == "ascii.pcd"))


@pytest.mark.parametrize("name", [n for n in WRITERS if n.endswith(("bin", "npy", "pcd", "ply"))])
def test_a_truncated_file_is_named(name, tmp_path):
    WRITERS[name](path := tmp_path / name, POINTS)
    path.write_bytes(path.read_bytes()[:-1004])
    assert "truncated" in failure(path)


@pytest.mark.parametrize("name", ["points.las", "points.laz"])
def test_a_truncated_las_file_is_named(name, tmp_path):
    WRITERS[name](path := tmp_path / name, POINTS)
    path.write_bytes(path.read_bytes()[:-3000])
    assert "truncated" in failure(path)


@pytest.mark.parametrize("name", [name for name in WRITERS if "ascii.pcd" not in name])
def test_a_frame_without_points_is_no_failure(name, tmp_path):
    WRITERS[name](tmp_path / name, POINTS[:0])
    assert len(only_frame(tmp_path / name).points) == 0


PADDED = np.dtype(
    [
        ("intensity", "<u2"),
        ("p", "u1", 2),
        ("x", "<f8"),
        ("y", "<f4"),
        ("z", "<f4"),
        ("q", "u1", 4),
        ("normal", "<f4", 3),
    ]
)
PADDED_HEADER = """# .PCD v0.7
FIELDS Intensity _ x y z _ normal
SIZE 2 1 8 4 4 1 4
TYPE U U F F F U F
COUNT 1 2 1 1 1 4 3
WIDTH 2
HEIGHT 2
DATA {}
"""
ORGANISED = np.float32([[1, 2, 3, 900], [np.nan] * 3 + [0], [4, 5, 6, 7], [-1, -2, -3, 65535]])


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed", "pcl_compressed"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pcd_with_padding_arrays_and_integer_intensity(encoding, newline, tmp_path):
    records = as_records(ORGANISED, PADDED)
    if encoding == "ascii":
        rows = [f"{i:.0f}  0 0 {x}\t{y} {z} 0 0 0 0 7 8 9 {newline}" for x, y, z, i in ORGANISED]
        body = "".join(rows).encode()
    elif encoding == "binary":
        body = records.tobytes() + bytes(100)
    else:
        names = [n for n in PADDED.names if encoding != "pcl_compressed" or n not in "pq"]
        plain = b"".join(records[name].tobytes() for name in names)
        packed = lzf.compress(plain, 1000)
        body = struct.pack("<II", len(packed), len(plain)) + packed
    header = PADDED_HEADER.format(encoding.replace("pcl", "binary")).replace("\n", newline)
    (path := tmp_path / "A.PCD").write_bytes(header.encode() + body)
    frame = only_frame(path)
    assert frame.fields == XYZI
    np.testing.assert_array_equal(frame.points, ORGANISED)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_ply_with_elements_around_the_vertices(encoding, tmp_path):
    header = (
        f"ply\r\nformat {encoding} 1.0\r\ncomment x\r\nelement camera 1\r\nproperty short a\r\n"
        "element vertex 1\r\nproperty double x\r\nproperty float y\r\nproperty float32 z\r\n"
        "property uint8 scalar_Intensity\r\nelement face 1\r\nproperty list uchar int v\r\n"
        "end_header\r\n"
    )
    body = struct.pack("<hdffBB", 9, 1, 2, 3, 200, 0)
    body = b"9\r\n1 2 3 200\r\n3 0 0 0\r\n" if encoding == "ascii" else body
    (path := tmp_path / "a.ply").write_bytes(header.encode() + body)
    frame = only_frame(path)
    assert (frame.fields, frame.points.tolist()) == (XYZI, [[1, 2, 3, 200]])


@pytest.mark.parametrize(
    "array",
    [
        POINTS[:2000].astype(">f8"),
        np.asfortranarray(POINTS[:2000]),
        POINTS[:2000].reshape(4, 500, 4),
        POINTS[:2000].T.copy(),
    ],
)
def test_npy_shapes_and_orders(array, tmp_path):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(only_frame(tmp_path / "a.npy").points, POINTS[:2000])


def test_npy_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"x": 1}]))
    assert "pickled" in failure(tmp_path / "a.npy")


@pytest.mark.parametrize("point_format", [0, 3, 6, 7, 8, 10])
def test_laz_of_several_chunks_with_an_extra_field(point_format, tmp_path):
    las = laspy.create(point_format=point_format)
    las.add_extra_dim(laspy.ExtraBytesParams("Reflectivity", "u2"))
    las.x = np.arange(60_000) / 100
    las.Reflectivity = np.arange(60_000)
    las.write(tmp_path / "a.laz")
    frame = only_frame(tmp_path / "a.laz")
    np.testing.assert_array_equal(frame.column("reflectivity"), np.arange(60_000))
    np.testing.assert_allclose(frame.column("x"), np.arange(60_000) / 100, atol=1e-4)


@pytest.mark.parametrize("sizes", ["POINTS 2", "WIDTH 1\nHEIGHT 2", "# POINTS 9\n\tWIDTH\t2 ", ""])
def test_a_pcd_states_its_size_by_points_or_by_width_and_height(sizes, tmp_path):
    text = f"{sizes}\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nDATA ascii\n1 2 3\n4 5 6\n"
    (tmp_path / "a.pcd").write_text(text, "utf-8-sig")
    [frame] = open_recording(tmp_path / "a.pcd")
    if sizes:
        assert frame.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    else:
        assert "no POINTS or WIDTH line" in frame.error
