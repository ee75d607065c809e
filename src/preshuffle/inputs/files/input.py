"""`--input-format files`: each file is a row with the columns `text` and `path`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats import stand_ins
from preshuffle.formats.decoding import open_text
from preshuffle.formats.defects import Defect, too_large
from preshuffle.inputs.base import InputFormat
from preshuffle.kernel.arrays import slices_within
from preshuffle.options.memory import MIB
from preshuffle.options.source import as_text
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.sources.files import File, Span
from preshuffle.sources.layout import SourceLayout
from preshuffle.storage import storage_of
from preshuffle.tables.survey import TableFindings
from preshuffle.tables.table_layout import TableLayout, settle_table

_COLUMNS = pa.schema({"text": pa.string(), "path": pa.string()})
_LEAVE_OUT = "Delete it, or leave it out with a glob such as 'DIR/**/*.py'."
_NOT_TEXT = Defect(
    "it is binary, or has bytes that are not valid text",
    f"{_LEAVE_OUT} If it is text that is not UTF-8, name its --encoding, such as cp1252 or utf-16.",
)


class FilesInput(InputFormat):
    def claims(self, files: Sequence[File]) -> bool:
        return False  # Nothing tells whether a file is one example, or each of its lines is.

    def survey(self, spans: Sequence[Span]) -> TableFindings:
        path, names = spans[0].file.path, dict.fromkeys(_COLUMNS.names)
        return TableFindings(path, None, True, names, typed=RowSchema.of(_COLUMNS, path))

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        return settle_table(findings[:1], self.options)

    def read(self, spans: Sequence[Span], layout: SourceLayout) -> Iterator[InputBlock]:
        assert isinstance(layout, TableLayout)
        sizes = np.array([span.file.size for span in spans])
        for some in slices_within(sizes, self.budget.block_bytes // 16):  # They may be compressed.
            files = [span.file for span in spans[some]]
            paths = [file.path for file in files]
            found = storage_of(paths[0]).each(self._text_of, files)
            defects = {n: text for n, text in enumerate(found) if isinstance(text, Defect)}
            texts = [None if n in defects else text for n, text in enumerate(found)]
            table = pa.record_batch([texts, [as_text(file.name) for file in files]], _COLUMNS)
            rows = layout.flags.apply(table.to_struct_array(), defects, is_final=True)
            rows = layout.row_schema.conformed(rows, paths[0])
            yield InputBlock(rows, Places.unnumbered(paths, len(paths))).rejecting(defects)

    def _text_of(self, file: File) -> str | Defect:
        content, limit = bytearray(), self.limits.max_length
        try:
            with open_text(file.path, self.options.tables.encoding) as stream:
                while len(content) <= limit and (more := stream.read(MIB)):
                    content += more
        except DataError as error:
            reason, _, cure = str(error).removeprefix(f"{file.path}: ").partition("\n")
            return Defect(reason.removesuffix("."), cure)
        if len(content) > limit:
            return too_large(max(file.size, len(content)), limit)
        if not content:
            return Defect("it is empty", _LEAVE_OUT)
        stand_in = stand_ins.stand_in(bytes(content[: stand_ins.HEAD]))
        if stand_in and stand_in.reason != stand_ins.WEB_PAGE:
            return stand_in
        try:
            return _NOT_TEXT if b"\0" in content else content.decode()
        except UnicodeDecodeError:
            return _NOT_TEXT
