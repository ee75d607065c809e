import json
import shutil
import subprocess

import pytest
import zstandard

from preshuffle import DataError
from tests.tables import ROOMY, read, read_within, save

LINES = "".join(json.dumps({"n": n, "square": n * n}) + "\n" for n in range(600)).encode()


def zstd(data, window_log=31):
    """As from a pipe: a writer that knows the size shortens the window."""
    parameters = zstandard.ZstdCompressionParameters(window_log=window_log, write_checksum=1)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


SAVED = {
    "long window": zstd(LINES),
    "several frames": zstd(LINES[:99]) + zstd(b"") + zstd(LINES[99:], 20),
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


def test_a_long_window_in_a_later_frame_is_no_corruption(tmp_path):
    with pytest.raises(DataError, match="longer window") as refusal:
        read(path := save(tmp_path / "in.jsonl.zst", zstd(LINES, 20) + zstd(LINES)))
    if not shutil.which("zstd"):
        pytest.skip("zstd is not installed, so its advice cannot be followed")
    subprocess.run([*str(refusal.value).split("`")[1].split(), path], check=True)
    assert read_within(ROOMY, tmp_path / "in.jsonl").column("n") == [*range(600)] * 2
