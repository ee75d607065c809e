"""Copies an element into the few Python types that have an Arrow type."""

import dataclasses
import datetime
import decimal
import reprlib
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from preshuffle.formats.defects import Defect
from preshuffle.kernel.example import features_of, values_of

BYTES = (bytes, bytearray, memoryview)

_SINGLE = {type(None), bool, int, float, str, bytes, decimal.Decimal}
_SINGLE |= {datetime.datetime, datetime.date, datetime.timedelta}
_CURE = (
    "Map it to numbers, text, bytes, times or decimals, or to lists, dicts or NumPy arrays of them."
)


def fields_of(element: Any) -> Mapping[Any, Any] | None:
    """A dict, or the fields of a named tuple, a `beam.Row` or a dataclass."""
    if isinstance(element, Mapping):
        return element
    if hasattr(element, "_asdict"):
        return dict(element._asdict())
    if dataclasses.is_dataclass(element):
        return {field.name: getattr(element, field.name) for field in dataclasses.fields(element)}
    return None


def features_in(element: Any) -> Mapping[Any, Any]:
    """Its `fields_of`, or the features of an Example, be it serialized. Other things have none."""
    if (fields := fields_of(element)) is not None:
        return fields
    if type(element).__name__ == "Example" and hasattr(element, "SerializeToString"):
        element = element.SerializeToString()
    features = {}
    for name, feature in features_of(element).items() if isinstance(element, bytes) else ():
        values = values_of(feature)
        values = list(map(np.float32, values)) if feature.HasField("float_list") else values
        features[name] = values[0] if len(values) == 1 else values
    return features


def field_of(element: Any, name: str) -> Any:
    """The field, feature or attribute of that name, or None. `a/b` may be `b` within `a`."""
    fields = features_in(element)
    if name in fields:
        return fields[name]
    if isinstance(element, list):
        return [field_of(item, name) for item in element]
    outer, _, inner = name.partition("/")
    value = fields.get(outer) if fields else getattr(element, outer, None)
    return field_of(value, inner) if inner and value is not None else value


def plain_fields(fields: Mapping[Any, Any], prefix: str = "") -> dict[Any, Any]:
    """A copy that later changes to the element do not reach. Raises a `Defect` for odd values."""
    return {
        key: value if type(value) in _SINGLE else _plain(value, f"{prefix}{key}")
        for key, value in fields.items()
    }


def _plain(value: Any, name: str) -> Any:
    if type(value) in _SINGLE:
        return value
    if (fields := fields_of(value)) is not None:
        return plain_fields(fields, f"{name}/")
    match value:
        case list() | tuple():
            kinds = set(map(type, value))  # A long list is judged by its few types.
            if len(kinds) == 1 and isinstance(value[0], np.integer | np.floating):
                return _plain(np.array(value), name)
            return list(value) if kinds <= _SINGLE else [_plain(item, name) for item in value]
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case float():
            return float(value)
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case uuid.UUID():
            return str(value)
        case datetime.datetime() | datetime.timedelta():  # Those of pandas, with nanoseconds.
            return value if value == value else None
        case datetime.time(tzinfo=None):
            return value
        case np.ndarray(size=0):  # The type of `np.array([])` is float64, which would spread.
            return np.empty(value.shape, object)
        case np.ndarray() | np.generic() if value.dtype.kind in "OSU" or np.ma.is_masked(value):
            items = [_plain(item, name) for item in value.ravel().tolist()]
            return np.fromiter(items, object).reshape(value.shape)
        case np.ndarray() | np.generic() if value.dtype.kind in "biufmM" and value.itemsize <= 8:
            return np.array(value, value.dtype.newbyteorder("="))
        case _ if type(value).__name__ == "NAType":  # pandas.NA
            return None
        case _ if hasattr(value, "to_utc_datetime"):  # Beam's Timestamp.
            return value.to_utc_datetime().replace(tzinfo=datetime.UTC)
    raise Defect(f"the field {name!r} has {reprlib.repr(value)}, which no column can hold", _CURE)


def size_of(fields: dict[Any, Any]) -> int:
    """About the bytes of plain fields."""
    try:
        return len(_PACKER.encode(fields))
    except OverflowError:
        raise Defect("it has an integer beyond 64 bits", "Make that a str.") from None
    except UnicodeError:
        raise Defect("it has half of a surrogate pair", "Correct the text.") from None


def _packable(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return None
    return value.tolist() if value.dtype == object else bytes(value.nbytes)


_PACKER = msgspec.msgpack.Encoder(enc_hook=_packable)
