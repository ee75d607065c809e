"""The Arrow schema that all the rows of a build share, and how those of two files are united."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.records.rows import hugging_face
from preshuffle.records.rows.types import (
    as_table,
    conform,
    is_binary,
    is_list,
    is_string,
    plain_type,
    row_type,
    types_within,
    with_dictionary,
)


class TypeConflict(Exception):
    """No type holds the values of both of these without loss."""

    def __init__(self, column: str, first: object, second: object) -> None:
        self.column, self.first, self.second = column, first, second


@dataclass(frozen=True)
class RowSchema:
    arrow: pa.Schema = field(default_factory=lambda: pa.schema([]))
    # The dictionaries that are part of a column's meaning, such as those of pandas' categories.
    categories: Mapping[str, pa.Array] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)  # The file that set each type.

    @classmethod
    def of(cls, arrow: pa.Schema, file: str, categories: Mapping[str, pa.Array] = {}) -> Self:
        inside = (pair for x in arrow for pair in types_within(x.name, plain_type(x.type)))
        return cls(
            arrow, dict(categories), {name: file for name, kind in inside if kind != pa.null()}
        )

    @property
    def row_type(self) -> pa.StructType:
        return row_type(self.arrow.remove_metadata())  # With metadata, pyarrow 18 cannot hash it.

    def table(self, rows: pa.StructArray) -> pa.Table:
        """Gives plain rows their own types back."""
        table = as_table(rows, self.arrow)
        for name, known in self.categories.items():
            column = self.arrow.field(name)
            encoded = with_dictionary(rows.field(name), column.type, known)
            table = table.set_column(self.arrow.get_field_index(name), column, encoded)
        return table

    def encode(self) -> bytes:
        """An Arrow stream of no rows, which still has the dictionaries."""
        empty = self.table(pa.nulls(0, self.row_type))
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), self.arrow) as writer:
            writer.write_batch(pa.record_batch([x.chunk(0) for x in empty.columns], self.arrow))
        return bytes(sink.getvalue())

    @classmethod
    @functools.lru_cache(maxsize=4)
    def decode(cls, data: bytes) -> Self:
        (empty,) = pa.ipc.open_stream(data)
        names = [x.name for x in empty.schema if pa.types.is_dictionary(x.type)]
        return cls(
            empty.schema, {x: empty[x].dictionary for x in names if len(empty[x].dictionary)}
        )


def unite(schemas: Iterable[RowSchema]) -> RowSchema:
    """A schema that loses nothing of any of these. Columns and metadata keep their first order."""
    rest = (schema for schema in schemas if schema.arrow.names)
    united = next(rest, RowSchema())
    for other in rest:
        try:
            united = _unite_two(united, other)
        except TypeConflict as conflict:
            name = conflict.column
            raise conflict_error(conflict, united.origins[name], other.origins[name]) from None
    return united


def unite_types(a: pa.StructType, b: pa.StructType) -> pa.StructType:
    """Like `unite`, but raises `TypeConflict`."""
    return _unite_types(a, b, "", [])


def conflict_error(conflict: TypeConflict, first: str, second: str) -> DataError:
    kinds = conflict.first, conflict.second
    is_nested = any(str(x) in ("objects", "lists") or getattr(x, "num_fields", 0) for x in kinds)
    cure = "Leave it out" if is_nested else "Give it one type with --types, or leave it out"
    return DataError(
        f"The column {conflict.column!r} has {kinds[0]} in {first}, but {kinds[1]} in {second}.\n"
        f"{cure} with --columns. Or use --format jsonl without such options and --map, which keeps "
        "every line of JSON as it is."
    )


def _unite_two(a: RowSchema, b: RowSchema) -> RowSchema:
    ours, theirs = (hugging_face.label_names(each.arrow) for each in (a, b))
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name] != theirs[name]:
            raise DataError(
                f"The label {name!r} has other names in {b.origins[name]} than in "
                f"{a.origins[name]}.\nThe same number would mean two things: build these apart."
            )
    widened: list[str] = []
    fields = {x.name: x for x in _unite_fields(a.arrow, b.arrow, "", widened)}
    categories = {}
    for name in {**a.categories, **b.categories}:
        if pa.types.is_dictionary(kind := fields[name].type):
            found = [each.categories[name] for each in (a, b) if name in each.categories]
            categories[name] = pa.concat_arrays(
                [conform(x, kind.value_type) for x in found]
            ).unique()
            if len(categories[name]) >> (kind.index_type.bit_width - 1):
                wide = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
                fields[name] = fields[name].with_type(wide)
            if fields[name].type.index_type.bit_width > 16 and not kind.ordered:
                del categories[name]
    origins = {**b.origins, **a.origins} | {x: b.origins[x] for x in widened if x in b.origins}
    metadata = a.arrow.metadata or b.arrow.metadata
    return RowSchema(pa.schema(fields.values(), metadata), categories, origins)


def _unite_fields(
    a: Iterable[pa.Field], b: Iterable[pa.Field], prefix: str, widened: list[str]
) -> list[pa.Field]:
    ours, theirs = ({x.name: x for x in each} for each in (a, b))
    return [
        _unite_field(ours[name], theirs[name], prefix + name, widened)
        if name in ours and name in theirs
        else alone.with_nullable(True)
        for name, alone in (ours | theirs).items()
    ]


def _unite_field(a: pa.Field, b: pa.Field, name: str, widened: list[str]) -> pa.Field:
    kind = _unite_types(a.type, b.type, name, widened)
    return a.with_type(kind).with_nullable(a.nullable or b.nullable)


def _unite_types(a: pa.DataType, b: pa.DataType, name: str, widened: list[str]) -> pa.DataType:
    """Adds to `widened` the names whose type in `a` does not suffice."""
    types = pa.types
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    if types.is_dictionary(a) and types.is_dictionary(b):
        index = max(a.index_type, b.index_type, key=lambda kind: kind.bit_width)
        values = _unite_types(a.value_type, b.value_type, name, widened)
        return pa.dictionary(index, values, a.ordered and b.ordered)
    if types.is_dictionary(a) or types.is_dictionary(b):
        a, b = (x.value_type if types.is_dictionary(x) else x for x in (a, b))
        return _unite_types(a, b, name, widened)
    if types.is_struct(a) and types.is_struct(b):
        return pa.struct(_unite_fields(a, b, name and f"{name}/", widened))
    if is_list(a) and is_list(b) and types.is_map(a) == types.is_map(b):
        item = _unite_field(a.field(0), b.field(0), name, widened)
        if types.is_map(a):
            return pa.map_(*item.type)
        if types.is_fixed_size_list(a) and getattr(b, "list_size", None) == a.list_size:
            return pa.list_(item, a.list_size)
        return (pa.large_list if types.is_large_list(a) or types.is_large_list(b) else pa.list_)(
            item
        )
    if _family(a) is None or _family(a) != _family(b):
        raise TypeConflict(name, a, b)
    # Where only some values fit, as with int64 and float64, `conform` checks each one.
    try:
        pair = [pa.schema({"": plain_type(kind)}) for kind in (a, b)]
        wide = pa.unify_schemas(pair, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise TypeConflict(name, a, b) from None
    widened += [name] * (wide != a)
    return wide


def _family(kind: pa.DataType) -> str | None:
    """Types of one family differ only in their width or precision."""
    tests = {
        "number": lambda x: pa.types.is_integer(x) or pa.types.is_floating(x),
        "decimal": pa.types.is_decimal,
        "text": is_string,
        "bytes": is_binary,
        "time": pa.types.is_temporal,
    }
    return next((name for name, test in tests.items() if test(kind)), None)
