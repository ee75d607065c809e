"""The base class of the table formats, which turns their rows into records."""

import dataclasses
import functools
import re
import sys
import urllib.parse
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from preshuffle.dataset.demands import Demands
from preshuffle.errors import DataError
from preshuffle.formats.defects import BadRecord, Defect
from preshuffle.inputs.base import File, InputFormat, RecordRun, SourceLayout, Span
from preshuffle.inputs.tables.columns import MAX_COLUMNS, Caveat, RowBlock, caseless, check_width
from preshuffle.inputs.tfrecord import tiny_files
from preshuffle.kernel import frames
from preshuffle.kernel.encode import FeatureValues, encode
from preshuffle.options import ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.records.rejects import Rejects
from preshuffle.records.rows.examples import column_of
from preshuffle.records.rows.flat import Column
from preshuffle.records.rows.stacks import stacks_of
from preshuffle.records.rows.tensors import one_shape
from preshuffle.records.schema import with_shapes
from preshuffle.sources.format_detection import format_by_suffix, format_of
from preshuffle.tables.cell_stats import ColumnStats, observe
from preshuffle.tables.cell_types import (
    MAX_CLASSES_COMPARED,
    check_distinct_as_float32,
    refuse_unfit,
)
from preshuffle.tables.column_names import class_columns, given_type, with_parents
from preshuffle.tables.convert import clean, convert, convert_stack
from preshuffle.tables.settle import TableFindings, TableLayout, decide_layout, join_findings

