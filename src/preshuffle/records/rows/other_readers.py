"""The metadata that other programs keep in a schema, and trust more than the schema itself.

A note is kept only while it is true. One about the rows of a file never is, after a shuffle. One
about a column is while that keeps its type, and any other while all the columns keep theirs.
Nothing here depends on how the files are grouped before they are united.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa

from preshuffle.errors import DataError, types_flag
from preshuffle.records.given_names import GivenNames
from preshuffle.records.rows import hugging_face
from preshuffle.records.rows.column_notes import (
    COLUMN_NOTES,
    GEO,
    PANDAS,
    ColumnNotes,
    Json,
    is_same_type,
)
from preshuffle.records.rows.types import caseless, is_list

# In the key of a note, these words tell of one file's rows, or of the table that it was part of.
_OF_ONE_FILE = re.compile(
    rb"(?<![a-z])(sort(ed|ing)?|order(ed|ing)?|rows?|records?|count|min|max|stat(istic)?s|bloom"
    rb"|checksum|chunking|field_id)(?![a-z])"
)


def lasting(arrow: pa.Schema) -> pa.Schema:
    """A file's schema, without the notes that no shard could repeat."""

    def field(own: pa.Field) -> pa.Field:
        kind = _with_fields(own.type, [field(x) for x in _fields_in(own.type)])
        return pa.field(own.name, kind, own.nullable, _lasting(own.metadata) or None)

    documents = {x: x.read(arrow) for x in COLUMN_NOTES.values()}
    arrow = pa.schema(map(field, arrow), _lasting(arrow.metadata))
    return _with_documents(arrow, {x: each and x.lasting(each) for x, each in documents.items()})


def carried(arrow: pa.Schema, origins: Sequence[pa.Schema]) -> pa.Schema:
    """These columns with what is still true of the notes on those that they were made from."""
    if all(x.equals(origins[0], check_metadata=True) for x in origins) and arrow == origins[0]:
        return origins[0]
    fields = _carried_fields(arrow, origins)
    is_intact = all(is_same_type(pa.struct(x), pa.struct(arrow)) for x in origins)
    metadata = {
        key: value
        for origin in origins
        for key, value in (origin.metadata or {}).items()
        if key in COLUMN_NOTES
        or (is_intact and all((x.metadata or {}).get(key) == value for x in origins))
    }
    documents = {x: _carried_document(x, arrow, origins) for x in COLUMN_NOTES.values()}
    return _with_documents(pa.schema(fields, metadata), documents)


def mapped(given: pa.Schema, before: pa.Schema) -> pa.Schema:
    """What --map gave, with the function's own notes, and those on the columns that it passed on.

    It may have changed any value, so a note on the whole table goes, and so does a bounding box.
    """
    passed = before.metadata or {}
    # pandas notes what it has guessed from one block.
    own = {k: v for k, v in (given.metadata or {}).items() if v != passed.get(k) and k != b"pandas"}
    notes = {x.name: x.metadata for x in given if x.metadata}
    undescribed = [x for x in before if notes.get(x.name, x.metadata) == x.metadata]
    origin = pa.schema(undescribed, {k: v for k, v in passed.items() if k in COLUMN_NOTES})
    if geo := GEO.read(origin):
        for entry in GEO.entries(geo).values():
            entry.pop("covering", None)
            entry.pop("orientation", None)
        origin = _with_documents(origin, {GEO: geo})
    return lasting(given.with_metadata((carried(given, [origin]).metadata or {}) | own))


def completed(arrow: pa.Schema, categories: Mapping[str, pa.Array]) -> pa.Schema:
    """Once the columns are final, makes each program's document whole, or leaves it out."""
    documents = {x: x.read(arrow) for x in COLUMN_NOTES.values()}
    return _with_documents(
        arrow, {x: each and x.completed(each, arrow, categories) for x, each in documents.items()}
    )


def check_same_meaning(
    a: pa.Schema, b: pa.Schema, place_in_a: Callable[[str], str], place_in_b: Callable[[str], str]
) -> None:
    """Refuses two schemas whose notes give the same numbers different meanings."""
    known = {
        caseless(name): GivenNames(name, names, place_in_a(name))
        for name, names in hugging_face.label_names(a).items()
    }
    for name, names in hugging_face.label_names(b).items():
        ours = known.get(caseless(name), GivenNames(name, (), ""))
        ours.check_same(GivenNames(name, names, place_in_b(name)), is_table=True)
    in_a, in_b = (GEO.entries(x) if (x := GEO.read(each)) else {} for each in (a, b))
    for name, other in ((x, y) for x in in_a for y in in_b if caseless(x) == caseless(y)):
        if (first := GEO.meaning(in_a[name])) != (second := GEO.meaning(in_b[other])):
            raise DataError(
                f"The column {name!r} has {first} in {place_in_a(name)}, but {second} in "
                f"{place_in_b(other)}.\nConvert the files to one, as GeoDataFrame.to_crs does, or "
                f"leave it out with {types_flag('skip', name)}."
            )


