"""JSON Lines, or one JSON array of objects, as input."""

import codecs
import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from preshuffle.errors import DataError
from preshuffle.inputs.base import File, SourceLayout, Span
from preshuffle.inputs.tables.columns import TOO_DEEP, Column, Note, Rows
from preshuffle.inputs.tables.convert import Fault, shown
from preshuffle.inputs.tables.lines import TextInput, as_utf8, rows_of
from preshuffle.inputs.tables.objects import columns_of
from preshuffle.inputs.tables.split import Records, Syntax, Widths, read_records
from preshuffle.inputs.tables.table import Findings
from preshuffle.inputs.tables.text import open_text
from preshuffle.kernel.arrays import Bools, Bytes, Ints

_CURE = "Correct it. Each line, or each item of one array, must be a JSON object."
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_IS_MARK = np.isin(np.arange(256), list(b'"[]{},'))


class JSONInput(TextInput):
    name = "json"
    max_columns = 10_000  # More keys than this are values, such as ids, and not names.

    def syntax_for_cuts(self, file: File) -> tuple[Syntax, int] | None:
        return None if self._is_array(file) else (Syntax(), 0)

    def rows(self, span: Span, *, is_utf8: bool) -> Iterator[Rows | Note]:
        path, is_array = span.file.path, self._is_array(span.file)
        split, items = _Items(path) if is_array else Syntax(), 0
        # Python's objects weigh far more than their text.
        sizes = self.sizes._replace(block_bytes=self.sizes.block_bytes // 2)
        with open_text(path, self.options.tables.encoding, span.start, span.stop) as text:
            for records in read_records(text.read, split, path, sizes, span.first):
                faults: dict[int, Fault] = {}
                array = yield from as_utf8(records, faults, is_utf8=is_utf8 or text.is_declared)
                texts = array.to_pylist()
                good: Bools = records.widths != 0
                good[list(faults)] = False
                objects = []
                for index in np.flatnonzero(good).tolist():
                    found = _decode(texts[index][:-1] if is_array else texts[index])
                    if isinstance(found, Fault):
                        faults[index], good[index] = found, False
                    else:
                        objects.append(found)
                place = _item_place(records, items) if is_array else records.place
                items += int(np.count_nonzero(records.widths))
                yield from self._tabulate(rows_of(records, good, {}, faults, place), objects, path)
        if isinstance(split, _Items) and not split.is_closed:
            raise _cut_off(path)

    def settle(self, findings: Sequence[Findings]) -> SourceLayout:
        layout = super().settle(findings)
        has_lists = any(info.max_count > 1 for info in layout.schema.values())
        if has_lists and sum(found.rows for found in findings) == 1:
            warning = (
                f"{findings[0].first_file} holds one object, and so gives one example. If the "
                "examples are in a list within it, `jq -c '.KEY[]'` takes them out."
            )
            return dataclasses.replace(layout, warnings=(*layout.warnings, warning))
        return layout

    def _is_array(self, file: File) -> bool:
        with open_text(file.path, self.options.tables.encoding) as text:
            head = b""
            while not head and (more := text.read(1 << 12)):
                head = more.lstrip()
        if re.match(rb"\{[ \t]*[\r\n]+\s+\"", head):
            raise DataError(
                f"{file.path} holds an object that takes several lines.\nWrite one object on each "
                "line, or one array of objects; `jq -c .` or `jq -c '.KEY[]'` does so."
            )
        return head.startswith(b"[")

    def _tabulate(self, rows: Rows, objects: list[dict[str, Any]], path: str) -> Iterator[Rows]:
        """Rows with few keys in common make many cells, so they are taken a few at a time."""
        columns: dict[str, Column] = {}
        for name, column in columns_of(objects, self.wants, lambda n: self.check_width(n, path)):
            clashes = name in columns
            columns[name] = column
            self.check_width(len(columns), path)
            if clashes and len(objects) == 1:
                raise DataError(
                    f"{rows.where(0)}: two keys give the column {name!r}.\nRename one of them."
                )
            if len(objects) > 1 and (clashes or len(objects) * len(columns) > self._max_cells):
                del columns
                half = len(objects) // 2
                yield from self._tabulate(rows.part(0, half), objects[:half], path)
                yield from self._tabulate(rows.part(half, len(objects)), objects[half:], path)
                return
        yield rows._replace(columns=columns)

    @property
    def _max_cells(self) -> int:
        return self.budget.block_bytes // 8


def _decode(text: bytes) -> dict[str, Any] | Fault:
    try:
        try:
            found = msgspec.json.decode(text)
        except msgspec.DecodeError:
            # Python's own writer puts out NaN and Infinity, which only its own reader takes.
            found = json.loads(text.removeprefix(codecs.BOM_UTF8).decode(), strict=False)
            json.dumps(found, ensure_ascii=False).encode()
    except RecursionError:
        return Fault(f"it has {TOO_DEEP}", "Flatten the record.")
    except UnicodeError:
        return Fault("it has half of a surrogate pair, which is no text", _CURE)
    except ValueError as error:
        detail = (
            f"{error.msg} column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        return Fault(f"it is not valid JSON ({detail})", _CURE)
    if isinstance(found, dict):
        return found
    return Fault(f"{shown(text.strip())} is not an object", _CURE)


def _item_place(records: Records, before: int) -> Callable[[int], str]:
    numbers = before + np.cumsum(records.widths)
    return lambda index: f"{records.place(index)}, item {numbers[index]}"


def _cut_off(path: str) -> DataError:
    return DataError(
        f"{path}: the JSON array is cut off, or has a bracket or a quote that is not closed.\n"
        "Restore the file from its source, or write it again."
    )


class _Items:
    """Splits an array into items, each with the comma or bracket after it. The rest has width 0."""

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
        # A CR waits for the LF that may follow it, so that the two count as one line end.
        end = len(text) - len(rest) + 1 if rest else len(text) - (text[-1] == 13 and not final)
        return np.array([end] if end else [], np.int64), np.zeros(bool(end) + 0, np.int32)
