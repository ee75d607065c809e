"""Sorts the elements of a PCollection, so that their order depends on nothing but their content.

It is a sample sort. The rows that travel have `order` (source, key and a hash of the content),
`payload`, `source`, `class`, `encoded` and `copies`. Identical elements travel as one row with a
count, so that a great many of them do not overload one key.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.inputs.elements.encoding import class_name, fields_of, payload_of, sort_key
from preshuffle.kernel.arrays import Ints, copies, ints, members, slices_within, unpack
from preshuffle.options.memory import ROW_BYTES, Budget
from preshuffle.records.block import Parcel, concat, in_groups, with_columns
from preshuffle.records.labels import TEXT

Function = Callable[[Any], Any]
Cuts = npt.NDArray[np.object_]

_SAMPLES_IN_A_BUCKET = 16
_SCHEMA = pa.schema(
    {
        "order": pa.large_binary(),
        "payload": pa.large_binary(),
        "source": pa.int32(),
        "class": TEXT,  # Empty unless a function gives it.
        "encoded": pa.bool_(),  # Whether it was a dict.
        "copies": pa.int64(),
    }
)


@dataclass
class Collector:
    """Gathers the elements of one source into blocks of rows."""

    source: int
    class_by: Function | None
    order_by: Function | None
    max_record_size: int
    budget: Budget

    def __post_init__(self) -> None:
        self._rows, self._bytes = dict[bytes, list[Any]](), 0

    def add(self, element: Any) -> list[pa.RecordBatch]:
        """Gives the block that this element fills, if it does."""
        if len(payload := payload_of(element)) > self.max_record_size:
            raise DataError(
                f"An element has {len(payload):,} bytes, over the limit of "
                f"{self.max_record_size:,}.\nIf it is real, raise max_record_size."
            )
        name = class_name(self.class_by(element)) if self.class_by else ""
        key = sort_key(self.order_by(element)) if self.order_by else b""
        digest = hashlib.sha256(sort_key(name))
        digest.update(payload)
        order = self.source.to_bytes(4) + key + digest.digest()[:16]
        if row := self._rows.get(order):
            row[-1] += 1
        else:
            encoded = fields_of(element) is not None
            self._rows[order] = [order, payload, self.source, name, encoded, 1]
            self._bytes += len(payload) + len(order) + len(name)
        full = self._bytes >= self.budget.block_bytes or len(self._rows) >= self.budget.block_rows
        return self.take() if full else []

    def take(self) -> list[pa.RecordBatch]:
        """The block gathered so far, if there is one."""
        rows, self._rows, self._bytes = self._rows.values(), {}, 0
        return [pa.record_batch(list(zip(*rows, strict=True)), schema=_SCHEMA)] if rows else []


def sample(rows: pa.RecordBatch, budget: Budget) -> list[list[bytes]]:
    """Picks rows by their hash, each with a chance in proportion to its weight."""
    picked = _random_fraction(rows) * budget.range_bytes / 4 < _weights(rows) * _SAMPLES_IN_A_BUCKET
    return [rows["order"].filter(picked).to_pylist()] if picked.any() else []


def choose_cuts(samples: Iterable[list[bytes]]) -> Cuts:
    """Where each bucket but the first starts. A bucket weighs about a quarter of a range."""
    found = sorted({order for some in samples for order in some})
    return np.array(found[_SAMPLES_IN_A_BUCKET::_SAMPLES_IN_A_BUCKET], object)


def to_groups(rows: pa.RecordBatch, cuts: Cuts) -> Iterator[Parcel]:
    """The first of two hops, which keep parcels large and few when there are many buckets."""
    width = math.isqrt(len(cuts)) + 1
    for group, some in members(_bucket_of(rows, cuts) // width):
        # A group has as many keys as it has buckets, so that no key gets much more than a bucket.
        going = rows.take(some)
        yield Parcel(group * width + int(_random_fraction(going[:1])[0] * width), going)


def to_buckets(
    _: int, parcels: Iterable[pa.RecordBatch], cuts: Cuts, budget: Budget
) -> Iterator[Parcel]:
    for some in in_groups(parcels, _weights, budget.block_bytes):
        rows = _merge(some)
        for bucket, own in members(_bucket_of(rows, cuts)):
            yield Parcel(bucket, rows.take(own))


def in_order(parcels: Iterable[pa.RecordBatch], budget: Budget) -> Iterator[pa.RecordBatch]:
    """Yields a bucket's rows in order, in blocks, with a row for each copy."""
    rows = pa.RecordBatch.from_pylist([], _SCHEMA)
    for some in in_groups(parcels, _weights, budget.range_bytes):
        rows = _merge([rows, *some])
    weights = _weights(rows)
    for chosen, _ in copies(ints(rows["copies"]), budget.block_rows):
        for part in slices_within(weights[chosen], budget.block_bytes):
            yield rows.take(chosen[part])


def _merge(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Sorts rows, and makes one of those that are identical."""
    rows = concat(batches)
    order = ints(pc.sort_indices(rows["order"]))
    keys = rows["order"].take(order)
    firsts = np.flatnonzero(np.append(True, pc.not_equal(keys[1:], keys[:-1])))
    counts = np.add.reduceat(ints(rows["copies"])[order], firsts)
    return with_columns(rows.take(order[firsts]), copies=counts)


def _random_fraction(rows: pa.RecordBatch) -> npt.NDArray[np.float64]:
    """For each row a number in [0, 1), from the hash that ends its `order`."""
    data, offsets = unpack(rows["order"])
    words = data[offsets[1:, None] + np.arange(-4, 0)].view("<u4")[:, 0]
    return np.asarray(words / (1 << 32), np.float64)


def _bucket_of(rows: pa.RecordBatch, cuts: Cuts) -> Ints:
    orders: Cuts = rows["order"].to_numpy(zero_copy_only=False)
    return np.searchsorted(cuts, orders, side="right")


def _weights(rows: pa.RecordBatch) -> Ints:
    order, payload, name = (ints(pc.binary_length(rows[x])) for x in ("order", "payload", "class"))
    return order + payload + name + ROW_BYTES
