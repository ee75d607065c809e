"""Writes, joins, checks and reads shards that are Parquet files."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.dataset.checksum import CHUNK, SummedFile
from preshuffle.dataset.filenames import shard_stem
from preshuffle.dataset.index import BatchLocations
from preshuffle.dataset.manifest import Inputs, Manifest, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import DataError
from preshuffle.formats.defects import Defect
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Ints, bounds_of, starts_of
from preshuffle.options import OutputOptions
from preshuffle.order.rounding import ceil_div
from preshuffle.outputs.base import ShardFacts, estimated_bounds
from preshuffle.outputs.dataset_card import with_card
from preshuffle.outputs.fetcher import Fetcher, runs_of
from preshuffle.outputs.parquet import writer
from preshuffle.outputs.row_parts import RowOutput
from preshuffle.records.payloads import RowPayloads
from preshuffle.records.rows.types import as_rows
from preshuffle.storage import storage_of


class ParquetOutput(RowOutput):
    """An offset in the index counts the rows' bytes in memory."""

    payloads = RowPayloads()
    holds_batches = True
    shards_at_once = 1
    windows_move = True

    def __init__(self, options: OutputOptions) -> None:
        super().__init__(options)
        self.seek_window = writer.ROW_GROUP_BYTES

    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        return f"{shard_stem(split, epoch, number, shards)}.parquet"

    def extents(self, sizes: Ints) -> Ints:
        return sizes

    def piece_starts(self, offsets: Ints, sizes: Ints) -> Ints:
        """A piece that is a whole row group need not be copied again."""
        return starts_of(np.array(writer.group_sizes([(offsets, sizes)])))

    def write_shard(
        self, payloads: Iterable[pa.Array], facts: ShardFacts, file: SummedFile
    ) -> None:
        compression = str(self.options.compression)
        # Each write to a file of Python's waits for the GIL, and Arrow makes two for each page.
        with pa.output_stream(file, buffer_size=CHUNK) as buffered:
            writer.write_parquet(payloads, facts.batches, facts.inputs.rows, compression, buffered)

    def complete(self, manifest: Manifest, notes: Any, classes: pa.Array, folder: str) -> Manifest:
        return with_card(manifest, folder)

    def read(
        self, path: str, name: str, inputs: Inputs, limits: Limits
    ) -> Iterator[tuple[pa.Array, Ints]]:
        offset = 0
        with (
            _as_damage(lambda problem: Defect(problem).error(name)),
            contextlib.closing(_OpenShard(path)) as shard,
        ):
            for table in shard.blocks(limits.block_bytes):
                table.validate(full=True)
                if table.column_names != inputs.rows.arrow.names:
                    raise pa.ArrowInvalid("it has other columns than the manifest")
                rows = as_rows(table, inputs.rows.row_type)
                bounds = offset + bounds_of(self.payloads.sizes(rows))
                yield rows, bounds[:-1]
                offset = int(bounds[-1])

    def byte_bounds(self, offsets: Ints, shard: Shard) -> Ints:
        return estimated_bounds(offsets, shard)

    def fetcher(self, dataset: StoredDataset, shards: Sequence[Shard]) -> Fetcher:
        return _RowGroupFetcher(dataset, shards)


class _OpenShard:
    """Keeps the row group that was read last."""

    def __init__(self, path: str) -> None:
        self._file = storage_of(path).open(path)
        try:
            self._parquet = pq.ParquetFile(
                self._file, pre_buffer=False, page_checksum_verification=True
            )
        except BaseException:
            self._file.close()
            raise
        footer = self._parquet.metadata
        counts = [footer.row_group(n).num_rows for n in range(footer.num_row_groups)]
        self.bounds, self._last = bounds_of(np.array(counts, np.int64)), (-1, None)

    def group(self, number: int) -> pa.Table:
        if self._last[0] != number:
            self._last = number, self._parquet.read_row_group(number, use_threads=False)
        return self._last[1]

    def blocks(self, nbytes: int) -> Iterator[pa.Table]:
        """Decoding takes several times the size of the rows, so each row group is read in parts."""
        for number, rows in enumerate(np.diff(self.bounds).tolist()):
            stored = self._parquet.metadata.row_group(number).total_byte_size
            parts = ceil_div(max(stored, writer.ROW_GROUP_BYTES), nbytes)
            length = max(ceil_div(rows, parts), 1)
            for batch in self._parquet.iter_batches(length, [number], use_threads=False):
                yield pa.table(batch)

    def close(self) -> None:
        self._file.close()


class _RowGroupFetcher(Fetcher):
    _most_open = 1

    def fetch(self, batches: BatchLocations) -> pa.Table:
        runs = runs_of(batches, "first", "examples")
        return pa.concat_tables(table for run in runs for table in self._slices(*run))

    def _slices(self, number: int, first: int, count: int) -> Iterator[pa.Table]:
        info = self._shards[number]
        with _as_damage(lambda problem: self._dataset.damaged(info, problem)):
            shard = self._file(number, _OpenShard)
            if shard.bounds[-1] != info.examples:
                raise self._dataset.damaged(info, f"it has {shard.bounds[-1]:,} rows")
            while count:
                group = int(np.searchsorted(shard.bounds, first, side="right")) - 1
                if not len(rows := shard.group(group).slice(first - shard.bounds[group], count)):
                    raise self._dataset.damaged(info, "it has other rows than its footer counts")
                yield rows
                first, count = first + len(rows), count - len(rows)


@contextlib.contextmanager
def _as_damage(error_for: Callable[[str], DataError]) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        raise error_for(str(error).partition("\n")[0].rstrip(". ")) from None
