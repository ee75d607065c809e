"""Counts the classes, and gives each example its ordinal: its number in its class, in input order.

A *group* is the examples of one class in one split. Each block counts its groups, and sends the
counts to buckets of classes. A bucket adds them up in block order, and answers each block with the
first ordinal of each of its groups. No step gathers the examples of a class, so a huge class costs
no more than a small one.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError
from preshuffle.kernel.arrays import (
    Hashes,
    Ints,
    ints,
    members,
    ranks_in_groups,
    stable_order,
    starts_of,
    sums_by,
)
from preshuffle.kernel.hashing import hash_texts
from preshuffle.options import SOURCE
from preshuffle.records.block import Block, Parcel, concat, sizes_of, with_columns
from preshuffle.records.labels import TEXT, part_of


class BlockSize(NamedTuple):
    key: int
    examples: int
    groups: int


@dataclass(frozen=True)
class BucketTotals:
    """One bucket's classes. Tables have a row for each split and a column for each class."""

    bucket: int
    names: pa.Array
    splits: list[str]
    sizes: Ints
    bytes: Ints
    hashes: Hashes  # One sum for each split.


@dataclass(frozen=True)
class ClassCounts:
    """All the classes, in their order. The tables are as in `BucketTotals`."""

    names: pa.Array
    splits: list[str]
    sizes: Ints
    bytes: Ints
    hashes: Hashes
    # The index of class n of bucket b is `ranks[bucket_starts[b] + n]`.
    bucket_starts: Ints
    ranks: Ints
    block_keys: Ints  # Sorted.
    block_starts: Ints  # How many examples the input has before each of those blocks.


def _groups(examples: pa.RecordBatch) -> tuple[Ints, int]:
    """A code for each example's group within the block, and how many codes there are."""
    classes, splits = examples["class"], examples["split"]
    codes = ints(splits.indices) * len(classes.dictionary) + ints(classes.indices)
    return codes, len(splits.dictionary) * len(classes.dictionary)


def count_block(block: Block) -> Iterator[Parcel | BlockSize]:
    examples = block.examples
    groups, size = _groups(examples)
    counts = np.bincount(groups, minlength=size)
    found = np.flatnonzero(counts)
    splits, classes = np.divmod(found, len(examples["class"].dictionary))
    columns = {
        "block": np.full(len(found), block.key),
        "group": found.astype(np.int32),
        "class": examples["class"].dictionary.take(classes),
        "split": pa.DictionaryArray.from_arrays(
            splits.astype(np.int32), examples["split"].dictionary
        ),
        "count": counts[found],
        "bytes": sums_by(groups, sizes_of(examples), size)[found],
        "hash": sums_by(groups, np.asarray(examples["hash"]), size)[found],
    }
    yield Parcel(block.key, pa.record_batch(columns))
    yield BlockSize(block.key, len(examples), len(found))


def to_buckets(block_counts: pa.RecordBatch, buckets: int) -> Iterator[Parcel]:
    if buckets == 1:
        yield Parcel(0, block_counts)
        return
    for bucket, rows in members((hash_texts(block_counts["class"]) % buckets).astype(np.int64)):
        yield Parcel(bucket, block_counts.take(rows))


def sum_bucket(bucket: int, parcels: Iterable[pa.RecordBatch]) -> Iterator[Parcel | BucketTotals]:
    """Yields the bucket's totals, and for each block the first ordinal of each of its groups."""
    ordered = sorted(parcels, key=lambda block_counts: block_counts["block"][0].as_py())
    block_counts = concat(ordered)
    classes, splits = block_counts["class"].dictionary_encode(), block_counts["split"]
    shape = len(splits.dictionary), len(classes.dictionary)
    groups, size = _groups(pa.record_batch({"class": classes, "split": splits}))
    counts, order = ints(block_counts["count"]), stable_order(groups, size)
    sizes, firsts = sums_by(groups, counts, size), np.empty_like(counts)
    firsts[order] = starts_of(counts[order])
    firsts -= starts_of(sizes)[groups]
    yield BucketTotals(
        bucket,
        classes.dictionary,
        splits.dictionary.to_pylist(),
        sizes.reshape(shape),
        sums_by(groups, ints(block_counts["bytes"]), size).reshape(shape),
        sums_by(ints(splits.indices), np.asarray(block_counts["hash"]), shape[0]),
    )
    answers = pa.record_batch(
        {
            "group": block_counts["group"],
            "first": firsts,
            "bucket": np.full(len(block_counts), bucket, np.int32),
            "number": classes.indices,
        }
    )
    start = 0
    for part in ordered:
        yield Parcel(part["block"][0].as_py(), answers.slice(start, len(part)))
        start += len(part)


