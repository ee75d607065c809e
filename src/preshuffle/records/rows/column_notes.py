"""The documents in which pandas, Spark, GeoParquet and Hugging Face describe each column."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import pyarrow as pa

from preshuffle.records.rows import hugging_face
from preshuffle.records.rows.types import is_binary, is_list, is_string

Json: TypeAlias = dict[str, Any]


def is_same_type(was: pa.DataType, now: pa.DataType) -> bool:
    """Whether they differ at most in the width of offsets or indices. Nulls fit every type."""
    if was == now or pa.types.is_null(was):
        return True
    if pa.types.is_dictionary(was) and pa.types.is_dictionary(now):
        return is_same_type(was.value_type, now.value_type)
    if pa.types.is_struct(was) and pa.types.is_struct(now):
        pairs = zip(was, now, strict=False)
        return was.names == now.names and all(is_same_type(a.type, b.type) for a, b in pairs)
    if is_list(was) and is_list(now):
        same_size = getattr(was, "list_size", None) == getattr(now, "list_size", None)
        return same_size and is_same_type(was.field(0).type, now.field(0).type)
    return (is_string(was) and is_string(now)) or (is_binary(was) and is_binary(now))


class ColumnNotes(ABC):
    """One program's JSON in a schema's metadata. It has an *entry* for some of the columns."""

    key: ClassVar[bytes]
    needs_all: ClassVar[bool] = False  # Whether every file with the column must have an entry.

    def read(self, arrow: pa.Schema) -> Json | None:
        """None if the schema has no such document, or one that its own program could not use."""
        try:
            document = dict(json.loads((arrow.metadata or {})[self.key]))
            self.lasting(document)
        except (KeyError, TypeError, ValueError, AttributeError):
            return None
        return document

    @abstractmethod
    def entries(self, document: Json) -> Json:
        """By the columns' names."""

    @abstractmethod
    def with_entries(self, documents: Sequence[Json], entries: Json) -> Json:
        """One document in the place of these."""

    def lasting(self, document: Json) -> Json:
        """Without what it says of the rows of one file."""
        return self.with_entries([document], self.entries(document))

    def fitted(self, entry: Any, was: pa.DataType, now: pa.DataType) -> Any:
        """What is true of an entry once its column has another type, or None."""
        return entry if is_same_type(was, now) else None

    def joined(self, entries: Sequence[Any]) -> Any:
        """One entry for a column of several files."""
        return {k: v for k, v in entries[0].items() if all(x.get(k) == v for x in entries)}

    def completed(
        self, document: Json, arrow: pa.Schema, categories: Mapping[str, pa.Array]
    ) -> Json | None:
        """The document as its program needs it for the final columns, or None."""
        return document


class PandasNotes(ColumnNotes):
    key = b"pandas"

    def entries(self, document: Json) -> Json:
        return {x.get("field_name", x["name"]): x for x in document["columns"]}

    def with_entries(self, documents: Sequence[Json], entries: Json) -> Json:
        # An index that is no name is a range, which numbers the rows of one file.
        index = [x for each in documents for x in each["index_columns"] if isinstance(x, str)]
        columns = [
            x if x.get("field_name") == name else x | {"name": name, "field_name": name}
            for name, x in entries.items()
        ]
        return documents[0] | {"index_columns": list(dict.fromkeys(index)), "columns": columns}

    def joined(self, entries: Sequence[Any]) -> Any:
        """A dtype such as Int64 holds the nulls of every file, and int64 does not."""
        return max(entries, key=lambda x: x.get("numpy_type") != x.get("pandas_type"))

    def completed(
        self, document: Json, arrow: pa.Schema, categories: Mapping[str, pa.Array]
    ) -> Json | None:
        entries = self.entries(document)
        for name in categories.keys() & entries.keys():
            ordered = arrow.field(name).type.ordered
            counted = {"num_categories": len(categories[name]), "ordered": ordered}
            entries[name] = entries[name] | {"metadata": counted}
        document = self.with_entries([document], entries)
        document["index_columns"] = [x for x in document["index_columns"] if x in entries]
        if len(entries) < len(arrow):  # It may say that every name is a number, or a tuple.
            document["column_indexes"] = []
        if document.get("attributes") and b"PANDAS_ATTRS" not in arrow.metadata:
            del document["attributes"]
        return document if entries else None


