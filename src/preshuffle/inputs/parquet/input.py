"""Parquet as input."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats import stand_ins
from preshuffle.inputs.base import File, Span, spans_from
from preshuffle.inputs.parquet.json_columns import with_json_columns
from preshuffle.inputs.parquet.page_sizes import BUFFER
from preshuffle.inputs.parquet.row_groups import RowGroupReader
from preshuffle.inputs.tables.columns import Caveat, RowBlock
from preshuffle.inputs.tables.table_input import TableInput
from preshuffle.kernel.arrays import Ints, bounds_of, slices_within
from preshuffle.records.places import Places
from preshuffle.records.rows.flat import Column, flatten
from preshuffle.records.rows.stacks import WIDE
from preshuffle.records.rows.tensors import flatten_tensors, permutation_warnings, shapes_in
from preshuffle.storage import join, storage_of
from preshuffle.tables.column_names import json_columns


class ParquetInput(TableInput):
    name = "parquet"
    growth = 4  # About how many times its size a block takes on its way to examples.

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        with open_parquet(file.path) as parquet:
            offsets, firsts = _row_groups(parquet.metadata, file)
        starts = [some.start for some in slices_within(np.diff(offsets), spacing)] or [0]
        spans = spans_from(file, [(int(firsts[group]), int(offsets[group])) for group in starts])
        return [span for span in spans if span.start < span.stop]

    def rows(self, span: Span, *, is_utf8: bool) -> Iterator[RowBlock | Caveat]:
        path = span.file.path
        yield from delta_warning(span.file)
        with open_parquet(path) as parquet:
            schema = self.schema_of(parquet, path)
            header, shapes, absent = _header(schema, path), shapes_in(schema), Column()
            yield from permutation_warnings(schema, path)
            for block, batch in self.batches(parquet, span):
                pairs = zip(batch.schema.names, batch.columns, strict=True)
                found = dict(x for pair in pairs for x in flatten_tensors(*pair, shapes))
                columns = {name: found.get(name, absent) for name in header}
                yield block._replace(columns=columns, header=header, shapes=shapes)

    def schema_of(self, parquet: Any, path: str) -> pa.Schema:
        """The file's columns as `batches` gives them, and also those that are not wanted."""
        schema = parquet.schema_arrow
        if not (names := json_columns(self.options)):
            return schema
        empty = pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema)
        return with_json_columns(empty, names, lambda _: path).schema

    def batches(self, parquet: Any, span: Span) -> Iterator[tuple[RowBlock, pa.RecordBatch]]:
        """The wanted columns of a span, each time with a block that can name their rows."""
        path, first, groups = span.file.path, span.first, groups_in(parquet, span)
        self.check_width(parquet.metadata.num_columns, path)
        names = [name for name in parquet.schema_arrow.names if self.wants(name)]
        if not groups:
            return
        reader = RowGroupReader(parquet, partial(open_parquet, path), path, names, self.budget)
        # The columns of a wide table are converted a few at a time.
        for batch in reader.batches(groups, 1 if len(names) >= WIDE else self.growth):
            block = _rows(batch, path, first)
            yield block, with_json_columns(batch, json_columns(self.options), block.where)
            first += len(batch)
        if first != span.first + sum(parquet.metadata.row_group(x).num_rows for x in groups):
            raise pa.ArrowInvalid("it has other rows than its footer counts")


@contextlib.contextmanager
def open_parquet(
    path: str, int96: str = "us", buffer_size: int = BUFFER, **settings: Any
) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with storage_of(path).open(path) as file:
        try:
            yield pq.ParquetFile(
                file,
                buffer_size=buffer_size,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96,
                page_checksum_verification=True,
                **settings,
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
                raise
            file.seek(0)
            stand_ins.refuse_stand_in(file.read(stand_ins.HEAD), path)
            detail = str(error).partition("\n")[0].rstrip(". ")
            raise DataError(
                f"{path} is not a Parquet file, or is damaged: {detail}.\n"
                "Restore it from its source, or move it out of the input."
            ) from None


def groups_in(parquet: Any, span: Span) -> list[int]:
    """The numbers of the span's row groups, without the empty ones."""
    offsets, firsts = _row_groups(parquet.metadata, span.file)
    if firsts[-1] != parquet.metadata.num_rows:
        raise pa.ArrowInvalid("its row groups do not add up to its rows")
    inside = (offsets[:-1] >= span.start) & (offsets[:-1] < span.stop)
    return list(np.flatnonzero(inside & (np.diff(firsts) > 0)).tolist())


def _row_groups(metadata: Any, file: File) -> tuple[Ints, Ints]:
    """For each row group, a nominal offset that spans refer to, and its first row's number."""
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    firsts = bounds_of(np.array(counts, np.int64))
    spare = file.size - len(counts)  # One byte for each group keeps their offsets distinct.
    offsets = (firsts / max(firsts[-1], 1) * spare).astype(np.int64) + np.arange(len(firsts))
    return offsets, firsts


def check_distinct(names: list[str], path: str) -> None:
    if len(set(names)) < len(names):
        name = next(name for name in names if names.count(name) > 1)
        raise DataError(f"{path}: the column name {name!r} is a duplicate.\nRename one.")


def _header(schema: pa.Schema, path: str) -> tuple[str, ...]:
    names = [name for x in schema for name, _ in flatten(x.name, pa.nulls(0, x.type))]
    check_distinct(schema.names, path)
    check_distinct(names, path)
    # pandas keeps an index without a name as a column, which nobody meant as a feature.
    return tuple(name for name in names if not name.startswith("__index_level_"))


def _rows(batch: pa.RecordBatch, path: str, first: int) -> RowBlock:
    def content(row: int) -> bytes:
        values = {name: _plain(batch[name][row]) for name in batch.column_names}
        return json.dumps(values, default=str, ensure_ascii=False).encode()

    return RowBlock(len(batch), {}, Places.counted(path, "row", first, len(batch)), content)


def _plain(value: pa.Scalar) -> object:
    try:
        return value.as_py()
    except (ValueError, OverflowError, KeyError):  # A time or a zone that Python does not have.
        return f"<{value.type}>"


def delta_warning(file: File) -> Iterator[Caveat]:
    """A Delta table also holds the files of earlier versions, and only its log says which."""
    root = file.path.removesuffix(file.name)
    if file.number == 0 and storage_of(root).children(join(root, "_delta_log")):
        yield Caveat(
            "delta",
            f"{root} is a Delta table. Its log is not read, so rows that were deleted or replaced "
            "may be among the examples. Export the table as plain Parquet to be sure.",
        )
