"""Makes one schema of all the sources, from what the survey found in each."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.manifest import Inputs, SourceInfo
from preshuffle.formats.defects import Defect
from preshuffle.inputs.json.input import share_notes
from preshuffle.reading import label_names, source_checks
from preshuffle.reading.chunks import Chunk
from preshuffle.reading.recognition import SideNotes
from preshuffle.reading.setup import ReadSetup
from preshuffle.reading.surveyed_source import ELEMENTS, SurveyedSource
from preshuffle.reading.tokenizer import Tokenizer
from preshuffle.reading.tokenizing import tokenized_schema
from preshuffle.records import schema
from preshuffle.records.encoder import Encoder, numbered
from preshuffle.records.rows import from_json, hugging_face, other_readers
from preshuffle.records.rows.examples import row_schema_of
from preshuffle.records.rows.flat import features_of_rows
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.records.rows.tensors import shapes_in
from preshuffle.tables.column_names import Spelling, gap_warnings


class ChunkFindings(NamedTuple):
    key: int
    source: int
    first_file: str
    findings: Any
    notes: SideNotes


@dataclass(frozen=True)
class Settled:
    """All that is known of the input before its examples are read."""

    sources: list[SurveyedSource]
    row_schema: RowSchema  # The columns that the rows of every source get.
    inputs: Inputs  # As the manifest will describe them. Reading completes the schema.
    tokenizer: Tokenizer | None = None  # It travels here, so that the graph has only one copy.

    def encoder(self, index: int, setup: ReadSetup, rows: RowSchema) -> Encoder:
        """For the rows of one source. Under --map, `rows` are those that the function gave."""
        source = self.sources[index]
        own = source.layout.row_schema
        media = {name for name, info in source.layout.features.items() if info.is_media}
        files = {x.name for x in own.row_type if x.type == hugging_face.FILE}
        return Encoder(
            is_table=source.is_table and source.format != ELEMENTS,
            lacking=set(self.row_schema.names).difference(own.names),
            for_tfds=setup.output.typed_features,
            shapes=shapes_in(rows.arrow),
            structs=files - media if source.is_table else (),
            skipped=source.layout.index_columns,
            like_protobuf=source.format == ELEMENTS,
        )

    def conformed(self, source: SurveyedSource, rows: pa.StructArray, place: str) -> pa.StructArray:
        """A source's rows with the columns that all the sources share."""
        if labels := source.text_labels:
            rows = numbered(rows, labels)
        return self.row_schema.conformed(rows, place)


def survey(chunk: Chunk, setup: ReadSetup) -> ChunkFindings:
    findings = setup.input_format(chunk.format, chunk.key).survey(chunk.spans)
    return ChunkFindings(chunk.key, chunk.source, chunk.spans[0].file.path, findings, chunk.notes)


def settle(
    infos: list[SourceInfo],
    surveys: Iterable[ChunkFindings],
    setup: ReadSetup,
    tokenizer: Tokenizer | None = None,
) -> Settled:
    sources = list(_surveyed(infos, surveys, setup))
    infos = [
        replace(info, split_files={**info.split_files, **source.layout.split_files})
        for info, source in zip(infos, sources, strict=True)
    ]
    return unite_sources(infos, sources, setup, tokenizer)


def unite_sources(
    infos: list[SourceInfo],
    sources: list[SurveyedSource],
    setup: ReadSetup,
    tokenizer: Tokenizer | None,
) -> Settled:
    options = setup.options
    source_checks.check_table_flags(sources, setup)
    sources, gaps = _with_one_spelling(_with_record_columns(sources), setup)
    sources, doubts = label_names.with_one_list(sources, options)
    warnings = [warning for source in sources for warning in source.layout.warnings]
    warnings += [*gaps, *doubts]
    named = schema.merge(source.layout.features for source in sources)
    rows = _declaring(unite(stored_rows(source, named) for source in sources), named)
    inputs = Inputs(
        sources=infos,
        class_by=options.class_by or sources[0].layout.class_by,
        schema=named,
        schema_is_whole=not any(source.is_copied for source in sources),
        tfds_features=next(filter(None, (x.layout.tfds_features for x in sources)), None),
        warnings=list(dict.fromkeys(warnings)),
    )
    said = [x.layout.tfds_info for x in sources if x.layout.tfds_info]
    if setup.output.typed_features and said:
        inputs = replace(inputs, tfds_infos=said)
    settled = Settled(sources, rows, inputs, tokenizer)
    if setup.is_mapped:  # The function decides the columns.
        return dataclasses.replace(settled, inputs=replace(inputs, tfds_features=None))
    source_checks.check_key_columns(sources, setup)
    return dataclasses.replace(settled, inputs=described(settled, setup, rows))


