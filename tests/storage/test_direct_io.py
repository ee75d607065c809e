import errno
import fcntl
import os
import random
import time
from collections import defaultdict

import pytest

from preshuffle.dataset.checksum import create_summed, measure
from preshuffle.storage import direct_io
from preshuffle.storage.direct_io import PIECE

pytestmark = pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="no direct writes here")

DATA = random.Random(0).randbytes(4 * PIECE + 1234)


class Disk:
    """Stands between a file and `os.write`, and notes which writes were direct."""

    def __init__(self):
        self.direct, self.cached, self.on_direct = [], [], lambda data: data
        self._write = os.write

    def write(self, descriptor, data):
        is_direct = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT
        count = self._write(descriptor, self.on_direct(data) if is_direct else data)
        (self.direct if is_direct else self.cached).append(count)
        return count


@pytest.fixture
def disk(monkeypatch, tmp_path):
    try:
        os.close(os.open(tmp_path / "trial", os.O_CREAT | os.O_WRONLY | os.O_DIRECT))
    except OSError:
        pytest.skip("this file system has no direct writes")
    os.remove(tmp_path / "trial")
    monkeypatch.setattr(direct_io, "_LAGS", defaultdict(float))
    monkeypatch.setattr(direct_io, "_PATIENCE", 1e9)
    monkeypatch.setattr(os, "write", (disk := Disk()).write)
    return disk


def write(folder, data=DATA, step=1_000_003):
    with create_summed(str(folder), "shard", direct=True) as file:
        for at in range(0, len(data), step):
            file.write(data[at : at + step])
    assert (folder / "shard").read_bytes() == data
    assert file.info() == measure(str(folder), "shard")


@pytest.mark.parametrize("size", [0, 1, PIECE - 1, PIECE, PIECE + 1, len(DATA)])
@pytest.mark.parametrize("step", [100_003, PIECE, len(DATA)])
def test_whole_pieces_go_past_the_cache(tmp_path, disk, size, step):
    write(tmp_path, DATA[:size], step)
    assert disk.direct == [PIECE] * (size // PIECE)
    assert sum(disk.cached) == size % PIECE


def test_a_file_system_that_refuses_gets_plain_writes(tmp_path, disk):
    def refuse(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    disk.on_direct = refuse
    write(tmp_path)
    assert sum(disk.cached) == len(DATA)


def test_a_short_write_is_completed(tmp_path, disk):
    disk.on_direct = lambda data: data[:8192]
    write(tmp_path)
    assert disk.direct == [8192] * 4


def test_a_slow_disk_is_left_to_the_cache(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(direct_io, "_PATIENCE", 0.01)
    disk.on_direct = lambda data: time.sleep(0.5) or data
    write(tmp_path, step=len(DATA))
    assert 0 < len(disk.direct) < 4
    disk.direct.clear()
    write(tmp_path)
    assert not disk.direct


@pytest.mark.parametrize("pieces", [1, 3])
def test_a_full_disk_leaves_no_file(tmp_path, disk, pieces):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    disk.on_direct = fail
    with pytest.raises(OSError, match=r"No space left.*shard"):
        write(tmp_path, DATA[: pieces * PIECE])
    assert not list(tmp_path.iterdir())