def with_range_index(arrow: pa.Schema, rows: int) -> tuple[pa.Schema, range | None]:
    """Gives a column to a pandas index that has a name, and is stored only as a range.

    That is what `set_index("id")` makes of consecutive ids. Also returns the column's values.
    """
    document = PANDAS.read(arrow) or {}
    match document.get("index_columns"):
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}] if (
            step and len(values := range(start, stop, step)) == rows and name not in arrow.names
        ):
            entry = {"name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            document |= {"index_columns": [name], "columns": [*document["columns"], entry]}
            arrow = arrow.append(pa.field(name, pa.int64()))
            return _with_documents(arrow, {PANDAS: document}), values
    return arrow, None


def _lasting(metadata: Mapping[bytes, bytes] | None) -> dict[bytes, bytes]:
    def words(key: bytes) -> bytes:
        return re.sub(rb"(?<=[a-z])(?=[A-Z])", b"_", key).lower()

    return {
        key: value
        for key, value in (metadata or {}).items()
        if key in COLUMN_NOTES or not _OF_ONE_FILE.search(words(key))
    }


def _with_documents(arrow: pa.Schema, documents: Mapping[ColumnNotes, Json | None]) -> pa.Schema:
    metadata = dict(arrow.metadata or {})
    for notes, document in documents.items():
        if document is None:
            metadata.pop(notes.key, None)
        else:
            metadata[notes.key] = json.dumps(document).encode()
    return arrow.with_metadata(metadata) if metadata else arrow.remove_metadata()


def _carried_document(
    notes: ColumnNotes, arrow: pa.Schema, origins: Sequence[pa.Schema]
) -> Json | None:
    documents = [notes.read(origin) for origin in origins]
    if not any(documents):
        return None
    said = defaultdict(list)
    for origin, document in zip(origins, documents, strict=True):
        entries = notes.entries(document) if document else {}
        for was, now in _pairs(origin, arrow):
            entry = entries.get(was.name)
            said[now.name].append(entry and notes.fitted(entry, was.type, now.type))
    is_enough = all if notes.needs_all else any
    kept = {
        name: notes.joined(list(filter(None, said[name])))
        for name in arrow.names
        if said[name] and is_enough(said[name])
    }
    return notes.with_entries(list(filter(None, documents)), kept)


def _carried_fields(
    fields: Iterable[pa.Field], origins: Iterable[Iterable[pa.Field]]
) -> list[pa.Field]:
    before = defaultdict(list)
    for was, now in (pair for origin in origins for pair in _pairs(origin, fields)):
        before[now.name].append(was)
    return [_carried_field(field, before[field.name]) for field in fields]


def _carried_field(field: pa.Field, origins: Sequence[pa.Field]) -> pa.Field:
    """Its notes stay or go together, since one may complete another, as for an extension type."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(_carried_fields(kind, [_fields_in(x.type) for x in origins]))
    elif is_list(kind):
        items = [x.type.field(0) if is_list(x.type) else x.remove_metadata() for x in origins]
        kind = _with_fields(kind, [_carried_field(kind.field(0), items)])
    metadata = origins[0].metadata if origins else None
    if not all(x.metadata == metadata and is_same_type(x.type, kind) for x in origins):
        metadata = None
    return pa.field(field.name, kind, field.nullable, metadata)


def _pairs(
    before: Iterable[pa.Field], after: Iterable[pa.Field]
) -> Iterable[tuple[pa.Field, pa.Field]]:
    """Each field that had a type, with what has become of it under any spelling."""
    exact, loose = {x.name: x for x in after}, {caseless(x.name): x for x in after}
    for was in before:
        now = exact.get(was.name, loose.get(caseless(was.name)))
        if now is not None and (was.type == now.type or not pa.types.is_null(was.type)):
            yield was, now


def _fields_in(kind: pa.DataType) -> list[pa.Field]:
    return [kind.field(number) for number in range(kind.num_fields)]


def _with_fields(kind: pa.DataType, fields: list[pa.Field]) -> pa.DataType:
    """The same struct, list or map, in which the fields have other notes."""
    if pa.struct(fields).equals(pa.struct(_fields_in(kind)), check_metadata=True):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, keys_sorted=kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(fields[0])
    return pa.list_(fields[0], getattr(kind, "list_size", -1))