class SparkNotes(ColumnNotes):
    """Spark takes this for the whole schema. Only here is a struct a vector of `pyspark.ml`."""

    key = b"org.apache.spark.sql.parquet.row.metadata"
    needs_all = True
    _NAMES: ClassVar = {
        pa.bool_(): "boolean",
        pa.int32(): "integer",
        pa.int64(): "long",
        pa.float32(): "float",
        pa.float64(): "double",
        pa.string(): "string",
        pa.large_string(): "string",
    }

    def entries(self, document: Json) -> Json:
        return {x["name"]: x for x in document["fields"]}

    def with_entries(self, documents: Sequence[Json], entries: Json) -> Json:
        return documents[0] | {"fields": [x | {"name": name} for name, x in entries.items()]}

    def completed(
        self, document: Json, arrow: pa.Schema, categories: Mapping[str, pa.Array]
    ) -> Json | None:
        known, entries = self.entries(document), {}
        for x in arrow:
            plain: Json = {"type": self._NAMES.get(x.type), "metadata": {}}
            entries[x.name] = plain | known.get(x.name, {}) | {"nullable": x.nullable}
        is_whole = known and all(entry["type"] for entry in entries.values())
        return self.with_entries([document], entries) if is_whole else None


class GeoNotes(ColumnNotes):
    key = b"geo"
    needs_all = True

    def entries(self, document: Json) -> Json:
        return dict(document["columns"])

    def with_entries(self, documents: Sequence[Json], entries: Json) -> Json:
        columns: Json = {  # An empty list of types means any.
            name: {k: v for k, v in entry.items() if k != "bbox"} | {"geometry_types": []}
            for name, entry in entries.items()
        }
        return documents[0] | {"columns": columns}

    def joined(self, entries: Sequence[Any]) -> Any:
        """`meaning` is the same for all, though each release of PROJ words a CRS differently."""
        return super().joined(entries) | {k: v for k, v in entries[0].items() if k == "crs"}

    def completed(
        self, document: Json, arrow: pa.Schema, categories: Mapping[str, pa.Array]
    ) -> Json | None:
        entries = self.entries(document)
        for entry in entries.values():
            corners = (entry.get("covering") or {}).get("bbox", {}).values()
            if not all(_has_floats(arrow, *path) for path in corners):
                del entry["covering"]
        if entries and document.get("primary_column") not in entries:
            return document | {"primary_column": next(iter(entries))}
        return document if entries else None

    @staticmethod
    def meaning(entry: Json) -> str:
        """What a column's coordinates stand for, in words."""
        crs = entry.get("crs", "OGC:CRS84")
        if isinstance(crs, dict) and isinstance(code := crs.get("id"), dict):
            crs = f"{code.get('authority')}:{code.get('code')}"
        elif isinstance(crs, dict):
            crs = json.dumps(crs | {"$schema": None}, sort_keys=True)
        # GeoParquet always has the longitude first, so these two are one.
        words = f"the CRS {'OGC:CRS84' if crs == 'EPSG:4326' else crs or 'unknown'}"
        return words + ("" if entry.get("edges", "planar") == "planar" else " with curved edges")


def _has_floats(arrow: pa.Schema, column: str, field: str) -> bool:
    fields = arrow.field(column).flatten() if column in arrow.names else []
    return any(x.name == f"{column}.{field}" and pa.types.is_floating(x.type) for x in fields)


class HuggingFaceNotes(ColumnNotes):
    key = hugging_face.KEY

    def entries(self, document: Json) -> Json:
        return dict(document["info"]["features"])

    def with_entries(self, documents: Sequence[Json], entries: Json) -> Json:
        """Without the fingerprint, by which `datasets` would find another dataset's cache."""
        return {"info": {"features": entries}}

    def fitted(self, entry: Any, was: pa.DataType, now: pa.DataType) -> Any:
        """A label keeps its names while it is a number, whatever happens around it."""
        if was == now or pa.types.is_null(was):
            return entry
        if isinstance(entry, list) and entry:  # The old way to write a list.
            entry = {"feature": entry[0], "_type": "List"}
        if not isinstance(entry, dict) or entry.get("_type") == "Value":
            return None
        if entry.get("_type") == "ClassLabel":
            return entry if pa.types.is_integer(now) else None
        if not isinstance(entry.get("_type"), str):
            if not (pa.types.is_struct(was) and pa.types.is_struct(now)):
                return None
            both = [x for x in now.names if x in entry and x in was.names]
            inner = {x: self.fitted(entry[x], was.field(x).type, now.field(x).type) for x in both}
            return {name: feature for name, feature in inner.items() if feature} or None
        if "feature" not in entry:
            return super().fitted(entry, was, now)
        was, now = (x.field(0).type if is_list(x) else x for x in (was, now))
        item = self.fitted(entry["feature"], was, now)
        return item and entry | {"feature": item}

    def joined(self, entries: Sequence[Any]) -> Any:
        """One file's list of names may be the start of another's."""
        return max(entries, key=lambda x: sum(len(n) for _, n in hugging_face.labels_in(x)))


PANDAS, GEO = PandasNotes(), GeoNotes()
COLUMN_NOTES: dict[bytes, ColumnNotes] = {
    x.key: x for x in (PANDAS, SparkNotes(), GEO, HuggingFaceNotes())
}
