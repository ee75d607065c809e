import bz2
import contextlib
import gzip
import io
import json
import lzma
import random

import pytest
import zstandard

from preshuffle import DataError
from preshuffle.formats.compression import Decompressed
from preshuffle.formats.defects import Defect
from tests.quick_read import ROOMY, read, read_within, save

LINES = "".join(json.dumps({"n": n, "square": n * n}) + "\n" for n in range(600)).encode()


def zstd(data, window_log=31):
    """As from a pipe: a writer that knows the size shortens the window."""
    parameters = zstandard.ZstdCompressionParameters(window_log=window_log, write_checksum=1)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


SAVED = {
    "long window": zstd(LINES),
    "several frames": zstd(LINES[:99]) + zstd(b"") + zstd(LINES[99:], 20),
    "long window in a later frame": zstd(LINES[:99], 20) + zstd(LINES[99:]),
    "pzstd": b"P*M\x18\x04\0\0\0" + len(zstd(LINES, 20)).to_bytes(4, "little") + zstd(LINES, 20),
}


@pytest.mark.parametrize("how", SAVED)
def test_zstd_is_read(tmp_path, how):
    path = save(tmp_path / "in.jsonl.zst", SAVED[how])
    assert read_within(ROOMY, path).column("n") == list(range(600))


@pytest.mark.parametrize(
    "damaged", [zstd(LINES)[:-1], zstd(LINES)[:5], zstd(LINES) + b"more"], ids=len
)
def test_damage_behind_a_long_window_is_noticed(tmp_path, damaged):
    with pytest.raises(DataError, match="corrupt or cut off"):
        read(save(tmp_path / "in.jsonl.zst", damaged))


COMPRESS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: zstd(data, 20),
}
FIRST, SECOND = LINES[:200], LINES[200:400]


def decompress(data, compression):
    return Decompressed(io.BytesIO(data), compression).read()


@pytest.mark.parametrize("compression", COMPRESS)
def test_long_and_empty_streams_are_read_whole(compression):
    parts = [random.Random(0).randbytes(200_000), b"", bytes(200_000), LINES]
    data = b"".join(map(COMPRESS[compression], parts))
    assert decompress(data, compression) == b"".join(parts)


@pytest.mark.parametrize("zeros", [4, 200_000])
@pytest.mark.parametrize("compression", ["gzip", "bz2", "xz"])
def test_zeros_after_a_stream_are_padding(compression, zeros):
    data = b"".join(COMPRESS[compression](part) + bytes(zeros) for part in (FIRST, SECOND))
    assert decompress(data, compression) == FIRST + SECOND


@pytest.mark.parametrize("compression", COMPRESS)
def test_a_later_stream_that_is_cut_off_is_noticed(compression):
    first, second = map(COMPRESS[compression], (FIRST, SECOND))
    for length in range(1, len(second)):
        with pytest.raises(Defect, match="corrupt or cut off"):
            decompress(first + second[:length], compression)


@pytest.mark.parametrize("compression", COMPRESS)
def test_no_damaged_byte_of_a_later_stream_changes_the_content(compression):
    first, second = map(COMPRESS[compression], (FIRST, SECOND))
    for offset in range(len(second)):
        damaged = bytearray(second)
        damaged[offset] ^= 0x10
        with contextlib.suppress(Defect):  # Some bytes, such as gzip's time, do not matter.
            assert decompress(first + damaged, compression) == FIRST + SECOND
