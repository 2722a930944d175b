import bz2
import gzip
import lzma
import re
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointdet.errors import LimitError, WeightsError
from pointdet.weights import read_weights, write_wts, wts

CLEAN = "2\nconv.weight 3 3f800000 c0200000 00000000\nbn.bias 2 00000001 3e800000\n"
VALUES = {"conv.weight": [1.0, -2.5, 0.0], "bn.bias": [2.0**-149, 0.25]}


def read(tmp_path, contents):
    path = tmp_path / "weights.dat"
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return {name: tensor.tolist() for name, tensor in read_weights(path).items()}


def test_writes_the_documented_text(tmp_path):
    write_wts(tmp_path / "a.wts", VALUES)
    assert (tmp_path / "a.wts").read_text() == CLEAN


def test_gzip_has_no_name_or_time_in_it(tmp_path):
    for name in ("a.wts.gz", "b.wts.gz"):
        write_wts(tmp_path / name, VALUES)
    packed = (tmp_path / "a.wts.gz").read_bytes()
    assert packed == (tmp_path / "b.wts.gz").read_bytes()
    assert packed[4:8] == bytes(4)
    assert gzip.decompress(packed).decode() == CLEAN


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.integers(0, 2**32 - 1), max_size=12))
def test_every_bit_pattern_survives(tmp_path_factory, bits):
    path = tmp_path_factory.getbasetemp() / "bits.wts"
    write_wts(path, {"t": np.array(bits, np.uint32).view(np.float32)})
    assert read_weights(path)["t"].view(np.uint32).tolist() == bits


def test_strided_tensors_are_written_in_row_major_order(tmp_path):
    write_wts(tmp_path / "a.wts", {"t": np.arange(6).reshape(2, 3).T})
    assert read_weights(tmp_path / "a.wts")["t"].tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize("name", ["two words", "", "line\nbreak"])
def test_a_name_that_would_break_the_file_is_refused(tmp_path, name):
    with pytest.raises(WeightsError, match="Rename"):
        write_wts(tmp_path / "a.wts", {name: [1.0]})
    assert not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write_wts(tmp_path / "a.wts", VALUES)
    with pytest.raises(ValueError, match="float"):
        write_wts(tmp_path / "a.wts", {"a": [1.0], "b": ["text"]})
    assert [path.read_text() for path in tmp_path.iterdir()] == [CLEAN]


VARIANTS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "no final newline": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "tabs": CLEAN.replace(" ", "\t"),
    "double spaces": CLEAN.replace(" ", "  "),
    "uneven spaces": CLEAN.replace(" c0", "   c0").replace("\n", " \n  "),
    "two spaces after the count": CLEAN.replace(" 3 ", " 3  ").replace(" 2 ", " 2  "),
    "upper case": CLEAN.replace("3f8", "3F8").replace("c02", "C02"),
    "no leading zeros": CLEAN.replace(" 0000000", " "),
    "short words padded with spaces": CLEAN.replace(" 0000000", " " * 8),
    "module prefix": CLEAN.replace("conv", "module.conv").replace("bn", "module.bn"),
    "counters": "4" + CLEAN[1:] + "global_step 1 3f800000\nbn.num_batches_tracked 1 0\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_as_the_clean_file(tmp_path, variant):
    assert read(tmp_path, VARIANTS[variant]) == VALUES


def test_a_zipped_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.wts", CLEAN)
        archive.writestr("__MACOSX/._a.wts", "resource fork")
    assert read(tmp_path, (tmp_path / "a.zip").read_bytes()) == VALUES


def test_every_truncation_is_refused(tmp_path):
    for whole in (CLEAN.rstrip().encode(), VARIANTS["gzip"]):
        for length in range(len(whole)):
            with pytest.raises(WeightsError, match=r"weights\.dat"):
                read(tmp_path, whole[:length])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "it is empty"),
        ("version https://git-lfs.github.com/spec/v1\n", "starts with b'version https://git-lfs"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("2\n", "3\n", 1), "declares 3 tensors but 2 follow"),
        (CLEAN.replace("2\n", "1\n", 1), "declares 1 tensors but 2 follow"),
        (CLEAN.replace(" 3 ", " 4 "), "line 2 ('conv.weight') declares 4 values but has 3"),
        (CLEAN.replace(" 3 ", " 2 "), "declares 2 values but has more"),
        (CLEAN.replace(" 3 ", " -3 "), "'-3', not a whole number"),
        (CLEAN.replace("c0200000", "-2.50000"), "not a word of 8 hex digits"),
        (CLEAN.replace("3f800000 c0", "3f800000c0 "), "not a word of 8 hex digits"),
        (CLEAN.replace("bn.bias", "conv.weight"), "repeats an earlier tensor's name"),
        (CLEAN.replace("bn.bias", "module.conv.weight"), "with and without"),
    ],
)
def test_bad_files_are_explained(tmp_path, contents, message):
    with pytest.raises(WeightsError, match=re.escape(message)):
        read(tmp_path, contents)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.wts", tmp_path):
        with pytest.raises(WeightsError, match=re.escape(str(path))):
            read_weights(path)


@pytest.mark.parametrize("contents", ["99999999\n", "1\nt 99999999999 0\n", "1\n" + "\n" * 300_000])
def test_declared_sizes_past_the_limits_are_refused(tmp_path, contents):
    with pytest.raises(LimitError, match="past the limit"):
        read(tmp_path, gzip.compress(contents.encode()))


@pytest.mark.parametrize(
    ("limit", "needed"),
    [("MAX_VALUES", 5), ("MAX_TENSOR_VALUES", 3), ("MAX_LINE", 41), ("MAX_BYTES", len(CLEAN))],
)
def test_limits_apply_to_the_decompressed_text(tmp_path, monkeypatch, limit, needed):
    monkeypatch.setattr(wts, limit, needed)
    assert read(tmp_path, VARIANTS["gzip"]) == VALUES
    monkeypatch.setattr(wts, limit, needed - 1)
    with pytest.raises(LimitError):
        read(tmp_path, VARIANTS["gzip"])
