"""Turns the sorted elements into blocks of examples, and describes them for the manifest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import Inputs, SourceInfo
from preshuffle.errors import DataError
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Hashes, Ints, ints, sums_by
from preshuffle.kernel.feature_stats import ExampleStats, stats_of
from preshuffle.options import FUNCTION, SplitOptions
from preshuffle.records.block import Block, sizes_of
from preshuffle.records.labels import TEXT, Unlabelled, complaint, hash_labels, labels_of, splits_of
from preshuffle.records.schema import FeatureInfo, value_names


@dataclass(frozen=True)
class Labelling:
    options: SplitOptions
    sources: Sequence[str]
    class_by: tuple[str, ...]
    demands: Demands

    @cached_property
    def label_names(self) -> dict[str, tuple[str, ...]]:
        """The names that the output's options give to the values of labels."""
        unknown = Inputs(sources=[], class_by=self.class_by, schema={}, schema_is_whole=False)
        return value_names(self.demands.annotate(unknown).schema)


@dataclass
class ElementCounts:
    """What some blocks held. The arrays have an entry for each source."""

    examples: Ints
    bytes: Ints
    hashes: Hashes
    found: ExampleStats = field(default_factory=ExampleStats)
    encoded: bool = False  # Whether any element was a dict.

    @classmethod
    def empty(cls, sources: int) -> "ElementCounts":
        return cls(
            np.zeros(sources, np.int64), np.zeros(sources, np.int64), np.zeros(sources, np.uint64)
        )

    def add(self, other: "ElementCounts") -> None:
        self.examples += other.examples
        self.bytes += other.bytes
        self.hashes += other.hashes
        self.found.add(other.found)
        self.encoded |= other.encoded


def label_bucket(
    bucket: int, blocks: Iterable[pa.RecordBatch], labelling: Labelling
) -> Iterator[Block | ElementCounts]:
    count = len(labelling.sources)
    counts = ElementCounts.empty(count)
    for number, rows in enumerate(blocks):
        records, sources = frames.frame(rows["payload"]), ints(rows["source"])
        examples = _label(rows, records, labelling)
        counts.add(
            ElementCounts(
                np.bincount(sources, minlength=count),
                sums_by(sources, sizes_of(examples), count),
                sums_by(sources, np.asarray(examples["hash"]), count),
                stats_of(records),
                bool(rows["encoded"].true_count),
            )
        )
        yield Block(bucket << 32 | number, examples)
    yield counts


def _label(rows: pa.RecordBatch, records: pa.Array, labelling: Labelling) -> pa.RecordBatch:
    options = labelling.options
    sources = pa.array(labelling.sources, TEXT).take(rows["source"]).dictionary_encode()
    try:
        if labelling.class_by == (FUNCTION,):
            classes = rows["class"].dictionary_encode()
        else:
            classes = labels_of(records, labelling.class_by, sources, labelling.label_names)
        splits = splits_of(records, options, sources, labelling.label_names)
    except Unlabelled as error:
        row = int(error.rows[0])
        problem, cure = complaint(rows["payload"][row].as_py(), error.feature)
        raise DataError(f"An element of {sources[row].as_py()!r}: {problem}.\n{cure}") from None
    columns = labelling.demands.payloads.columns(records, hash_labels(classes))
    return pa.record_batch(columns | {"class": classes, "split": splits})


def account(found_counts: Iterable[ElementCounts], labelling: Labelling) -> Inputs:
    total = ElementCounts.empty(len(labelling.sources))
    for counts in found_counts:
        total.add(counts)
    inputs = Inputs(
        sources=[_describe(name, i, total) for i, name in enumerate(labelling.sources)],
        class_by=labelling.class_by,
        schema=dict(_features(total)),
        schema_is_whole=True,
    )
    return labelling.demands.annotate(inputs)


def _describe(name: str, index: int, total: ElementCounts) -> SourceInfo:
    if not total.examples[index]:
        raise DataError(
            f"The PCollection {name!r} is empty.\nCheck the steps before it, or leave it out."
        )
    content = f"{total.hashes[index]:016x}"
    return SourceInfo(
        name=name,
        path="",
        format="pcollection",
        files=0,
        bytes=int(total.bytes[index]),
        fingerprint=content,
        stamp=content,
        examples={"train": int(total.examples[index])},
    )


def _features(total: ElementCounts) -> Iterator[tuple[str, FeatureInfo]]:
    for name, stats in sorted(total.found.by_feature.items()):
        kinds = stats.kinds or ["none"]
        if len(kinds) > 1 and total.encoded:
            raise DataError(
                f"The feature {name!r} is {kinds[0]} in some elements and {kinds[1]} in others.\n"
                "Give it one type throughout, for instance with float() or str()."
            )
        fewest = stats.min_count if stats.examples == total.found.records else 0
        yield name, FeatureInfo("mixed" if len(kinds) > 1 else kinds[0], fewest, stats.max_count)
