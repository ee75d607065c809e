"""What all the table formats share: from rows of columns to examples."""

import functools
import re
import sys
import urllib.parse
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import pyarrow as pa

from preshuffle.errors import DataError, listing
from preshuffle.inputs.base import BadRecord, File, InputFormat, RecordRun, SourceLayout, Span
from preshuffle.inputs.rejects import Rejects
from preshuffle.inputs.tables import decide, naming
from preshuffle.inputs.tables.cells import Kind
from preshuffle.inputs.tables.columns import MAX_COLUMNS, Column, Note, Rows, check_width, fold
from preshuffle.inputs.tables.convert import Fault, Feature, clean, convert
from preshuffle.inputs.tables.encode import encode
from preshuffle.inputs.tables.evidence import Evidence
from preshuffle.inputs.tables.recognise import format_by_suffix, format_of
from preshuffle.inputs.tables.text import MIXED, NOT_UTF8
from preshuffle.kernel import frames
from preshuffle.records.schema import FeatureInfo

_DOCUMENT = re.compile(r"(readme|licen[cs]e|copying|citation)(\.(txt|rst|cff))?|.*\.md|~\$.*", re.I)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class Findings:
    first_file: str
    rows: int = 0
    columns: dict[str, Evidence] = field(default_factory=dict)
    headers: dict[tuple[str, ...], str] = field(default_factory=dict)  # A file that has each.
    notes: dict[tuple[str, str], str] = field(default_factory=dict)  # By topic and file.


@dataclass(frozen=True, kw_only=True)
class TableLayout(SourceLayout):
    features: tuple[Feature, ...]
    utf8_files: frozenset[str]  # Files in which bytes that are no UTF-8 can only be damage.


