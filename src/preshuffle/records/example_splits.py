"""Reads from each example the split that `--split-from` or `--split-by` gives it."""

import re
from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.kernel.arrays import Hashes, counts_by
from preshuffle.options import CONTENT, SplitOptions
from preshuffle.options.choices import OUTPUT_FORMATS
from preshuffle.options.values import split_name
from preshuffle.order.splits import split_of_groups
from preshuffle.records import labels
from preshuffle.records.content import content_hashes
from preshuffle.records.labels import TEXT
from preshuffle.records.schema import Schema, value_names

_MOST_SPLITS = 100
_SAMPLE = 256


class KeyedExamples(NamedTuple):
    """Examples as they were read, with what it takes to find their labels."""

    whole: pa.Array  # Records, rows or lines.
    keys: pa.Array  # Records or rows, with at least the features that the options name.
    source: str | pa.DictionaryArray
    schema: Schema
    are_lines: bool = False
    json_names: Container[str] = ()  # The features of records whose texts are JSON.
    groups: Hashes | None = None  # Those of --split-by, if their column is gone.

    def labels(self, features: Iterable[str], *, takes_lists: bool = False) -> pa.DictionaryArray:
        names = value_names(self.schema)
        return labels.labels_of(self.keys, tuple(features), self.source, names, takes_lists)


def given_splits(examples: KeyedExamples, feature: str | None, split: str) -> pa.DictionaryArray:
    """The splits before `--split`: the one that the input says, or those that a feature names."""
    if feature is None:
        return labels.constant(split, len(examples.whole))
    found = examples.labels([feature])
    check_split_names(found.dictionary.to_pylist(), feature)
    return found


def check_split_names(names: list[str], feature: str | None, format_: str | None = None) -> None:
    """Refuses what `--split-from` has named, in one block or in the whole input."""
    if feature is None:
        return
    cure, seen = "Name another feature, or rewrite its values with --map.", dict[str, str]()
    if len(names) > _MOST_SPLITS:
        raise DataError(
            f"--split-from {feature} would make more than {_MOST_SPLITS} splits.\n"
            f"To keep each of its values within one split, use --split-by {feature} instead."
        )
    for name in sorted(names):
        try:
            split_name(name)
        except ValueError as error:
            raise DataError(f"--split-from {feature}: {error}\n{cure}") from None
        if name != "train" and name.lower() == "train":
            raise DataError(
                f"--split-from {feature} gives {name!r}, which would be held out, as every split "
                f"but 'train' is.\n{cure}"
            )
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise DataError(
                f"--split-from {feature} gives {other!r} and {name!r}, which differ only in "
                f"case.\n{cure}"
            )
        if format_ and re.fullmatch(OUTPUT_FORMATS[format_].reserved_splits, name):
            raise DataError(
                f"--split-from {feature} gives {name!r}, which --format {format_} reserves.\n{cure}"
            )


def final_splits(
    examples: KeyedExamples, given: pa.DictionaryArray, options: SplitOptions
) -> pa.DictionaryArray:
    """Divides the examples of `train` as `--split-by` says. The others keep their splits."""
    if not (options.split and options.split_by) or "train" not in given.dictionary.to_pylist():
        return given
    groups = examples.groups
    if options.split_by == (CONTENT,):
        groups = content_hashes(
            examples.whole,
            examples.schema,
            are_lines=examples.are_lines,
            json_names=examples.json_names,
        )
    if groups is not None:
        numbers = split_of_groups(groups, list(options.split.values()), options.seed)
        chosen = pa.DictionaryArray.from_arrays(numbers, pa.array(list(options.split), TEXT))
    else:
        names = value_names(examples.schema)
        chosen = labels.splits_of(examples.keys, options, examples.source, names)
    if len(given.dictionary) == 1:
        return chosen
    own = given.dictionary_decode()
    return pc.if_else(pc.equal(own, "train"), chosen.dictionary_decode(), own).dictionary_encode()


def count_splits(splits: pa.DictionaryArray) -> Counter[str]:
    counts = counts_by(np.asarray(splits.indices), len(splits.dictionary))
    return +Counter(dict(zip(splits.dictionary.to_pylist(), counts.tolist(), strict=True)))


class GroupSample(Counter[tuple[int, str]]):
    """The groups of `--split-by` of the examples with the lowest hashes, each with its hash.

    Which examples those are does not depend on how the input was cut.
    """

    def look_at(
        self, examples: KeyedExamples, hashes: Hashes, by: Iterable[str], below: int
    ) -> None:
        bound = max(self)[0] if len(self) >= _SAMPLE else below
        lowest = np.unique(hashes[hashes <= bound])[:_SAMPLE]
        if len(rows := np.flatnonzero(np.isin(hashes, lowest))):
            some = examples._replace(keys=examples.keys.take(rows))
            groups = some.labels(by, takes_lists=True).to_pylist()
            self.add(Counter(zip(hashes[rows].tolist(), groups, strict=True)))

    def add(self, other: Counter[tuple[int, str]]) -> None:
        self.update(other)
        for key in sorted(self)[_SAMPLE:]:
            del self[key]

    def largest(self) -> tuple[str, float] | None:
        """The largest group, and its share of the sample."""
        sizes = Counter[str]()
        for (_, group), count in sorted(self.items()):
            sizes[group] += count
        return next(((name, size / self.total()) for name, size in sizes.most_common(1)), None)
