"""Turns rows into tf.train.Examples, and Examples into rows with a column for each feature."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.kernel.decode import columns_of
from preshuffle.kernel.encode import FeatureValues, encode
from preshuffle.kernel.feature_stats import ExampleStats
from preshuffle.records.rows import flat, hugging_face
from preshuffle.records.rows.hugging_face import IMAGE
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.schema import FeatureInfo, Schema, whole_schema

_FIELD_NUMBERS = {"bytes": 1, "float": 2, "int64": 3}
_TYPES = {"bytes": pa.binary(), "float": pa.float32(), "int64": pa.int64()}


class FlatColumn(NamedTuple):
    """A column as a feature would hold it, but still with its nulls and its full precision."""

    name: str
    kind: str
    role: str
    values: pa.Array
    bounds: Ints | None  # Where each row's values start, if they are lists.
    refusal: str = ""  # If an Example cannot hold its values, what they are.

    def feature(self) -> FeatureValues:
        values, bounds = self.values, self.bounds
        if bounds is None:
            bounds = bounds_of(np.asarray(values.is_valid()).astype(np.int64))
        if self.kind == "float":
            values = flat.as_float(values).cast(pa.float32(), safe=False)
        elif self.kind == "int64":
            values = values.cast(pa.int64())
        return FeatureValues(self.name, self.kind, values.drop_null(), bounds, omit_empty=True)

    def info(self) -> FeatureInfo:
        if self.bounds is None:
            nulls = self.values.null_count
            fewest, most = nulls == 0, nulls < len(self.values)
        else:
            fewest, most = (pick(np.diff(self.bounds)) for pick in (np.min, np.max))
        kind = "mixed" if self.refusal else self.kind
        return FeatureInfo(kind, int(fewest), int(most), role=self.role)


def flat_columns(rows: pa.StructArray, only: str | None = None) -> Iterator[FlatColumn]:
    """The columns, or only the one of that name. An image is one feature, which is its bytes."""
    for field, array in zip(rows.type, rows.flatten(), strict=True):
        if only is not None and not lies_within(only, field.name):
            continue
        is_image = field.type == IMAGE
        for name, column in flat.flatten(field.name, array.flatten()[0] if is_image else array):
            if only in (None, name):
                found = _flat_column(name, column, len(rows))
                yield found._replace(role="image") if is_image else found


def _flat_column(name: str, column: flat.Column, length: int) -> FlatColumn:
    if not column.parts:
        return FlatColumn(name, "none", "", pa.nulls(length, pa.binary()), None, column.refusal)
    (given,), kind = column.parts, column.parts[0].type
    if flat.is_text(given) or pa.types.is_large_binary(kind):
        found = FlatColumn(name, "bytes", "text" * flat.is_text(given), given, column.bounds)
    elif pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale):
        found = FlatColumn(name, "float", "", given, column.bounds)
    elif pa.types.is_integer(kind) and kind != pa.uint64():  # These fit, so widening can wait.
        found = FlatColumn(name, "int64", "", given, column.bounds)
    else:
        found = FlatColumn(name, "int64", "", flat.as_integer(given), column.bounds)
    if found.values.null_count > given.null_count:
        return found._replace(refusal="an integer beyond 64 bits")
    has_gaps = column.bounds is not None and given.null_count
    return found._replace(refusal="a missing value within a list") if has_gaps else found


def features_of_rows(rows: pa.StructArray) -> Schema:
    """The schema of the Examples that these rows give."""
    return {column.name: column.info() for column in flat_columns(rows)}


def serialize(rows: pa.StructArray) -> pa.LargeBinaryArray:
    """An Example for each row, without the columns that no Example can hold."""
    return serialize_columns(flat_columns(rows), len(rows))


def serialize_columns(columns: Iterable[FlatColumn], rows: int) -> pa.LargeBinaryArray:
    features = [x.feature() for x in columns if not x.refusal and x.kind != "none"]
    if not features:
        return pa.repeat(pa.scalar(b"", pa.large_binary()), rows)
    (examples,) = encode(sorted(features, key=lambda feature: feature.name), 1 << 62)
    return examples


def schema_for_rows(stats: ExampleStats, where: str) -> Schema:
    """The schema of Examples that are to become rows. Refuses those that would lose something."""
    if stats.foreign:
        raise DataError(
            f"Some records {where} are no tf.train.Example, or hold more, as a SequenceExample "
            "does.\nThey cannot be rows. --format tfrecord without --map keeps them as they are."
        )
    for name, found in stats.by_feature.items():
        if len(found.kinds) > 1:
            raise DataError(
                f"The feature {name!r} is {' and '.join(found.kinds)} in the records {where}.\n"
                "A column has one type. --format tfrecord without --map keeps them as they are."
            )
    return whole_schema(stats, {})


def row_schema_of(schema: Schema, file: str, floats: pa.DataType = _TYPES["float"]) -> RowSchema:
    """A feature with at most one value is a column of values, and any other one of lists."""

    def type_of(info: FeatureInfo) -> pa.DataType:
        if info.kind not in _TYPES:
            return pa.null()
        if info.role == "image" and info.max_count <= 1:
            return IMAGE
        value = pa.string() if info.role == "text" else (_TYPES | {"float": floats})[info.kind]
        return pa.list_(value) if info.max_count > 1 else value

    arrow = pa.schema({name: type_of(info) for name, info in schema.items()})
    return RowSchema.of(hugging_face.with_features(arrow, schema), file)


def column_of(values: pa.Array, bounds: Ints, kind: pa.DataType) -> pa.Array:
    """A feature's values, end to end, as a column of a type that `row_schema_of` has chosen."""
    if pa.types.is_null(kind):
        return pa.nulls(len(bounds) - 1)
    if pa.types.is_list(kind):
        return pa.ListArray.from_arrays(bounds, values.cast(kind.value_type))
    if kind == IMAGE:
        values = pa.StructArray.from_arrays([values, pa.nulls(len(values), "utf8")], IMAGE.names)
    if len(values) < len(bounds) - 1:
        values = values.take(pa.array(bounds[:-1], mask=np.diff(bounds) == 0))
    return values.cast(kind)


def parse(examples: Sequence[bytes], schema: Schema) -> pa.StructArray:
    """The rows of serialized Examples that fit the schema."""
    found, columns = columns_of(examples, list(schema)), []
    for number, field in enumerate(row_schema_of(schema, "").arrow):
        values, kind = pa.nulls(0), schema[field.name].kind
        if kind in _TYPES:
            values = pa.array(found.values(number, _FIELD_NUMBERS[kind]), _TYPES[kind])
        columns.append(column_of(values, bounds_of(found.counts[number]), field.type))
    return pa.StructArray.from_arrays(columns, list(schema))


def parse_records(records: pa.LargeBinaryArray, schema: Schema) -> pa.StructArray:
    return parse(frames.payloads(records).to_pylist(), schema)
