"""Finds, for each block, how many examples of each of its groups lie in the blocks before it.

A *group* is the examples of one class in one split. Each block counts its groups, and sends the
counts to *buckets* of classes. A bucket adds them up in block order, and answers each block with
the first ordinal of each of its groups. No step gathers the examples of a class.

On a cluster there may be millions of blocks, too many for one bucket to hear from. So the blocks
form *stripes*, and each stripe has buckets of its own. These add up their blocks, send the sums on
to the final buckets as if they were one block, and pass the answers back.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import (
    Hashes,
    Ints,
    counts_by,
    ints,
    members,
    offsets_of,
    stable_order,
    starts_of,
    sums_by,
)
from preshuffle.kernel.hashing import hash_texts, keyed
from preshuffle.options.memory import Budget
from preshuffle.order import millionths
from preshuffle.order.millionths import Lengths
from preshuffle.order.rounding import ceil_div
from preshuffle.planning.sketch import distinct, sketch_of
from preshuffle.records.block import Block, Parcel, concat, sizes_of, with_columns

_NAME_BYTES = 64  # So much of a name takes a bucket as much memory as the rest of its row.


class BlockSize(NamedTuple):
    key: int
    examples: int
    groups: int  # One with a long name counts as several.
    sketch: bytes  # Of its groups.


@dataclass(frozen=True)
class BucketTotals:
    """One bucket's classes. Tables have a row for each split and a column for each class."""

    bucket: int
    names: pa.Array
    splits: list[str]
    sizes: Ints
    bytes: Ints
    tokens: Lengths
    hashes: Hashes  # One sum for each split.


class Routing(NamedTuple):
    """Where counts are sent. The numbers of buckets keep each one near `bucket_rows` rows."""

    stripe_starts: Ints  # The key of each stripe's first block.
    stripe_buckets: int
    buckets: int  # A multiple of `stripe_buckets`, so a bucket hears from one key of each stripe.


class Waiting(NamedTuple):
    """A stripe's answers to its blocks, which wait for those of the final buckets."""

    parcel: Parcel


def group_codes(rows: pa.RecordBatch) -> tuple[Ints, int]:
    """A code for each row's group, and how many codes there are."""
    classes, splits = rows["class"], rows["split"]
    codes = ints(splits.indices) * len(classes.dictionary) + ints(classes.indices)
    return codes, len(splits.dictionary) * len(classes.dictionary)


