"""JSON Lines, or one JSON array of objects, as input."""

import codecs
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np

from preshuffle.errors import DataError
from preshuffle.formats.defects import RESTORE, Defect
from preshuffle.formats.stand_ins import refuse_stand_in
from preshuffle.inputs.base import File, SourceLayout, Span
from preshuffle.inputs.places import Places
from preshuffle.inputs.tables.column_names import json_columns
from preshuffle.inputs.tables.columns import Caveat, RowBlock
from preshuffle.inputs.tables.convert import shown
from preshuffle.inputs.tables.decoding import open_text
from preshuffle.inputs.tables.json_columns import columns_of
from preshuffle.inputs.tables.json_text import set_json_text
from preshuffle.inputs.tables.layout import TableFindings
from preshuffle.inputs.tables.text_blocks import TextBlock, read_blocks
from preshuffle.inputs.tables.text_input import TextInput, as_utf8, good_records, rows_of
from preshuffle.kernel.arrays import Bytes, Ints
from preshuffle.kernel.text import RowSyntax, Widths
from preshuffle.records.rows.flat import TOO_DEEP, Column

Objects: TypeAlias = list[dict[str, Any]]

_CURE = "Correct it. Each line, or each item of one array, must be a JSON object."
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_IS_MARK = np.isin(np.arange(256), list(b'"[]{},'))


class JSONInput(TextInput):
    name = "json"
    max_columns = 10_000  # With more keys than this, values such as ids are being used as keys.
    lossless_output = "jsonl"
    growth = 16  # Python's objects take far more memory than their text.

    def syntax_for_cuts(self, file: File) -> tuple[RowSyntax, int] | None:
        return None if self.is_array(file) else (RowSyntax(), 0)

    def rows(self, span: Span, *, is_utf8: bool) -> Iterator[RowBlock | Caveat]:
        for found in self.objects(span, is_utf8=is_utf8):
            if isinstance(found, Caveat):
                yield found
            else:
                yield from self._tabulate(*found, span.file.path)

    def objects(self, span: Span, *, is_utf8: bool) -> Iterator[tuple[RowBlock, Objects] | Caveat]:
        """Blocks without `columns`, each with its decoded objects."""
        path, is_array = span.file.path, self.is_array(span.file)
        split, items = _ArraySplitter(path) if is_array else RowSyntax(), 0
        with open_text(path, self.options.tables.encoding, span.start, span.stop) as text:
            is_known = is_utf8 or text.has_known_encoding
            for block in read_blocks(text.read, split, path, self.text_limits, span.first):
                defects: dict[int, Defect] = {}
                array = yield from as_utf8(block, defects, is_utf8=is_known)
                texts, objects = array.to_pylist(), []
                for index in np.flatnonzero(good_records(block, defects)).tolist():
                    found = decode_object(texts[index][:-1] if is_array else texts[index])
                    if isinstance(found, Defect):
                        defects[index] = found
                    else:
                        objects.append(found)
                for name in json_columns(self.options):
                    set_json_text(objects, name)
                place = _item_place(block, items) if is_array else block.place
                items += int(np.count_nonzero(block.widths))
                yield rows_of(block, {}, defects, place), objects
        if isinstance(split, _ArraySplitter) and not split.is_closed:
            raise _cut_off(path)

    def settle(self, findings: Sequence[TableFindings]) -> SourceLayout:
        layout = super().settle(findings)
        has_lists = any(info.max_count > 1 for info in layout.schema.values())
        if has_lists and sum(found.rows for found in findings) == 1:
            warning = (
                f"{findings[0].first_file} holds one object, and so gives one example. If the "
                "examples are in a list within it, `jq -c '.KEY[]'` takes them out."
            )
            return dataclasses.replace(layout, warnings=(*layout.warnings, warning))
        return layout

    def is_array(self, file: File) -> bool:
        with open_text(file.path, self.options.tables.encoding) as text:
            head = b""
            while not head and (more := text.read(1 << 12)):
                head = more.lstrip()
        refuse_stand_in(head, file.path)
        if re.match(rb"\{[ \t]*[\r\n]+\s+\"", head):
            raise DataError(
                f"{file.path} holds an object that takes several lines.\nWrite one object on each "
                "line, or one array of objects; `jq -c .` or `jq -c '.KEY[]'` does so."
            )
        return head.startswith(b"[")

    def _tabulate(self, rows: RowBlock, objects: Objects, path: str) -> Iterator[RowBlock]:
        """Gives the rows their columns. Halves a block whose many keys would take too much memory.

        It also halves a block in which two keys give one name, to see if one row has both.
        """
        columns, max_cells = dict[str, Column](), self.budget.block_bytes // 8
        for name, column in columns_of(objects, self.wants, lambda n: self.check_width(n, path)):
            clashes = name in columns
            columns[name] = column
            self.check_width(len(columns), path)
            if clashes and len(objects) == 1:
                raise DataError(
                    f"{rows.where(0)}: two keys give the column {name!r}.\nRename one of them."
                )
            if len(objects) > 1 and (clashes or len(objects) * len(columns) > max_cells):
                del columns
                half = len(objects) // 2
                yield from self._tabulate(rows.part(0, half), objects[:half], path)
                yield from self._tabulate(rows.part(half, len(objects)), objects[half:], path)
                return
        yield rows._replace(columns=columns)


