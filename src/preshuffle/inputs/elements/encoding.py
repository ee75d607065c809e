"""Turns one element into a payload, and what a user's functions say of it into a class or a key."""

import functools
import math
import reprlib
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from preshuffle.errors import DataError
from preshuffle.kernel.example import Example

_BYTES = (bytes, bytearray, memoryview)
_KINDS: dict[str, tuple[type, ...]] = {
    "int": (int, np.integer, np.bool_),
    "float": (float, np.floating),
    "bytes": (str, *_BYTES),
}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def payload_of(element: Any) -> bytes:
    if isinstance(element, _BYTES):
        return bytes(element)
    if not hasattr(element, "SerializeToString"):
        if (fields := fields_of(element)) is None:
            raise DataError(
                f"The element {reprlib.repr(element)} is no tf.train.Example, bytes or dict.\n"
                "Map each element to one of these first."
            )
        element = Example()
        element.features.SetInParent()
        _add_features(element.features.feature, "", fields)
    # Without `deterministic`, the order of the features differs from one process to the next.
    return bytes(element.SerializeToString(deterministic=True))


def fields_of(element: Any) -> Mapping[Any, Any] | None:
    """A dict, or the fields of a named tuple or a `beam.Row`."""
    if isinstance(element, Mapping):
        return element
    return element._asdict() if hasattr(element, "_asdict") else None


def _add_features(features: Any, prefix: str, fields: Mapping[Any, Any]) -> None:
    for key, value in fields.items():
        if not isinstance(key, str):
            raise DataError(f"An element has the key {reprlib.repr(key)}.\nMake every key a str.")
        name = prefix + key
        if (nested := fields_of(value)) is not None:
            _add_features(features, name + "/", nested)
        elif name in features:
            raise DataError(f"Two keys of an element make the feature {name!r}.\nRename one.")
        elif value is not None:
            try:
                _set(features[name], value)
            except (TypeError, ValueError, OverflowError):
                raise DataError(
                    f"The feature {name!r} cannot hold {reprlib.repr(value)}.\n"
                    "Give it int64s, float32s, strs or bytes: one, a flat list, or a NumPy array."
                ) from None


def _set(feature: Any, value: Any) -> None:
    if isinstance(value, list | tuple):
        items = value
    elif isinstance(value, np.ndarray) and value.dtype.kind not in "mM":
        items = value.ravel().tolist()
    else:
        items = [value]
    # A long list is judged by its few types, not item by item.
    kinds = set(map(_kind_of, set(map(type, items))))
    if kinds == {"int"}:
        feature.int64_list.value.extend(map(int, items))
    elif kinds in ({"float"}, {"float", "int"}):
        floats = list(map(float, items))
        is_large = not max(map(abs, floats)) <= _LARGEST_FLOAT  # Or else NaN, which hides the rest.
        if is_large and any(_LARGEST_FLOAT < abs(number) < math.inf for number in floats):
            raise OverflowError
        feature.float_list.value.extend(floats)
    elif kinds == {"bytes"}:
        feature.bytes_list.value.extend(
            [item.encode() if isinstance(item, str) else bytes(item) for item in items]
        )
    elif kinds:  # An empty list leaves the feature there, with no kind.
        raise TypeError


@functools.cache
def _kind_of(kind: type) -> str | None:
    if issubclass(kind, np.timedelta64):  # An integer to NumPy, but of no stated unit.
        return None
    return next((name for name, types in _KINDS.items() if issubclass(kind, types)), None)


def _plain(value: Any) -> Any:
    is_plain = isinstance(value, np.generic) and value.dtype.kind not in "mM"
    return value.item() if is_plain else value


def class_name(value: Any) -> str:
    """The name that the class would have if a feature held this value."""
    match _plain(value):
        case str(text):
            return str.__str__(text)
        case int(number):
            return str(int(number))
        case bytes(data):
            return data.decode(errors="backslashreplace")
    raise DataError(
        f"The function class_by returned {reprlib.repr(value)}.\n"
        "Make it return a str, an int or bytes for every element."
    )


def sort_key(value: Any) -> bytes:
    """Bytes that sort as the values of one type do. No key is the start of another."""
    match _plain(value):
        case int(number) if -(1 << 64) < number < 1 << 64:
            return b"i" + (number + (1 << 64)).to_bytes(9)
        case float(number) if number == number:
            (bits,) = struct.unpack(">Q", struct.pack(">d", number + 0.0))
            return b"f" + int(bits ^ ((1 << 64) - 1 if bits >> 63 else 1 << 63)).to_bytes(8)
        case str(text):
            return sort_key(text.encode(errors="surrogatepass"))
        case bytes(data):
            return b"s" + data.replace(b"\0", b"\0\xff") + b"\0\0"
        case tuple() as parts:
            return b"t" + b"".join(map(sort_key, parts)) + b"\0"
    raise DataError(
        f"The function order_by returned {reprlib.repr(value)}.\n"
        "Make it return an int, a float, a str, bytes, or a tuple of these, for every element."
    )
