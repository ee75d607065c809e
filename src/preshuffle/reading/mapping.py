"""Applies the function of `--map` to blocks of rows, and learns the schema of what it gives."""

import dataclasses
import json
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import Inputs, MapInfo
from preshuffle.errors import DataError
from preshuffle.formats.defects import Defect
from preshuffle.inputs.base import RecordRun
from preshuffle.inputs.parquet.input import check_distinct
from preshuffle.options import ReadOptions
from preshuffle.reading.counts import ChunkCounts, account
from preshuffle.reading.labelling import Labeller
from preshuffle.reading.map_function import MapFunction
from preshuffle.reading.read import Settled
from preshuffle.reading.tracing import detach
from preshuffle.records.block import Block, Parcel, TableBlock, with_columns
from preshuffle.records.labels import check_float32, is_rows
from preshuffle.records.payloads import RowPayloads
from preshuffle.records.places import Places
from preshuffle.records.rejects import lines_parcel
from preshuffle.records.rows import digests
from preshuffle.records.rows.examples import flat_columns
from preshuffle.records.rows.row_schema import RowSchema, TypeConflict, unite, unite_types
from preshuffle.records.rows.tensors import shapes_in
from preshuffle.records.rows.types import as_rows, conform, types_within
from preshuffle.records.schema import with_shapes

_AFTER_READING = 1 << 62  # In a key, puts a bad record after those that reading has found.


class _AnyRows(RowPayloads):
    def check_column(self, field: pa.Field) -> None:
        """The function may drop a column that the output could not hold."""


class RowDemands(Demands):
    """What packing asks of the inputs, in the place of the output."""

    payloads = _AnyRows()

    def __init__(self, output: Demands) -> None:
        self.one_image_mode = output.one_image_mode


class MapDemands(RowDemands):
    """What the function asks of them."""

    wants_tables = True


@dataclass(frozen=True)
class MappedCounts:
    counts: ChunkCounts
    rows: RowSchema  # What the function gave.


@dataclass(frozen=True)
class Mapper:
    function: MapFunction
    options: ReadOptions
    output: Demands

    def apply(self, block: TableBlock, settled: Settled) -> Iterator[Block | Parcel | MappedCounts]:
        """Yields the examples that a block becomes, the lines of its bad ones, and its counts."""
        place = f"{block.first} to {block.last.removeprefix(_file_of(block.first) + ', ')}"
        if not len(table := self._call(block.table, place)):
            return
        table, origins = detach(table, place) if self.options.origins else (table, {})
        key, lines, kind = block.key | _AFTER_READING, bytearray(), self.output.payloads
        labeller = Labeller(key, block.source, self.options, self._inputs(settled), self.output)
        try:
            schema = _schema_of(table, place, settled.rows)
            check_distinct(table.column_names, f"What --map gave for {place}")
            for field in table.schema:
                kind.check_column(field)
            run = RecordRun(
                as_rows(table, schema.row_type),
                Places.whole_files([f"{_file_of(block.first)}, after --map"]),
                content=lambda row: json.dumps(
                    table[row : row + 1].to_pylist()[0], default=str
                ).encode(),
            )
            if self.output.wants_records:
                check_float32(run.records, self.options.keys(settled.inputs.class_by))
            for found in labeller.label(run, block.split, origins):
                if isinstance(found, bytes):
                    lines += found
                    continue
                if is_rows(rows := found["payload"]):  # A column of nulls may have no type yet.
                    found = with_columns(found, size=digests.sizes(rows, with_nulls=False))
                yield Block(block.key, found)
        except Defect as defect:
            raise defect.error(f"What --map gave for {place}") from None
        if lines:
            yield lines_parcel(key, lines)
        yield MappedCounts(labeller.counts(), schema)

    def account(
        self, settled: Settled, read: Iterable[ChunkCounts], mapped: Iterable[MappedCounts]
    ) -> Inputs:
        """Describes the input as the function has left it."""
        before, after = list(read), sorted(mapped, key=lambda each: each.counts.key)
        account(settled.inputs, before, self.options.max_bad_records)  # Refuses an empty source.
        for index in {x.source for x in before} - {x.counts.source for x in after}:
            raise DataError(
                f"--map has left no rows of the source {self.options.input[index].label!r}.\n"
                "Check the function, or leave that source out."
            )
        rows = _one_schema([each.rows for each in after])
        counts = [dataclasses.replace(each, examples=Counter()) for each in before]
        counts += [each.counts for each in after]
        inputs = account(self._inputs(settled), counts, self.options.max_bad_records)
        names = {column.name for column in flat_columns(pa.nulls(0, rows.row_type))}
        info = MapInfo(
            rows_in=sum(each.examples.total() for each in before),
            rows_out=sum(x.counts.examples.total() + x.counts.rejected.total() for x in after)
            + (inputs.tokens.too_long if inputs.tokens and inputs.tokens.dropped else 0),
            fingerprint=self.function.fingerprint,
        )
        kept = {name: found for name, found in inputs.schema.items() if name in names}
        inputs = msgspec.structs.replace(
            inputs,
            schema=with_shapes(kept, shapes_in(rows.arrow)),
            row_schema=msgspec.UNSET if self.output.wants_records else rows.encode(),
            map=info,
        )
        return self.output.annotate(inputs)

    def _inputs(self, settled: Settled) -> Inputs:
        return self.output.annotate(msgspec.structs.replace(settled.inputs, tfds_features=None))

    def _call(self, table: pa.Table, place: str) -> pa.Table:
        try:
            result = self.function.call(table)
        except MemoryError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [x for x in frames if "/preshuffle/inputs/" not in x.filename][:1]
            at = "".join(f" at {x.filename}, line {x.lineno}," for x in own)
            raise DataError(
                f"--map {self.function.name} failed{at} on {place}: {type(error).__name__}: "
                f"{error}\nCorrect the function or those rows."
            ) from error
        result = pa.Table.from_batches([result]) if isinstance(result, pa.RecordBatch) else result
        if not isinstance(result, pa.Table):
            raise DataError(
                f"--map {self.function.name} gave a {type(result).__name__} for {place}.\n"
                "Return a pyarrow.Table: pa.table(...) makes one of a dict or a data frame."
            )
        return result


