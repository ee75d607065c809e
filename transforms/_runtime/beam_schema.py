"""The Arrow type of a PCollection's schema. Beam's own conversion refuses all logical types."""

from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.typehints import schemas

_ATOMIC = {
    "BYTE": pa.int8(),
    "INT16": pa.int16(),
    "INT32": pa.int32(),
    "INT64": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "STRING": pa.string(),
    "BOOLEAN": pa.bool_(),
    "BYTES": pa.binary(),
}
_LOGICAL = {
    "beam:logical_type:micros_instant:v1": pa.timestamp("us", "UTC"),
    "beam:logical_type:millis_instant:v1": pa.timestamp("us", "UTC"),
    "beam:logical_type:date:v1": pa.date32(),
}


def declared_type(elements: beam.PCollection) -> pa.DataType:
    """It has the null type wherever the values must tell theirs."""
    try:
        return _struct(schemas.schema_from_element_type(elements.element_type))
    except (TypeError, ValueError, RecursionError):  # No schema, or none that Beam can express.
        return pa.null()


def _struct(schema: Any) -> pa.DataType:
    return pa.struct({field.name: _type_of(field.type) for field in schema.fields})


def _type_of(field: Any) -> pa.DataType:
    match field.WhichOneof("type_info"):
        case "atomic_type":
            names = field.DESCRIPTOR.fields_by_name["atomic_type"].enum_type.values_by_number
            return _ATOMIC.get(names[field.atomic_type].name, pa.null())
        case "row_type":
            return _struct(field.row_type.schema)
        case "array_type" | "iterable_type" as which:
            return pa.list_(_type_of(getattr(field, which).element_type))
        case "map_type" if (key := _type_of(field.map_type.key_type)) != pa.null():
            return pa.map_(key, _type_of(field.map_type.value_type))
    return _LOGICAL.get(field.logical_type.urn, pa.null())
