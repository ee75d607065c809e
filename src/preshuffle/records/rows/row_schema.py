"""The Arrow schema that all the rows of a build share, and how those of two files are united."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from preshuffle.errors import DataError, types_flag
from preshuffle.records.rows.other_readers import carried, check_same_meaning
from preshuffle.records.rows.tensors import shape_of
from preshuffle.records.rows.to_python import key_of
from preshuffle.records.rows.types import (
    MISSING_TEXT,
    as_table,
    column_types,
    conform,
    is_binary,
    is_json,
    is_list,
    is_string,
    plain_type,
    row_type,
    types_within,
    with_children,
    with_dictionary,
)


class TypeConflict(Exception):
    """No type holds the values of both of these without loss. Or of the first alone."""

    def __init__(self, column: str, first: object, second: object = None, cure: str = "") -> None:
        self.column, self.cure = column, cure
        self.kinds = [
            pa.string() if x == MISSING_TEXT else x for x in (first, second) if x is not None
        ]
        self.rows = 0, 0  # Where the two were seen, if that was in one block.

    def error(self, first_place: str, second_place: str) -> DataError:
        places = zip(self.kinds, (first_place, second_place), strict=False)
        seen = ", but ".join(f"{kind} in {place}" for kind, place in places)
        is_nested = any(is_json(x) or getattr(x, "num_fields", 0) for x in self.kinds)
        cure = self.cure or (
            f"Give it one type with {types_flag('json' if is_nested else 'text', self.column)} or "
            "another of --types, or leave it out with --columns. If the input is JSON, "
            "--format jsonl without such options and --map keeps every line as it is."
        )
        return DataError(f"The column {self.column!r} has {seen}.\n{cure}")


@dataclass(frozen=True)
class RowSchema:
    arrow: pa.Schema = field(default_factory=lambda: pa.schema([]))
    # The dictionaries that are part of a column's meaning, such as those of pandas' categories.
    categories: Mapping[str, pa.Array] = field(default_factory=dict)
    places: Mapping[str, str] = field(default_factory=dict)  # The place that set each type.

    @classmethod
    def of(cls, arrow: pa.Schema, file: str, categories: Mapping[str, pa.Array] = {}) -> Self:
        inside = column_types(plain_type(pa.struct(arrow)))
        return cls(
            arrow, dict(categories), {name: file for name, kind in inside if kind != pa.null()}
        )

    @functools.cached_property
    def row_type(self) -> pa.StructType:
        return row_type(self.arrow.remove_metadata())  # With metadata, pyarrow 18 cannot hash it.

    @property
    def names(self) -> list[str]:
        """Those of the columns, and of the fields within them, such as `a/b`."""
        return list(dict(column_types(self.row_type)))

    def place_of(self, name: str) -> str:
        key = key_of(name, self.places)
        return "the input" if key is None else self.places[key]

    def conformed(self, rows: pa.StructArray, place: str) -> pa.StructArray:
        """The rows in this schema's plain types. Refuses a value that would change."""
        try:
            return conform(rows, self.row_type)
        except pa.ArrowInvalid:
            for column in self.row_type:
                try:
                    conform(rows, pa.struct([column]))
                except pa.ArrowInvalid as error:
                    misfit = f"a value that does not fit it ({error})"
                    conflict = TypeConflict(column.name, column.type, misfit)
                    raise conflict.error(self.place_of(column.name), place) from None
            raise

    def respelled(self, spell: Callable[[str], str]) -> "RowSchema":
        """Renames each column and field. Those that get one name are united."""
        if all(spell(name) == name for name in self.names):
            return self
        try:
            fields = _respelled("", pa.struct(self.arrow), spell)
        except TypeConflict as conflict:
            seen = [x for name, x in self.places.items() if spell(name) == conflict.column]
            raise conflict.error(seen[0], seen[-1]) from None
        categories = {name: x for name, x in self.categories.items() if spell(name) == name}
        places = {spell(name): place for name, place in reversed([*self.places.items()])}
        return RowSchema(carried(pa.schema(fields), [self.arrow]), categories, places)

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
    """A schema that loses nothing of any of these. Columns keep their first order."""
    rest = (schema for schema in schemas if schema.arrow.names)
    united = next(rest, RowSchema())
    for other in rest:
        try:
            united = _unite_two(united, other)
        except TypeConflict as conflict:
            places = (each.place_of(conflict.column) for each in (united, other))
            raise conflict.error(*places) from None
    return united


def unite_types(
    a: pa.DataType, b: pa.DataType, name: str = "", in_list: bool = False
) -> pa.DataType:
    """Like `unite`, but raises `TypeConflict`."""
    return _unite_types(a, b, name, [], in_list)


def with_final_text(schema: RowSchema) -> RowSchema:
    """Once all the rows are known, a column of nothing but words such as "NA" is one of text."""

    def final(kind: pa.DataType) -> pa.DataType:
        if kind == MISSING_TEXT:
            return pa.string()
        is_within = any(inner == MISSING_TEXT for _, inner in types_within("", kind))
        return with_children(kind, final) if is_within else kind

    return replace(schema, arrow=pa.schema(final(pa.struct(schema.arrow)), schema.arrow.metadata))


