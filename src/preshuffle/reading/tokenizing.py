"""`--tokenizer`: replaces the column of text by `input_ids`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError, listing, suggestion, types_flag
from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import ints, slices_within
from preshuffle.options.checks import INPUT_IDS
from preshuffle.reading.setup import ReadSetup
from preshuffle.reading.tokenizer import Tokenizer
from preshuffle.records.input_block import InputBlock
from preshuffle.records.rows import other_readers
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.types import is_binary, is_string

_ROW_WEIGHT = 32  # Even an empty text takes as much of the library's memory as so many bytes do.
_UNDECODABLE = Defect(
    "its text has bytes that are not valid UTF-8", "Decode them in a function of --map."
)


def tokenized_schema(
    rows: RowSchema, tokenizer: Tokenizer, setup: ReadSetup, place: str
) -> RowSchema:
    """The columns as they are stored."""
    column = setup.options.tokenized_column
    _check_columns(rows.row_type, column, place)
    fields = [_ids_field(tokenizer, setup) if x.name == column else x for x in rows.arrow]
    categories = {name: x for name, x in rows.categories.items() if name != column}
    arrow = other_readers.carried(pa.schema(fields), [rows.arrow])
    return RowSchema(other_readers.completed(arrow, categories), categories, rows.places)


def tokenized(
    block: InputBlock, tokenizer: Tokenizer, setup: ReadSetup
) -> Iterator[tuple[InputBlock, pa.Array]]:
    """The block in parts, with ids in the place of the texts. Each comes with those texts."""
    column = setup.options.tokenized_column
    _check_columns(block.examples.type, column, block.places(0))
    block = block.rejecting(_defects(block.examples.field(column), column))
    texts = block.examples.field(column).cast(pa.large_string())
    if not len(block):
        yield block, texts
        return
    fields, index = list(block.examples.type), block.examples.type.get_field_index(column)
    fields[index] = _ids_field(tokenizer, setup)
    weights = ints(pc.binary_length(texts)) + _ROW_WEIGHT
    for some in slices_within(weights, setup.budget.text_bytes):
        part = block.part(some.start, some.stop)
        columns = part.examples.flatten()
        columns[index] = _encoded(texts[some], tokenizer, fields[index].type, part)
        rows = pa.StructArray.from_arrays(columns, fields=fields)
        yield replace(part, examples=rows), texts[some]


def _ids_field(tokenizer: Tokenizer, setup: ReadSetup) -> pa.Field:
    """Much of a build's time goes into moving the ids, so half their size is worth having."""
    is_narrow = setup.output.narrow_ids and tokenizer.info.ids <= 1 << 16
    return pa.field(INPUT_IDS, pa.list_(pa.uint16() if is_narrow else pa.int32()))


def _encoded(
    texts: pa.Array, tokenizer: Tokenizer, kind: pa.ListType, block: InputBlock
) -> pa.ListArray:
    try:
        return tokenizer.encode(texts.to_pylist(), kind)
    except Exception as error:
        if type(error) not in (Exception, ValueError):  # What the library's versions raise.
            raise
        raise DataError(
            f"--tokenizer {tokenizer.info.name} failed on a text from {block.places(0)} to "
            f"{block.places(len(block) - 1)}: {error}.\nUse a tokenizer that takes any text, or "
            "leave such rows out with --map."
        ) from error


def _defects(texts: pa.Array, column: str) -> dict[int, Defect]:
    lacking = Defect(
        f"it has no {column!r} to tokenise", "Give it one, or leave such rows out with --map."
    )
    defects = dict.fromkeys(np.flatnonzero(texts.is_null()).tolist(), lacking)
    try:
        texts.cast(pa.large_string())
    except pa.ArrowInvalid:
        for row, data in enumerate(texts.to_pylist()):
            if data and data.decode(errors="ignore").encode() != data:
                defects[row] = _UNDECODABLE
    return defects


def _check_columns(rows: pa.StructType, column: str, place: str) -> None:
    if column not in rows.names:
        raise DataError(
            f"--tokenizer needs the column {column!r}, which the rows of {place} lack.\n"
            f"{suggestion(column, rows.names)}Name one of {listing(rows.names, 50)} with "
            "--text-column, and keep it in --columns."
        )
    kind = rows.field(column).type
    if not (is_string(kind) or is_binary(kind) or pa.types.is_null(kind)):
        raise DataError(
            f"--tokenizer needs text, but the column {column!r} of {place} has {kind}.\n"
            f"Name another with --text-column, or make it text with {types_flag('text', column)} "
            "or --map."
        )
    if INPUT_IDS in rows.names and column != INPUT_IDS:
        raise DataError(
            f"--tokenizer makes the column {INPUT_IDS!r}, which the rows of {place} have already.\n"
            f"Leave out --tokenizer, or leave that column out with {types_flag('skip', INPUT_IDS)}."
        )
