"""Reads chunks of the input as blocks of examples, each with its class and split."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import Inputs, SourceInfo
from preshuffle.formats.defects import BadRecord
from preshuffle.inputs.base import InputFormat, Notes, RecordRun, SourceLayout, SurveyedSource
from preshuffle.inputs.registry import input_of
from preshuffle.options import ReadOptions
from preshuffle.options.memory import MIB, Budget
from preshuffle.reading import agreement, counts, label_names
from preshuffle.reading.chunks import Chunk
from preshuffle.reading.coalescing import coalesce
from preshuffle.reading.counts import ChunkCounts as ChunkCounts
from preshuffle.reading.labelling import Labeller
from preshuffle.reading.size_warnings import size_warnings
from preshuffle.reading.tracing import Tracer, attach
from preshuffle.records import schema
from preshuffle.records.block import Block, Parcel, TableBlock
from preshuffle.records.labels import is_rows
from preshuffle.records.rejects import lines_parcel
from preshuffle.records.rows import from_json
from preshuffle.records.rows.examples import features_of_rows, parse_records
from preshuffle.records.rows.row_schema import RowSchema, TypeConflict, conflict_error
from preshuffle.records.rows.types import conform
from preshuffle.sources import split_names
from preshuffle.sources.hive import hive_warnings


class ChunkFindings(NamedTuple):
    key: int
    source: int
    first_file: str
    findings: Any
    notes: Notes


@dataclass(frozen=True)
class Settled:
    """The layout of each source, and what the manifest says of them all."""

    layouts: list[SourceLayout]
    inputs: Inputs
    rows: RowSchema  # Without columns, unless some source gives rows.


def survey(chunk: Chunk, options: ReadOptions, budget: Budget, demands: Demands) -> ChunkFindings:
    findings = chunk.reader(options, budget, demands).survey(chunk.spans)
    path = chunk.spans[0].file.path
    return ChunkFindings(chunk.key, chunk.source, path, findings, chunk.notes(demands))


def settle(
    sources: list[SourceInfo],
    surveys: Iterable[ChunkFindings],
    options: ReadOptions,
    budget: Budget,
    demands: Demands,
) -> Settled:
    in_order, described = sorted(surveys, key=lambda chunk: chunk.key), []
    for index, chunks in itertools.groupby(in_order, key=lambda chunk: chunk.source):
        source, own = sources[index], list(chunks)
        reader = input_of(source.format, options, budget, demands)
        layout = reader.settle([chunk.findings for chunk in own])
        surveyed = SurveyedSource(source.format, own[0].first_file, layout)
        described.append(label_names.with_notes(surveyed, [chunk.notes for chunk in own], options))
    sources = [
        replace(info, split_files={**info.split_files, **source.layout.split_files})
        for info, source in zip(sources, described, strict=True)
    ]
    agreement.check_table_flags(described, options)
    described = label_names.with_class_names(described, options)
    warnings = [warning for source in described for warning in source.layout.warnings]
    if demands.wants_records:
        warnings += agreement.check_features(described)
    (layouts, doubts), rows = label_names.unite_names(described), RowSchema()
    warnings += [*doubts, *split_names.merge_warnings(options, sources)]
    warnings += hive_warnings(described, options)
    if not demands.wants_records:
        layouts, rows, gaps = agreement.unite_rows(
            described, layouts, demands.payloads, options.tables.pad
        )
        warnings += gaps
    inputs = Inputs(
        sources=sources,
        class_by=options.class_by or layouts[0].class_by,
        schema=schema.merge(layout.schema for layout in layouts),
        schema_is_whole=all(layout.whole for layout in layouts),
        tfds_features=next((x.tfds_features for x in layouts if x.tfds_features), None),
        warnings=list(dict.fromkeys(warnings)),
    )
    if not demands.wants_records:
        inputs = _with_columns(inputs, rows, [x for each in layouts for x in each.sample or ()])
    return Settled(layouts, demands.annotate(inputs), rows)


def _with_columns(inputs: Inputs, rows: RowSchema, sample: list[Any]) -> Inputs:
    """Adds the rows' schema. Of lines that are kept as they are, only a sample is known so far."""
    some = pa.nulls(1, rows.row_type)
    if sample:
        some = from_json.loose_rows(sample, rows.row_type)[0]
        known = {x.name: x for x in some.type} | {x.name: x for x in rows.arrow}
        rows = RowSchema(pa.schema(known.values()))
    features = schema.with_names(features_of_rows(some), inputs.schema)
    return replace(inputs, schema=features, row_schema=rows.encode())


