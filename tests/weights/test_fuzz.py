"""Damaged files give tensors or pointdet's own error. POINTDET_FUZZ_RUNS sets how many a format."""

import gzip
import io
import lzma
import os
import pickle
import random
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from pointdet.errors import LimitError, WeightsError
from pointdet.weights import inert_pickle, read_weights
from pointdet.weights.sparse_layout import detect_sparse_layout

RUNS = int(os.environ.get("POINTDET_FUZZ_RUNS", 400))
TEXT = b"2\nconv.weight 3 3f800000 c0200000 0\npointdet.sparse_layout 1 40000000\n"


def checkpoint(zipped):
    torch = pytest.importorskip("torch")
    state = {"0.weight": torch.ones(8, 1, 1, 3, 2).half(), "0.bias": torch.ones(9)[1:]}
    contents = {"epoch": [1, 2.0], "model_state": state}
    torch.save(contents, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def mutated(contents, rng):
    data = bytearray(contents)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, source = rng.randrange(len(data)), rng.randrange(len(data))
        pieces = [rng.randbytes(1), b"", b"\xff" * 4, b"\0", data[source : source + 6]]
        data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.choice(pieces)
    return bytes(data)


def with_mutated_pickle(contents, rng):
    """Zipped again, so that the checksum does not stop the damage before the parser sees it."""
    with (
        zipfile.ZipFile(io.BytesIO(contents)) as source,
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, mutated(data, rng) if name.endswith(".pkl") else data)
    return file.getvalue()


FORMATS = {
    "wts": (lambda: TEXT, mutated),
    "gzip": (lambda: gzip.compress(TEXT, mtime=0), mutated),
    "xz": (lambda: lzma.compress(TEXT), mutated),
    "safetensors": (lambda: safetensors.numpy.save({"w": np.ones((2, 3), "f2")}), mutated),
    "legacy": (lambda: checkpoint(zipped=False), mutated),
    "zip": (lambda: checkpoint(zipped=True), mutated),
    "pickle in zip": (lambda: checkpoint(zipped=True), with_mutated_pickle),
}


@pytest.mark.parametrize("name", FORMATS)
def test_damage_gives_a_value_or_our_error(tmp_path, name):
    make, damage = FORMATS[name]
    whole, rng, path, refused = make(), random.Random(0), tmp_path / "weights", 0
    path.write_bytes(whole)
    assert read_weights(path)
    for _ in range(RUNS):
        path.write_bytes(damage(whole, rng))
        try:
            tensors = read_weights(path)
            detect_sparse_layout(tensors)
        except (WeightsError, LimitError):
            refused += 1
        else:
            assert all(tensor.dtype == np.float32 for tensor in tensors.values())
    assert refused > RUNS / 4


def test_a_huge_memo_index_costs_no_memory():
    assert inert_pickle.read_pickle(io.BytesIO(b"\x80\x02K\x07r\xff\xff\xff\xff.")) == 7


def test_a_key_that_would_take_for_ever_to_hash_is_left_out():
    doubled_80_times = b")" + b"q\x00h\x00\x86" * 80
    assert inert_pickle.read_pickle(io.BytesIO(b"\x80\x02}" + doubled_80_times + b"Ns.")) == {}


def test_the_length_of_a_pickle_is_limited(monkeypatch):
    monkeypatch.setattr(inert_pickle, "MAX_INSTRUCTIONS", 50)
    with pytest.raises(LimitError, match="pickle instructions"):
        inert_pickle.read_pickle(io.BytesIO(pickle.dumps(list(range(50)))))
