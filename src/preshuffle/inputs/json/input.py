"""JSON as input: JSON Lines, an array of rows, or an object that holds them."""

import codecs
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import msgspec
import numpy as np

from preshuffle.errors import DataError
from preshuffle.formats.decoding import open_text
from preshuffle.formats.defects import Defect
from preshuffle.inputs.base import File, Span
from preshuffle.inputs.json.items import HEADER, MAX_KEYS, Items, items_of
from preshuffle.inputs.json.shapes import Document, Shape, shape_of
from preshuffle.inputs.parquet.json_columns import set_json_text
from preshuffle.inputs.tables.columns import Caveat, RowBlock, check_width
from preshuffle.inputs.tables.json_columns import columns_of
from preshuffle.inputs.tables.text_input import TextInput, as_utf8, good_records, rows_of
from preshuffle.kernel.text import RowSyntax
from preshuffle.reading.size_warnings import JSON_CURE
from preshuffle.records.rows.flat import TOO_DEEP, Column
from preshuffle.tables.column_names import json_columns
from preshuffle.tables.convert import shown
from preshuffle.tables.text_blocks import read_blocks

Objects: TypeAlias = list[dict[str, Any]]

_CURE = "Correct it. Each line, or each item of one array, must be a JSON object."


class JSONInput(TextInput):
    name = "json"
    max_columns = MAX_KEYS
    lossless_output = "jsonl"
    growth = 16  # Python's objects take far more memory than their text.

    def syntax_for_cuts(self, file: File) -> tuple[RowSyntax, int] | None:
        return (RowSyntax(), 0) if self.shape(file).kind == "lines" else None

    def rows(self, span: Span, *, is_utf8: bool) -> Iterator[RowBlock | Caveat]:
        for found in self.objects(span, is_utf8=is_utf8):
            if isinstance(found, Caveat):
                yield found
            else:
                yield from self._tabulate(*found, span.file.path)

    def objects(self, span: Span, *, is_utf8: bool) -> Iterator[tuple[RowBlock, Objects] | Caveat]:
        """Blocks without `columns`, each with its decoded objects."""
        if warning := self.shape(span.file).warning:
            yield Caveat("shape", warning)
        for items, is_known in self._items(span):
            block, defects, objects = items.block, dict[int, Defect](), []
            array = yield from as_utf8(block, defects, is_utf8=is_utf8 or is_known)
            texts = array.to_pylist()
            for index in np.flatnonzero(good_records(block, defects)).tolist():
                found = decode_object(items.as_json(texts[index]), items.as_row)
                if isinstance(found, Defect):
                    defects[index] = found
                elif found is HEADER:
                    block = replace(block, widths=block.widths * (np.arange(len(block)) != index))
                else:
                    objects.append(found)
            for name in json_columns(self.options):
                set_json_text(objects, name)
            yield rows_of(block, {}, defects, items.place), objects

    def check_width(self, columns: int, path: str) -> None:
        check_width(columns, self.max_columns, path, JSON_CURE)

    def shape(self, file: File) -> Shape:
        return shape_of(file, self.options.tables.encoding, self.options.tables.json_rows)

    def _items(self, span: Span) -> Iterator[tuple[Items, bool]]:
        """The text of the rows, and whether its encoding is known."""
        path, tables, limits = span.file.path, self.options.tables, self.text_limits
        with open_text(path, tables.encoding, span.start, span.stop) as text:
            if (shape := self.shape(span.file)).kind == "lines":
                blocks = read_blocks(text.read, RowSyntax(), path, limits, span.first)
                found: Iterator[Items] = (Items(block, block.place) for block in blocks)
            else:
                found = items_of(Document(path, tables.encoding), shape, tables, limits)
            yield from ((items, text.has_known_encoding) for items in found)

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


def decode_object(
    text: bytes, as_row: Callable[[Any], Any] | None = None
) -> dict[str, Any] | Defect:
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
    found = as_row(found) if as_row else found
    if isinstance(found, dict | Defect):
        return found
    return Defect(f"{shown(text.strip())} is not an object", _CURE)