_DOCUMENT = re.compile(r"(readme|licen[cs]e|copying|citation)(\.(txt|rst|cff))?|.*\.md|~\$.*", re.I)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class TableInput(InputFormat):
    name: ClassVar[str]  # What `format_of` calls it. A format that it lacks overrides `claims`.
    max_columns: ClassVar[int] = MAX_COLUMNS
    lossless_output: ClassVar[str] = "parquet"  # The --format that keeps what an Example cannot.

    def __init__(self, options: ReadOptions, budget: Budget, demands: Demands) -> None:
        super().__init__(options, budget, demands)
        self._na_words = options.tables.na_values is None
        self._selected = {caseless(name) for name in options.tables.columns or ()}
        self._parents = {each for name in self._selected for each in with_parents(name)}
        class_names = {caseless(name) for name in class_columns(options)}
        self._is_class = functools.cache(lambda name: caseless(name) in class_names)
        # The columns whose text becomes a ClassLabel.
        classes = options.class_by or () if demands.typed_features else ()
        self._labels = {name for name in classes if not given_type(name, options)}

    @abstractmethod
    def rows(self, span: Span, *, is_utf8: bool) -> Iterator[RowBlock | Caveat]:
        """The rows of a span, in order. A column that is not wanted may come without values.

        `is_utf8` says that the survey found UTF-8 in the file, so no other encoding may be assumed.
        """

    def joined_rows(self, spans: Sequence[Span]) -> RowBlock | None:
        """The rows of several tiny files at once, if the format can: see `tiny_files`."""
        return None

    @classmethod
    def claims(cls, files: Sequence[File]) -> bool:
        return format_of(_largest(files)) == cls.name

    def select(self, files: Sequence[File]) -> Sequence[File]:
        files = _without_documents(files)
        largest = _largest(files)
        for file in files:
            found = {format_by_suffix(each.name) for each in (file, largest)} - {None}
            if len(found) > 1 and found != {"csv", "tsv"}:
                raise DataError(
                    f"{file.path} and {largest.path} are in different formats.\nGive each format "
                    "its own --input, with a glob such as 'DIR/*.csv'."
                )
        return files

    def wants(self, name: str) -> bool:
        """False if the flags leave out this column or object, so that it need not be parsed."""
        if (self.options.tables.types or {}).get(name) == "skip":
            return False
        if not self._selected or caseless(name) in self._parents:
            return True
        return not self._selected.isdisjoint(with_parents(caseless(name)))

    def survey(self, spans: Sequence[Span]) -> Any:
        found = TableFindings(spans[0].file.path, spans[0].file.split)
        rejects = Rejects(self.options.max_bad_records)
        # A label needs all its distinct values. Other classes are only checked for misspellings.
        max_texts = {caseless(name): MAX_CLASSES_COMPARED for name in self.options.class_by or ()}
        max_texts |= {caseless(name): sys.maxsize for name in self._labels}
        for path, rows in self._cleaned(spans, ()):
            if isinstance(rows, Caveat):
                found.caveats.setdefault((rows.topic, path), rows.text)
                continue
            for _, bad in rows.bad:
                rejects.add(bad)  # Raises at --max-bad-records, which saves reading the rest.
            if not rows.length:
                continue
            found.rows += rows.length
            if rows.header is not None:
                found.headers.setdefault(rows.header, path)
            self._observe(rows, path, found.columns, max_texts)
            for name in rows.shapes.keys() & rows.columns.keys():
                found.columns[name].shapes.setdefault(rows.shapes[name], path)
            self.check_width(len(found.columns), path)
        return found

    def _observe(
        self, rows: RowBlock, path: str, known: dict[str, ColumnStats], max_texts: dict[str, int]
    ) -> None:
        known |= {name: ColumnStats() for name in rows.columns if name not in known}
        columns = ((known[name], column, 0) for name, column in rows.columns.items())
        for stats, column in stacks_of(columns, rows.length):
            observe(stats, column, rows, path, na_words=self._na_words)
        for name in filter(self._is_class, rows.columns):
            most = max_texts.get(caseless(name), -1)
            known[name].observe_class(rows.columns[name], na_words=self._na_words, max_texts=most)

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        found = join_findings(findings)
        self.check_width(len(found.columns), found.first_file)
        refuse_unfit(found.columns, self.options, self.lossless_output)
        layout = decide_layout(found, self.options, self._labels, self.demands)
        for x in layout.features:
            if x.kind == "float" and not x.wide and not given_type(x.name, self.options):
                check_distinct_as_float32(x.name, [found.columns[name] for name in x.columns])
        shapes = {x.name: one_shape(x, found.columns) for x in layout.features}
        return dataclasses.replace(layout, schema=with_shapes(layout.schema, shapes))

    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        return self.read_all([span], layout)

    def read_all(
        self, spans: Sequence[Span], layout: SourceLayout
    ) -> Iterator[RecordRun | BadRecord]:
        assert isinstance(layout, TableLayout)
        labels = {x: pa.array(layout.schema[x].names, pa.large_binary()) for x in layout.relabel}
        for _, rows in self._cleaned(spans, layout.utf8_files):
            if isinstance(rows, Caveat):
                continue
            if not rows.length:
                yield from (bad for _, bad in rows.bad)
                continue
            features, defects = self._features(rows, layout, labels)
            yield from interleave(rows, self._examples(features, layout), defects)

    def _features(
        self, rows: RowBlock, layout: TableLayout, labels: dict[str, pa.Array]
    ) -> tuple[list[FeatureValues], dict[int, Defect]]:
        """The values of each feature, and for each bad row the defect of its first bad value."""
        columns, absent, done = dict[str, Column](), Column(), dict[str, FeatureValues]()
        for feature in layout.features:
            for name in feature.columns[::-1]:
                columns[feature.name] = rows.columns.get(name) or columns.get(feature.name, absent)
        keyed = ((x, columns[x.name], None if x.name in labels else x[2:]) for x in layout.features)
        for some, stack in stacks_of(keyed, rows.length):
            found = some[1:] and convert_stack(stack, rows.length, some, na_words=self._na_words)
            done |= {values.name: values for values in found or ()}
        defects = dict[int, Defect]()
        for x in (feature for feature in layout.features if feature.name not in done):
            done[x.name], wrong = convert(
                columns[x.name], rows.length, x, labels.get(x.name), na_words=self._na_words
            )
            defects = wrong | defects
        return [done[feature.name] for feature in layout.features], defects

    def _examples(self, features: list[FeatureValues], layout: TableLayout) -> Iterable[pa.Array]:
        if layout.rows is None:
            return map(frames.frame, encode(features, self.budget.block_bytes))
        by_name, schema = {feature.name: feature for feature in features}, layout.rows.arrow
        columns = [
            column_of(by_name[x.name].values, by_name[x.name].bounds, x.type) for x in schema
        ]
        return [pa.StructArray.from_arrays(columns, schema.names)]

    def check_width(self, columns: int, path: str) -> None:
        check_width(columns, self.max_columns, path)

    def _blocks(
        self, spans: Sequence[Span], utf8_files: Collection[str]
    ) -> Iterator[tuple[File, RowBlock | Caveat]]:
        """Each with its file, or with the first of its files."""
        nbytes = min(self.limits.block_bytes // 16, self.limits.max_length)
        for group in tiny_files.groups_of(spans, nbytes, self.demands):
            if len(group) > 1 and (joined := self.joined_rows(group)):
                yield group[0].file, joined
                continue
            for span in group:
                found = self.rows(span, is_utf8=span.file.path in utf8_files)
                yield from ((span.file, rows) for rows in found)

    def _cleaned(
        self, spans: Sequence[Span], utf8_files: Collection[str]
    ) -> Iterator[tuple[str, RowBlock | Caveat]]:
        """The rows with their partition columns, and with nulls for missing values."""
        na_values, wants = self.options.tables.na_values, functools.cache(self.wants)
        for file, rows in self._blocks(spans, utf8_files):
            if isinstance(rows, RowBlock):
                rows = _with_partitions(rows, file)
                for name, column in rows.columns.items():
                    kept = column if wants(name) else Column()
                    rows.columns[name] = clean(kept, na_values, is_class=self._is_class(name))
            yield file.path, rows


def _without_documents(files: Sequence[File]) -> Sequence[File]:
    return [file for file in files if not _DOCUMENT.fullmatch(file.name.split("/")[-1])] or files


def _largest(files: Sequence[File]) -> File:
    return max(_without_documents(files), key=lambda file: file.size)


def partitions_of(file: File) -> dict[str, str | None]:
    """The Hive partitions in a file's path, as in `year=2024/part-0.parquet`."""
    pairs = [folder.partition("=") for folder in file.name.split("/")[:-1]]
    return {
        urllib.parse.unquote(key): None
        if value in ("", _HIVE_NULL)
        else urllib.parse.unquote(value)
        for key, sign, value in pairs
        if key and sign
    }


def _with_partitions(rows: RowBlock, file: File) -> RowBlock:
    added = {
        name: Column((pa.repeat(pa.scalar(text, pa.large_string()), rows.length),), untyped=True)
        for name, text in partitions_of(file).items()
        if name not in (rows.header or ())
    }
    header = None if rows.header is None else (*rows.header, *added)
    return rows._replace(columns=rows.columns | added, header=header)


def interleave(
    rows: RowBlock, encoded: Iterable[pa.Array], defects: dict[int, Defect]
) -> Iterator[RecordRun | BadRecord]:
    """Yields the runs of good records and the bad records between them, in the file's order."""
    unfit = [
        (row, 1, why.record(rows.where(row), rows.content(row))) for row, why in defects.items()
    ]
    # Each break is a row number, how many encoded rows it replaces, and the bad record.
    breaks = sorted([*((row, 0, bad) for row, bad in rows.bad), *unfit], key=lambda x: x[:2])[::-1]
    at = start = 0
    for records in encoded:
        stop = start + len(records)
        while at < stop:
            if breaks and breaks[-1][0] == at:
                _, taken, bad = breaks.pop()
                at += taken
                yield bad
                continue
            end = min(breaks[-1][0], stop) if breaks else stop
            part = rows._replace(bad=()).part(at, end)
            yield RecordRun(records[at - start : end - start], part.where, content=part.content)
            at = end
        start = stop
    yield from (bad for _, _, bad in reversed(breaks))