class TableInput(InputFormat):
    name: ClassVar[str]
    max_columns: ClassVar[int] = MAX_COLUMNS

    @abstractmethod
    def rows(self, span: Span, *, is_utf8: bool) -> Iterator[Rows | Note]:
        """The rows of a span, in order. A column that `wants` refuses may come without values."""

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
        """Whether a column, or an object, may hold a feature. `settle` has the last word."""
        if (self.options.tables.types or {}).get(name) == "skip":
            return False
        return self._selected is None or not (
            self._selected.isdisjoint(naming.lineage(fold(name)))
            and fold(name) not in self._holders
        )

    def survey(self, spans: Sequence[Span]) -> Findings:
        found, rejects = Findings(spans[0].file.path), Rejects(self.options.max_bad_records)
        # A label needs all its names. For other classes, a few serve to notice misspellings.
        most_texts = {
            fold(name): decide.MOST_CLASSES_COMPARED for name in self.options.class_by or ()
        }
        most_texts |= {fold(name): sys.maxsize for name in self._labels}
        for span in spans:
            path = span.file.path
            for rows in self._cleaned(span, is_utf8=False):
                if isinstance(rows, Note):
                    found.notes.setdefault((rows.topic, path), rows.text)
                    continue
                for _, bad in rows.bad:
                    rejects.add(bad)  # So that a hopeless input is not surveyed to its end.
                if not rows.length:
                    continue
                found.rows += rows.length
                if rows.header is not None:
                    found.headers.setdefault(rows.header, path)
                for name, column in rows.columns.items():
                    found.columns.setdefault(name, Evidence()).observe(
                        column,
                        rows,
                        path,
                        na_words=self._na_words,
                        most_texts=most_texts.get(fold(name), -1),
                    )
                self.check_width(len(found.columns), path)
        return found

    def settle(self, findings: Sequence[Findings]) -> SourceLayout:
        found, options = _join(findings), self.options
        self.check_width(len(found.columns), found.first_file)
        spelled = naming.spellings(_meaningful(found.columns), found.headers, options)
        kept = {name: spelled[name] for name in spelled if naming.is_kept(name, options)}
        if found.rows:
            naming.check_flags(spelled, options, found.first_file)
        if found.rows and not kept:
            raise DataError(
                f"The rows of {found.first_file} have no columns to keep.\n"
                "Check the file, --columns and --types."
            )
        if not options.tables.pad:
            naming.check_headers(kept, found.headers)
        columns = {name: Evidence() for name in kept}
        for name, spellings in kept.items():
            for spelling in spellings:
                columns[name].add(found.columns[spelling])
        _refuse_unfit(columns)
        around = decide.decimals_of(columns.values())
        features = [self._feature(name, kept[name], columns[name], around) for name in sorted(kept)]
        schema = {x.name: self._describe(x, columns[x.name], found.rows) for x in features}
        utf8_files = frozenset(path for topic, path in found.notes if topic == MIXED)
        return TableLayout(
            schema=schema,
            whole=True,
            relabel=True,
            columns=tuple(spelled),
            origins={x.name: file for x in features if (file := _origin(x, columns[x.name]))},
            warnings=(*_remarks(found, utf8_files), *self._doubts(features, columns)),
            features=tuple(x._replace(kind=schema[x.name].kind) for x in features),
            utf8_files=utf8_files & {path for topic, path in found.notes if topic == NOT_UTF8},
        )

    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        assert isinstance(layout, TableLayout)
        labels = {
            name: pa.array(info.names, pa.large_binary())
            for name, info in layout.schema.items()
            if info.names
        }
        for rows in self._cleaned(span, is_utf8=span.file.path in layout.utf8_files):
            if isinstance(rows, Note):
                continue
            if not rows.length:
                yield from (bad for _, bad in rows.bad)
                continue
            features, faults = [], dict[int, Fault]()
            for feature in layout.features:
                column = next((rows.columns[x] for x in feature.columns if x in rows.columns), None)
                values, wrong = convert(
                    column or Column(),
                    rows.length,
                    feature,
                    labels.get(feature.name),
                    na_words=self._na_words,
                )
                features.append(values)
                faults = wrong | faults
            payloads = encode(features, self.budget.block_bytes)
            yield from _stretches(rows, map(frames.frame, payloads), faults)

    def check_width(self, columns: int, path: str) -> None:
        check_width(columns, self.max_columns, path)

    @property
    def _na_words(self) -> bool:
        return self.options.tables.na_values is None

    @functools.cached_property
    def _selected(self) -> set[str] | None:
        return {fold(name) for name in self.options.tables.columns or ()} or None

    @functools.cached_property
    def _holders(self) -> set[str]:
        return {each for name in self._selected or () for each in naming.lineage(name)}

    @functools.cached_property
    def _labels(self) -> set[str]:
        """The columns whose text becomes a ClassLabel."""
        options = self.options
        classes = options.class_by or () if self.demands.typed_features else ()
        return {name for name in classes if not naming.given_type(name, options)}

    def _cleaned(self, span: Span, *, is_utf8: bool) -> Iterator[Rows | Note]:
        classes = {fold(name) for name in naming.class_columns(self.options)}
        for rows in self.rows(span, is_utf8=is_utf8):
            if isinstance(rows, Rows):
                rows = _with_partitions(rows, span.file)
                columns = {
                    name: clean(
                        column, self.options.tables.na_values, is_class=fold(name) in classes
                    )
                    if self.wants(name)
                    else Column()
                    for name, column in rows.columns.items()
                }
                rows = rows._replace(columns=columns)
            yield rows

    def _feature(
        self, name: str, spellings: tuple[str, ...], evidence: Evidence, around: set[str]
    ) -> Feature:
        given = naming.given_type(name, self.options)
        decimal = self.options.tables.decimal or "point"
        if not self.options.tables.decimal and given not in ("text", "bytes"):
            decimal = decide.decimal_of(name, evidence, around, given)
        kind = decide.kind_of(name, evidence, decimal, given)
        # TFDS reads an optional value only if its feature is absent, and no list without a kind.
        for_tfds = self.demands.typed_features
        if for_tfds and kind == "none":
            kind = "bytes"
        return Feature(name, spellings, kind, decimal, for_tfds and not evidence.has_lists)

    def _describe(self, feature: Feature, evidence: Evidence, rows: int) -> FeatureInfo:
        name, kind = feature.name, feature.kind
        has_gaps = kind != "bytes" and evidence.counts.keys() & {Kind.BLANK, Kind.NA}
        counts = (0 if has_gaps or evidence.rows < rows else evidence.min_count), evidence.max_count
        if name in naming.class_columns(self.options):
            counts = 1, 1  # Any other row is a bad record.
        if kind != "bytes":
            return FeatureInfo(kind, *counts)
        if name in self._labels and evidence.texts:
            names = sorted(text.decode(errors="replace") for text in evidence.texts)
            return FeatureInfo("int64", *counts, names=tuple(names))
        given = naming.given_type(name, self.options)
        is_binary = given == "bytes" or (not given and Kind.BYTES in evidence.counts)
        return FeatureInfo(kind, *counts, role="" if is_binary else "text")

    def _doubts(self, features: list[Feature], columns: dict[str, Evidence]) -> Iterator[str]:
        inferred = [x for x in features if not naming.given_type(x.name, self.options)]
        is_sure = self.options.tables.decimal is not None
        found = [
            doubt
            for x in inferred
            for doubt in decide.doubts(x.name, columns[x.name], x.kind, x.decimal, is_sure=is_sure)
        ]
        yield from found[:10]
        if len(found) > 10:
            yield f"{len(found) - 10:,} more columns have such doubtful types."
        for feature in features:
            yield from decide.lookalikes(feature.name, columns[feature.name])
        yield from decide.rounding({x.name: columns[x.name] for x in inferred if x.kind == "float"})


