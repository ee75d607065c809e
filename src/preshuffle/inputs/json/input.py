"""JSON as input: JSON Lines, an array of rows, or an object that holds them."""

import codecs
import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from preshuffle.errors import shown
from preshuffle.formats.decoding import UNDECODABLE, open_text
from preshuffle.formats.defects import Defect
from preshuffle.inputs.base import TableInput
from preshuffle.inputs.json.items import MAX_KEYS, read_items
from preshuffle.inputs.json.shapes import Shape, detect_shape
from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.text import RowSyntax
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.records.rows.flat import TOO_DEEP
from preshuffle.records.rows.from_json import JsonToArrow
from preshuffle.records.rows.row_schema import TypeConflict
from preshuffle.records.rows.types import MISSING_TEXT
from preshuffle.sources.files import File, Span
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables.cells import are_gaps
from preshuffle.tables.parsed_block import FileWarning, ParsedBlock, check_width
from preshuffle.tables.text_blocks import TextBlock, read_blocks
from preshuffle.tables.text_files import cut_at_records, good_records, undecodable

Objects: TypeAlias = list[dict[str, Any]]

ROWS_CURE = "If the rows lie within an object, say where with --json-rows KEY, keys or columns."
_CURE = "Correct it. Each line, or each item of one array, must be a JSON object."


class _TooSparse(Exception):
    """A block has so many different keys that its columns would take too much memory."""


class JSONInput(TableInput):
    name = "json"
    stored_as = "lines"
    growth = 16  # Python's objects take far more memory than their text.

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        if self.shape(file).kind != "lines":
            return super().cut(file, spacing)
        return cut_at_records(file, spacing, self.options, self.text_limits, RowSyntax())

    def parse(self, span: Span) -> Iterator[ParsedBlock | FileWarning]:
        if warning := self.shape(span.file).warning:
            yield FileWarning("shape", warning)
        names: set[str] = set()
        for block, objects in self.objects(span):
            for parsed in self._as_rows(block, objects):
                names.update(parsed.names)
                check_width(len(names), span.file.path, MAX_KEYS, ROWS_CURE)
                yield parsed

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        names = {name for each in findings for name in each.names}
        check_width(len(names), findings[0].first_file, MAX_KEYS, ROWS_CURE)
        return super().settle(findings)

    def shape(self, file: File) -> Shape:
        return detect_shape(file, self.options.tables.encoding, self.options.tables.json_rows)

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

    def _as_rows(self, block: InputBlock, objects: Objects) -> Iterator[ParsedBlock]:
        names, defects, flags = dict[str, None](), dict[int, Defect](), self.flags

        def wants(name: str) -> bool:
            names[name] = None
            if len(objects) > 1 and len(objects) * len(names) > self.budget.block_bytes // 8:
                raise _TooSparse
            check_width(len(names), block.places.path(0), MAX_KEYS, ROWS_CURE)
            return flags.wants(name)

        converter = JsonToArrow(
            wants,
            flags.json_columns,
            lambda name: flags.given_type(name) is not None,
            functools.partial(self._after_flags, defects=defects),
        )
        try:
            rows = converter.rows(objects)
        except TypeConflict as conflict:
            raise conflict.error(*map(block.places, conflict.rows)) from None
        except _TooSparse:
            half = len(objects) // 2
            yield from self._as_rows(block.part(0, half), objects[:half])
            yield from self._as_rows(block.part(half, len(objects)), objects[half:])
            return
        block = replace(block, examples=rows).rejecting(defects)
        yield ParsedBlock(block, list(names), has_header=False)

    def _after_flags(
        self, name: str, values: pa.Array, rows: Ints, defects: dict[int, Defect]
    ) -> pa.Array:
        """The flags come first, because they may be what gives a key's values one type."""
        values = self.flags.converted(name, values, rows, defects)
        is_text = values.type == pa.string() and not self.flags.given_type(name)
        if is_text and are_gaps(values, na_words=self.flags.na_words):
            return pa.ExtensionArray.from_storage(MISSING_TEXT, values)
        return values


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
        return Defect(f"it has {TOO_DEEP}", "Flatten the record.")
    except UnicodeError:
        return Defect("it has half of a surrogate pair, which is not valid Unicode", _CURE)
    except json.JSONDecodeError as error:
        if b"\0" in line:  # As UTF-16 has.
            return UNDECODABLE
        return Defect(f"it is not valid JSON ({error.msg} column {error.colno})", _CURE)
    except ValueError as error:
        return Defect(f"it is not valid JSON ({error})", _CURE)
    return value if isinstance(value, dict) else _no_object(value)


def _no_object(value: Any) -> Defect:
    return Defect(f"{shown(json.dumps(value).encode())} is not an object", _CURE)
