"""`--input-format text`: each line is a row with the column `text`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.formats import stand_ins
from preshuffle.formats.decoding import UNDECODABLE, open_text
from preshuffle.inputs.base import TableInput
from preshuffle.kernel.text import RowSyntax
from preshuffle.sources.files import File, Span
from preshuffle.tables.parsed_block import ParsedBlock
from preshuffle.tables.text_blocks import read_blocks
from preshuffle.tables.text_files import cut_at_records, good_records, undecodable


class TextInput(TableInput):
    name = "text"
    growth = 4

    def claims(self, files: Sequence[File]) -> bool:
        return False  # Nothing tells lines of prose from a table of one column.

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        return cut_at_records(file, spacing, self.options, self.text_limits, RowSyntax())

    def parse(self, span: Span) -> Iterator[ParsedBlock]:
        path = span.file.path
        with open_text(path, self.options.tables.encoding, span.start, span.stop) as text:
            for block in read_blocks(text.read, RowSyntax(), path, self.text_limits, span.first):
                if not block.lines_before:
                    _check_start(block.data[: stand_ins.HEAD].tobytes(), path)
                block = replace(block, widths=np.ones_like(block.widths))  # A blank line counts.
                lines = good_records(block, undecodable(block))
                texts = pc.ascii_rtrim(lines.examples.view(pa.large_string()), "\r\n")
                rows = pa.StructArray.from_arrays([texts.cast(pa.string())], ["text"])
                yield ParsedBlock(replace(lines, examples=rows), ["text"])


def _check_start(head: bytes, path: str) -> None:
    """Refuses what is no text, or only points to it. A web page is text if it is named as one."""
    if b"\0" in head[:4] or b"\n\0" in head or b"\0\n" in head:
        raise UNDECODABLE.error(path)
    if not (stand_in := stand_ins.stand_in(head)):
        return
    if stand_in.reason != stand_ins.WEB_PAGE:
        raise stand_in.error(path)
    if ".htm" not in path.rpartition("/")[2].lower():
        raise DataError(f"{stand_in.error(path)} If the page is the data, add .html to its name.")
