"""Checks the syntax of JSON without building its values: json_syntax.c and its Python twin."""

import json

import numpy as np
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import Bools, unpack


def are_objects(texts: pa.LargeBinaryArray) -> Bools:
    """Which texts are one JSON object each. As in Python, NaN and Infinity count as numbers.

    Bytes within strings may be anything: the caller checks the encoding.
    """
    found = np.zeros(len(texts), np.bool_)
    if kernel.compiled is not None:
        kernel.compiled.find_objects(*unpack(texts), found)
    # The C code also leaves deep nesting to the twin.
    rest = np.flatnonzero(~found)
    found[rest] = [_is_object(text) for text in texts.take(rest).to_pylist()]
    return found


def _is_object(text: bytes) -> bool:
    try:
        return isinstance(json.loads(text.decode("latin-1"), strict=False, parse_int=len), dict)
    except (ValueError, RecursionError):
        return False