def _without_documents(files: Sequence[File]) -> Sequence[File]:
    return [file for file in files if not _DOCUMENT.fullmatch(file.name.split("/")[-1])] or files


def _largest(files: Sequence[File]) -> File:
    return max(_without_documents(files), key=lambda file: file.size)


def _with_partitions(rows: Rows, file: File) -> Rows:
    """Adds the columns that Hive's folders stand for: `year=2024/part-0.parquet`."""
    pairs = [folder.partition("=") for folder in file.name.split("/")[:-1]]
    values = {
        urllib.parse.unquote(k): urllib.parse.unquote(v) for k, sign, v in pairs if k and sign
    }
    added = {
        name: Column((pa.repeat(pa.scalar(text, pa.large_string()), rows.length),), untyped=True)
        for name, value in values.items()
        if name not in (rows.header or ())
        for text in [None if value in ("", _HIVE_NULL) else value]
    }
    header = None if rows.header is None else (*rows.header, *added)
    return rows._replace(columns=rows.columns | added, header=header)


def _join(findings: Sequence[Findings]) -> Findings:
    joined = Findings(next((x for x in findings if x.rows), findings[0]).first_file)
    for found in findings:
        joined.rows += found.rows
        joined.headers |= {k: v for k, v in found.headers.items() if k not in joined.headers}
        joined.notes |= {k: v for k, v in found.notes.items() if k not in joined.notes}
        for name, evidence in found.columns.items():
            joined.columns.setdefault(name, Evidence()).add(evidence)
    return joined


def _meaningful(columns: dict[str, Evidence]) -> list[str]:
    """Leaves out what has no values and is no column either: a null object, a trailing comma."""
    objects = {each for name in columns for each in naming.lineage(name)[1:]}
    return [
        name
        for name, evidence in columns.items()
        if evidence.counts or evidence.refused or not (name in objects or evidence.unnamed)
    ]


def _refuse_unfit(columns: dict[str, Evidence]) -> None:
    unfit = {name: found.refused for name, found in columns.items() if found.refused}
    if unfit:
        name, first = next(iter(unfit.items()))
        others = list(unfit)[1:]
        raise DataError(
            f"The column {name!r} of {first.file} has {first.value}, which an Example cannot hold"
            + (f"; nor can it hold {listing(others, 10)}" if others else "")
            + f".\nAdd {naming.types_flag('skip', *unfit)}, or select the others with --columns."
        )


def _origin(feature: Feature, evidence: Evidence) -> str | None:
    """The file with the value that decided a feature's kind."""
    telling = evidence.first.keys() - {Kind.BLANK, Kind.NA, Kind.INTEGER} or evidence.first.keys()
    return evidence.first[min(telling)].file if telling else None


def _remarks(found: Findings, utf8_files: frozenset[str]) -> Iterator[str]:
    by_topic: dict[str, list[str]] = {}
    for (topic, path), text in found.notes.items():
        if topic != MIXED and not (topic == NOT_UTF8 and path in utf8_files):
            by_topic.setdefault(topic, []).append(text)
    for _, (first, *rest) in sorted(by_topic.items()):
        yield first + (f" The same goes for {len(rest):,} more of the files." if rest else "")


def _stretches(
    rows: Rows, encoded: Iterator[pa.Array], faults: dict[int, Fault]
) -> Iterator[RecordRun | BadRecord]:
    """The good records and the bad, in the order of the file."""
    unfit = [
        (row, 1, BadRecord(rows.where(row), *why, rows.content(row))) for row, why in faults.items()
    ]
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
