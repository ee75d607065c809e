"""Turns what a user's functions say of an element into its class and its key."""

import datetime
import reprlib
import struct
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
        case datetime.datetime() as time if time == time:
            since = time - datetime.datetime(1970, 1, 1, tzinfo=time.tzinfo and datetime.UTC)
            return sort_key(
                (since // datetime.timedelta.resolution, getattr(time, "nanosecond", 0))
            )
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
