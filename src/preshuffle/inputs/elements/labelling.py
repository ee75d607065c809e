"""Turns the sorted elements into blocks of examples, and describes them for the manifest."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import Inputs, SourceInfo
from preshuffle.errors import DataError
from preshuffle.formats.defects import Defect
from preshuffle.kernel import frames, hashing
from preshuffle.kernel.arrays import ints, members
from preshuffle.kernel.feature_stats import ExampleStats, join_stats, stats_of
from preshuffle.options import FUNCTION, SplitOptions
from preshuffle.records.block import Block, sizes_of
from preshuffle.records.labels import TEXT, Unlabelled, hash_labels, labels_of, splits_of
from preshuffle.records.rows.examples import parse_records, row_schema_of, schema_for_rows
from preshuffle.records.rows.to_json import Unwritable
from preshuffle.records.schema import Schema, value_names, whole_schema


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
    """What some blocks held. The counters have an entry for each source."""

    examples: Counter[int] = field(default_factory=Counter)
    bytes: Counter[int] = field(default_factory=Counter)
    hashes: Counter[int] = field(default_factory=Counter)
    found: ExampleStats = field(default_factory=ExampleStats)
    encoded: bool = False  # Whether any element was a dict.

    def add(self, other: "ElementCounts") -> None:
        self.examples += other.examples
        self.bytes += other.bytes
        self.hashes += other.hashes
        self.found.add(other.found)
        self.encoded |= other.encoded


def stats_in(rows: pa.RecordBatch) -> list[ExampleStats]:
    return [stats_of(frames.frame(rows["payload"]))]


def label_bucket(
    bucket: int, blocks: Iterable[pa.RecordBatch], labelling: Labelling, columns: Schema | None
) -> Iterator[Block | ElementCounts]:
    """`columns` are the features of all the elements, if the output takes no records."""
    counts = ElementCounts()
    for number, rows in enumerate(blocks):
        records = frames.frame(rows["payload"])
        examples = _label(rows, records, labelling, columns)
        sizes, hashes = sizes_of(examples), np.asarray(examples["hash"])
        for source, own in members(ints(rows["source"])):
            counts.examples[source] += len(own)
            counts.bytes[source] += int(sizes[own].sum())
            counts.hashes[source] += hashing.total(hashes[own])
        counts.found.add(stats_of(records))
        counts.encoded |= bool(rows["encoded"].true_count)
        yield Block(bucket << 32 | number, examples)
    yield counts


def _label(
    rows: pa.RecordBatch, records: pa.Array, labelling: Labelling, features: Schema | None
) -> pa.RecordBatch:
    sources = pa.array(labelling.sources, TEXT).take(rows["source"]).dictionary_encode()
    try:
        if labelling.class_by == (FUNCTION,):
            classes = rows["class"].dictionary_encode()
        else:
            classes = labels_of(records, labelling.class_by, sources, labelling.label_names)
        splits = splits_of(records, labelling.options, sources, labelling.label_names)
    except Unlabelled as error:
        raise DataError(f"An element of {sources[error.rows[0]].as_py()!r}: {error}") from None
    kind, payloads = labelling.demands.payloads, records
    try:
        if features is not None:
            payloads = kind.from_rows(parse_records(records, features))
    except Unwritable as error:
        raise error.defect.error(f"An element of {sources[error.rows[0]].as_py()!r}") from None
    columns = kind.columns(payloads, hash_labels(classes))
    return pa.record_batch(columns | {"class": classes, "split": splits})


def columns_of(stats: Iterable[ExampleStats], labelling: Labelling) -> Schema:
    """The features that become the columns of rows. Refuses those that the output cannot hold."""
    features = schema_for_rows(join_stats(stats), "of the PCollection")
    try:
        for column in row_schema_of(features, "").arrow:
            labelling.demands.payloads.check_column(column)
    except Defect as defect:
        raise defect.error("The PCollection") from None
    return features


def account(
    found_counts: Iterable[ElementCounts], labelling: Labelling, columns: Schema | None
) -> Inputs:
    total = ElementCounts()
    for counts in found_counts:
        total.add(counts)
    inputs = Inputs(
        sources=[_describe(name, i, total) for i, name in enumerate(labelling.sources)],
        class_by=labelling.class_by,
        schema=_schema_of(total),
        schema_is_whole=True,
    )
    if columns is not None:
        inputs = replace(inputs, schema=columns, row_schema=row_schema_of(columns, "").encode())
    return labelling.demands.annotate(inputs)


def _describe(name: str, index: int, total: ElementCounts) -> SourceInfo:
    if not total.examples[index]:
        raise DataError(
            f"The PCollection {name!r} is empty.\nCheck the steps before it, or leave it out."
        )
    content = f"{total.hashes[index] % 2**64:016x}"
    return SourceInfo(
        name=name,
        path="",
        format="pcollection",
        files=0,
        bytes=total.bytes[index],
        fingerprint=content,
        stamp=content,
        examples={"train": total.examples[index]},
    )


def _schema_of(total: ElementCounts) -> Schema:
    for name, stats in sorted(total.found.by_feature.items()):
        if len(kinds := stats.kinds) > 1 and total.encoded:
            raise DataError(
                f"The feature {name!r} is {kinds[0]} in some elements and {kinds[1]} in others.\n"
                "Give it one type throughout, for instance with float() or str()."
            )
    # As with TFRecord input, only an output format says which bytes are text or images.
    return {name: replace(info, role="") for name, info in whole_schema(total.found, {}).items()}
