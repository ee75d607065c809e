"""Frames and features, compiled and in Python, against TensorFlow and protobuf."""

import gzip
import io
import itertools

import google_crc32c
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from preshuffle import DataError
from preshuffle.formats.limits import Limits
from preshuffle.formats.tfrecord import boundaries, read_records, salvage_records
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.example import find_feature
from preshuffle.records.labels import labels_of
from tests.support import example, write_records

PAYLOADS = [b"", b"a", b"bc" * 30, b"", bytes(range(256)) * 3, b"end"]
fuzzed = settings(
    max_examples=400,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)


def framed(payloads):
    return frames.frame(pa.array(payloads, pa.binary()))


def content(payloads):
    return unpack(framed(payloads))[0].tobytes()


def read(data, limits, *span):
    blocks = read_records(io.BytesIO(data), "file", limits, *span)
    return [payload for _, block in blocks for payload in frames.payloads(block).to_pylist()]


def test_frames_are_those_of_tensorflow(tmp_path, either_path):
    assert content(PAYLOADS) == write_records(tmp_path / "data", PAYLOADS).read_bytes()


def test_checksums_of_any_length_and_start(either_path):
    data = np.random.default_rng(0).bytes(10_000)
    for size in (0, 7, 8, 3071, 3072, 3073, 6144, 9999):
        assert frames.crc32c(data[:size], 123) == google_crc32c.extend(123, data[:size])


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_blocks_may_end_anywhere(tmp_path, either_path, compression):
    data = write_records(tmp_path / "data", PAYLOADS, compression).read_bytes()
    for block_bytes, block_rows in itertools.product([1, 16, 17, 90, 5000], [1, 4]):
        assert read(data, Limits(block_bytes, block_rows)) == PAYLOADS


def test_gzip_may_be_padded_with_zeros():
    padded = gzip.compress(content(PAYLOADS)) + bytes(999)
    assert read(padded * 2, Limits()) == PAYLOADS * 2


def test_damaged_gzip_names_the_record_at_which_reading_stops():
    stored = gzip.compress(content([bytes(984)] * 50), compresslevel=0)
    with pytest.raises(DataError, match=r"file, record 31 at offset 30000 .* cut off"):
        read(stored[:30_500], Limits())


def test_no_flipped_bit_goes_unnoticed(either_path):
    data = content(PAYLOADS[:4])
    for bit in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises(DataError):
            read(bytes(flipped), Limits(64))


def test_a_file_cut_anywhere_but_between_records_is_refused(either_path):
    data, ends = content(PAYLOADS[:4]), unpack(framed(PAYLOADS[:4]))[1]
    for size in sorted(set(range(len(data))) - set(ends)):
        with pytest.raises(DataError):
            read(data[:size], Limits(64))


def test_reading_can_go_on_after_a_corrupt_payload(either_path):
    data = content([b"first", b"second", b"third"]).replace(b"second", b"SECOND")
    (_, first), (at, second), (_, third) = salvage_records(io.BytesIO(data), "file", Limits())
    assert (second.content, second.place) == (b"SECOND", "file, record 2 at offset 21")
    assert second.reason == "the record is corrupt (the checksum of its data is wrong)"
    assert at == (1, 21)
    assert [*first.to_pylist(), *third.to_pylist()] == framed([b"first", b"third"]).to_pylist()


def test_a_file_is_never_divided_inside_a_payload_that_looks_like_records(either_path):
    payloads = [content([b"inner"] * count) for count in range(1, 60)]
    data = content(payloads)
    cuts = list(boundaries(io.BytesIO(data), 1000))
    assert len(cuts) > 10
    for cut in cuts:
        assert read(data, Limits(), cut) == payloads[cut.record :]


@fuzzed
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=3), st.integers(0, 3))
def test_a_damaged_example_never_gives_another_feature_than_protobuf(either_path, edits, form):
    plain = example(a=1, label="cat", labels=[1.5, 2.5])
    payload = bytearray([plain, plain + example(label=7), plain + b"\x12\x00", plain[:-3]][form])
    for at, byte in edits:
        payload[at % len(payload)] = byte
    (found,) = find_feature(framed([bytes(payload)]), "label").to_pylist()
    try:
        expected = tf.train.Example.FromString(bytes(payload)).features.feature.get("label")
    except DecodeError:
        return  # Only the class is parsed, so damage elsewhere passes through.
    assert (None if found is None else tf.train.Feature.FromString(found)) == expected


def test_values_name_their_classes(either_path):
    given_ = [0, -1, 2**63 - 1, 300, "cat", "x" * 200, "", b"\xff", 1.0, 0.1, -0.0]
    names = ["0", "-1", str(2**63 - 1), "300", "cat", "x" * 200, "", r"\xff", "1", "0.1", "0"]
    records = framed([example(label=value) for value in given_])
    assert labels_of(records, ["label"], "source", {}).to_pylist() == names


def test_hashes_of_records_are_pinned(either_path):
    salts = np.array([0, 1], np.uint64)
    assert frames.hashes(framed([b"", b"abc"]), salts).tolist() == [
        12201702396090739473,
        7617493107077688058,
    ]
