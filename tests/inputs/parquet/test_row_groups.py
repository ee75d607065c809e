"""Batches of Parquet fit a block wherever the large rows lie. tests/stress has them in full."""

import dataclasses
import io
import re

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from preshuffle import DataError, Options
from preshuffle.inputs.base import ReadMode
from preshuffle.inputs.parquet import column_chunk
from preshuffle.inputs.parquet.declared_types import categories_in
from preshuffle.inputs.parquet.footer import open_parquet
from preshuffle.inputs.parquet.input import ParquetInput
from preshuffle.inputs.parquet.row_groups import RowGroupReader
from preshuffle.options import ReadOptions
from preshuffle.options.memory import MIB, Budget
from preshuffle.options.source import Source
from preshuffle.sources.files import Span, files_of
from preshuffle.storage import storage_of
from preshuffle.storage.streams import Download

SMALL = Budget(block_bytes=1 << 17)
LONG = "x" * 16_000
SHAPES = {
    "numbers": ([1, 2], list(range(2000))),
    "zeros": ([], [0] * 2000),
    "texts": ("ab", LONG),
    "lists of texts": (["a", None], ["b", None, LONG]),
    "nested lists": ([[1], None, []], [[7] * 100] * 20),
    "structs": ({"n": 1, "in": [{"text": "a"}]}, {"n": 2, "in": [None, {"text": LONG}]}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.parquet"


def batches_of(path, budget=SMALL):
    with open_parquet(str(path)) as parquet:
        reader = RowGroupReader(parquet, str(path), parquet.schema_arrow.names, budget)
        return list(reader.batches(list(range(parquet.num_row_groups))))


def uneven(shape, start=1500):
    small, large = SHAPES[shape]
    rows = [small, small, None] * 1000
    rows[start:start] = [large] * 80
    return pa.table({"id": range(len(rows)), "x": rows})


def assert_fitting(path, table):
    batches = batches_of(path)
    assert pa.Table.from_batches(batches).equals(table)
    assert max(batch.nbytes for batch in batches) < 1.5 * SMALL.block_bytes
    assert len(batches) < 30  # Nor do the large rows make the others' batches tiny.


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_batches_fit_wherever_large_rows_lie(path, shape, version, use_dictionary):
    for start, page_size in (0, MIB), (1500, 2000), (3000, MIB):
        pq.write_table(
            table := uneven(shape, start),
            path,
            data_page_version=version,
            use_dictionary=use_dictionary,
            data_page_size=page_size,
            write_page_index=bool(start),
        )
        assert_fitting(path, table)


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip", "lz4", "brotli"])
def test_batches_fit_under_each_compression(path, compression):
    pq.write_table(table := uneven("structs"), path, compression=compression)
    assert_fitting(path, table)


def test_lz4_in_the_frames_of_hadoop_is_understood():
    parts = [pa.compress(part, "lz4_raw", asbytes=True) for part in (b"a" * 50, b"b" * 50)]
    framed = b"".join((50).to_bytes(4) + len(part).to_bytes(4) + part for part in parts)
    assert column_chunk._decompress(memoryview(framed), 100, "UNKNOWN") == b"a" * 50 + b"b" * 50


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_batches_fit_under_each_encoding(path, encoding, either_path):
    table = uneven("texts")
    pq.write_table(table, path, use_dictionary=["id"], column_encoding={"x": encoding})
    assert_fitting(path, table)


@pytest.mark.parametrize("start", [0, 100, 2000])
def test_batches_fit_before_and_after_a_writer_gives_up_its_dictionary(path, start, either_path):
    texts = [f"text {number}" for number in range(3000)]
    texts[start:start] = [LONG] * 80
    table = pa.table({"x": texts})
    pq.write_table(table, path, dictionary_pagesize_limit=20_000, write_batch_size=64)
    assert_fitting(path, table)


def test_batches_fit_from_a_store():
    with fsspec.open(url := "memory://uneven/in.parquet", "wb") as file:
        pq.write_table(table := uneven("lists of texts"), file)
    assert_fitting(url, table)
    fsspec.filesystem("memory").rm(url)


def test_small_pages_in_a_store_do_not_cost_a_request_each(monkeypatch):
    table, requests = pa.table({"x": [bytes(1000)] * 10_000}), []
    settings = {"data_page_size": 70_000, "write_batch_size": 70, "use_dictionary": False}
    pq.write_table(table, file := io.BytesIO(), compression="none", **settings)
    data, url = file.getvalue(), "memory://paged/in.parquet"

    def fetch(start, stop):
        requests.append(start)
        return data[start:stop]

    def download(_, path):
        return io.BufferedReader(Download(path, len(data), fetch))

    monkeypatch.setattr(type(storage_of(url)), "open", download)
    assert pa.Table.from_batches(batches_of(url)).equals(table)
    assert len(requests) < 30


@pytest.mark.parametrize("wrapper", ["struct", "list", "extension", "extension in a struct"])
def test_a_dictionary_within_another_type_is_read_from_small_row_groups(path, wrapper):
    column = pa.array(list("abcdef")).dictionary_encode()
    if "extension" in wrapper:
        column = pa.ExtensionArray.from_storage(pa.opaque(column.type, "thing", "maker"), column)
    if "struct" in wrapper:
        column = pa.StructArray.from_arrays([column], ["in"])
    if wrapper == "list":
        column = pa.ListArray.from_arrays(range(7), column)
    pq.write_table(table := pa.table({"x": column}), path, row_group_size=2)
    assert [row for batch in batches_of(path) for row in batch.to_pylist()] == table.to_pylist()


def test_an_extension_type_of_texts_and_numbers_is_not_taken_for_damage(path):
    pairs = pa.array([{"text": "a", "number": 1}])
    column = pa.ExtensionArray.from_storage(pa.opaque(pairs.type, "thing", "maker"), pairs)
    pq.write_table(table := pa.table({"x": column}), path)
    assert pa.Table.from_batches(batches_of(path)).equals(table)


def test_categories_are_found_without_holding_a_whole_row_group(path):
    column = pa.DictionaryArray.from_arrays(np.ones(4_000_000, np.int8), ["unused", "b", "a"])
    pq.write_table(table := pa.table({"x": column}), path, row_group_size=len(column))
    (file,) = files_of(Source(path=str(path)))
    pool = pa.proxy_memory_pool(usual := pa.default_memory_pool())
    pa.set_memory_pool(pool)
    try:
        with open_parquet(str(path)) as parquet:
            found = categories_in(parquet, table.schema, Span(file, 0, file.size))["x"].to_pylist()
        del parquet
    finally:
        pa.set_memory_pool(usual)
    assert found == ["unused", "b", "a"] and pool.max_memory() < 4 * MIB


def test_small_row_groups_are_joined_as_far_as_they_fit(path):
    pq.write_table(table := uneven("texts"), path, row_group_size=1)
    batches = batches_of(path)
    assert pa.Table.from_batches(batches).equals(table) and len(batches) < 30
    assert max(batch.nbytes for batch in batches) < SMALL.block_bytes


def test_an_ordinary_row_group_is_one_batch_and_no_page_is_opened_twice(path, monkeypatch):
    table = pa.table({"id": range(3000), "text": [f"{number:040}" for number in range(3000)]})
    pq.write_table(table, path, 1000, dictionary_pagesize_limit=4000, write_batch_size=100)
    monkeypatch.delattr(column_chunk.ColumnChunk, "contents")
    assert list(map(len, batches_of(path))) == [1000] * 3


def test_damage_to_any_byte_of_the_pages_is_no_crash(path):
    table = pa.table({"x": [["a", None], None, ["b" * 9] * 30] * 3})
    pq.write_table(table, path, compression="none", store_schema=False)
    sound, refused = path.read_bytes(), 0
    for at in range(4, 4 + pq.read_metadata(path).row_group(0).column(0).total_compressed_size):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :])
        try:
            batches_of(path, Budget(block_bytes=256))
        except DataError:
            refused += 1
    assert refused > 20


