"""Learns the columns that the function of `--map` gives, from each of its tables."""

import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError
from preshuffle.records.block import Block, with_columns
from preshuffle.records.rows import digests, other_readers
from preshuffle.records.rows.row_schema import RowSchema, TypeConflict, unite, unite_types
from preshuffle.records.rows.types import (
    conform,
    has_json,
    is_json,
    is_list,
    is_string,
    types_within,
    with_children,
)


def schema_of(table: pa.Table, place: str, before: RowSchema) -> RowSchema:
    """The table's schema, without what would differ if its block had been cut elsewhere."""
    fields, categories = [], {}
    for field, column in zip(table.schema, table.columns, strict=True):
        kind = field.type
        if field.name in before.categories and kind == before.arrow.field(field.name).type:
            categories[field.name] = known = before.categories[field.name]
            values = conform(column.combine_chunks(), known.type).drop_null()
            if pc.index_in(values, known).null_count:  # Polars lists an Enum's values in a note.
                field = field.remove_metadata()
        elif pa.types.is_dictionary(kind):
            field = field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
            if kind.ordered:
                categories[field.name] = column.combine_chunks().dictionary
        fields.append(field.with_nullable(True))
    arrow = other_readers.mapped(pa.schema(fields, table.schema.metadata), before.arrow)
    return RowSchema.of(arrow, place, categories)


def with_json_kept(table: pa.Table, before: RowSchema) -> pa.Table:
    """On its way through Python or pandas, a value of the JSON type becomes a plain text."""

    def kept(now: pa.DataType, was: pa.DataType) -> pa.DataType:
        if is_json(was):
            return was if is_string(now) else now
        if has_json(was) and pa.types.is_struct(now) and pa.types.is_struct(was):
            known = {field.name: field.type for field in was}
            return pa.struct(x.with_type(kept(x.type, known.get(x.name, x.type))) for x in now)
        if has_json(was) and is_list(now) and is_list(was):
            return with_children(now, lambda item: kept(item, was.field(0).type))
        return now

    if not has_json(before.row_type):
        return table
    for number, field in enumerate(kept(pa.struct(table.schema), before.row_type)):
        if field.type != table.field(number).type:
            column = conform(table[number].combine_chunks(), field.type)
            table = table.set_column(number, field, column)
    return table


def one_schema(schemas: list[RowSchema]) -> RowSchema:
    """Rows are hashed block by block, so only a column of nulls can still get a type."""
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
                f"{each.places.get(name) or next(iter(each.places.values()), 'some rows')}"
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
