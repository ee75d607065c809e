"""Puts the totals of the classes together, and gives each example its ordinal in its class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.dataset.open import open_dataset
from preshuffle.errors import DataError
from preshuffle.kernel.arrays import (
    Hashes,
    Ints,
    ints,
    ranks_in_groups,
    starts_of,
)
from preshuffle.options import SOURCE
from preshuffle.order.millionths import Lengths
from preshuffle.planning.prefix_sums import BlockSize, BucketTotals, group_codes
from preshuffle.records.block import Block, concat, with_columns
from preshuffle.records.labels import TEXT, part_of
from preshuffle.records.marks import IN_TRAIN, SEEN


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
    tokens: Lengths  # All zero unless the blocks have such a column.
    # In a continuation: how many of each class in `train` are unseen. They have the first ordinals.
    unseen: Ints | None = None
    unseen_tokens: Lengths | None = None

    def unmarked(self) -> "ClassCounts":
        """The counts in which the examples that a continuation has marked are in `train` again."""
        own = [row for row, split in enumerate(self.splits) if split in IN_TRAIN]
        if self.unseen is not None or not own:
            return self

        def joined(table: npt.NDArray[Any]) -> npt.NDArray[Any]:
            return np.concatenate([table[own].sum(0, keepdims=True), np.delete(table, own, 0)])

        has_unmarked = self.splits[0] == "train"
        return replace(
            self,
            splits=["train", *(split for split in self.splits if split not in IN_TRAIN)],
            **{
                name: joined(getattr(self, name)) for name in ("sizes", "bytes", "hashes", "tokens")
            },
            unseen=self.sizes[0] * has_unmarked,
            unseen_tokens=self.tokens[0] * has_unmarked,
        )


def join_counts(
    totals: Iterable[BucketTotals],
    blocks: Iterable[BlockSize],
    inputs: Inputs,
    continue_from: str | None = None,
) -> ClassCounts:
    buckets, in_order = sorted(totals, key=lambda t: t.bucket), sorted(blocks)
    _check_all_counted(in_order, inputs)
    names = pa.concat_arrays([bucket.names for bucket in buckets])
    order = _class_order(names, inputs)
    if (
        continue_from
        and (old := open_dataset(continue_from)).manifest.inputs.class_by == inputs.class_by
    ):
        names, order = _after(old.class_names.cast(TEXT), names, order)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    widths = np.zeros(buckets[-1].bucket + 1, np.int64)
    widths[[bucket.bucket for bucket in buckets]] = [len(bucket.names) for bucket in buckets]
    bucket_starts = starts_of(widths)
    found = {s for b in buckets for s, sizes in zip(b.splits, b.sizes, strict=True) if sizes.any()}
    splits = sorted(found, key=lambda split: (split != "train", split))
    sizes, bytes_ = np.zeros((2, len(splits), len(names)), np.int64)
    tokens = np.zeros(sizes.shape, np.result_type(*{bucket.tokens.dtype for bucket in buckets}))
    hashes = np.zeros(len(splits), np.uint64)
    for bucket in buckets:
        columns = ranks[bucket_starts[bucket.bucket] :][: len(bucket.names)]
        for row, split in enumerate(bucket.splits):
            if split in found:
                at = splits.index(split)
                sizes[at, columns], bytes_[at, columns] = bucket.sizes[row], bucket.bytes[row]
                tokens[at, columns] = bucket.tokens[row]
                hashes[at : at + 1] += bucket.hashes[row]
    block_keys, block_sizes = np.array([(block.key, block.examples) for block in in_order]).T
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
        tokens,
    )


def number(key: int, parcels: Iterable[pa.RecordBatch], counted: ClassCounts) -> Block:
    """Joins a block with its buckets' answers, which add `class_index`, `ordinal` and `origin`."""
    parts = list(parcels)
    (examples,) = (part for part in parts if "class" in part.column_names)
    answers = concat([part for part in parts if part is not examples])
    groups, size = group_codes(examples)
    firsts, classes = np.zeros((2, size), np.int64)
    firsts[ints(answers["group"])] = ints(answers["first"])
    in_buckets = counted.bucket_starts[ints(answers["bucket"])] + ints(answers["number"])
    classes[ints(answers["group"])] = counted.ranks[in_buckets]
    if counted.unseen is not None:
        splits = examples["split"].dictionary
        is_seen = np.asarray(pc.equal(splits, SEEN)).repeat(size // len(splits))
        firsts[is_seen] += counted.unseen[classes[is_seen]]
    start = counted.block_starts[np.searchsorted(counted.block_keys, key)]
    numbered = with_columns(
        examples,
        class_index=classes.take(groups),
        ordinal=firsts.take(groups) + ranks_in_groups(groups, size),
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


def _after(earlier: pa.Array, names: pa.Array, order: Ints) -> tuple[pa.Array, Ints]:
    """The names and their order, if earlier classes keep their indices even without examples."""
    is_new = ~np.asarray(pc.is_in(names, earlier))
    names = pa.concat_arrays([names, earlier.filter(pc.invert(pc.is_in(earlier, names)))])
    return names, np.append(ints(pc.index_in(earlier, names)), order[is_new[order]])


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
    read = inputs.examples
    if (arrived := sum(block.examples for block in counted)) != read:
        raise DataError(
            f"{read:,} examples were read, but {arrived:,} arrived to be counted.\n"
            "Let a step of your own pass on every block once. Filter before CollectExamples."
        )
