"""Takes nested Arrow arrays apart, and gives them another type without changing a value."""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel.arrays import Ints, bounds_of, ints

MISSING_TEXT = pa.opaque(pa.string(), "missing", "preshuffle")
"""Texts such as "NA" alone. They become nulls if their column also has numbers or booleans."""

JSON = pa.json_()
"""Any value of JSON as its text. It is the one extension type that rows keep as they travel."""

_STRINGS = {kind.id for kind in (pa.string(), pa.large_string(), pa.string_view())}
_BINARIES = {kind.id for kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))}


def caseless(name: str) -> str:
    """A form of a column's name that is the same in any letter case."""
    return unicodedata.normalize("NFC", name).casefold()


def is_list(kind: pa.DataType) -> bool:
    """True for every sort of list, and for a map, which is a list of keys with their values."""
    return hasattr(kind, "value_field") or bool(pa.types.is_map(kind))


def is_string(kind: pa.DataType) -> bool:
    return kind.id in _STRINGS


def is_binary(kind: pa.DataType) -> bool:
    return kind.id in _BINARIES


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def has_json(kind: pa.DataType) -> bool:
    return any(is_json(inner) for _, inner in types_within("", kind))


def items_of(lists: pa.Array) -> tuple[pa.Array, Ints]:
    """The items of all the lists, and where each list starts. A null has no items."""
    if pa.types.is_map(lists.type):
        kind, buffers = pa.list_(lists.type.field(0)), lists.buffers()[:2]
        lists = pa.Array.from_buffers(kind, len(lists), buffers, -1, lists.offset, [lists.values])
    bounds = bounds_of(ints(pc.list_value_length(lists).fill_null(0)))
    # Arrow cannot make an empty array with the JSON type within it, as `flatten` would.
    return lists.flatten() if bounds[-1] else lists.values[:0], bounds


def leaves_of(array: pa.Array) -> Iterator[pa.Array]:
    """The values within an array, in the order of Parquet's columns."""
    if pa.types.is_struct(array.type):
        yield from (leaf for child in array.flatten() for leaf in leaves_of(child))
    elif is_list(array.type):
        yield from leaves_of(items_of(array)[0])
    else:
        yield array.storage if is_json(array.type) else array


