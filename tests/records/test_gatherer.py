import os

import numpy as np
import pyarrow as pa
import pytest

from preshuffle import DataError, kernel
from preshuffle.records.block import sizes_of, with_columns
from preshuffle.records.gatherer import Gatherer
from preshuffle.records.pointers import payloads_of, pointers

RECORDS = [bytes([i]) * (40 * i) for i in range(200)]
ORDER = np.random.default_rng(0).integers(200, size=300)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(b"".join(RECORDS))
    return tmp_path / "data"


def pointing_to(path):
    return pa.record_batch(pointers(str(path), 0, np.array([len(record) for record in RECORDS])))


@pytest.mark.parametrize("kind", ["inline", "pointers", "mapped", "both"])
def test_rows_come_as_from_one_batch(path, either_path, kind):
    if kind == "mapped" and kernel.compiled is None:
        pytest.skip("only the kernel maps files")
    inline = pa.record_batch({"payload": pa.array(RECORDS, pa.large_binary())})
    first = inline if kind in ("inline", "both") else pointing_to(path)
    rest = inline if kind == "inline" else pointing_to(path)
    first, rest = (with_columns(rows, id=np.arange(200)) for rows in (first, rest))
    gatherer = Gatherer([first[:70], rest[70:71], rest[71:]], mapped=kind == "mapped")
    for some in np.split(ORDER, [1, 120]):
        rows = gatherer.take(some)
        assert rows["id"].to_pylist() == some.tolist()
        assert payloads_of(rows).to_pylist() == [RECORDS[i] for i in some]
        assert sizes_of(rows).tolist() == [len(RECORDS[i]) for i in some]


@pytest.mark.skipif(kernel.compiled is None, reason="only the kernel maps files")
def test_a_file_that_is_cut_short_is_an_error_and_no_crash(path):
    gatherer = Gatherer([pointing_to(path)], mapped=True)
    os.truncate(path, 100)
    with pytest.raises(DataError, match="changed or vanished"):
        gatherer.take(ORDER)
    with pytest.raises(DataError, match="changed or vanished"):
        Gatherer([pointing_to(path)], mapped=True)
