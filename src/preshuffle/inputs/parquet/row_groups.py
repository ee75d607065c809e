"""Reads the row groups of a Parquet file as batches, within a worker's share of the memory."""

import contextlib
import functools
import itertools
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.inputs.parquet.page_sizes import (
    chunks_of,
    dictionary_of,
    reader_bytes,
    rows_within,
)
from preshuffle.kernel.arrays import slices_within
from preshuffle.options.memory import MIB, Budget
from preshuffle.storage import storage_of

_RESERVE = 256 * MIB  # For the libraries, and for the other workers' blocks.
_ONE_AT_A_TIME = threading.Lock()  # For columns that need more than one worker's share.


class RowGroupReader:
    """`reopen` opens the file anew, with further settings of `ParquetFile`."""

    def __init__(
        self, parquet: Any, reopen: Callable[..., Any], path: str, names: list[str], budget: Budget
    ) -> None:
        self._parquet, self._path, self._names, self._budget = parquet, path, names, budget
        self._reopen = functools.partial(reopen, metadata=parquet.metadata)
        self._fetch = functools.partial(storage_of(path).read_range, path)
        wanted, paths = set(names), parquet.reader.column_paths
        self._tops = {leaf: parts[0] for leaf, parts in enumerate(paths) if parts[0] in wanted}

    def batches(self, groups: list[int]) -> Iterator[pa.RecordBatch]:
        with self._reopen(buffer_size=1) as footer:
            bands = {group: self._bands(footer, group) for group in groups}
            rows = self._batch_rows(footer, groups)
        for is_banded, some in itertools.groupby(groups, lambda group: bool(bands[group])):
            if is_banded:
                yield from (x for group in some for x in self._by_bands(group, bands[group], rows))
            else:
                yield from self._read(rows, list(some), self._names)

    def _read(self, rows: int, groups: list[int], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in self._parquet.iter_batches(rows, groups, names, use_threads=False):
            batch.validate(full=True)
            yield batch

    def _batch_rows(self, footer: Any, groups: list[int]) -> int:
        """How many rows fit in a block. Decoded text can be far larger than the footer says."""
        room, rows = self._budget.block_bytes, self._budget.block_rows
        leaves = {leaf: footer.schema.column(leaf) for leaf in self._tops}
        # Only the columns whose rows differ in size need a look.
        texts = [leaf for leaf, x in leaves.items() if x.physical_type == "BYTE_ARRAY"]
        uneven = sorted({*texts, *(leaf for leaf, x in leaves.items() if x.max_repetition_level)})
        width = sum(max(leaves[leaf].length, 8) for leaf in leaves.keys() - uneven)
        for group in groups:
            chunks = dict(zip(uneven, chunks_of(footer, group, uneven), strict=True))
            count = footer.metadata.row_group(group).num_rows
            size = sum(max(x.total_uncompressed_size, 8 * x.num_values) for x in chunks.values())
            rows = max(min(rows, room * count // max(size + width * count, 1)), 1)
            for leaf in texts:
                rows = self._text_rows(group, leaf, chunks[leaf], rows, 2 * room // len(texts))
        return rows

    def _text_rows(self, group: int, leaf: int, chunk: Any, rows: int, room: int) -> int:
        """Lowers the rows of a batch, if a dictionary repeats long texts within that many."""
        count = self._parquet.metadata.row_group(group).num_rows
        values = max(chunk.num_values * min(rows, count) // count, 1)
        if rows == 1 or values * chunk.total_uncompressed_size <= room:
            return rows
        entries, longest = dictionary_of(chunk, self._fetch)
        if values * longest <= room:
            return rows
        with self._reopen(read_dictionary=[leaf]) as encoded:
            fitting = rows_within(
                lambda size: encoded.reader.iter_batches(size, [group], [leaf], use_threads=False),
                entries,
                rows,
                room,
            )
        return fitting or max(rows * room // (values * longest), 1)

    def _bands(self, footer: Any, group: int) -> list[tuple[list[str], bool]]:
        """Runs of columns that can be read together, and whether each exceeds a worker's share.

        There are none if all the columns can: Arrow holds some pages of each column that it reads.
        """
        share, limit = self._budget.range_bytes, self._budget.memory_limit
        if not limit or 3 * footer.metadata.row_group(group).total_byte_size <= share:
            return []
        needs, leaves = Counter[str](), list(self._tops)
        for leaf, chunk in zip(leaves, chunks_of(footer, group, leaves), strict=True):
            needs[self._tops[leaf]] += reader_bytes(chunk, self._fetch)
        if needs.total() <= share:
            return []
        ((name, most),) = needs.most_common(1)
        if most + _RESERVE > limit:
            raise DataError(
                f"{self._path}: the column {name!r} of row group {group + 1:,} has pages so large "
                f"that reading it takes {most // MIB:,}MiB.\nAdd --memory-limit "
                f"{(most + _RESERVE) // (64 * MIB) * 64 + 128}MiB, or write the file again with "
                "smaller row groups."
            )
        sizes = np.array([needs[name] for name in self._names])
        return [(self._names[x], sizes[x].sum() > share) for x in slices_within(sizes, share)]

    def _by_bands(
        self, group: int, bands: list[tuple[list[str], bool]], rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Decodes one band after the other into a temporary file, and joins them from there."""
        # Arrow's own files read into its pool, which can use that memory again for anything.
        with tempfile.NamedTemporaryFile(dir=self._budget.scratch) as named:
            file, written, ends = pa.OSFile(named.name, "w"), pa.OSFile(named.name), [0]
        with file, written:
            for names, is_heavy in bands:
                with _ONE_AT_A_TIME if is_heavy else contextlib.nullcontext():
                    _write_stream(file, self._read(rows, [group], names))
                    if is_heavy:
                        pa.default_memory_pool().release_unused()
                ends.append(file.tell())
            streams = [written.get_stream(a, b - a) for a, b in itertools.pairwise(ends) if a < b]
            for parts in zip(*map(pa.ipc.open_stream, streams), strict=True):
                columns = [column for part in parts for column in part.columns]
                schema = pa.schema([field for part in parts for field in part.schema])
                yield pa.record_batch(columns, schema)


def _write_stream(file: pa.NativeFile, batches: Iterator[pa.RecordBatch]) -> None:
    with contextlib.ExitStack() as stack:
        writer = None
        for batch in batches:
            writer = writer or stack.enter_context(pa.ipc.new_stream(file, batch.schema))
            writer.write_batch(batch)
