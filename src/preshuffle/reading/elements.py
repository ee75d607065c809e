"""Turns the sorted elements of a PCollection into blocks, and describes them for the manifest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.manifest import Inputs, SourceInfo
from preshuffle.errors import DataError
from preshuffle.formats.defects import Defect
from preshuffle.inputs.elements.sorting import in_order
from preshuffle.kernel import frames, hashing
from preshuffle.kernel.arrays import ints, members
from preshuffle.kernel.feature_stats import ExampleStats, join_stats, stats_of
from preshuffle.reading import counts
from preshuffle.reading.counts import ChunkCounts
from preshuffle.reading.labelling import Labeller
from preshuffle.reading.setup import ReadSetup
from preshuffle.records.block import Block, sizes_of
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.records.rejects import Rejects
from preshuffle.records.rows.examples import parse_records, row_schema_of, schema_for_rows
from preshuffle.records.schema import Schema, whole_schema


@dataclass
class ElementCounts:
    """What one bucket held of one source."""

    counts: ChunkCounts
    nbytes: int = 0
    hashes: int = 0
    has_dicts: bool = False


def stats_in(rows: pa.RecordBatch) -> list[ExampleStats]:
    return [stats_of(frames.frame(rows["payload"]))]


@dataclass(frozen=True)
class ElementReader:
    """`columns` are the features of all the elements, or None unless it `needs_columns`."""

    setup: ReadSetup
    sources: Sequence[str]
    class_by: tuple[str, ...]

    @property
    def needs_columns(self) -> bool:
        """Only all the elements tell a column's type, or a list of one value from a number."""
        return not self.setup.output.wants_records or bool(self.setup.options.sequences.length_by)

    def columns_of(self, stats: Iterable[ExampleStats]) -> Schema:
        """Refuses the features that the output cannot hold as columns."""
        if self.setup.output.wants_records:
            return whole_schema(join_stats(stats), {})
        features = schema_for_rows(join_stats(stats), "of the PCollection")
        try:
            for column in row_schema_of(features, "").arrow:
                self.setup.output.payloads.check_column(column)
        except Defect as defect:
            raise defect.error("The PCollection") from None
        return features

    def read_bucket(
        self, bucket: int, parcels: Iterable[pa.RecordBatch], columns: Schema | None
    ) -> Iterator[Block | ElementCounts]:
        labellers, found, key = dict[int, Labeller](), dict[int, ElementCounts](), bucket << 32
        for rows in in_order(parcels, self.setup.budget):
            for source, indices in members(ints(rows["source"])):
                if source not in labellers:
                    labellers[source] = self._labeller(key, source, columns or {})
                    found[source] = ElementCounts(labellers[source].counts)
                own = rows.slice(indices[0], len(indices))  # They are sorted by source.
                found[source].has_dicts |= bool(own["encoded"].true_count)
                for examples in labellers[source].label(self._block(own, source, columns), "train"):
                    assert not isinstance(examples, bytes)  # A bad element fails the build.
                    found[source].nbytes += int(sizes_of(examples).sum())
                    found[source].hashes += hashing.total(np.asarray(examples["hash"]))
                    yield Block(key, examples)
                    key += 1
        yield from found.values()

    def account(self, found: Iterable[ElementCounts], columns: Schema | None) -> Inputs:
        buckets = list(found)
        sources = [
            _describe(name, [each for each in buckets if each.counts.source == index])
            for index, name in enumerate(self.sources)
        ]
        inputs = replace(self._declared, sources=sources)
        if columns is not None and not self.setup.output.wants_records:
            inputs = replace(inputs, schema=columns, row_schema=row_schema_of(columns, "").encode())
        inputs = counts.account(inputs, (each.counts for each in buckets), self.setup)
        if columns is not None and not self.setup.output.wants_records:
            return replace(inputs, schema=columns)  # Which knows text and images by their content.
        if any(each.has_dicts for each in buckets):
            _check_kinds(buckets)
        return inputs

    @cached_property
    def _declared(self) -> Inputs:
        """With what the output's options say of the features, such as the names of labels."""
        inputs = Inputs(sources=[], class_by=self.class_by, schema={}, schema_is_whole=True)
        return self.setup.output.annotate(inputs)

    def _labeller(self, key: int, source: int, columns: Schema) -> Labeller:
        return Labeller(
            self.setup,
            self._declared,
            ChunkCounts(key, source),
            self.sources[source],
            Rejects(None),
            self.setup.options.splits.split_from,
            takes_census=self.setup.output.wants_records,
            lists={name for name, info in columns.items() if info.max_count > 1},
        )

    def _block(self, rows: pa.RecordBatch, source: int, columns: Schema | None) -> InputBlock:
        examples = frames.frame(rows["payload"])
        if columns is not None and not self.setup.output.wants_records:
            examples = parse_records(examples, columns)
        places = Places.unnumbered([f"An element of {self.sources[source]!r}"], len(rows))
        return InputBlock(examples, places, carried={"class": rows["class"]})


def _describe(name: str, buckets: list[ElementCounts]) -> SourceInfo:
    if not buckets:
        raise DataError(
            f"The PCollection {name!r} is empty.\nCheck the steps before it, or leave it out."
        )
    content = f"{sum(each.hashes for each in buckets) % 2**64:016x}"
    return SourceInfo(
        name=name,
        path="",
        format="pcollection",
        files=0,
        bytes=sum(each.nbytes for each in buckets),
        fingerprint=content,
        stamp=content,
    )


def _check_kinds(buckets: list[ElementCounts]) -> None:
    seen = join_stats(each.counts.census.records for each in buckets)
    for name, stats in sorted(seen.by_feature.items()):
        if len(kinds := stats.kinds) > 1:
            raise DataError(
                f"The feature {name!r} is {kinds[0]} in some elements and {kinds[1]} in others.\n"
                "Give it one type throughout, for instance with float() or str()."
            )
