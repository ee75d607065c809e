"""The name that a list has as a group of `--split-by`. It is the same in a record and in a row.

Stored splits depend on these names, so they must never change.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel.arrays import Ints, unpack
from preshuffle.kernel.decode import NotAnExample, columns_of, list_payloads
from preshuffle.kernel.hashing import hash_lists, hash_texts
from preshuffle.records.float_names import float32_name

VALUE_TYPES = {1: pa.large_binary(), 2: pa.float32(), 3: pa.int64()}
"""For each kind of feature, by its field number, the type of its values."""


def list_names(values: pa.Array, bounds: Ints) -> pa.Array:
    """A name for each list of these texts, bytes or numbers. A number counts by its text."""
    distinct = values.dictionary_encode()
    texts = distinct.dictionary
    if pa.types.is_floating(texts.type):  # As a record holds them.
        texts = pa.array(map(float32_name, texts.to_pylist()), pa.large_string())
    elif pa.types.is_integer(texts.type):
        texts = texts.cast(pa.large_string())
    items = hash_texts(texts.cast(pa.large_binary()))[np.asarray(distinct.indices)]
    digits = pa.array(hash_lists(items, bounds, hashed=True)).cast(pa.large_string())
    return pc.binary_replace_slice(digits, 0, 0, "list ")


def lists_in_records(records: pa.Array, name: str) -> Iterator[tuple[Ints, pa.Array, Ints]]:
    """For each kind of value that this feature has: the records, their values, and how many."""
    payloads = list_payloads(*unpack(records))
    try:
        found = columns_of(payloads, [name])
    except NotAnExample:
        payloads = [_if_example(payload) for payload in payloads]
        found = columns_of(payloads, [name])
    kinds = found.kinds[0] * (found.counts[0] > 0)
    for kind, type_ in VALUE_TYPES.items():
        if len(rows := np.flatnonzero(kinds == kind)):
            is_only_kind = len(rows) == np.count_nonzero(kinds)
            own = found if is_only_kind else columns_of([payloads[x] for x in rows], [name])
            yield rows, pa.array(own.values(0, kind), type_), found.counts[0][rows]


def _if_example(payload: bytes) -> bytes:
    try:
        columns_of([payload], [""])
    except NotAnExample:
        return b""
    return payload
