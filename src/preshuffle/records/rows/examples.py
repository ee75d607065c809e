"""Parses tf.train.Examples into rows with a column for each feature."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.kernel.decode import columns_of
from preshuffle.kernel.feature_stats import ExampleStats
from preshuffle.records.rows import hugging_face
from preshuffle.records.rows.hugging_face import FILE
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.schema import FeatureInfo, Schema, whole_schema

_FIELD_NUMBERS = {"bytes": 1, "float": 2, "int64": 3}
_TYPES = {"bytes": pa.binary(), "float": pa.float32(), "int64": pa.int64()}
_BY_ROLE = {"text": pa.string(), "unsigned": pa.uint64()}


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


def row_schema_of(schema: Schema, file: str) -> RowSchema:
    """A feature with at most one value is a column of values, and any other one of lists."""

    def type_of(info: FeatureInfo) -> pa.DataType:
        if info.kind not in _TYPES:
            return pa.null()
        if info.is_media and info.max_count <= 1:
            return FILE
        value = _BY_ROLE.get(info.role, _TYPES[info.kind])
        return pa.list_(value) if info.max_count > 1 else value

    arrow = pa.schema({name: type_of(info) for name, info in schema.items()})
    return RowSchema.of(hugging_face.with_features(arrow, schema), file)


def column_of(values: pa.Array, bounds: Ints, kind: pa.DataType) -> pa.Array:
    """A feature's values, end to end, as a column of a type that `row_schema_of` has chosen."""
    if pa.types.is_null(kind):
        return pa.nulls(len(bounds) - 1)
    if kind in (pa.uint64(), pa.list_(pa.uint64())):  # TFDS stores its bits in an int64.
        values = values.view(pa.uint64())
    if pa.types.is_list(kind):
        return pa.ListArray.from_arrays(bounds, values.cast(kind.value_type))
    if kind == FILE:
        values = pa.StructArray.from_arrays([values, pa.nulls(len(values), "utf8")], FILE.names)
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
