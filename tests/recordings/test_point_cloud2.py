"""Our decoder of a PointCloud2's bytes, against rosbags' deserialiser."""

import struct

import numpy as np
import pytest

from pointdet.errors import InputError, LimitError
from pointdet.recordings.formats.point_cloud2 import TYPE, Decoder, decode
from tools.point_writers import cloud_message, compressed_message, typestore

ENCODINGS = "ros1", "cdr", "big-endian cdr"


def random_message(random, ros):
    """Names of every length give every amount of padding, and so does the number of points."""
    further = ["i" * length for length in random.permutation(8)[: random.integers(4)] + 1]
    kinds = random.choice(["u1", "<u2", "<i4", "<f8"], len(further))
    record = [(name, "<f4") for name in "xyz"] + [*zip(further, kinds, strict=True)]
    records = np.zeros(random.integers(6), record)
    for name in records.dtype.names:
        records[name] = random.integers(1, 100, len(records))
    return cloud_message(records, ros, int(random.integers(10**18)), "l" * random.integers(9))


def serialized(message, encoding):
    if encoding == "ros1":
        return memoryview(typestore(1).serialize_ros1(message, TYPE)), "ros1"
    little_endian = encoding == "cdr"
    return memoryview(typestore(2).serialize_cdr(message, TYPE, little_endian=little_endian)), "cdr"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_one_decoder_follows_a_topic_whose_fields_change(encoding):
    random, decoder = np.random.default_rng(0), Decoder()
    for _ in range(200):
        message = random_message(random, 1 if encoding == "ros1" else 2)
        expected = decode(message)
        for _ in range(2):  # The second time, its fields are known.
            found = decoder(*serialized(message, encoding))
            assert (found.fields, found.stamp_ns) == (expected.fields, expected.stamp_ns)
            assert found.tf_frame == message.header.frame_id
            np.testing.assert_array_equal(found.points, expected.points)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_message_that_is_cut_or_too_long_is_refused(encoding):
    records = np.ones(3, [(name, "<f4") for name in "xyz"])
    data, name = serialized(cloud_message(records, 1 if encoding == "ros1" else 2, 5), encoding)
    decoder = Decoder()
    assert len(decoder(data, name).records) == 3
    for damaged in [data[:size] for size in range(len(data))] + [bytes(data) + bytes(4)]:
        with pytest.raises((InputError, struct.error)):
            decoder(memoryview(damaged), name)


def test_cdr_may_be_padded_to_whole_words():
    data, name = serialized(cloud_message(np.ones(3, [(n, "<f4") for n in "xyz"]), 2, 5), "cdr")
    assert len(Decoder()(memoryview(bytes(data) + bytes(3)), name).records) == 3


def test_an_absurd_number_of_fields_is_refused_at_once():
    data = struct.pack("<4x2I I 3I", 1, 0, 0, 1, 1, 10**9)
    with pytest.raises(LimitError, match="1,000,000,000 fields"):
        Decoder()(memoryview(data), "ros1")


def test_an_absurd_number_of_points_is_refused_before_they_are_decompressed():
    plain = cloud_message(np.ones(3, [(name, "<f4") for name in "xyz"]), 2, 5)
    compressed = compressed_message(plain, 2, "zstd")
    compressed.compressed_data = compressed.compressed_data[:2]  # Reading these would fail.
    plain.width = compressed.width = 10**9
    with pytest.raises(LimitError, match="1,000,000,000 points"):
        decode(compressed)
    with pytest.raises(LimitError, match="1,000,000,000 points"):
        Decoder()(*serialized(plain, "cdr"))