def described(settled: Settled, setup: ReadSetup, rows: RowSchema) -> Inputs:
    """The inputs with the features that the output makes of these rows, and of what is copied."""
    inputs, sources = settled.inputs, settled.sources
    if settled.tokenizer:
        inputs = replace(inputs, tokenizer=settled.tokenizer.info, tfds_features=None)
        if rows.names:  # Or else the input is empty, which `account` reports.
            rows = tokenized_schema(rows, settled.tokenizer, setup, sources[0].first_file)
    if setup.output.wants_records:
        each = [
            source.layout.features
            if source.is_copied
            else settled.encoder(n, setup, rows).schema(rows)
            for n, source in enumerate(sources)
        ]
        warnings = list(source_checks.compare_with_records(sources, each))
        features = schema.with_names(schema.merge(each), inputs.schema)
        inputs = replace(inputs, schema=features, warnings=[*inputs.warnings, *warnings])
        return setup.output.annotate(inputs)
    for column in rows.arrow:
        try:
            setup.output.payloads.check_column(column)
        except Defect as defect:
            raise defect.error(rows.place_of(column.name)) from None
    some = pa.nulls(1, rows.row_type)
    if sample := [one for source in sources for one in source.layout.sample]:
        some = from_json.loose_rows(sample, rows.row_type)[0]
        rows = RowSchema(pa.schema({x.name: x for x in (*some.type, *rows.arrow)}.values()))
    features = schema.with_names(features_of_rows(some), inputs.schema)
    inputs = replace(inputs, schema=features, row_schema=rows.encode())
    return setup.output.annotate(inputs)


def _surveyed(
    infos: Sequence[SourceInfo], surveys: Iterable[ChunkFindings], setup: ReadSetup
) -> Iterator[SurveyedSource]:
    in_order = sorted(surveys, key=lambda chunk: chunk.key)
    share_notes(chunk.findings for chunk in in_order)  # What stays JSON does so in every source.
    for index, group in itertools.groupby(in_order, key=lambda chunk: chunk.source):
        format_, chunks = infos[index].format, list(group)
        layout = setup.input_format(format_).settle([chunk.findings for chunk in chunks])
        layout = dataclasses.replace(layout, warnings=(*chunks[0].notes.warnings, *layout.warnings))
        source = SurveyedSource(format_, chunks[0].first_file, layout, setup.copies(format_))
        yield label_names.with_own_names(source, chunks[0].notes.names, setup)


def _with_record_columns(sources: Sequence[SurveyedSource]) -> list[SurveyedSource]:
    """Gives parsed records their columns. A feature is a list in all of them if it is in any."""
    parsed = [source for source in sources if source.is_records and not source.is_copied]
    merged = schema.merge(source.layout.features for source in parsed)

    def with_columns(source: SurveyedSource) -> SurveyedSource:
        own = {
            name: info if merged[name].kind == "mixed" else replace(merged[name], names=info.names)
            for name, info in source.layout.features.items()
        }
        return source.with_layout(features=own, row_schema=row_schema_of(own, source.first_file))

    return [with_columns(x) if x.is_records and not x.is_copied else x for x in sources]


def _with_one_spelling(
    sources: Sequence[SurveyedSource], setup: ReadSetup
) -> tuple[list[SurveyedSource], list[str]]:
    """Matches the sources' columns as those of a table's files are, and warns of gaps likewise."""
    having = [source for source in sources if source.layout.row_schema.arrow.names]
    if len(having) < 2:
        return list(sources), []
    headers = {frozenset(x.layout.row_schema.names): x.first_file for x in reversed(having)}
    # A label's names are known under the spelling of its source, so that one comes first.
    names = [name for source in having for name in schema.value_names(source.layout.features)]
    names += [name for source in having for name in source.layout.row_schema.names]
    spelling = Spelling.of(names, headers, setup.options)
    spelled = [x.with_layout(row_schema=x.layout.row_schema.respelled(spelling)) for x in sources]
    columns = {name for source in spelled for name in source.layout.row_schema.arrow.names}
    gaps = [] if setup.options.tables.pad else list(gap_warnings(columns, headers, spelling))
    return spelled, gaps


def stored_rows(source: SurveyedSource, named: schema.Schema) -> RowSchema:
    """A source's columns once its text labels are numbers, with the names of all its labels."""
    rows = source.layout.row_schema
    if labels := source.text_labels:
        kind = numbered(pa.nulls(0, rows.row_type), labels).type
        fields = [
            own if new.type == plain.type else new
            for own, plain, new in zip(rows.arrow, rows.row_type, kind, strict=True)
        ]
        categories = {name: x for name, x in rows.categories.items() if name not in labels}
        arrow = other_readers.carried(pa.schema(fields), [rows.arrow])
        rows = RowSchema(arrow, categories, rows.places)
    return _declaring(rows, named)


def _declaring(rows: RowSchema, named: schema.Schema) -> RowSchema:
    arrow = other_readers.completed(hugging_face.with_features(rows.arrow, named), rows.categories)
    return dataclasses.replace(rows, arrow=arrow)