def _respelled(path: str, kind: pa.DataType, spell: Callable[[str], str]) -> pa.DataType:
    if not pa.types.is_struct(kind):
        is_plain_list = is_list(kind) and not pa.types.is_map(kind)
        return with_children(kind, lambda x: _respelled(path, x, spell)) if is_plain_list else kind
    fields: dict[str, pa.Field] = {}
    for each in kind:
        inner = f"{path}/{each.name}" if path else each.name
        name = spell(inner).split("/", inner.count("/") - each.name.count("/"))[-1]
        renamed = each.with_name(name).with_type(_respelled(inner, each.type, spell))
        fields[name] = _unite_field(fields.get(name, renamed), renamed, spell(inner), [])
    return pa.struct(fields.values())


def _unite_two(a: RowSchema, b: RowSchema) -> RowSchema:
    check_same_meaning(a.arrow, b.arrow, a.place_of, b.place_of)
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
    places = {**b.places, **a.places} | {x: b.places[x] for x in widened if x in b.places}
    return RowSchema(carried(pa.schema(fields.values()), [a.arrow, b.arrow]), categories, places)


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


def _unite_field(
    a: pa.Field, b: pa.Field, name: str, widened: list[str], in_list: bool = False
) -> pa.Field:
    if a.metadata or isinstance(a.type, pa.BaseExtensionType):
        ours, theirs = shape_of(a), shape_of(b)
        if ours and theirs and ours != theirs:
            cure = "A tensor has one shape: build these files apart."
            raise TypeConflict(name, f"the shape {ours}", theirs, cure)
    kind = _unite_types(a.type, b.type, name, widened, in_list)
    return a.with_type(kind).with_nullable(a.nullable or b.nullable)


def _unite_types(
    a: pa.DataType, b: pa.DataType, name: str, widened: list[str], in_list: bool = False
) -> pa.DataType:
    """Adds to `widened` the names whose type in `a` does not suffice."""
    types = pa.types
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    if MISSING_TEXT in (a, b) and not (types.is_nested(a) or types.is_nested(b)):
        widened += [name] if a == MISSING_TEXT else []
        return b if a == MISSING_TEXT else a
    if types.is_dictionary(a) and types.is_dictionary(b):
        index = max(a.index_type, b.index_type, key=lambda kind: kind.bit_width)
        values = _unite_types(a.value_type, b.value_type, name, widened)
        return pa.dictionary(index, values, a.ordered and b.ordered)
    if is_json(a) and is_json(b):
        return pa.json_(_unite_types(a.storage_type, b.storage_type, name, widened))
    if _is_encoded(a) != _is_encoded(b):
        a, b = (plain_type(x) if _is_encoded(x) else x for x in (a, b))
        return _unite_types(a, b, name, widened, in_list)
    if types.is_struct(a) and types.is_struct(b):
        return pa.struct(_unite_fields(a, b, name and f"{name}/", widened))
    if (is_list(a) and is_list(b)) or ((is_list(a) or is_list(b)) and not in_list):
        return _unite_lists(a, b, name, widened)
    wide = _wider(a, b)
    if wide is None:
        raise TypeConflict(name, a, b)
    widened += [name] if wide != a else []
    return wide


def _is_encoded(kind: pa.DataType) -> bool:
    if kind == MISSING_TEXT or is_json(kind):
        return False
    return isinstance(kind, pa.BaseExtensionType) or bool(pa.types.is_dictionary(kind))


def _unite_lists(a: pa.DataType, b: pa.DataType, name: str, widened: list[str]) -> pa.DataType:
    """Among lists, a single value is a list of one."""
    if pa.types.is_map(a) != pa.types.is_map(b):
        raise TypeConflict(name, a, b)
    items = [x.field(0) if is_list(x) else pa.field("item", x) for x in (a, b)]
    try:
        item = _unite_field(items[0], items[1], name, widened, in_list=True)
    except TypeConflict as conflict:
        raise conflict if is_list(a) and is_list(b) else TypeConflict(name, a, b) from None
    if pa.types.is_map(a):
        return pa.map_(*item.type)
    if pa.types.is_fixed_size_list(a) and getattr(b, "list_size", None) == a.list_size:
        return pa.list_(item, a.list_size)
    is_large = pa.types.is_large_list(a) or pa.types.is_large_list(b)
    return pa.large_list(item) if is_large else pa.list_(item)


def _wider(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A type for the single values of both. Where only some fit, `conform` checks each one."""
    families = {_family(a), _family(b)}
    if families in ({"boolean", "integer"}, {"boolean", "float"}):
        return b if pa.types.is_boolean(a) else a
    if None in families or (len(families) > 1 and families not in _MIXING):
        return None
    if families == {"integer", "decimal"}:  # Arrow would leave too few digits for the integers.
        a, b = (pa.decimal128(20) if pa.types.is_integer(kind) else kind for kind in (a, b))
    try:
        pair = [pa.schema({"": plain_type(kind)}) for kind in (a, b)]
        return pa.unify_schemas(pair, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


_MIXING = {"integer", "float"}, {"integer", "decimal"}, {"text", "bytes"}


def _family(kind: pa.DataType) -> str | None:
    """Types of one family differ only in their width or precision."""
    tests = {
        "boolean": pa.types.is_boolean,
        "integer": pa.types.is_integer,
        "float": pa.types.is_floating,
        "decimal": pa.types.is_decimal,
        "text": is_string,
        "bytes": is_binary,
        "time": pa.types.is_temporal,
    }
    return next((name for name, test in tests.items() if test(kind)), None)
