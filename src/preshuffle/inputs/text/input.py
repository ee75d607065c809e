"""`--input-format text`: each line is an example with the feature `text`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.formats import stand_ins
from preshuffle.formats.decoding import open_text
from preshuffle.formats.defects import Defect
from preshuffle.inputs.base import File, Span
from preshuffle.inputs.tables.columns import Caveat, RowBlock
from preshuffle.inputs.tables.text_input import TextInput, as_utf8, good_records, rows_of
from preshuffle.kernel.text import RowSyntax
from preshuffle.records.rows.flat import Column
from preshuffle.tables.text_blocks import read_blocks


class PlainTextInput(TextInput):
    name = "text"
    growth = 4

    @classmethod
    def claims(cls, files: Sequence[File]) -> bool:
        return False  # Nothing tells lines of prose from a table of one column.

    def syntax_for_cuts(self, file: File) -> tuple[RowSyntax, int]:
        return RowSyntax(), 0

    def rows(self, span: Span, *, is_utf8: bool) -> Iterator[RowBlock | Caveat]:
        path = span.file.path
        with open_text(path, self.options.tables.encoding, span.start, span.stop) as text:
            for block in read_blocks(text.read, RowSyntax(), path, self.text_limits, span.first):
                if not block.lines_before:
                    yield from _check_start(block.data[: stand_ins.HEAD].tobytes(), path)
                block = replace(block, widths=np.ones_like(block.widths))  # A blank line counts.
                defects: dict[int, Defect] = {}
                is_known = is_utf8 or text.has_known_encoding
                lines = yield from as_utf8(block, defects, is_utf8=is_known)
                lines = lines.filter(good_records(block, defects)).view(pa.large_string())
                columns = {"text": Column((pc.ascii_rtrim(lines, "\r\n"),))}
                yield rows_of(block, columns, defects, block.place)._replace(header=("text",))


def _check_start(head: bytes, path: str) -> Iterator[Caveat]:
    """Refuses a pointer to the data. A web page is text too, and may be meant."""
    if not (found := stand_ins.stand_in(head)):
        return
    if found.reason != stand_ins.WEB_PAGE:
        raise found.error(path)
    if ".htm" not in path.rpartition("/")[2].lower():
        yield Caveat("page", f"{path} is an HTML page, and its lines are read as text.")
