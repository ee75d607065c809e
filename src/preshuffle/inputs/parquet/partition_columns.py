"""Gives the rows of a Delta table's file the columns that only its log holds."""

import dataclasses

import pyarrow as pa

from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.sources.files import File
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.parsed_block import ParsedBlock


def with_partition(parsed: ParsedBlock, file: File, flags: ColumnFlags) -> ParsedBlock:
    if not file.partition:
        return parsed
    block, rows = parsed.block, parsed.block.examples
    wanted = {name: value for name, value in file.partition if flags.wants(name)}
    declared = parsed.declared
    if declared and not len(block):  # The survey lists the values of some columns, in one row.
        block = InputBlock(pa.repeat({}, 1), Places.unnumbered([file.path], 1))
        added = pa.schema({name: value.type for name, value in wanted.items()})
        declared = unite([declared, RowSchema.of(added, file.path)])
    columns = dict(zip(rows.type.names, rows.flatten(), strict=True))
    columns |= {name: pa.repeat(value, len(block)) for name, value in wanted.items()}
    if columns:
        rows = pa.StructArray.from_arrays(list(columns.values()), list(columns))
        block = dataclasses.replace(block, examples=rows)
    names = [*parsed.names, *(name for name, _ in file.partition)]
    return parsed._replace(block=block, names=names, declared=declared)