def with_children(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The same struct, list or map with other types inside. A view becomes an ordinary list."""
    fields = [kind.field(n).with_type(change(kind.field(n).type)) for n in range(kind.num_fields)]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, keys_sorted=kind.keys_sorted)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    if pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind):
        return pa.large_list(fields[0])
    return pa.list_(fields[0]) if is_list(kind) else kind


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without dictionaries, views and extensions but JSON, which differ among blocks."""
    if isinstance(kind, pa.BaseExtensionType):
        storage = plain_type(kind.storage_type)
        return pa.json_(storage) if is_json(kind) else storage
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(kind) else with_children(kind, plain_type)


def types_within(name: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """A column's type and all those inside it, each with its path, such as `a/b`."""
    yield name, kind
    for field in map(kind.field, range(kind.num_fields)):
        yield from types_within(name if is_list(kind) else f"{name}/{field.name}", field.type)


def column_types(columns: Iterable[pa.Field]) -> Iterator[tuple[str, pa.DataType]]:
    """`types_within` for each of the columns."""
    return (pair for column in columns for pair in types_within(column.name, column.type))


def conform(array: pa.Array, to: pa.DataType, cast: Callable[..., pa.Array] = pc.cast) -> pa.Array:
    """The same values in another type. Raises `ArrowInvalid` if one would change.

    Fields are matched by name, or else in any letter case, and a missing one is null. A single
    value becomes a list of one. `cast` converts what is not nested.
    """
    kind = array.type
    if kind == to:
        return array
    if pa.types.is_null(kind):
        return pa.nulls(len(array), to)
    if is_list(to) and not is_list(plain_type(kind)):
        bounds = bounds_of(np.asarray(array.is_valid()).astype(np.int64))
        singles = array.filter(array.is_valid())
        return nest(to, array, [conform(singles, to.value_type, cast)], bounds)
    if kind == MISSING_TEXT and not is_string(to):
        return pa.nulls(len(array), to)
    if isinstance(kind, pa.BaseExtensionType):
        return conform(array.storage, to)
    if pa.types.is_dictionary(kind):
        return conform(array.dictionary, to).take(array.indices)
    if isinstance(to, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(to, conform(array, to.storage_type))
    if pa.types.is_dictionary(to):
        return with_dictionary(array, to, pa.nulls(0, to.value_type))
    if pa.types.is_struct(to):
        children = zip(_fields_named(array, to.names), to, strict=True)
        return nest(to, array, [conform(child, field.type, cast) for child, field in children])
    if pa.types.is_fixed_size_list(to):
        items = array.values.slice(array.offset * to.list_size, len(array) * to.list_size)
        return nest(to, array, [conform(items, to.value_type, cast)])
    if is_list(to):
        items, bounds = items_of(array)
        return nest(to, array, [conform(items, to.field(0).type, cast)], bounds)
    return cast(array, to)


def _fields_named(structs: pa.StructArray, names: list[str]) -> Iterator[pa.Array]:
    fields = {name: structs.field(number) for number, name in enumerate(structs.type.names)}
    others = {caseless(name): fields[name] for name in fields.keys() - set(names)}
    absent = pa.nulls(len(structs))
    return (fields[x] if x in fields else others.get(caseless(x), absent) for x in names)


def with_fields(rows: pa.StructArray, changed: Mapping[str, pa.Array]) -> pa.StructArray:
    """The rows with other values in some of their columns."""
    if not changed:
        return rows
    columns = dict(zip(rows.type.names, rows.flatten(), strict=True)) | dict(changed)
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def with_leaves(
    rows: pa.StructArray,
    change: Callable[[str, pa.Array, Ints], pa.Array],
    visits: Callable[[str], bool],
    keeps: Callable[[str], bool] = lambda _: True,
) -> pa.StructArray:
    """The rows with `change(name, values, their rows)` in the place of their innermost values.

    Only the columns and fields that it `visits` lose their encoding, and maps stay as they are.
    """

    def changed(name: str, array: pa.Array, owners: Ints) -> pa.Array:
        if name and not visits(name):
            return array
        if name and not pa.types.is_nested(array.type) and array.type != MISSING_TEXT:
            array = conform(array, plain_type(array.type))
        if pa.types.is_struct(array.type):
            fields, children = [], []
            for field, child in zip(array.type, array.flatten(), strict=True):
                if keeps(path := f"{name}/{field.name}" if name else field.name):
                    children.append(changed(path, child, owners))
                    fields.append(field.with_type(children[-1].type).with_nullable(True))
            return nest(pa.struct(fields), array, children)
        if pa.types.is_map(array.type):
            return array
        if is_list(array.type):
            items, bounds = items_of(array)
            items = changed(name, items, owners.repeat(np.diff(bounds)))
            return nest(pa.list_(items.type), array, [items], bounds)
        return change(name, array, owners)

    return changed("", rows, np.arange(len(rows)))


def first_rows(name: str, array: pa.Array, owners: Ints) -> Iterator[tuple[str, int]]:
    """For a column and each field within it, the row of its first value. `owners` give the rows."""
    if array.null_count == len(array):
        return
    yield name, int(owners[np.asarray(array.is_valid()).argmax() if array.null_count else 0])
    if pa.types.is_struct(array.type):
        for key, child in zip(array.type.names, array.flatten(), strict=True):
            yield from first_rows(f"{name}/{key}" if name else key, child, owners)
    elif is_list(array.type):
        items, bounds = items_of(array)
        yield from first_rows(name, items, owners.repeat(np.diff(bounds)))


def nest(
    kind: pa.DataType, like: pa.Array, children: list[pa.Array], bounds: Ints | None = None
) -> pa.Array:
    """A struct, list or map of these children, which is null where `like` is."""
    valid = like.is_valid().buffers()[1] if like.null_count else None
    if bounds is None:
        return pa.Array.from_buffers(kind, len(like), [valid], children=children)
    is_large = pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind)
    offsets = np.asarray(pa.array(bounds, pa.int64() if is_large else pa.int32()))
    buffers = [valid, pa.py_buffer(offsets)]
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        buffers.append(pa.py_buffer(np.diff(offsets)))
    return pa.Array.from_buffers(kind, len(like), buffers, children=children)


def with_dictionary(array: pa.Array, to: pa.DataType, known: pa.Array) -> pa.DictionaryArray:
    """Encodes values with a dictionary that starts with those in `known`."""
    array = conform(array, to.value_type)
    dictionary = pa.concat_arrays([known, array.unique().drop_null()]).unique()
    indices = pc.index_in(array, dictionary).cast(to.index_type)
    return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=to.ordered)


@functools.lru_cache(maxsize=16)
def row_type(schema: pa.Schema) -> pa.StructType:
    """The type in which rows of this schema travel."""
    return plain_type(pa.struct(schema))


def as_table(rows: pa.StructArray, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays(conform(rows, pa.struct(schema)).flatten(), schema=schema)


def as_rows(table: pa.Table, kind: pa.StructType) -> pa.StructArray:
    """The inverse of `as_table`."""
    columns = [
        [conform(chunk, field.type) for chunk in column.chunks] or [pa.nulls(0, field.type)]
        for field, column in zip(kind, table.columns, strict=True)
    ]
    joined = [chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks) for chunks in columns]
    return pa.StructArray.from_arrays(joined, fields=list(kind))
