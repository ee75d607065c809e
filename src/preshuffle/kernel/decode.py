"""Decodes records for the reader. Each function uses decode.c, or else its Python twin."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
from google.protobuf.message import DecodeError

from preshuffle import kernel
from preshuffle.kernel.arrays import Bools, Bytes, Ints
from preshuffle.kernel.example import Example, values_of
from preshuffle.kernel.frames import HEADER

Array: TypeAlias = npt.NDArray[Any]

# A Feature's kinds, by their field numbers. One without values has kind 0, whatever it declares.
KINDS = {"bytes": 1, "float32": 2, "int64": 3}
DTYPES: dict[int, Any] = {1: object, 2: np.float32, 3: np.int64}
_FIELDS = {"bytes_list": 1, "float_list": 2, "int64_list": 3}


class NotAnExample(Exception):
    """The record in this row is not a tf.train.Example."""

    def __init__(self, row: int) -> None:
        self.row = row


class FeatureColumns(NamedTuple):
    """Examples by feature. `kinds` and `counts` have a row a feature and a column a record."""

    kinds: Ints
    counts: Ints
    unlisted: Bools  # Whether the record has values under some other name.
    # Takes a feature's row and its kind, and gives the values of all the records, end to end.
    values: Callable[[int, int], Array]


def list_payloads(data: Bytes, offsets: Ints) -> list[bytes]:
    """The payloads of the TFRecord frames that lie between these offsets."""
    if kernel.compiled is None:
        whole = data.tobytes()
        return [whole[a + HEADER : b - 4] for a, b in itertools.pairwise(offsets.tolist())]
    found: list[bytes] = kernel.compiled.list_payloads(data, offsets)
    return found


def columns_of(records: Sequence[bytes], names: Sequence[str]) -> FeatureColumns:
    """Finds the features of these names in serialized tf.train.Examples."""
    if (compiled := kernel.compiled) is None:
        return _with_protobuf(records, names)
    records, keys = tuple(records), tuple(name.encode() for name in names)
    table, unlisted = np.zeros((4, len(keys), len(records)), np.int64), np.zeros(len(records), bool)
    if not compiled.outline(records, keys, table, unlisted):
        return _with_protobuf(records, names)
    kinds, counts, starts, lengths = table
    totals = counts.sum(axis=1).tolist()

    def values(number: int, kind: int) -> Array:
        total = totals[number]
        found = compiled.gather_values(records, starts[number], lengths[number], kind, total)
        if isinstance(found, list):
            return np.fromiter(found, object, total)
        return np.frombuffer(found, DTYPES[kind])

    return FeatureColumns(kinds, counts, unlisted, values)


def _with_protobuf(records: Sequence[bytes], names: Sequence[str]) -> FeatureColumns:
    kinds, counts = np.zeros((2, len(names), len(records)), np.int64)
    unlisted, numbers = np.zeros(len(records), bool), {name: i for i, name in enumerate(names)}
    found: list[list[Any]] = [[] for _ in names]
    for row, record in enumerate(records):
        try:
            features = Example.FromString(record).features.feature
        except DecodeError:
            raise NotAnExample(row) from None
        for name, feature in features.items():
            if not (values := values_of(feature)):
                continue
            if (number := numbers.get(name)) is None:
                unlisted[row] = True
                continue
            kinds[number, row] = _FIELDS[feature.WhichOneof("kind")]
            counts[number, row] = len(values)
            found[number] += values
    return FeatureColumns(kinds, counts, unlisted, lambda i, kind: np.array(found[i], DTYPES[kind]))
