"""Sorts the elements of a PCollection, so that their order depends on nothing but their content.

It is a sample sort. What travels has `order`, `source`, `class`, `size`, `copies`, and a `row` or a
`record`. Identical elements travel as one with a count, so that they do not overload one key.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.inputs.elements.keys import sort_key
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Ints, copies, ints, members, slices_within, unpack
from preshuffle.options.memory import ROW_BYTES, Budget
from preshuffle.records.block import Parcel, concat, in_groups, with_columns
from preshuffle.records.encoder import nearest_examples
from preshuffle.records.input_block import InputBlock
from preshuffle.records.labels import is_rows
from preshuffle.records.rows import digests

Cuts = npt.NDArray[np.object_]

_SAMPLES_IN_A_BUCKET = 16


def sortable(source: int, block: InputBlock, examples: pa.Array) -> pa.RecordBatch:
    """The `examples` that were made of a block's elements, with their order.

    That is by source, by key, and by a hash of the class and the Example, so it is the same in any
    format. A hash of the exact values ends it, and parts those that have the same Example.
    """
    own, classes = block.examples, block.carried["class"]
    contents = nearest_examples(own) if is_rows(own) else frames.payloads(own)
    salts = {name: sort_key(name) for name in classes.unique().to_pylist()}
    hashes = [
        hashlib.sha256(salts[name] + content).digest()[:16]
        for name, content in zip(classes.to_pylist(), contents.to_pylist(), strict=True)
    ]
    whole = pa.StructArray.from_arrays([examples], ["row" if is_rows(examples) else "record"])
    exact = pa.array(digests.hashes(whole)).view(pa.binary(8))
    parts = source.to_bytes(4), block.carried["key"], pa.array(hashes), exact, b""
    order = pc.binary_join_element_wise(*(pc.cast(x, pa.large_binary()) for x in parts))
    return with_columns(
        pa.RecordBatch.from_struct_array(whole),
        order=order,
        source=np.full(len(block), source, np.int32),
        size=digests.sizes(whole) + ints(pc.binary_length(classes)),
        copies=np.ones(len(block), np.int64),
        **{"class": classes},
    )


def sample(rows: pa.RecordBatch, budget: Budget) -> list[list[bytes]]:
    """Picks rows by their hash, each with a chance in proportion to its weight."""
    picked = _random_fraction(rows) * budget.range_bytes / 4 < _weights(rows) * _SAMPLES_IN_A_BUCKET
    return [rows["order"].filter(picked).to_pylist()] if picked.any() else []


def choose_cuts(samples: Iterable[list[bytes]]) -> Cuts:
    """Where each bucket but the first starts. A bucket weighs about a quarter of a range."""
    found = sorted({order for some in samples for order in some})
    return np.array(found[_SAMPLES_IN_A_BUCKET::_SAMPLES_IN_A_BUCKET], object)


def to_groups(rows: pa.RecordBatch, cuts: Cuts, budget: Budget) -> Iterator[Parcel]:
    """The first of two hops, which keep parcels large and few when there are many buckets."""
    if len(cuts) < budget.fan_out:
        return
    rows, width = _merge([rows]), math.isqrt(len(cuts)) + 1
    for group, some in members(_bucket_of(rows, cuts) // width):
        # A group has as many keys as it has buckets, so that no key gets much more than a bucket.
        going = rows.take(some)
        yield Parcel(group * width + int(_random_fraction(going[:1])[0] * width), going)


def to_few_buckets(rows: pa.RecordBatch, cuts: Cuts, budget: Budget) -> Iterator[Parcel]:
    """The one hop that is enough otherwise."""
    if len(cuts) < budget.fan_out:
        yield from to_buckets(0, [rows], cuts, budget)


def to_buckets(
    _: int, parcels: Iterable[pa.RecordBatch], cuts: Cuts, budget: Budget
) -> Iterator[Parcel]:
    for some in in_groups(parcels, _weights, budget.block_bytes):
        rows = _merge(some)
        for bucket, own in members(_bucket_of(rows, cuts)):
            yield Parcel(bucket, rows.slice(own[0], len(own)))


def in_order(parcels: Iterable[pa.RecordBatch], budget: Budget) -> Iterator[pa.RecordBatch]:
    """Yields a bucket's rows in order, in blocks, with a row for each copy."""
    merged: list[pa.RecordBatch] = []
    for some in in_groups(parcels, _weights, budget.range_bytes):
        merged = [_merge([*merged, *some])]
    (rows,) = merged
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
    return ints(pc.binary_length(rows["order"])) + ints(rows["size"]) + ROW_BYTES
