"""Applies the function of `--map` to tables of rows, and labels what it gives.

Rows for Parquet and JSON Lines are labelled at once. Rows that become Examples wait until the
function has seen every table, because an empty feature and a ClassLabel depend on all of them.
"""

import dataclasses
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset import origins
from preshuffle.dataset.manifest import Inputs, MapInfo
from preshuffle.errors import DataError, listing, suggestion
from preshuffle.formats.defects import Defect
from preshuffle.reading import counts, label_names
from preshuffle.reading.counts import ChunkCounts
from preshuffle.reading.map_function import MapFunction
from preshuffle.reading.mapped_schema import one_schema, schema_of, with_json_kept
from preshuffle.reading.read import labeller_for
from preshuffle.reading.settling import Settled, described, stored_rows
from preshuffle.reading.setup import ReadSetup
from preshuffle.reading.tracing import detach
from preshuffle.records.block import Block, Parcel, TableBlock, concat, with_columns
from preshuffle.records.encoder import numbered
from preshuffle.records.input_block import InputBlock
from preshuffle.records.labels import is_rows
from preshuffle.records.places import Places
from preshuffle.records.rejects import lines_parcel
from preshuffle.records.rows import digests
from preshuffle.records.rows.flat import distinct_texts, features_of_rows
from preshuffle.records.rows.hugging_face import FILE, is_file
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import as_rows
from preshuffle.records.schema import FeatureInfo, Schema
from preshuffle.records.value_prints import media_kinds
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables.parsed_block import check_distinct

_AFTER_READING = 1 << 62  # In a key, puts a bad record after those that reading has found.


@dataclass(frozen=True)
class MappedTable:
    """What the function gave for one table, without the rows themselves."""

    key: int
    source: int
    split: str
    file: str
    schema: RowSchema
    texts: dict[str, set[str]]  # The values of the columns that become a ClassLabel.
    media: dict[str, set[str]]  # The kinds of files in each new column of files.


@dataclass(frozen=True)
class WaitingRows:
    """Rows that wait to be encoded."""

    parcel: Parcel


@dataclass(frozen=True)
class Mapped:
    """What is known once the function has seen every table."""

    settled: Settled  # Its `inputs` describe the function's results.
    row_schema: RowSchema  # As they are stored.
    labels: dict[str, tuple[str, ...]]  # The columns of text that become numbers.
    tables: dict[int, tuple[int, str, str]]  # By key: the source, the split and the file.


