"""Checks the syntax of JSON without building its values: json_syntax.c and its Python twin."""

import itertools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import Bools, unpack

MAX_DEPTH = 256  # Python recurses at each level, and a reader's stack may be deep already.


def are_objects(texts: pa.LargeBinaryArray) -> Bools:
    """Which texts are one JSON object each. As in Python, NaN and Infinity count as numbers.

    Bytes within strings may be anything: the caller checks the encoding.
    """
    return _passing(texts, _is_object)


def sound_objects(texts: pa.LargeBinaryArray) -> Bools:
    """Those of `are_objects` that any later step can parse, and write again.

    They have no half of a surrogate pair, no integer of thousands of digits, and no deep nesting.
    """
    return _passing(texts, _is_sound)


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = (x.values() if type(x) is dict else x for x in level if type(x) in (dict, list))
        if not (level := list(itertools.chain.from_iterable(nested))):
            return False
    return True


def _passing(texts: pa.LargeBinaryArray, twin: Callable[[bytes], bool]) -> Bools:
    found = np.zeros(len(texts), np.bool_)
    if kernel.compiled is not None:
        kernel.compiled.find_objects(*unpack(texts), found)
    # The C code passes only sound objects, and leaves the doubtful ones to the twin.
    rest = np.flatnonzero(~found)
    found[rest] = [twin(text) for text in texts.take(rest).to_pylist()]
    return found


def _is_sound(text: bytes) -> bool:
    try:
        value = json.loads(text.decode("latin-1"), strict=False)
        json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and not is_too_deep(value)


def _is_object(text: bytes) -> bool:
    try:
        return isinstance(json.loads(text.decode("latin-1"), strict=False, parse_int=len), dict)
    except (ValueError, RecursionError):
        return False