def test_a_row_group_that_is_read_in_bands_gives_the_same_rows(path, tmp_path):
    random = np.random.default_rng(0)
    columns = {f"c{n}": random.random(900) for n in range(12)}
    columns |= {"kind": pa.array(list("ab") * 450).dictionary_encode(), "at": [{"x": [1]}] * 900}
    pq.write_table(pa.table(columns), path, row_group_size=500)
    small = Budget(workers=1, block_bytes=1 << 14, range_bytes=40_000, memory_limit=1 << 30)
    banded = batches_of(path, small)
    assert len(banded) > 4 and pa.Table.from_batches(banded).equals(pq.read_table(path))
    with pytest.raises(FileNotFoundError):  # It does go through a file.
        batches_of(path, dataclasses.replace(small, scratch=str(tmp_path / "absent")))


@pytest.mark.parametrize("small_rows", [0, 5000])
def test_pages_that_cannot_fit_are_refused_with_the_limit_that_would_do(path, small_rows):
    table = pa.table({"x": [b"a" * 300] * small_rows + [bytes([n]) * 100_000 for n in range(100)]})
    budget = Budget(workers=1, range_bytes=MIB, memory_limit=228 * MIB)
    pq.write_table(table, path, use_dictionary=False)
    with pytest.raises(DataError, match=r"'x' of row group 1 .* takes 1\dMiB.\n") as refusal:
        batches_of(path, budget)
    advised = int(re.search(r"--memory-limit (\d+)MiB", str(refusal.value))[1]) * MIB
    batches = batches_of(path, dataclasses.replace(budget, memory_limit=advised))
    assert sum(map(len, batches)) == len(table)
    pq.write_table(table, path, use_dictionary=False, write_batch_size=4)
    assert sum(map(len, batches_of(path, budget))) == len(table)


@pytest.mark.parametrize(("held_mib", "is_early"), [(0, False), (70, True)])
def test_pages_that_need_the_room_of_held_rows_are_decoded_before_any_are_held(
    path, tmp_path, held_mib, is_early
):
    values = [bytes([n]) * 100_000 for n in range(100)]
    pq.write_table(pa.table({"x": values}), path)
    budget = Budget(workers=1, range_bytes=MIB, held_bytes=held_mib * MIB, memory_limit=300 * MIB)
    mode = ReadMode(scratch_file=str(tmp_path / "kept"))
    parquet = ParquetInput(ReadOptions.of(Options()), budget, mode)
    spans = [Span(file, 0, file.size) for file in files_of(Source(path=str(path)))]
    layout = parquet.settle([parquet.survey(spans)])
    assert (tmp_path / "kept").exists() == is_early
    rows = [row for block in parquet.read(spans, layout) for row in block.examples.to_pylist()]
    assert rows == [{"x": value} for value in values]
