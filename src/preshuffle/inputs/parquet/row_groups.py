"""Reads the row groups of a Parquet file as batches, within a worker's share of the memory."""

import contextlib
import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.inputs.parquet.column_chunk import ColumnChunk, is_uneven
from preshuffle.inputs.parquet.footer import open_parquet
from preshuffle.inputs.parquet.row_sizes import cut_rows, width_of
from preshuffle.kernel.arrays import slices_within
from preshuffle.options.memory import MIB, Budget
from preshuffle.records.heavy_work import alone_if
from preshuffle.storage import storage_of

_RESERVE = 224 * MIB  # For the libraries, and for the blocks of the worker that reads.
_GROWTH = 4  # Reading a column takes at most this many times its size.


class _Band(NamedTuple):
    """Columns that are read together."""

    names: list[str]
    is_heavy: bool  # Whether that takes more than a worker's share.


class _Reading(NamedTuple):
    """One row group, or several small ones."""

    groups: list[int]
    lengths: list[int]  # Of the batches.
    fill: float  # How many blocks they amount to.
    bands: list[_Band]  # Empty if all the columns can be read at once.


class RowGroupReader:
    def __init__(self, parquet: Any, path: str, names: list[str], budget: Budget) -> None:
        self._parquet, self._path, self._names, self._budget = parquet, path, names, budget
        wanted, paths = set(names), parquet.reader.column_paths
        self._tops = {leaf: parts[0] for leaf, parts in enumerate(paths) if parts[0] in wanted}
        self._leaves = {leaf: parquet.schema.column(leaf) for leaf in self._tops}
        self._uneven = [number for number, leaf in self._leaves.items() if is_uneven(leaf)]
        self._row_bytes = sum(width_of(x) for x in self._leaves.values() if not is_uneven(x))
        # Arrow can read these neither across row groups nor, within an extension, for no rows.
        self._fragile = {x.name for x in parquet.schema_arrow if _wraps_dictionary(x.type)} & wanted
        others = (budget.workers - 1) * (budget.range_bytes + 4 * budget.block_bytes)
        self._spare = (budget.memory_limit or 0) - _RESERVE - others  # For one heavy column.

    def is_crowding(self, groups: list[int]) -> bool:
        """Whether a column needs some of the memory in which a local build holds its rows."""
        budget, entry_of = self._budget, self._parquet.metadata.row_group
        room = max(self._spare - budget.held_bytes, budget.range_bytes)
        sizes = Counter({group: entry_of(group).total_byte_size for group in groups})
        # The largest comes first, so that a refusal's advice serves the others too.
        large = [group for group, size in sizes.most_common() if _GROWTH * size > room]
        if not (large and budget.memory_limit):
            return False
        with self._opened() as (footer, file):
            needs = (self._needs(x, self._chunks(footer, file, x, list(self._tops))) for x in large)
            return any(need > room for each in needs for need in each.values())

    def batches(self, groups: list[int]) -> Iterator[pa.RecordBatch]:
        with self._opened() as (footer, file):
            readings = (self._plan(footer, file, group) for group in groups)
            for reading in readings if self._fragile else _joined(readings):
                yield from self._by_bands(reading) if reading.bands else self._read(reading)

    def _read(self, reading: _Reading, names: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        lengths = iter(reading.lengths)
        left = next(lengths)
        batches = self._parquet.iter_batches(
            left, reading.groups, names or self._names, use_threads=False
        )
        for batch in batches:
            _validate(batch)
            yield batch
            # Arrow looks at this size anew for each batch, and may give that in several pieces.
            if (left := left - len(batch)) <= 0:
                if not (left := next(lengths, 0)):
                    return  # Arrow would find the end by reading no rows.
                self._parquet.reader.set_batch_size(left)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, IO[bytes]]]:
        """The file twice more, so that looking ahead does not disturb the reading."""
        with (
            open_parquet(self._path, buffer_size=1, metadata=self._parquet.metadata) as footer,
            storage_of(self._path).open(self._path) as file,
        ):
            yield footer, file

    def _chunks(
        self, footer: Any, file: IO[bytes], group: int, leaves: list[int]
    ) -> dict[int, ColumnChunk]:
        # Reading, even of no rows, raises on a damaged footer, where `column` would abort.
        names = {self._tops[leaf] for leaf in leaves}  # Arrow reads no part of an extension type.
        for rows, tried in enumerate((names - self._fragile, names & self._fragile)):
            if some := [leaf for leaf, name in self._tops.items() if name in tried]:
                next(footer.reader.iter_batches(rows, [group], some, use_threads=False), None)
        entries, is_local = footer.metadata.row_group(group), storage_of(self._path).local
        return {x: ColumnChunk(file, entries.column(x), self._leaves[x], is_local) for x in leaves}

    def _plan(self, footer: Any, file: IO[bytes], group: int) -> _Reading:
        budget, entry = self._budget, footer.metadata.row_group(group)
        is_large = budget.memory_limit and _GROWTH * entry.total_byte_size > budget.range_bytes
        chunks = self._chunks(footer, file, group, list(self._leaves) if is_large else self._uneven)
        bands = self._bands(self._needs(group, chunks)) if is_large else []
        with alone_if(any(band.is_heavy for band in bands)):
            uneven = [chunks[leaf] for leaf in self._uneven]
            runs, size = cut_rows(uneven, entry.num_rows, self._row_bytes, budget.block_bytes)
        lengths = []
        for rows in runs.tolist():
            parts = -(-rows // budget.block_rows)
            lengths += [(rows + part) // parts for part in range(parts)]
        fill = max(size / budget.block_bytes, entry.num_rows / budget.block_rows)
        return _Reading([group], lengths, fill, bands)

    def _needs(self, group: int, chunks: dict[int, ColumnChunk]) -> Counter[str]:
        """The memory that reading each column takes. One that cannot have it is refused."""
        needs = Counter[str]()
        for leaf, chunk in chunks.items():
            needs[self._tops[leaf]] += chunk.reader_bytes()
        for name, most in needs.most_common(1):
            if most > max(self._spare, self._budget.range_bytes):
                # However many workers there are, they take under half of any more memory.
                enough = (_RESERVE + 2 * most) // (64 * MIB) * 64 + 64
                raise DataError(
                    f"{self._path}: the column {name!r} of row group {group + 1:,} has pages so "
                    f"large that reading it takes {most // MIB:,}MiB.\nAdd --memory-limit "
                    f"{enough}MiB, or write the file again with smaller row groups."
                )
        return needs

    def _bands(self, needs: Counter[str]) -> list[_Band]:
        share, sizes = self._budget.range_bytes, np.array([needs[name] for name in self._names])
        runs = slices_within(sizes, share) if sizes.sum() > share else ()
        return [_Band(self._names[run], sizes[run].sum() > share) for run in runs]

    def _by_bands(self, reading: _Reading) -> Iterator[pa.RecordBatch]:
        """Decodes one band after the other into a temporary file, and joins them from there."""
        # Arrow's own files read into its pool, which can use that memory again for anything.
        with tempfile.NamedTemporaryFile(dir=self._budget.scratch) as named:
            file, written, ends = pa.OSFile(named.name, "w"), pa.OSFile(named.name), [0]
        with file, written:
            for names, is_heavy in reading.bands:
                with alone_if(is_heavy):
                    _write_stream(file, self._read(reading, names))
                ends.append(file.tell())
            streams = [written.get_stream(a, b - a) for a, b in itertools.pairwise(ends) if a < b]
            for parts in zip(*map(pa.ipc.open_stream, streams), strict=True):
                columns = [column for part in parts for column in part.columns]
                schema = pa.schema([field for part in parts for field in part.schema])
                yield pa.record_batch(columns, schema)


def _wraps_dictionary(kind: pa.DataType) -> bool:
    inner = [kind.field(number).type for number in range(kind.num_fields)]
    inner += [kind.storage_type] if isinstance(kind, pa.BaseExtensionType) else []
    return any(pa.types.is_dictionary(x) or _wraps_dictionary(x) for x in inner)


def _validate(batch: pa.RecordBatch) -> None:
    """Arrow checks texts one by one, which those of ASCII alone need not be."""

    def is_ascii(column: pa.Array) -> bool:
        return bool(np.frombuffer(column.buffers()[2] or b"", np.uint8).max(initial=0) < 128)

    kinds = enumerate(batch.schema.types)
    others = [n for n, kind in kinds if not (pa.types.is_string(kind) and is_ascii(batch[n]))]
    batch.select(others).validate(full=True)


def _joined(readings: Iterator[_Reading]) -> Iterator[_Reading]:
    """Row groups share a batch where they can, since each block sends a parcel to each range."""
    for is_small, run in itertools.groupby(readings, lambda x: x.fill <= 0.5 and not x.bands):
        if not is_small:
            yield from run
            continue
        groups, rows, fill = list[int](), 0, 0.0
        for reading in run:
            if fill + reading.fill > 1:
                yield _Reading(groups, [rows], fill, [])
                groups, rows, fill = [], 0, 0.0
            groups += reading.groups
            rows, fill = rows + sum(reading.lengths), fill + reading.fill
        yield _Reading(groups, [rows], fill, [])


def _write_stream(file: pa.NativeFile, batches: Iterator[pa.RecordBatch]) -> None:
    with contextlib.ExitStack() as stack:
        writer = None
        for batch in batches:
            writer = writer or stack.enter_context(pa.ipc.new_stream(file, batch.schema))
            writer.write_batch(batch)
