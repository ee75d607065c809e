"""Parquet as input."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.inputs.base import File, Span, spans_from
from preshuffle.inputs.tables.columns import Caveat, Column, RowBlock, flatten
from preshuffle.inputs.tables.table_input import TableInput
from preshuffle.kernel.arrays import Ints, bounds_of, slices_within
from preshuffle.storage import join, storage_of

_BUFFER = 1 << 18  # Bytes read at a time for each column: a whole row group might not fit.


class ParquetInput(TableInput):
    name = "parquet"

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        with _open(file.path) as parquet:
            offsets, firsts = _row_groups(parquet.metadata, file)
        starts = [some.start for some in slices_within(np.diff(offsets), spacing)] or [0]
        spans = spans_from(file, [(int(firsts[group]), int(offsets[group])) for group in starts])
        return [span for span in spans if span.start < span.stop]

    def rows(self, span: Span, *, is_utf8: bool) -> Iterator[RowBlock | Caveat]:
        file, first = span.file, span.first
        yield from _delta_warning(file)
        with _open(file.path) as parquet:
            offsets, firsts = _row_groups(parquet.metadata, file)
            inside = (offsets[:-1] >= span.start) & (offsets[:-1] < span.stop)
            groups = np.flatnonzero(inside & (np.diff(firsts) > 0)).tolist()
            if firsts[-1] != parquet.metadata.num_rows:
                raise pa.ArrowInvalid("its row groups do not add up to its rows")
            self.check_width(parquet.metadata.num_columns, file.path)
            header = _header(parquet.schema_arrow, file.path)
            names = [name for name in parquet.schema_arrow.names if self.wants(name)]
            if not groups:
                return
            size = self._batch_rows(parquet, groups, names, file.path)
            for batch in parquet.iter_batches(size, groups, names, use_threads=False):
                batch.validate(full=True)
                yield _rows(batch, header, file.path, first)
                first += len(batch)
            if first != firsts[groups[-1] + 1]:
                raise pa.ArrowInvalid("it has other rows than its footer counts")

    def _batch_rows(self, parquet: Any, groups: list[int], names: list[str], path: str) -> int:
        """How many rows fit in a block. Decoded text can be far larger than the footer says."""
        room, rows = self.budget.block_bytes, self.budget.block_rows
        texts = [i for i, leaf in enumerate(parquet.schema) if leaf.physical_type == "BYTE_ARRAY"]
        wanted = set(names)
        leaves = [i for i, parts in enumerate(parquet.reader.column_paths) if parts[0] in wanted]
        with _open(path, metadata=parquet.metadata, read_dictionary=texts) as encoded:
            for index in groups:
                # Reading comes first: it raises on a damaged footer, where `column` would abort.
                first = next(encoded.iter_batches(1, [index], names, use_threads=False), None)
                group = parquet.metadata.row_group(index)
                chunks = [group.column(leaf) for leaf in leaves]
                size = sum(max(x.total_uncompressed_size, 8 * x.num_values) for x in chunks)
                # At worst, every value is the longest text in its dictionary.
                longest = sum(map(_longest_entry, first.columns)) if first else 0
                most = max(
                    (x.num_values for x in chunks if x.physical_type == "BYTE_ARRAY"), default=0
                )
                rows = min(rows, room * group.num_rows // max(4 * size, longest * most // 2, 1))
        return max(rows, 1)


def _longest_entry(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        texts = array.dictionary
        is_text = texts.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
        return int(pc.max(pc.binary_length(texts)).as_py() or 0) if is_text else 0
    if pa.types.is_struct(array.type):
        return sum(map(_longest_entry, array.flatten()))
    return _longest_entry(array.values) if hasattr(array.type, "value_field") else 0


@contextlib.contextmanager
def _open(path: str, **settings: Any) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with storage_of(path).open(path) as file:
        try:
            yield pq.ParquetFile(
                file,
                buffer_size=_BUFFER,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
                **settings,
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
                raise
            detail = str(error).partition("\n")[0].rstrip(". ")
            raise DataError(
                f"{path} is not a Parquet file, or is damaged: {detail}.\n"
                "Restore it from its source, or move it out of the input."
            ) from None


def _row_groups(metadata: Any, file: File) -> tuple[Ints, Ints]:
    """For each row group, a nominal offset that spans refer to, and its first row's number."""
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    firsts = bounds_of(np.array(counts, np.int64))
    spare = file.size - len(counts)  # One byte for each group keeps their offsets distinct.
    offsets = (firsts / max(firsts[-1], 1) * spare).astype(np.int64) + np.arange(len(firsts))
    return offsets, firsts


def _header(schema: pa.Schema, path: str) -> tuple[str, ...]:
    names = [name for x in schema for name, _ in flatten(x.name, pa.nulls(0, x.type))]
    for some in (schema.names, names):
        if len(set(some)) < len(some):
            name = next(name for name in some if some.count(name) > 1)
            raise DataError(f"{path}: the column name {name!r} is a duplicate.\nRename one.")
    # pandas keeps an index without a name as a column, which nobody meant as a feature.
    return tuple(name for name in names if not name.startswith("__index_level_"))


def _rows(batch: pa.RecordBatch, header: tuple[str, ...], path: str, first: int) -> RowBlock:
    def content(row: int) -> bytes:
        values = {name: _plain(batch[name][row]) for name in batch.column_names}
        return json.dumps(values, default=str, ensure_ascii=False).encode()

    def where(row: int) -> str:
        return f"{path}, row {first + row + 1}"

    found = dict(pair for name in batch.column_names for pair in flatten(name, batch[name]))
    columns = {name: found.get(name, Column()) for name in header}
    return RowBlock(len(batch), columns, where, content, header=header)


def _plain(value: pa.Scalar) -> object:
    try:
        return value.as_py()
    except (ValueError, OverflowError, KeyError):  # A time or a zone that Python does not have.
        return f"<{value.type}>"


def _delta_warning(file: File) -> Iterator[Caveat]:
    """A Delta table also holds the files of earlier versions, and only its log says which."""
    root = file.path.removesuffix(file.name)
    if file.number == 0 and storage_of(root).children(join(root, "_delta_log")):
        yield Caveat(
            "delta",
            f"{root} is a Delta table. Its log is not read, so rows that were deleted or replaced "
            "may be among the examples. Export the table as plain Parquet to be sure.",
        )