def join_counts(
    totals: Iterable[BucketTotals], blocks: Iterable[BlockSize], inputs: Inputs
) -> ClassCounts:
    buckets, in_order = sorted(totals, key=lambda t: t.bucket), sorted(blocks)
    _check_all_counted(in_order, inputs)
    names = pa.concat_arrays([bucket.names for bucket in buckets])
    order = _class_order(names, inputs)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    widths = np.zeros(buckets[-1].bucket + 1, np.int64)
    widths[[bucket.bucket for bucket in buckets]] = [len(bucket.names) for bucket in buckets]
    bucket_starts = starts_of(widths)
    found = {s for b in buckets for s, sizes in zip(b.splits, b.sizes, strict=True) if sizes.any()}
    splits = sorted(found, key=lambda split: (split != "train", split))
    sizes, bytes_ = np.zeros((2, len(splits), len(names)), np.int64)
    hashes = np.zeros(len(splits), np.uint64)
    for bucket in buckets:
        columns = ranks[bucket_starts[bucket.bucket] :][: len(bucket.names)]
        for row, split in enumerate(bucket.splits):
            if split in found:
                at = splits.index(split)
                sizes[at, columns], bytes_[at, columns] = bucket.sizes[row], bucket.bytes[row]
                hashes[at : at + 1] += bucket.hashes[row]
    block_keys, block_sizes, _ = np.array(in_order).T
    return ClassCounts(
        names.take(order),
        splits,
        sizes,
        bytes_,
        hashes,
        bucket_starts,
        ranks,
        block_keys,
        starts_of(block_sizes),
    )


def number(key: int, parcels: Iterable[pa.RecordBatch], counted: ClassCounts) -> Block:
    """Joins a block with its buckets' answers, which add `class_index`, `ordinal` and `origin`."""
    parts = list(parcels)
    (examples,) = (part for part in parts if "class" in part.column_names)
    answers = concat([part for part in parts if part is not examples])
    groups, size = _groups(examples)
    firsts, classes = np.zeros((2, size), np.int64)
    firsts[ints(answers["group"])] = ints(answers["first"])
    in_buckets = counted.bucket_starts[ints(answers["bucket"])] + ints(answers["number"])
    classes[ints(answers["group"])] = counted.ranks[in_buckets]
    start = counted.block_starts[np.searchsorted(counted.block_keys, key)]
    numbered = with_columns(
        examples,
        class_index=classes[groups],
        ordinal=firsts[groups] + ranks_in_groups(groups, size),
        origin=start + np.arange(len(examples)),
    )
    return Block(key, numbered)


def _class_order(names: pa.Array, inputs: Inputs) -> Ints:
    """Sources as given, named labels by their value, numbers by size, and text by code point."""
    keys = {}
    for index, feature in enumerate(inputs.class_by):
        values = names if len(inputs.class_by) == 1 else part_of(names, index)
        known: Sequence[str] = inputs.schema[feature].names if feature in inputs.schema else ()
        if feature == SOURCE:
            known = [source.name for source in inputs.sources]
        keys[str(index)] = (
            pc.index_in(values, pa.array(known, TEXT)) if known else _as_numbers(values)
        )
    table = pa.table(keys | {"name": names})
    return ints(pc.sort_indices(table, [(column, "ascending") for column in table.column_names]))


def _as_numbers(texts: pa.Array) -> pa.Array:
    for kind in (pa.int64(), pa.float64()):
        try:
            texts[:1].cast(kind)  # A cast that fails is slow on a million names.
            return texts.cast(kind)
        except pa.ArrowInvalid:
            continue
    return texts


def _check_all_counted(counted: Iterable[BlockSize], inputs: Inputs) -> None:
    """Steps of the user's own may lie between reading and counting."""
    read = sum(sum(source.examples.values()) for source in inputs.sources)
    if (arrived := sum(block.examples for block in counted)) != read:
        raise DataError(
            f"{read:,} examples were read, but {arrived:,} reached PartitionByClass.\n"
            "Let a step between the two pass on every block once. Filter before CollectExamples."
        )
