"""Gives a parsed block the columns and types that were settled for its source."""

import dataclasses
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.formats.defects import Defect
from preshuffle.kernel.csv_cells import Cells, RowLayout
from preshuffle.records.input_block import InputBlock
from preshuffle.records.rows.row_schema import unite_types
from preshuffle.records.rows.stacks import stacks_of
from preshuffle.records.rows.types import conform
from preshuffle.sources.files import File
from preshuffle.sources.hive import partitions_of
from preshuffle.tables.convert import TYPES, convert, misfit
from preshuffle.tables.parsed_block import ParsedBlock
from preshuffle.tables.table_layout import TableLayout


def typed_rows(parsed: ParsedBlock, file: File, layout: TableLayout) -> InputBlock:
    block, rows, defects = parsed.block, parsed.block.examples, dict[int, Defect]()
    if not len(block):
        return block
    if parsed.cells:
        rows = _typed_cells(parsed, parsed.cells, layout, defects)
    else:
        rows = layout.flags.apply(rows, defects, is_final=True)
    partitions = {
        name: pa.repeat(pa.scalar(text, pa.string()), len(block))
        for name, text in partitions_of(file).items()
        if parsed.lacks(name)
    }
    if partitions:
        columns = dict(zip(rows.type.names, rows.flatten(), strict=True))
        for name, folder in _converted(partitions, layout, defects, decimal_comma=False).items():
            columns[name] = _filled(columns[name], folder) if name in columns else folder
        rows = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    if not rows.type.num_fields:  # Then it may have lost its length.
        rows = pa.repeat({}, len(block))
    rows = (layout.parsed_schema or layout.row_schema).conformed(rows, block.places(0))
    return dataclasses.replace(block, examples=rows, stored_at=None).rejecting(defects)


def _typed_cells(
    parsed: ParsedBlock, row_layout: RowLayout, layout: TableLayout, defects: dict[int, Defect]
) -> pa.StructArray:
    """Plain numbers are parsed where they lie, and other columns are first copied as text."""
    cells, typed = Cells(parsed.block.examples, row_layout), dict[str, pa.Array]()
    kept = {x: layout.conversions[x] for x in row_layout.columns if x in layout.conversions}
    point = "comma" if parsed.decimal_comma else "point"  # As the survey has seen it.
    plain = [x for x, how in kept.items() if how.decimal == point and not layout.flags.cleans(x)]
    for to in ("int", "float"):
        typed |= cells.numbers([name for name in plain if kept[name].to == to], TYPES[to])
    texts = cells.texts([name for name in kept if name not in typed])
    typed |= _converted(texts, layout, defects, decimal_comma=parsed.decimal_comma)
    return pa.StructArray.from_arrays([typed[name] for name in kept], list(kept))


def _filled(own: pa.Array, folder: pa.Array) -> pa.Array:
    """A row's own value wins over that of its Hive folder."""
    kind = unite_types(own.type, folder.type)
    return pc.if_else(own.is_valid(), conform(own, kind), conform(folder, kind))


def _converted(
    columns: Mapping[str, pa.Array],
    layout: TableLayout,
    defects: dict[int, Defect],
    *,
    decimal_comma: bool,
) -> dict[str, pa.Array]:
    """The kept columns of cells in their types. A bad row gets the defect of one of its cells."""
    conversions, flags = layout.conversions, layout.flags
    cells = {
        name: flags.cleaned_cells(name, x) for name, x in columns.items() if name in conversions
    }
    typed, misfits = dict[str, pa.Array](), list[tuple[str, int]]()
    length = len(next(iter(cells.values()), ()))
    for names, stack in stacks_of(((x, cells[x], conversions[x]) for x in cells), length):
        conversion = conversions[names[0]]
        if decimal_comma:  # The survey has seen this file's marks swapped.
            swapped = "comma" if conversion.decimal == "point" else "point"
            conversion = conversion._replace(decimal=swapped)
        values, wrong = convert(stack, conversion)
        typed |= {name: values.slice(n * length, length) for n, name in enumerate(names)}
        misfits += [(names[index // length], index % length) for index in wrong.tolist()]
    for name, row in sorted(misfits):
        if row not in defects:
            defects[row] = misfit(name, conversions[name], cells[name].slice(row, 1))
    return {name: typed[name] for name in cells}
