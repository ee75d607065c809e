"""Makes rows of Python's dicts, be they from JSON or from a PCollection, and applies the flags."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from preshuffle.errors import DataError, types_flag
from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import Ints
from preshuffle.options.memory import Budget
from preshuffle.records.input_block import InputBlock
from preshuffle.records.rows.from_json import JsonToArrow
from preshuffle.records.rows.json_keys import KeyNotes, KeyPath
from preshuffle.records.rows.row_schema import TypeConflict
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.parsed_block import ParsedBlock

# Of the objects within one row. A key takes kilobytes as a column, and a gap takes 8 bytes.
_MOST_KEYS, _MOST_GAPS = 20_000, 1 << 23
_MOST_TOO_WIDE = 4  # Each costs another try at the row.


class _TooSparse(Exception):
    """A block has so many different keys that its columns would take too much memory."""


def parse_objects(
    block: InputBlock,
    objects: list[dict[str, Any]],
    converter: JsonToArrow,
    flags: ColumnFlags,
    budget: Budget,
) -> Iterator[ParsedBlock]:
    """`block` has the places of the objects, but no rows yet."""
    names, defects, keys, gaps = dict[str, None](), dict[int, Defect](), 0, 0
    widths = dict[KeyPath, int]()

    def wants(name: str) -> bool:
        names[name] = None
        if len(objects) > 1 and len(objects) * len(names) > budget.block_bytes // 8:
            raise _TooSparse
        return converter.wants(name) and flags.wants(name)

    def check_size(path: KeyPath, more_keys: int, more_gaps: int) -> None:
        nonlocal keys, gaps
        keys, gaps, widths[path] = keys + more_keys, gaps + more_gaps, more_keys
        most_gaps = budget.block_bytes // 8 if len(objects) > 1 else _MOST_GAPS
        if keys > _MOST_KEYS or gaps > most_gaps:
            raise _TooSparse

    def convert(name: str, values: pa.Array, rows: Ints) -> pa.Array:
        # The flags come first, because they may be what gives a key's values one type.
        return converter.convert(name, flags.converted(name, values, rows, defects), rows)

    flagged = replace(
        converter,
        wants=wants,
        json_keys=flags.json_columns,
        has_type=lambda name: flags.given_type(name) is not None,
        convert=convert,
        check_size=check_size,
    )
    try:
        rows = flagged.rows(objects)
    except TypeConflict as conflict:
        raise conflict.error(*map(block.places, conflict.rows)) from None
    except _TooSparse:
        rows = None
    if rows is not None:
        block = replace(block, examples=rows).rejecting(defects)
        yield ParsedBlock(block, list(names), has_header=False)
    elif len(objects) > 1:
        for start, stop in (0, len(objects) // 2), (len(objects) // 2, len(objects)):
            half = block.part(start, stop)
            yield from parse_objects(half, objects[start:stop], converter, flags, budget)
    else:
        with _without_widest(widths, converter.notes, block.places(0)):
            yield from parse_objects(block, objects, converter, flags, budget)


@contextlib.contextmanager
def _without_widest(
    widths: Mapping[KeyPath, int], notes: KeyNotes | None, place: str
) -> Iterator[None]:
    """Passes over a row's widest object, since other rows may yet show that it stays JSON."""
    paths = [path for path in widths if not (notes and notes.stays_json(path))]
    path = max(paths or widths, key=widths.__getitem__)
    column = str(path[0])
    error = (
        f"{place}: the objects in {column!r} have too many different keys to become "
        f"columns.\n{types_flag('json', column)} keeps them as JSON text."
    )
    if not (notes and paths) or len({*notes.too_wide, path}) > _MOST_TOO_WIDE:
        raise DataError(error)
    notes.too_wide.setdefault(path, error)
    notes.json_paths.add(path)
    yield
    notes.json_paths.remove(path)
