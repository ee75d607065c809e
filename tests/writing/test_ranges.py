from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from preshuffle import kernel
from preshuffle.options.memory import MIB, Budget
from preshuffle.records import gatherer
from preshuffle.records.block import concat
from preshuffle.records.pointers import forget_other_files, paths_of, payloads_of, pointers
from tests.support import build, example, write_records

FILES = 48
ROOMY = Budget(
    workers=1,
    block_bytes=MIB,
    block_rows=1000,
    range_bytes=MIB,
    bucket_rows=1000,
    mapped_bytes=MIB,
    in_place=True,
)


@pytest.mark.skipif(kernel.compiled is None, reason="only the kernel maps files")
@pytest.mark.parametrize("fan_out", [FILES, 4], ids=["one hop", "two hops"])
def test_the_work_does_not_grow_as_files_times_shards(tmp_path, out, monkeypatch, fan_out):
    for number in range(FILES):
        write_records(tmp_path / "in" / f"{number}.tfrecord", [example(id=number)])
    mapped, map_ = [], gatherer._map
    monkeypatch.setattr(gatherer, "_map", lambda path: mapped.append(path) or map_(path))
    build(tmp_path / "in", out, replace(ROOMY, fan_out=fan_out), shards=FILES)
    assert len(mapped) == FILES


def test_rows_that_forget_other_files_keep_their_records(tmp_path):
    batches = [pa.record_batch({"payload": pa.array([b"inline"], pa.large_binary())})]
    for name in "abcd":
        (tmp_path / name).write_text(name)
        batches.append(pa.record_batch(pointers(str(tmp_path / name), 0, np.array([1]))))
    rows = concat(batches)
    parcels = [forget_other_files(rows.take(some)) for some in ([0], [4, 0], [2, 2])]
    assert list(map(paths_of, parcels)) == [[], [str(tmp_path / "d")], [str(tmp_path / "b")]]
    assert payloads_of(concat(parcels)).to_pylist() == [b"inline", b"d", b"inline", b"b", b"b"]