def decode_object(text: bytes) -> dict[str, Any] | Defect:
    try:
        try:
            found = msgspec.json.decode(text)
        except msgspec.DecodeError:
            # Python's json module writes NaN and Infinity, which msgspec refuses.
            found = json.loads(text.removeprefix(codecs.BOM_UTF8).decode(), strict=False)
            json.dumps(found, ensure_ascii=False).encode()  # Raises for a lone surrogate.
    except RecursionError:
        return Defect(f"it has {TOO_DEEP}", "Flatten the record.")
    except UnicodeError:
        return Defect("it has half of a surrogate pair, which is not valid Unicode", _CURE)
    except ValueError as error:
        detail = (
            f"{error.msg} column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        return Defect(f"it is not valid JSON ({detail})", _CURE)
    if isinstance(found, dict):
        return found
    return Defect(f"{shown(text.strip())} is not an object", _CURE)


def _item_place(block: TextBlock, before: int) -> Places:
    numbers = before + np.cumsum(block.widths)
    return dataclasses.replace(block.place, detail=lambda index: f", item {numbers[index]:,}")


def _cut_off(path: str) -> DataError:
    return DataError(
        f"{path}: the JSON array is cut off, or has a bracket or a quote that is not closed.\n"
        + RESTORE
    )


class _ArraySplitter:
    """Splits a JSON array into its items, each with the comma or bracket that follows it.

    The items are not parsed here, so one that is not valid JSON is only a bad record.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._is_open = self.is_closed = False

    def __call__(self, data: Bytes, limit: int, *, final: bool) -> tuple[Ints, Widths]:
        text = data.tobytes()
        if not self._is_open or self.is_closed:
            return self._outside(text, final)
        plain = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
        places = np.flatnonzero(_IS_MARK[plain])
        places = places[~np.logical_xor.accumulate(plain[places] == ord('"'))]
        depths = np.cumsum(_STEPS[plain[places]], dtype=np.int32)
        closing = np.flatnonzero(depths < 0)[:1]
        is_comma = (depths == 0) & (plain[places] == ord(","))
        is_comma[closing[0] if len(closing) else len(places) :] = False
        ends = np.append(places[is_comma], places[closing])[:limit] + 1
        widths = np.ones(len(ends), np.int32)
        if len(closing) and ends[-1] == places[closing[0]] + 1:
            self.is_closed = True
            widths[-1] = bool(text[ends[-2] if len(ends) > 1 else 0 : ends[-1] - 1].strip())
        if final and not len(ends):
            raise _cut_off(self._path)
        return ends, widths

    def _outside(self, text: bytes, final: bool) -> tuple[Ints, Widths]:
        rest = text.lstrip()
        if rest and self.is_closed:
            raise DataError(
                f"{self._path}: {shown(rest)} follows the end of the JSON array.\n"
                "Write one array of objects, or one object on each line."
            )
        self._is_open |= bool(rest)
        # A last CR is left for the next call, so that it and a following LF count as one line end.
        end = len(text) - len(rest) + 1 if rest else len(text) - (text[-1] == 13 and not final)
        return np.array([end] if end else [], np.int64), np.zeros(bool(end) + 0, np.int32)