def read_chunk(
    chunk: Chunk, settled: Settled, reader: InputFormat
) -> Iterator[Block | TableBlock | Parcel | ChunkCounts]:
    """Yields the chunk's blocks, the lines of its bad records in parcels, and last its counts."""
    options, demands, layout = reader.options, reader.demands, settled.layouts[chunk.source]
    labeller = Labeller(chunk.key, chunk.source, options, settled.inputs, demands)
    tracer, unmapped, keys = Tracer(chunk), Counter[str](), itertools.count(chunk.key)
    named = chunk.spans[0].file.split or "train"  # The files of a chunk share their split.

    def batches() -> Iterator[pa.RecordBatch | TableBlock | bytes]:
        for found in reader.read_all(chunk.spans, layout):
            split = options.input[chunk.source].split or found.split or named
            if isinstance(found, BadRecord):
                yield labeller.reject(found, split)
                continue
            if not (length := len(found.records)):
                continue
            if not demands.wants_records and layout.sample is None:
                found = _as_rows(found, layout, settled.rows)
            origins = tracer.columns(found.where, length) if options.origins else {}
            if not demands.wants_tables:
                yield from labeller.label(found, split, origins)
                continue
            unmapped[split] += length
            table = settled.rows.table(found.records)
            table = attach(table, origins) if origins else table
            first, last = found.where(0), found.where(length - 1)
            yield TableBlock(next(keys), chunk.source, split, table, first, last)

    input_bytes, lines = sum(info.bytes for info in settled.inputs.sources), bytearray()
    for found in coalesce(batches(), reader.budget, input_bytes):
        if not isinstance(found, bytes):
            yield found if isinstance(found, TableBlock) else Block(next(keys), found)
            continue
        lines += found
        if len(lines) >= MIB:
            yield lines_parcel(next(keys), lines)
            lines.clear()
    if lines:
        yield lines_parcel(next(keys), lines)
    held = labeller.counts()
    held.examples += unmapped
    held.files = tracer.files() if options.origins else None
    yield held


def _as_rows(run: RecordRun, layout: SourceLayout, united: RowSchema) -> RecordRun:
    """The run with the plain types that the rows of all the sources share."""
    rows = run.records if is_rows(run.records) else parse_records(run.records, layout.schema)
    try:
        return run._replace(records=conform(rows, united.row_type), origin=None)
    except pa.ArrowInvalid:
        for name, column in zip(rows.type.names, rows.flatten(), strict=True):
            kind = united.row_type.field(name).type
            try:
                conform(column, kind)
            except pa.ArrowInvalid as error:
                conflict = TypeConflict(name, kind, f"{column.type} that does not fit it ({error})")
                raise conflict_error(conflict, united.origins[name], run.where(0)) from None
        raise


def account(settled: Settled, chunks: Iterable[ChunkCounts], max_bad_records: int) -> Inputs:
    inputs = counts.account(settled.inputs, chunks, max_bad_records)
    doubts = [
        warning
        for source, layout in zip(inputs.sources, settled.layouts, strict=True)
        for warning in size_warnings(source, sum(source.examples.values()), layout)
    ]
    return replace(inputs, warnings=[*inputs.warnings, *doubts])
