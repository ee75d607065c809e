"""Reads the elements of a PCollection as any input is read, with a sort where files have order."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.manifest import Inputs, SourceInfo
from preshuffle.errors import DataError
from preshuffle.inputs.elements import surveying
from preshuffle.inputs.elements.collecting import BadElement, Collected, Collector, Function
from preshuffle.inputs.elements.surveying import RecordFindings, RowFindings
from preshuffle.inputs.elements.to_arrow import PythonToArrow
from preshuffle.kernel import frames, hashing
from preshuffle.kernel.arrays import ints, members
from preshuffle.reading import counts, element_order, label_names
from preshuffle.reading.counts import ChunkCounts
from preshuffle.reading.labelling import Labeller
from preshuffle.reading.read import labeller_for
from preshuffle.reading.settling import Settled, unite_sources
from preshuffle.reading.setup import ReadSetup
from preshuffle.reading.surveyed_source import ELEMENTS, SurveyedSource
from preshuffle.reading.tokenizer import Tokenizer
from preshuffle.records.block import Block, Parcel, concat, sizes_of, without
from preshuffle.records.input_block import InputBlock
from preshuffle.records.labels import is_rows
from preshuffle.records.places import Places
from preshuffle.records.rejects import lines_parcel
from preshuffle.records.rows.examples import parse_records
from preshuffle.records.schema import Shape
from preshuffle.tables.table_layout import TableLayout
from preshuffle.tables.typed_rows import typed_rows

_AFTER_SORTING = 1 << 62  # In a key, puts the elements that never became examples last.
_UNCOUNTED = SourceInfo(
    name="", path="", format=ELEMENTS, files=0, bytes=0, fingerprint="", stamp=""
)


@dataclass
class ElementCounts:
    """What one bucket held of one source."""

    counts: ChunkCounts
    nbytes: int = 0
    hashes: int = 0


@dataclass(frozen=True)
class ElementReader:
    """The steps between `Collected` blocks and `Block`s. `setup` has the sources' names."""

    setup: ReadSetup

    def collector(
        self, source: int, declared: pa.DataType, class_by: Function | None, key: Function | None
    ) -> Collector:
        setup = self.setup
        converter = PythonToArrow(declared=declared, is_flat=setup.output.wants_records)
        place = self._place(source)
        return Collector(source, place, class_by, key, converter, setup.flags, setup.budget)

    def survey(self, collected: Collected | BadElement) -> Iterator[RowFindings | RecordFindings]:
        if isinstance(collected, Collected):
            yield surveying.survey(collected, self.setup.flags, self.setup.class_labels)

    def settle(
        self, found: Iterable[RowFindings | RecordFindings], tokenizer: Tokenizer | None
    ) -> Settled:
        """The records of a source that also has rows are one more source, after all the others."""
        findings, infos, firsts, others = list(found), [], [], []
        shapes = surveying.shared_shapes(findings)
        for index, source in enumerate(self.setup.options.input):
            parts = list(self._surveyed(index, [x for x in findings if x.source == index], shapes))
            if not parts:
                raise DataError(
                    f"The {self._place(index)} is empty, or all its elements are bad.\n"
                    "Check the steps before it, or leave it out."
                )
            firsts.append(parts[0])
            others += parts[1:]
            infos.append(replace(_UNCOUNTED, name=source.label))
        return unite_sources(infos, [*firsts, *others], self.setup, tokenizer)

    def to_sort(
        self, collected: Collected | BadElement, settled: Settled
    ) -> Iterator[pa.RecordBatch | BadElement]:
        """Gives the examples their one schema and their `order`."""
        if isinstance(collected, BadElement):
            yield collected
            return
        whole, index = collected.parsed.block, collected.source
        source = next(
            x
            for x in settled.sources
            if x.first_file == self._place(index) and x.is_table == is_rows(whole.examples)
        )
        # A block may have had only a few of the columns.
        step = max(self.setup.budget.block_bytes // 8 // (len(settled.row_schema.names) + 1), 1)
        for start in range(0, len(whole), step):
            block = whole.part(start, min(start + step, len(whole)))
            if isinstance(source.layout, TableLayout):
                parsed, file = collected.parsed._replace(block=block), surveying.file_for("")
                block = typed_rows(parsed, file, source.layout)
            yield from (BadElement(index, record) for _, record in block.bad)
            if not len(block):
                continue
            examples = block.examples
            if source.is_records and not source.is_copied:
                examples = parse_records(examples, source.layout.features)
            if is_rows(examples):
                examples = settled.conformed(source, examples, source.first_file)
            yield element_order.sortable(index, block, examples)

    def read_bucket(
        self, bucket: int, parcels: Iterable[pa.RecordBatch], settled: Settled
    ) -> Iterator[Block | Parcel | ElementCounts]:
        labellers, found = dict[int, Labeller](), dict[int, ElementCounts]()
        keys = itertools.count(bucket << 32)
        for rows in element_order.in_order(parcels, self.setup.budget):
            for source, indices in members(ints(rows["source"])):
                if source not in labellers:
                    labellers[source] = self._labeller(next(keys), source, settled)
                    found[source] = ElementCounts(labellers[source].counts)
                own = rows.slice(indices[0], len(indices))  # They are sorted by source.
                labelled, lines = self._labelled(own, source, labellers[source])
                for examples in labelled:
                    found[source].nbytes += int(sizes_of(examples).sum())
                    found[source].hashes += hashing.total(np.asarray(examples["hash"]))
                    yield Block(next(keys), examples)
                if lines:
                    yield lines_parcel(next(keys), lines)
        yield from found.values()

    def set_aside(
        self, source: int, elements: Iterable[BadElement], settled: Settled
    ) -> Iterator[Parcel | ElementCounts]:
        labeller = self._labeller(key := _AFTER_SORTING | source, source, settled)
        records = sorted(element.record for element in elements)
        yield lines_parcel(key, b"".join(labeller.reject(x, "train") for x in records))
        yield ElementCounts(labeller.counts)

    def account(self, found: Iterable[ElementCounts], settled: Settled) -> Inputs:
        buckets, sources = list(found), []
        for index, info in enumerate(settled.inputs.sources):
            own = [each for each in buckets if each.counts.source == index]
            content = f"{sum(each.hashes for each in own) % 2**64:016x}"
            nbytes = sum(each.nbytes for each in own)
            sources.append(replace(info, bytes=nbytes, fingerprint=content, stamp=content))
        inputs = replace(settled.inputs, sources=sources)
        return counts.account(inputs, (each.counts for each in buckets), self.setup)

    def _place(self, source: int) -> str:
        return f"PCollection {self.setup.options.input[source].label!r}"

    def _surveyed(
        self, source: int, found: list[RowFindings | RecordFindings], shapes: dict[str, Shape]
    ) -> Iterator[SurveyedSource]:
        setup, place, is_flat = self.setup, self._place(source), self.setup.output.wants_records
        if rows := [each for each in found if isinstance(each, RowFindings)]:
            table = surveying.settle_rows(rows, shapes, setup.options, is_flat=is_flat)
            surveyed = SurveyedSource(ELEMENTS, place, table, is_copied=False)
            yield label_names.with_own_names(surveyed, (), setup)
        if records := [each for each in found if isinstance(each, RecordFindings)]:
            copies = setup.copies("tfrecord")
            features = surveying.settle_records(records, place, copies=copies)
            yield SurveyedSource("tfrecord", place, features, is_copied=copies)

    def _labeller(self, key: int, source: int, settled: Settled) -> Labeller:
        return labeller_for(key, source, settled, self.setup, settled.row_schema)

    def _labelled(
        self, rows: pa.RecordBatch, source: int, labeller: Labeller
    ) -> tuple[list[pa.RecordBatch], bytes]:
        """The examples in their order, and the lines of the bad ones."""
        places = Places.unnumbered([self._place(source)], len(rows))
        carried = {"class": rows["class"], "rank": pa.array(np.arange(len(rows)))}
        forms = [rows[name] for name in ("row", "record") if name in rows.column_names]
        results: list[pa.RecordBatch | bytes] = []
        for examples in forms:
            block = InputBlock(examples, places, carried=carried)
            block = block.take(np.flatnonzero(examples.is_valid()))
            if len(block) and self.setup.options.max_bad_records:
                shown = block.examples if is_rows(examples) else frames.payloads(block.examples)
                block = dataclasses.replace(block, originals=shown)
            results += labeller.label(block, "train") if len(block) else ()
        batches = [result for result in results if not isinstance(result, bytes)]
        if len(forms) > 1 and batches:
            batches = [concat(batches).sort_by("rank")]
        lines = b"".join(result for result in results if isinstance(result, bytes))
        return [without(batch, "rank") for batch in batches], lines