def _file_of(place: str) -> str:
    return place.rpartition(", line ")[0] or place.rpartition(", r")[0] or place


def _schema_of(table: pa.Table, place: str, before: RowSchema) -> RowSchema:
    """The table's schema, without what would differ if its block had been cut elsewhere."""
    fields, categories = [], {}
    for field, column in zip(table.schema, table.columns, strict=True):
        kind = field.type
        if field.name in before.categories and kind == before.arrow.field(field.name).type:
            categories[field.name] = before.categories[field.name]
        elif pa.types.is_dictionary(kind):
            field = field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
            if kind.ordered:
                categories[field.name] = column.combine_chunks().dictionary
        fields.append(field.with_nullable(True))
    metadata = (before.arrow.metadata or {}) | (table.schema.metadata or {})
    metadata.pop(b"pandas", None)  # It holds the length of the block.
    return RowSchema.of(pa.schema(fields, metadata or None), place, categories)


def _one_schema(schemas: list[RowSchema]) -> RowSchema:
    """The examples were hashed block by block, so only a column of nulls can still get a type."""
    known = schemas[0]
    for schema in schemas:
        ours, theirs = (dict(types_within("", each.row_type)) for each in (known, schema))
        try:
            united = unite_types(known.row_type, schema.row_type)
            name = _difference("", known.row_type, united) or _difference(
                "", schema.row_type, united
            )
        except TypeConflict as conflict:
            name = conflict.column
        if name:
            first, second = (
                f"{types.get(f'/{name}', 'no such column')} for "
                f"{each.origins.get(name) or next(iter(each.origins.values()), 'some rows')}"
                for types, each in ((ours, known), (theirs, schema))
            )
            raise DataError(
                f"--map gave the column {name!r} as {first}, but as {second}.\nAlways give the "
                "same columns in the same order, each with its type, as in pa.array(values, type)."
            )
        known = unite([known, schema])
    return known


def _difference(name: str, kind: pa.DataType, united: pa.DataType) -> str | None:
    """The first column in which a type differs from the united one, other than by being null."""
    if pa.types.is_null(kind) or kind == united:
        return None
    if kind.id != united.id or not pa.types.is_nested(kind):
        return name
    for number in range(united.num_fields):
        field, is_struct = united.field(number), pa.types.is_struct(kind)
        inner = f"{name}/{field.name}".removeprefix("/") if is_struct else name
        if number >= kind.num_fields or (is_struct and kind.field(number).name != field.name):
            return inner
        if found := _difference(inner, kind.field(number).type, field.type):
            return found
    return None


def with_final_types(block: Block, inputs: Inputs) -> Block:
    """Gives the function's rows the types that were known only once it had seen every block."""
    if not (inputs.map and "size" in block.examples.column_names):
        return block
    rows = conform(block.examples["payload"], inputs.rows.row_type)
    return Block(block.key, with_columns(block.examples, payload=rows, size=digests.sizes(rows)))
