"""Files with the quirks of the tools and data sets that write them."""

import struct
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from pointdet.recordings import limits, open_recording
from tests.recordings.samples import XYZI, failure, only_frame, street
from tools.point_writers import (
    START_NS,
    as_records,
    cloud_message,
    livox_message,
    write_mcap,
    write_ros1,
    write_ros2,
)

POINTS = street(100)
BYTES = np.column_stack([POINTS[:, :3], np.round(POINTS[:, 3] * 255)])


def same(frame, points=POINTS, intensity="intensity"):
    np.testing.assert_array_equal(frame.points[:, :3], points[:, :3])
    np.testing.assert_array_equal(frame.column(intensity), points[:, 3])


@pytest.mark.parametrize("encoding", ["binary", "ascii"])
def test_a_pcd_field_of_no_values(encoding, tmp_path):
    header = "FIELDS x y z _ intensity\nSIZE 4 4 4 1 4\nTYPE F F F U F\nCOUNT 1 1 1 0 1\n"
    with (path := tmp_path / "a.pcd").open("wb") as file:
        file.write(f"{header}POINTS {len(POINTS)}\nDATA {encoding}\n".encode())
        np.savetxt(file, POINTS) if encoding == "ascii" else file.write(POINTS.tobytes())
    same(only_frame(path))


def padded_ply(path, encoding, rows):
    padding, xyz = "property list uint uchar _\n", "".join(f"property float {n}\n" for n in "xyz")
    header = f"ply\nformat {encoding} 1.0\nelement vertex {len(rows)}\n{xyz}{padding}"
    header += f"property float intensity\n{padding}element face 0\nend_header\n"
    path.write_bytes(header.encode() + b"".join(rows))
    return path


def test_pcls_ply_of_a_padded_cloud(tmp_path):
    path, points = tmp_path / "a.ply", POINTS.tolist()
    text = [f"{x} {y} {z} 4 0 0 128 63 {i} 2 0 0\n".encode() for x, y, z, i in points]
    same(only_frame(padded_ply(path, "ascii", text)))
    binary = [struct.pack(">3fI4xfI12x", x, y, z, 4, i, 12) for x, y, z, i in points]
    same(only_frame(padded_ply(path, "binary_big_endian", binary)))
    # As PCL writes it: lengths alone, and the next point's x in place of the intensity.
    lengths_alone = [struct.pack("<3fIfI", x, y, z, 4, x, 4) for x, y, z, _ in points]
    frame = only_frame(padded_ply(path, "binary_little_endian", lengths_alone))
    assert frame.fields == ("x", "y", "z")
    np.testing.assert_array_equal(frame.points, POINTS[:, :3])
    assert "its points" in failure(padded_ply(path, "binary_big_endian", [*binary, b""]))


def test_ouster_clis_csv(tmp_path):
    header = "# TIMESTAMP (ns), ROW, REFLECTIVITY (%), X1 (m), Y1 (m), Z1 (m), X2 (m), Y2 (m)\n"
    rows = "".join(f"3577133606620,0,{r},{x},{y},{z},0,0\n" for x, y, z, r in BYTES.tolist())
    (path := tmp_path / "a.csv").write_text(f"# frame num: 0\n{header}{rows}")
    same(only_frame(path), BYTES, "reflectivity")
    path.write_text(f"# frame num: 0\n{header}{rows}# frame num: 1\n{header}{rows}")
    assert "2 frames" in failure(path)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("time", [1.55e12, 1.55e15, 1.7e18])
def test_six_values_that_end_in_a_timestamp(time, dtype, tmp_path):
    table = np.column_stack([POINTS, POINTS[::-1, 3], np.full(len(POINTS), time)])
    table.astype(dtype).tofile(path := tmp_path / "a.bin")
    same(only_frame(path))


def test_seven_columns_are_named_only_where_the_format_fixes_their_order(tmp_path):
    table = np.column_stack([BYTES, np.tile([9, 200, 30], (len(BYTES), 1))])
    np.savetxt(path := tmp_path / "a.pts", table, header=str(len(table)), comments="")
    same(only_frame(path), BYTES)
    assert "--layout" in failure(path.rename(tmp_path / "a.txt"))


def test_fields_whose_count_is_the_number_of_points(tmp_path):
    message = cloud_message(as_records(POINTS), 1, START_NS)
    for field in message.fields:
        field.count = len(POINTS)
    write_ros1(tmp_path / "a.bag", {"/points": [message]})
    same(only_frame(tmp_path / "a.bag"))


@pytest.mark.parametrize(("ros", "name"), [(1, "a.bag"), (2, "a"), (2, "a.mcap")])
def test_livox_messages_whatever_their_alignment(ros, name, tmp_path):
    frames = ["livox_frame"[:length] for length in range(9)]
    messages = [livox_message(BYTES[:n], ros, START_NS + n, frames[n]) for n in range(9)]
    write = {"a.bag": write_ros1, "a": write_ros2, "a.mcap": write_mcap}[name]
    write(tmp_path / name, {"/livox/lidar": messages})
    recording = open_recording(tmp_path / name)
    assert [frame.tf_frame for frame in recording] == frames
    for count, frame in enumerate(recording):
        same(frame, BYTES[:count], "reflectivity")
        assert frame.timestamp == (START_NS + count) / 10**9


@pytest.mark.parametrize("name", ["a.feather", "a.parquet"])
def test_a_table_of_half_floats(name, tmp_path):
    half = BYTES.astype(np.float16)
    columns = {"log": ["a"] * len(half), **dict(zip(XYZI, half.T.copy(), strict=True))}
    write = pa.parquet.write_table if "parquet" in name else pa.feather.write_feather
    write(pa.table(columns | {"intensity": half[:, 3].astype(np.uint8)}), tmp_path / name)
    same(only_frame(tmp_path / name), half)
    assert len(open_recording(tmp_path)) == 1


@pytest.mark.parametrize(
    "arrays",
    [
        {"points": POINTS[:, :3], "reflectance": POINTS[:, 3], "pose": np.eye(4), "about": {}},
        {"pcloud_points": POINTS[:, :3], "pcloud_attr.reflectance": POINTS[:, 3:]},
        dict(zip(("X", "Y", "Z", "reflectance"), POINTS.T, strict=True)),
        {"arr_0": POINTS[:, :3], "reflectance": POINTS[:, 3]},
    ],
)
def test_numpy_archives(arrays, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    same(only_frame(tmp_path / "a.npz"), intensity="reflectance")


def test_an_archive_of_several_tables_lists_them(tmp_path):
    np.savez(tmp_path / "a.npz", first=POINTS, second=POINTS)
    assert "first (" in failure(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (POINTS.tobytes(), "--layout"),
        (b"1.5 2 3 4\n" * 50, "suffix .txt"),
        (b"ASTM-E57" + np.random.default_rng(0).bytes(9000), "Convert it"),
    ],
    ids=["records", "text", "other"],
)
def test_an_unknown_format_gets_advice_that_works(content, advice, tmp_path):
    (path := tmp_path / "a.dat").write_bytes(content)
    error = failure(path)
    assert advice in error
    assert ("--layout" in error) == (advice == "--layout")


def test_too_many_rows_are_refused_before_they_are_split(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"1,2,3\n" * (limits.MAX_FILE_POINTS + 1000))
    tracemalloc.start()
    error = failure(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "16,001,000 lines" in error
    assert peak < 1.2 * path.stat().st_size
    path.unlink()