@dataclass(frozen=True)
class Mapper:
    function: MapFunction
    setup: ReadSetup

    @property
    def waits(self) -> bool:
        return self.setup.output.wants_records

    def apply(
        self, block: TableBlock, settled: Settled
    ) -> Iterator[MappedTable | WaitingRows | Block | Parcel | ChunkCounts]:
        file = _file_of(block.first)
        place = f"{block.first} to {block.last.removeprefix(file + ', ')}"
        if not len(table := self._call(block.table, place)):
            return
        table, carried = detach(table, place) if self.setup.options.origins else (table, {})
        check_distinct(table.column_names, f"What --map gave for {place}")
        table = with_json_kept(table, settled.row_schema)
        try:
            for column in table.schema:
                self.setup.output.payloads.check_column(column)
        except Defect as defect:
            raise defect.error(f"What --map gave for {place}") from None
        schema = schema_of(table, place, settled.row_schema)
        rows = as_rows(table, schema.row_type)
        texts = {name: distinct_texts(rows, name) for name in self.setup.class_labels}
        given = {column.name for column in settled.row_schema.row_type if is_file(column.type)}
        made = [x.name for x in rows.type if x.type == FILE and x.name not in given]
        media = {name: media_kinds(rows.field(name)) for name in made}
        yield MappedTable(block.key, block.source, block.split, file, schema, texts, media)
        if self.waits:
            columns = {"payload": rows, "size": digests.sizes(rows), **carried}
            yield WaitingRows(Parcel(block.key, pa.record_batch(columns)))
        else:
            mapped = InputBlock(rows, _places(file, rows), rows, carried=carried)
            yield from self._label(block.key, block.source, block.split, mapped, settled, schema)

    def settle(self, settled: Settled, found: Iterable[MappedTable]) -> Mapped | None:
        """None if the function has left no rows, which `account` then reports."""
        if not (tables := sorted(found, key=lambda table: table.key)):
            return None
        rows = one_schema([table.schema for table in tables])
        features = features_of_rows(pa.nulls(1, rows.row_type))
        self._check_types(settled, features)
        texts = {name: _texts(name, tables) for name in self.setup.class_labels}
        trained = [table for table in tables if table.split == "train"]
        kept = {x: info for x, info in settled.inputs.schema.items() if x in features}
        media = _media(tables)
        layout = SourceLayout(
            row_schema=rows,
            features=kept | media,
            distinct_texts={name: some for name, some in texts.items() if some},
            unsorted={name: _texts(name, trained) for name, some in texts.items() if some},
        )
        result = label_names.with_numbered_texts(settled.sources[0]._replace(layout=layout))
        (result,), warnings = label_names.unite_names([result], self.setup.options)
        inputs = replace(
            settled.inputs,
            schema={
                x: info for x, info in result.layout.features.items() if info.names or info.is_media
            },
            warnings=[*settled.inputs.warnings, *(warnings if layout.distinct_texts else ())],
        )
        rows, settled = stored_rows(result, media), dataclasses.replace(settled, inputs=inputs)
        settled = dataclasses.replace(settled, inputs=described(settled, self.setup, rows))
        where = {table.key: (table.source, table.split, table.file) for table in tables}
        return Mapped(settled, rows, result.text_labels, where)

    def encode(
        self, key: int, parcels: Iterable[pa.RecordBatch], mapped: Mapped
    ) -> Iterator[Block | Parcel | ChunkCounts]:
        """Labels the rows that have waited."""
        (parcel,), (source, split, file) = parcels, mapped.tables[key]
        given = parcel["payload"]
        rows = mapped.row_schema.conformed(numbered(given, mapped.labels), file)
        block = InputBlock(rows, _places(file, rows), given, carried=origins.columns_in(parcel))
        return self._label(key, source, split, block, mapped.settled, mapped.row_schema)

    def account(
        self,
        settled: Settled,
        mapped: Mapped | None,
        read: Iterable[ChunkCounts],
        labelled: Iterable[ChunkCounts],
    ) -> Inputs:
        """Describes the input as the function has left it."""
        before, after = list(read), list(labelled)
        counts.account(settled.inputs, before, self.setup)  # Refuses an empty source.
        for index in {x.source for x in before} - {x.source for x in after}:
            raise DataError(
                f"--map has left no rows of the source {settled.inputs.sources[index].name!r}.\n"
                "Check the function, or leave that source out."
            )
        assert mapped
        rejected = [dataclasses.replace(each, examples=Counter()) for each in before]
        inputs = counts.account(mapped.settled.inputs, [*rejected, *after], self.setup)
        too_long = inputs.tokens.too_long if inputs.tokens and inputs.tokens.dropped else 0
        info = MapInfo(
            rows_in=sum(each.examples.total() for each in before),
            rows_out=sum(x.examples.total() + x.rejected.total() for x in after) + too_long,
            fingerprint=self.function.fingerprint,
        )
        return replace(inputs, map=info)

    def _label(
        self,
        key: int,
        source: int,
        split: str,
        block: InputBlock,
        settled: Settled,
        rows: RowSchema,
    ) -> Iterator[Block | Parcel | ChunkCounts]:
        labeller = labeller_for(key | _AFTER_READING, source, settled, self.setup, rows)
        results = list(labeller.label(block, split))
        if batches := [result for result in results if not isinstance(result, bytes)]:
            examples = concat(batches)
            if is_rows(examples["payload"]):  # A column of nulls may have no type yet.
                sizes = digests.sizes(examples["payload"], with_nulls=False)
                examples = with_columns(examples, size=sizes)
            yield Block(key, examples)
        if lines := b"".join(result for result in results if isinstance(result, bytes)):
            yield lines_parcel(key | _AFTER_READING, lines)
        yield labeller.counts

    def _check_types(self, settled: Settled, features: Schema) -> None:
        """--types converts only the input's columns, so the function's must have their type."""
        read = {name for source in settled.sources for name in source.column_names}
        for name, word in (self.setup.options.tables.types or {}).items():
            made = features.get(name)
            is_right = made is not None and word in (made.kind, made.role)
            if (
                self.setup.may_keep(word)
                and not is_right
                and not any(lies_within(x, name) for x in read)
            ):
                raise DataError(
                    f"--types names {name!r}, but the input has no such column, and --map gives "
                    f"none of the type {word}.\n{suggestion(name, {*read, *features} - {name})}"
                    f"The input's columns are {listing(sorted(read), 50)}."
                )

    def _call(self, table: pa.Table, place: str) -> pa.Table:
        try:
            result = self.function.call(table)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [x for x in frames if "/preshuffle/reading/" not in x.filename][:1]
            at = "".join(f" at {x.filename}, line {x.lineno}," for x in own)
            raise DataError(
                f"--map {self.function.name} failed{at} on {place}: {type(error).__name__}: "
                f"{error}\nCorrect the function or those rows."
            ) from error
        result = pa.Table.from_batches([result]) if isinstance(result, pa.RecordBatch) else result
        if not isinstance(result, pa.Table):
            raise DataError(
                f"--map {self.function.name} gave a {type(result).__name__} for {place}.\n"
                "Return a pyarrow.Table: pa.table(...) makes one of a dict or a data frame."
            )
        return result


def _file_of(place: str) -> str:
    return place.rpartition(", line ")[0] or place.rpartition(", r")[0] or place


def _places(file: str, rows: pa.Array) -> Places:
    return Places.unnumbered([f"{file}, after --map"], len(rows))


def _media(tables: Iterable[MappedTable]) -> Schema:
    """The columns of files that have only images, or only audio."""
    kinds = defaultdict[str, set[str]](set)
    for table in tables:
        for name, own in table.media.items():
            kinds[name] |= own
    return {
        x: FeatureInfo("bytes", 1, 1, role=min(own)) for x, own in kinds.items() if len(own) == 1
    }


def _texts(name: str, tables: list[MappedTable]) -> set[str]:
    return {text for table in tables for text in table.texts[name]}
