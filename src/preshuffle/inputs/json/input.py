"""JSON as input: JSON Lines, an array of rows, or an object that holds them."""

import codecs
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from preshuffle.errors import shown
from preshuffle.formats.decoding import UNDECODABLE, open_text
from preshuffle.formats.defects import BadRecord, Defect
from preshuffle.inputs.base import TableInput
from preshuffle.inputs.json.items import MAX_KEYS, TOO_DEEP, read_items
from preshuffle.inputs.json.shapes import Shape, detect_shape
from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.text import RowSyntax
from preshuffle.options import ReadOptions
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.records.rows.from_json import JsonToArrow
from preshuffle.records.rows.json_keys import KeyNotes, KeyPath, name_of, with_types
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.types import MISSING_TEXT, caseless
from preshuffle.sources.files import File, Span
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables import kept_blocks
from preshuffle.tables.cells import are_gaps
from preshuffle.tables.column_names import with_parents
from preshuffle.tables.objects import parse_objects
from preshuffle.tables.parsed_block import FileWarning, ParsedBlock, check_width
from preshuffle.tables.survey import TableFindings
from preshuffle.tables.table_layout import TableLayout
from preshuffle.tables.text_blocks import TextBlock, read_blocks
from preshuffle.tables.text_files import cut_at_records, good_records, undecodable

Objects: TypeAlias = list[dict[str, Any]]

ROWS_CURE = "If the rows lie within an object, say where with --json-rows KEY, keys or columns."
_CURE = "Correct it. Each line, or each item of one array, must be a JSON object."


@dataclass(kw_only=True)
class _JsonFindings(TableFindings):
    notes: KeyNotes


@dataclass(frozen=True, kw_only=True)
class _JsonLayout(TableLayout):
    json_paths: frozenset[KeyPath]


class JSONInput(TableInput):
    name = "json"
    stored_as = "lines"
    growth = 16  # Python's objects take far more memory than their text.

    _notes: KeyNotes | None = None  # During the survey.
    _json_paths: frozenset[KeyPath] = frozenset()  # After it.

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        if self.shape(file).kind != "lines":
            return super().cut(file, spacing)
        return cut_at_records(file, spacing, self.options, self.text_limits, RowSyntax())

    def parse(self, span: Span) -> Iterator[ParsedBlock | FileWarning]:
        if warning := self.shape(span.file).warning:
            yield FileWarning("shape", warning)
        columns: set[str] = set()

        def count(name: str) -> bool:
            columns.add(name.partition("/")[0])  # The keys within may yet turn out to be JSON.
            check_width(len(columns), span.file.path, MAX_KEYS, ROWS_CURE)
            return True

        converter = JsonToArrow(
            count, convert=self._with_gaps, notes=self._notes, json_paths=self._json_paths
        )
        for block, objects in self.objects(span):
            yield from parse_objects(block, objects, converter, self.flags, self.budget)

    def survey(self, spans: Sequence[Span]) -> Any:
        self._notes = notes = KeyNotes(named_keys(self.options))
        return _JsonFindings(**vars(super().survey(spans)), notes=notes)

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        notes = share_notes(findings)
        notes.check_columns()
        if notes.json_paths or notes.unsigned:
            findings = [_as_decided(each, notes) for each in findings]
        names = {name for each in findings for name in each.names}
        check_width(len(names), findings[0].first_file, MAX_KEYS, ROWS_CURE)
        return _JsonLayout(**vars(super().settle(findings)), json_paths=frozenset(notes.json_paths))

    def read(self, spans: Sequence[Span], layout: SourceLayout) -> Iterator[InputBlock | BadRecord]:
        assert isinstance(layout, _JsonLayout)
        self._notes, self._json_paths = None, layout.json_paths
        if layout.json_paths:  # Only the text still has those values as they were written.
            kept_blocks.discard(self.mode.scratch_file)
        return super().read(spans, layout)

    def shape(self, file: File) -> Shape:
        tables = self.options.tables
        return detect_shape(file, tables.encoding, tables.json_rows, self.limits.max_length)

    def objects(self, span: Span) -> Iterator[tuple[InputBlock, Objects]]:
        """The objects of a span, each time with a block that has their places, but no rows yet."""
        path, tables, limits = span.file.path, self.options.tables, self.text_limits
        if (shape := self.shape(span.file)).kind == "lines":
            with open_text(path, tables.encoding, span.start, span.stop) as text:
                yield from map(
                    _decoded, read_blocks(text.read, RowSyntax(), path, limits, span.first)
                )
            return
        for items in read_items(path, shape, tables, limits):
            defects = {n: _no_object(x) for n, x in enumerate(items.values) if type(x) is not dict}
            defects |= items.defects
            originals = None
            if self.options.max_bad_records:  # Only the rejects file shows them.
                texts = [json.dumps(value, ensure_ascii=False) for value in items.values]
                originals = pa.array(
                    [x.encode(errors="backslashreplace") for x in texts], pa.large_binary()
                )
            places = Places([path], items.unit, items.numbers)
            block = InputBlock(pa.nulls(len(items.values)), places, originals).rejecting(defects)
            yield block, [x for n, x in enumerate(items.values) if n not in defects]

    def _with_gaps(self, name: str, values: pa.Array, _: Ints) -> pa.Array:
        is_text = values.type == pa.string() and not self.flags.given_type(name)
        if is_text and are_gaps(values, na_words=self.flags.na_words):
            return pa.ExtensionArray.from_storage(MISSING_TEXT, values)
        return values


