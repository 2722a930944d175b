import bz2
import os

import lz4.frame
import numpy as np
import pytest
import zstandard

from pointdet.errors import InputError, LimitError
from pointdet.recordings import limits
from pointdet.recordings.records import read_run

DATA = np.random.default_rng(0).integers(4, size=200_000, dtype=np.uint8).tobytes()
COMPRESS = {"bz2": bz2.compress, "lz4": lz4.frame.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("piece", [1000, 200_000, 1 << 20])
@pytest.mark.parametrize("kind", COMPRESS)
def test_joined_streams_come_out_whole_and_within_the_limit(kind, piece, monkeypatch):
    monkeypatch.setattr(limits, "_PIECE", piece)
    packed = COMPRESS[kind](DATA)
    assert limits.decompress(packed * 2, kind, 2 * len(DATA)) == DATA * 2
    with pytest.raises(LimitError):
        limits.decompress(packed, kind, len(DATA) - 1)
    if kind != "zstd":  # whose open end is left to the reader of the message
        with pytest.raises(InputError, match="truncated"):
            limits.decompress(packed[: len(packed) // 2], kind)


def test_a_chunk_is_read_whole_from_a_file_system_that_gives_a_little_at_a_time(
    tmp_path, monkeypatch
):
    (path := tmp_path / "chunk").write_bytes(DATA)
    read = os.read
    monkeypatch.setattr(os, "read", lambda file, size: read(file, min(size, 4096)))
    assert read_run(str(path), 5, len(DATA) - 5) == DATA[5:]
    with pytest.raises(InputError, match="truncated"):
        read_run(str(path), 5, len(DATA))
