"""Turns the sorted elements into blocks of examples, and describes them for the manifest."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.census import Census
from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import Inputs, SourceInfo
from preshuffle.errors import DataError
from preshuffle.formats.defects import Defect
from preshuffle.inputs.elements.sorting import in_order
from preshuffle.kernel import frames, hashing
from preshuffle.kernel.arrays import ints, members
from preshuffle.kernel.feature_stats import ExampleStats, join_stats, stats_of
from preshuffle.options import FUNCTION, SequenceOptions, SplitOptions
from preshuffle.options.memory import Budget
from preshuffle.reading.measuring import MeasuredCounts, TooLong, measure
from preshuffle.records import split_labels as splits
from preshuffle.records.block import Block, sizes_of
from preshuffle.records.labels import TEXT, Unlabelled, hash_labels
from preshuffle.records.rows.examples import parse_records, row_schema_of, schema_for_rows
from preshuffle.records.rows.to_json import Unwritable
from preshuffle.records.schema import Schema, whole_schema


@dataclass
class ElementCounts:
    """What some blocks held. The counters have an entry for each source."""

    examples: Counter[tuple[int, str]] = field(default_factory=Counter)  # Also for each split.
    bytes: Counter[int] = field(default_factory=Counter)
    hashes: Counter[int] = field(default_factory=Counter)
    census: Census = field(default_factory=Census)
    measured: MeasuredCounts = field(default_factory=MeasuredCounts)
    encoded: bool = False  # Whether any element was a dict.

    def add(self, other: "ElementCounts") -> None:
        self.examples += other.examples
        self.bytes += other.bytes
        self.hashes += other.hashes
        self.census.add(other.census)
        self.measured.add(other.measured)
        self.encoded |= other.encoded


def stats_in(rows: pa.RecordBatch) -> list[ExampleStats]:
    return [stats_of(frames.frame(rows["payload"]))]


@dataclass(frozen=True)
class ElementLabeller:
    """`columns` are the features of all the elements, or None unless it `needs_columns`."""

    options: SplitOptions
    sequences: SequenceOptions
    sources: Sequence[str]
    class_by: tuple[str, ...]
    demands: Demands
    budget: Budget

    @property
    def needs_columns(self) -> bool:
        """Only all the elements tell a column's type, or a list of one value from a number."""
        return not self.demands.wants_records or bool(self.sequences.length_by)

    def columns_of(self, stats: Iterable[ExampleStats]) -> Schema:
        """Refuses the features that the output cannot hold as columns."""
        if self.demands.wants_records:
            return whole_schema(join_stats(stats), {})
        features = schema_for_rows(join_stats(stats), "of the PCollection")
        try:
            for column in row_schema_of(features, "").arrow:
                self.demands.payloads.check_column(column)
        except Defect as defect:
            raise defect.error("The PCollection") from None
        return features

    def label_bucket(
        self, bucket: int, parcels: Iterable[pa.RecordBatch], columns: Schema | None
    ) -> Iterator[Block | ElementCounts]:
        counts = ElementCounts()
        for number, rows in enumerate(in_order(parcels, self.budget)):
            try:
                examples, given, records = self._label(rows, columns, counts.measured)
            except TooLong as error:
                if error.defect:
                    raise error.defect.error(self._where(rows, error.rows[0])) from None
                counts.measured.add(error.counts)
                if not len(rows := rows.take(np.delete(np.arange(len(rows)), error.rows))):
                    continue
                examples, given, records = self._label(rows, columns, counts.measured)
            sizes, hashes = sizes_of(examples), np.asarray(examples["hash"])
            for source, own in members(ints(rows["source"])):
                for split, count in splits.count_splits(given.take(own)).items():
                    counts.examples[source, split] += count
                counts.bytes[source] += int(sizes[own].sum())
                counts.hashes[source] += hashing.total(hashes[own])
            counts.census.look_at_records(records, lambda _: "an element of the PCollection")
            counts.encoded |= bool(rows["encoded"].true_count)
            yield Block(bucket << 32 | number, examples)
        yield counts

    def account(self, found: Iterable[ElementCounts], columns: Schema | None) -> Inputs:
        total = ElementCounts()
        for counts in found:
            total.add(counts)
        sources = [_describe(name, index, total) for index, name in enumerate(self.sources)]
        _check_kinds(total)
        inputs = total.census.described(replace(self._inputs, sources=sources))
        if tokens := total.measured.token_info():
            inputs = replace(inputs, tokens=tokens)
        if columns is not None and not self.demands.wants_records:
            inputs = replace(inputs, schema=columns, row_schema=row_schema_of(columns, "").encode())
        total.measured.check(inputs)
        return self.demands.annotate(inputs)

    @property
    def _inputs(self) -> Inputs:
        return Inputs(sources=[], class_by=self.class_by, schema={}, schema_is_whole=True)

    @cached_property
    def _declared(self) -> Schema:
        """What the output's options say of the features, such as the names of labels."""
        return self.demands.annotate(self._inputs).schema

    def _label(
        self, rows: pa.RecordBatch, columns: Schema | None, measured: MeasuredCounts
    ) -> tuple[pa.RecordBatch, pa.DictionaryArray, pa.Array]:
        """A block's columns, each example's split before `--split`, and the records."""
        payloads = records = frames.frame(rows["payload"])
        sources = pa.array(self.sources, TEXT).take(rows["source"]).dictionary_encode()
        kind = self.demands.payloads
        examples = splits.Examples(records, records, sources, self._declared)
        try:
            if self.class_by == (FUNCTION,):
                classes = rows["class"].dictionary_encode()
            else:
                classes = examples.labels(self.class_by)
            given = splits.given_splits(examples, self.options.split_from, "train")
            final = splits.final_splits(examples, given, self.options)
            found = records
            if columns is not None and not self.demands.wants_records:
                payloads = kind.from_rows(found := parse_records(records, columns))
            where = functools.partial(self._where, rows)
            measures, counts = measure(found, where, self.sequences, columns or {}, are_lines=False)
        except Unlabelled as error:
            raise DataError(f"{self._where(rows, error.rows[0])}: {error}") from None
        except Unwritable as error:
            raise error.defect.error(self._where(rows, error.rows[0])) from None
        except Defect as defect:
            raise defect.error("The PCollection") from None
        measured.add(counts)
        labels = {"class": classes, "split": final, **measures}
        block = pa.record_batch(kind.columns(payloads, hash_labels(classes)) | labels)
        return block, given, records

    def _where(self, rows: pa.RecordBatch, row: int) -> str:
        return f"An element of {self.sources[rows['source'][row].as_py()]!r}"


def _describe(name: str, index: int, total: ElementCounts) -> SourceInfo:
    examples = {split: n for (own, split), n in sorted(total.examples.items()) if own == index}
    if not examples:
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
        examples=examples,
    )


def _check_kinds(total: ElementCounts) -> None:
    for name, stats in sorted(total.census.records.by_feature.items()):
        if len(kinds := stats.kinds) > 1 and total.encoded:
            raise DataError(
                f"The feature {name!r} is {kinds[0]} in some elements and {kinds[1]} in others.\n"
                "Give it one type throughout, for instance with float() or str()."
            )
