"""What CSV, JSON Lines and plain text share: their files are cut, and checked, by whole records."""

import contextlib

import numpy as np
import pyarrow as pa

from preshuffle.formats.decoding import UNDECODABLE, open_text
from preshuffle.formats.defects import Defect
from preshuffle.formats.limits import Limits
from preshuffle.kernel.text import STRAY, RowSyntax
from preshuffle.options import ReadOptions
from preshuffle.records.input_block import InputBlock
from preshuffle.sources.files import File, Span, spans_from
from preshuffle.storage import storage_of
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.text_blocks import TextBlock, read_blocks


def cut_at_records(
    file: File, spacing: int, options: ReadOptions, limits: Limits, syntax: RowSyntax, skip: int = 0
) -> list[Span]:
    """Follows the records from the line after `skip`, since a line end may lie within quotes."""
    cuts, strays = [(0, 0)], 0
    with open_text(file.path, options.tables.encoding) as text:
        # Finding records in a remote file would cost as much as reading it, without its media.
        is_worth_it = storage_of(file.path).local or ColumnFlags(options).media_kinds
        if is_worth_it and text.offset is not None:
            for block in read_blocks(text.read, syntax, file.path, limits, 0, skip):
                # Blank lines start no span, so a file's last record lies in its last span.
                if text.offset + block.offset - cuts[-1][1] >= spacing and block.widths.any():
                    cuts.append((block.lines_before, text.offset + block.offset))
                strays += int(np.count_nonzero(block.widths == STRAY))
                if strays > options.max_bad_records:
                    break  # The build is going to fail, so the rest need not be cut.
    return spans_from(file, cuts)


def undecodable(block: TextBlock) -> dict[int, Defect]:
    """The records that are not UTF-8."""
    if block.data.max(initial=0) < 128:
        return {}
    with contextlib.suppress(pa.ArrowInvalid):
        block.array.cast(pa.large_string())
        return {}
    texts = enumerate(block.array.to_pylist())
    return {n: UNDECODABLE for n, text in texts if text.decode(errors="ignore").encode() != text}


def good_records(block: TextBlock, defects: dict[int, Defect]) -> InputBlock:
    """The text of the records that are neither blank nor bad, with the bad ones among them."""
    texts = InputBlock(block.array, block.places, originals=block.array).rejecting(defects)
    widths = np.delete(block.widths, list(defects))
    return texts.without(np.flatnonzero(widths == 0))
