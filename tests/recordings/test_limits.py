import bz2
import struct
import tracemalloc

import lz4.frame
import numpy as np
import pytest
import zstandard

from pointdet.errors import LimitError, PointdetError
from pointdet.recordings import open_recording
from pointdet.recordings.limits import MAX_BYTES, decompress
from tests.recordings.samples import failure, street
from tools.point_writers import WRITERS, velodyne_packets, write_capture

PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS {}\nDATA {}\n"
PLY = "ply\nformat {} 1.0\nelement vertex {}\nproperty float x\nend_header\n"
NPY = "{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999, 4)}"
DECLARED = {
    "binary.pcd": (PCD.format(10**12, "binary").encode(), "a frame may have"),
    "ascii.pcd": (PCD.format(10**12, "ascii").encode(), "a frame may have"),
    "negative.pcd": (PCD.format(-1, "binary").encode(), "declares -1"),
    "packed.pcd": (
        PCD.format(1, "binary_compressed").encode() + struct.pack("<IIB", 1, 2**32 - 1, 0),
        "does not hold",
    ),
    "a.ply": (PLY.format("binary_little_endian", 10**12).encode(), "a frame may have"),
    "a.npy": (b"\x93NUMPY\1\0" + struct.pack("<H", len(NPY)) + NPY.encode(), "truncated"),
}


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40e6


@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_size_is_not_taken_on_trust(name, tmp_path, little_memory):
    content, reason = DECLARED[name]
    (tmp_path / name).write_bytes(content)
    assert reason in failure(tmp_path / name)


@pytest.mark.parametrize("name", ["a.bin", "a.csv", "a.pcd"])
def test_a_file_past_the_limit_is_not_read(name, tmp_path, little_memory):
    with (tmp_path / name).open("wb") as file:
        file.truncate(MAX_BYTES + 16)
    assert "the limit is" in failure(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "library"), [("bz2", bz2), ("lz4", lz4.frame), ("zstd", zstandard)]
)
def test_decompression_stops_at_its_limit(name, library):
    packed = library.compress(bytes(100_000))
    assert decompress(packed, name, 100_000) == bytes(100_000)
    with pytest.raises(LimitError):
        decompress(packed, name, 99_999)


@pytest.mark.parametrize("name", [*WRITERS, "a.pcap", "a.pcapng"])
def test_damage_gives_a_frame_or_our_own_error(name, tmp_path):
    path = tmp_path / name
    if name in WRITERS:
        WRITERS[name](path, street(2000))
    else:
        write_capture(path, velodyne_packets(3, 10))
    path = path if path.is_file() else next(p for p in path.iterdir() if p.suffix != ".yaml")
    whole, rng, refusals = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for trial in range(40):
        data = whole[: rng.integers(1, len(whole))].copy() if trial % 4 == 0 else whole.copy()
        for at in rng.integers(min(len(data), 400) if trial % 2 else len(data), size=3):
            data[at : at + rng.integers(1, 5)] = rng.choice([0, 0x39, 0x7F, 0xFF])
        data.tofile(path)
        try:
            frames = list(open_recording(path))
        except PointdetError:
            refusals += 1
            continue
        refusals += any(frame.error for frame in frames)
        assert all(frame.points.shape[1] == len(frame.fields) for frame in frames)
    assert refusals


def test_a_laz_layer_of_absurd_size_is_refused(tmp_path):
    WRITERS["points.laz"](path := tmp_path / "a.laz", street(2000))
    data = bytearray(path.read_bytes())
    first_layer = struct.unpack_from("<I", data, 96)[0] + 8 + 30 + 4
    data[first_layer : first_layer + 4] = b"\xff\xff\xff\x7f"
    path.write_bytes(data)
    assert "declares more data" in failure(path)
