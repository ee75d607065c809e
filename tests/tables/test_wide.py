"""Tables with many columns or very uneven rows, at a small size. tests/stress has them in full."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from preshuffle import DataError
from preshuffle.inputs.parquet import page_sizes, row_groups
from preshuffle.inputs.parquet.footer import open_parquet
from preshuffle.kernel.dictionary import measure_entries
from preshuffle.options.memory import MIB, Budget
from preshuffle.records.rows import stacks
from tests.quick_read import ROOMY, read_within, save

COLUMNS = [
    [1, 2, 3, 4],
    [0.5, None, 0.1, 2.0],
    [None, None, None, None],
    ["a", "NA", None, "b"],
    [None, 0.123456789012, 7.0, 1.0],
    [True, False, None, True],
]


def batches_of(path, budget):
    def reopen(**settings):
        return open_parquet(str(path), **settings)

    with reopen() as parquet:
        names, groups = parquet.schema_arrow.names, list(range(parquet.num_row_groups))
        reader = row_groups.RowGroupReader(parquet, reopen, str(path), names, budget)
        return list(reader.batches(groups))


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.csv.write_csv])
def test_stacked_columns_give_what_single_ones_give(tmp_path, monkeypatch, write):
    write(pa.table({f"c{n}": np.roll(COLUMNS[n % 6], n) for n in range(70)}), tmp_path / "in")
    stacked = read_within(ROOMY, tmp_path / "in")
    assert (stacked.column("c6"), stacked.column("c1")) == (
        [3, 4, 1, 2],
        [2, 0.5, None, pytest.approx(0.1)],
    )
    assert "'c10', 'c16'" in stacked.warnings
    monkeypatch.setattr(stacks, "_CELLS", 0)
    assert read_within(ROOMY, tmp_path / "in") == stacked


def test_a_bad_value_in_a_stack_is_named_by_its_own_column_and_row(tmp_path):
    path = save(tmp_path / "in.csv", "a,b,c\n1,2,3\n4,x,6\n7,8,9\n")
    with pytest.raises(DataError, match="line 3: 'x' in the column 'b'"):
        read_within(ROOMY, path, types="a=int,b=int,c=int")
    found = read_within(ROOMY, path, types="a=int,b=int,c=int", max_bad_records=1)
    assert found.column("c") == [3, 9]


def test_a_row_group_that_is_read_in_bands_gives_the_same_rows(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "in.parquet"
    columns = {f"c{n}": random.random(900) for n in range(12)}
    columns |= {"kind": pa.array(list("ab") * 450).dictionary_encode(), "at": [{"x": [1]}] * 900}
    pq.write_table(pa.table(columns), path, row_group_size=500)
    small = Budget(block_bytes=1 << 14, range_bytes=40_000, memory_limit=1 << 30)
    banded = batches_of(path, small)
    assert len(banded) > 4 and pa.Table.from_batches(banded).equals(pq.read_table(path))
    with pytest.raises(FileNotFoundError):  # It does go through a file.
        batches_of(path, dataclasses.replace(small, scratch=str(tmp_path / "absent")))


def test_pages_that_cannot_fit_are_refused_with_the_limit_that_would_do(tmp_path):
    path, texts = tmp_path / "in.parquet", [bytes([n]) * 100_000 for n in range(100)]
    budget = Budget(range_bytes=MIB, memory_limit=260 * MIB)
    pq.write_table(pa.table({"x": texts}), path, use_dictionary=False, data_page_size=1 << 30)
    with pytest.raises(DataError, match=r"'x' of row group 1 .* takes 10MiB.\n.*limit 384MiB"):
        batches_of(path, budget)
    assert (
        sum(map(len, batches_of(path, dataclasses.replace(budget, memory_limit=384 * MIB)))) == 100
    )
    pq.write_table(pa.table({"x": texts}), path, use_dictionary=False, write_batch_size=4)
    assert sum(map(len, batches_of(path, budget))) == 100


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip", "lz4"])
def test_one_long_text_does_not_make_every_batch_tiny(tmp_path, compression):
    texts, path = [f"text {n}" for n in range(3000)], tmp_path / "in.parquet"
    texts[1500] = "x" * 300_000
    pq.write_table(pa.table({"x": texts}), path, compression=compression)
    assert len(batches_of(path, Budget(block_bytes=1 << 18))) == 2
    chunk, data = pq.read_metadata(path).row_group(0).column(0), path.read_bytes()
    assert page_sizes.dictionary_of(chunk, lambda at, n: data[at : at + n]) == (3000, 300_000)


def test_texts_in_other_encodings_are_read(tmp_path):
    table, path = pa.table({"x": ["a" * 5000, "ab"] * 50}), tmp_path / "in.parquet"
    pq.write_table(table, path, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    assert pa.Table.from_batches(batches_of(path, Budget(block_bytes=1 << 16))).equals(table)


def test_a_dictionary_page_is_measured_even_if_it_is_cut_off(either_path):
    page = b"\2\0\0\0ab" + b"\0\0\0\0" + b"\xff\xff\xff\xffabc"
    found = [measure_entries(page[:size]) for size in (0, 3, 6, 10, 17)]
    assert found == [(0, 0), (0, 0), (1, 2), (2, 2), (3, 2**32 - 1)]