def named_keys(options: ReadOptions) -> frozenset[str]:
    """The keys that options read, and the objects in which any option names a key."""
    tables, sequences = options.tables, options.sequences
    read = [*options.key_columns(), *(sequences.unique_by or ()), *(sequences.pack or ())]
    read += filter(None, [sequences.length_by, *options.dedup_columns])
    listed = [*(tables.columns or ()), *(tables.types or ())]
    names = [*read, *(outer for name in (*read, *listed) for outer in with_parents(name)[1:])]
    return frozenset(map(caseless, names))


def share_notes(findings: Iterable[Any]) -> KeyNotes:
    """Gives each survey of JSON rows among these the notes of them all, which it also returns."""
    surveys = [each for each in findings if isinstance(each, _JsonFindings)]
    joined = KeyNotes(surveys[0].notes.named if surveys else ())
    for notes in {id(each.notes): each.notes for each in surveys}.values():
        joined.add(notes)
    for each in surveys:
        each.notes = joined
    return joined


def _as_decided(findings: _JsonFindings, notes: KeyNotes) -> _JsonFindings:
    """The findings of a survey that had known the types from its start."""
    before = findings.typed
    kind = with_types(pa.struct(before.arrow), notes.json_paths, notes.unsigned)
    json_names = set(map(name_of, notes.json_paths))
    places = dict.fromkeys(json_names, findings.first_file) | dict(before.places)
    typed = RowSchema(pa.schema(kind), places=places)
    within = {x for x in findings.names if not json_names.isdisjoint(with_parents(x)[1:])}
    gone = within.difference(typed.names)
    return replace(
        findings,
        typed=typed,
        names={name: None for name in findings.names if name not in gone},
        headers={header - gone: file for header, file in reversed(findings.headers.items())},
    )


def _decoded(text: TextBlock) -> tuple[InputBlock, Objects]:
    defects, objects, lines = undecodable(text), [], text.array.to_pylist()
    for index in np.flatnonzero(text.widths).tolist():
        if isinstance(decoded := defects.get(index) or decode_object(lines[index]), Defect):
            defects[index] = decoded
        else:
            objects.append(decoded)
    return good_records(text, defects), objects


def decode_object(line: bytes) -> dict[str, Any] | Defect:
    try:
        try:
            value = msgspec.json.decode(line)
        except msgspec.DecodeError:
            # Python's json module writes NaN and Infinity, which msgspec refuses.
            value = json.loads(line.removeprefix(codecs.BOM_UTF8).decode(), strict=False)
            json.dumps(value, ensure_ascii=False).encode()  # Raises for a lone surrogate.
    except RecursionError:
        return TOO_DEEP
    except UnicodeError:
        return Defect("it has half of a surrogate pair, which is not valid Unicode", _CURE)
    except json.JSONDecodeError as error:
        if b"\0" in line:  # As UTF-16 has.
            return UNDECODABLE
        return Defect(f"it is not valid JSON ({error.msg} column {error.colno})", _CURE)
    except ValueError:
        return Defect("it has an integer of thousands of digits", "Put it in quotes.")
    return value if isinstance(value, dict) else _no_object(value)


def _no_object(value: Any) -> Defect:
    return Defect(f"{shown(json.dumps(value).encode())} is not an object", _CURE)