def count_block(block: Block, rows: pa.RecordBatch | None = None) -> Iterator[Parcel | BlockSize]:
    """`rows` are counted in the place of its examples."""
    examples = block.examples if rows is None else rows
    counts = _by_group(block.key, examples, None, sizes_of(examples))
    yield Parcel(block.key, counts)
    splits = counts["split"]
    hashes = keyed(hash_texts(counts["class"]), hash_texts(splits.dictionary)[ints(splits.indices)])
    weight = len(counts) + int((np.diff(offsets_of(counts["class"])) // _NAME_BYTES).sum())
    yield BlockSize(block.key, len(block.examples), weight, sketch_of(hashes))


def choose_routing(blocks: Iterable[BlockSize], budget: Budget) -> Routing:
    ordered = sorted(blocks)
    keys, groups = np.array([(b.key, b.groups) for b in ordered], np.int64).reshape(-1, 2).T
    firsts = np.arange(0, len(keys), budget.stripe_blocks or max(len(keys), 1))
    rows = np.add.reduceat(groups, firsts)
    each = ceil_div(int(rows.max(initial=1)), budget.bucket_rows)
    # A stripe sends on one sum for each of its groups, which may be far fewer than it receives.
    sums = int(np.minimum(rows, distinct(block.sketch for block in ordered)).sum())
    return Routing(keys[firsts], each, each * ceil_div(sums, each * budget.bucket_rows))


def to_stripe(key: int, parcels: Iterable[pa.RecordBatch], routing: Routing) -> Iterator[Parcel]:
    """Sends a block's counts to its stripe's buckets. A lone stripe's are the final ones."""
    stripe = int(np.searchsorted(routing.stripe_starts, key, side="right")) - 1
    for counts in parcels:  # They take the number along, which saves `sum_stripe` a side input.
        noted = counts.replace_schema_metadata({"buckets": str(routing.buckets)})
        yield from _to_buckets(noted, routing.stripe_buckets, stripe << 32)


def sum_stripe(
    key: int, parcels: Iterable[pa.RecordBatch], limit: int
) -> Iterator[Parcel | Waiting]:
    """Sends the sums of a stripe's bucket on, in parcels of at most `limit` rows."""
    rows, firsts = _add_up(held := list(parcels))
    buckets = int(held[0].schema.metadata[b"buckets"])
    del held
    sums = _by_group(key, rows, ints(rows["count"]), ints(rows["bytes"]))
    for parcel in _to_buckets(sums, buckets):
        for start in range(0, len(parcel.rows), limit):
            yield Parcel(parcel.key, parcel.rows[start : start + limit])
    answers = with_columns(rows.select(["sender", "group"]), first=firsts, sum=group_codes(rows)[0])
    for start in range(0, len(answers), limit):
        yield Waiting(Parcel(key, answers[start : start + limit]))


def sum_bucket(bucket: int, parcels: Iterable[pa.RecordBatch]) -> Iterator[Parcel | BucketTotals]:
    """Yields a final bucket's totals, and its answer to each sender."""
    rows, firsts = _add_up(parcels)
    classes, splits, (groups, size) = rows["class"], rows["split"], group_codes(rows)
    shape = len(splits.dictionary), len(classes.dictionary)
    whole, rest = (sums_by(groups, part, size) for part in _lengths_in(rows))
    yield BucketTotals(
        bucket,
        classes.dictionary,
        splits.dictionary.to_pylist(),
        sums_by(groups, ints(rows["count"]), size).reshape(shape),
        sums_by(groups, ints(rows["bytes"]), size).reshape(shape),
        millionths.joined(whole, rest).reshape(shape),
        sums_by(ints(splits.indices), np.asarray(rows["hash"]), shape[0]),
    )
    own = {"bucket": np.full(len(rows), bucket, np.int32), "number": classes.indices}
    answers = pa.record_batch({"group": rows["group"], "first": firsts, **own})
    yield from _to_senders(answers, ints(rows["sender"]))


def pass_back(_: int, parcels: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
    """Adds what lies before the stripe to each block's waiting answers, and sends them."""
    parts = list(parcels)
    final = concat([part for part in parts if "sender" not in part.column_names])
    row_of = np.zeros(ints(final["group"]).max() + 1, np.int64)
    row_of[ints(final["group"])] = np.arange(len(final))
    waiting = concat([part for part in parts if "sender" in part.column_names]).sort_by("sender")
    found = final.take(row_of[ints(waiting["sum"])])
    firsts = ints(found["first"]) + ints(waiting["first"])
    answers = with_columns(found, group=waiting["group"], first=firsts)
    return _to_senders(answers, ints(waiting["sender"]))


def _by_group(
    sender: int, rows: pa.RecordBatch, counts: Ints | None, nbytes: Ints
) -> pa.RecordBatch:
    """A row for each group, with its sums. Without `counts`, each row is one example."""
    groups, size = group_codes(rows)
    totals = counts_by(groups, size) if counts is None else sums_by(groups, counts, size)
    found = np.flatnonzero(totals)
    splits, classes = np.divmod(found, len(rows["class"].dictionary))
    columns = {
        "sender": np.full(len(found), sender),
        "group": found.astype(np.int32),
        "class": rows["class"].dictionary.take(classes),
        "split": pa.DictionaryArray.from_arrays(splits.astype(np.int32), rows["split"].dictionary),
        "count": totals[found],
        "bytes": sums_by(groups, nbytes, size)[found],
        "hash": sums_by(groups, np.asarray(rows["hash"]), size)[found],
    }
    if "tokens" in rows.column_names:
        whole, rest = (sums_by(groups, part, size)[found] for part in _lengths_in(rows))
        columns |= {"tokens": whole, "millionths": rest}
    return pa.record_batch(columns)


def _lengths_in(rows: pa.RecordBatch) -> tuple[Ints, Ints]:
    """The two parts of the examples' lengths, or of their sums so far. Zeros if there are none."""
    if "millionths" in rows.column_names:
        return ints(rows["tokens"]), ints(rows["millionths"])
    if "tokens" in rows.column_names:
        return millionths.parts_of(np.asarray(rows["tokens"]))
    return (zeros := np.zeros(len(rows), np.int64)), zeros


def _to_buckets(counts: pa.RecordBatch, buckets: int, base: int = 0) -> Iterator[Parcel]:
    if buckets == 1:
        yield Parcel(base, counts)
        return
    for bucket, rows in members((hash_texts(counts["class"]) % buckets).astype(np.int64)):
        yield Parcel(base | bucket, counts.take(rows))


def _add_up(parcels: Iterable[pa.RecordBatch]) -> tuple[pa.RecordBatch, Ints]:
    """The parcels' rows in input order, and for each row the sum of its group before it."""
    rows = concat(sorted(parcels, key=lambda part: part["sender"][0].as_py()))
    rows = with_columns(rows, **{"class": rows["class"].dictionary_encode()})
    (groups, size), counts = group_codes(rows), ints(rows["count"])
    order, firsts = stable_order(groups, size), np.empty_like(counts)
    firsts[order] = starts_of(counts[order])
    return rows, firsts - starts_of(sums_by(groups, counts, size))[groups]


def _to_senders(answers: pa.RecordBatch, senders: Ints) -> Iterator[Parcel]:
    """Takes the answers in the order of their senders."""
    starts = np.flatnonzero(np.diff(senders, prepend=-1)).tolist()
    for start, stop in itertools.pairwise([*starts, len(senders)]):
        yield Parcel(int(senders[start]), answers[start:stop])
