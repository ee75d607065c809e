"""Turns what a user's functions say of an element into its class and its key."""

import datetime
import math
import reprlib
import struct
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from preshuffle.formats.defects import Defect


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
    raise Defect(
        f"class_by gave {reprlib.repr(value)} for an element",
        "Make it give a str, an int or bytes for every element.",
    )


def sort_key(value: Any) -> bytes:
    """Bytes that sort as comparable values do. No key is the start of another."""
    match _plain(value):
        case int() | float() | Decimal() as number if number == number:
            nearest = float(number)
            is_exact = nearest == number or math.isinf(nearest)
            rest = 0.0 if is_exact else float(Fraction(number) - Fraction(nearest))
            return b"n" + _rising(nearest) + _rising(rest)
        case str(text):
            return sort_key(text.encode(errors="surrogatepass"))
        case bytes(data):
            return b"s" + data.replace(b"\0", b"\0\xff") + b"\0\0"
        case datetime.datetime() as time if time == time:
            zone = None if time.utcoffset() is None else datetime.UTC
            return sort_key(time - datetime.datetime(1970, 1, 1, tzinfo=zone))
        case datetime.timedelta() as span:
            microseconds = span // datetime.timedelta(microseconds=1)
            return sort_key((microseconds, getattr(span, "nanoseconds", 0)))
        case np.datetime64() | np.timedelta64() as time if time == time:
            whole = time.astype(f"{time.dtype.kind}8[us]")
            return sort_key((whole.astype(int), (time - whole).astype("m8[ns]").astype(int)))
        case datetime.date() as day if day == day:
            return sort_key(day.toordinal())
        case time if hasattr(time, "to_utc_datetime"):  # Beam's Timestamp.
            return sort_key(time.to_utc_datetime())
        case tuple() as parts:
            return b"t" + b"".join(map(sort_key, parts)) + b"\0"
    raise Defect(
        f"order_by gave {reprlib.repr(value)} for an element",
        "Make it give a number, a str, bytes, a time, or a tuple of these, for every element.",
    )


def _rising(number: float) -> bytes:
    (bits,) = struct.unpack(">Q", struct.pack(">d", number + 0.0))
    return int(bits ^ ((1 << 64) - 1 if bits >> 63 else 1 << 63)).to_bytes(8)
