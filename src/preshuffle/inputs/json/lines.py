"""JSON as input to JSON Lines. A line's syntax is checked, and its bytes stay as they are."""

import collections
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.formats.decoding import open_text
from preshuffle.formats.defects import BadRecord, Defect
from preshuffle.inputs.base import InputFormat, RecordRun, SourceLayout, Span
from preshuffle.inputs.json.input import JSONInput, Objects, decode_object
from preshuffle.inputs.tables.columns import Caveat
from preshuffle.inputs.tables.table_input import interleave, partitions_of
from preshuffle.inputs.tables.text_input import as_utf8, good_records, rows_of
from preshuffle.kernel.json_syntax import are_objects
from preshuffle.kernel.text import RowSyntax
from preshuffle.options.memory import MIB, Budget
from preshuffle.tables.column_names import class_columns, types_flag
from preshuffle.tables.settle import Caveats, file_warnings
from preshuffle.tables.text_blocks import TextBlock, read_blocks

_SAMPLE_FILES = 8
_SAMPLE = Budget(block_bytes=JSONInput.growth * MIB, block_rows=128)


class JSONLineInput(JSONInput):
    def survey(self, spans: Sequence[Span]) -> tuple[Objects, dict[str, str], Caveats]:
        """The first objects of the first files, for the reader, and a file for each partition."""
        sample, reader = [], JSONInput(self.options, _SAMPLE, self.demands)
        caveats: Caveats = {}
        for file in (span.file for span in spans if not span.start):
            if warning := self.shape(file).warning:
                caveats["shape", file.path] = warning
            if file.number < _SAMPLE_FILES:
                blocks = reader.objects(Span(file, 0, file.size), is_utf8=True)
                sample += next((x[1] for x in blocks if not isinstance(x, Caveat) and x[1]), [])
        partitions = {name: s.file.path for s in spans[::-1] for name in partitions_of(s.file)}
        return sample, partitions, caveats

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        samples, partitions, caveats = zip(*findings, strict=True)
        sample = [each for objects in samples for each in objects]
        warnings = list(file_warnings({k: v for found in caveats for k, v in found.items()}))
        for name, path in sorted(collections.ChainMap(*partitions).items()):
            if not any(name in each for each in sample):
                cause = f"The lines are kept as they are, without {name!r} from the path {path}."
                cure = f"{types_flag('text', name)} writes them anew with it."
                if name in class_columns(self.options):
                    raise DataError(f"{cause}\n{cure}")
                warnings.append(f"{cause} {cure}")
        return SourceLayout(
            schema={}, whole=False, columns=(), sample=sample, warnings=tuple(warnings)
        )

    read_all = InputFormat.read_all  # Each file by itself.

    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        if self.shape(span.file).kind != "lines":
            yield from self._write_anew(span)
            return
        # These lines become no objects, so a block can be larger than `text_limits` allows.
        path, limits = (
            span.file.path,
            self.limits._replace(block_bytes=self.budget.block_bytes // 4),
        )
        with open_text(path, self.options.tables.encoding, span.start, span.stop) as text:
            for block in read_blocks(text.read, RowSyntax(), path, limits, span.first):
                sound, defects = _check(block)
                rows = rows_of(block, {}, defects, block.place)
                if sound and _ends_in_line_feeds(block):
                    origin = None if text.offset is None else (path, text.offset + block.offset)
                    yield RecordRun(block.array, rows.where, origin, content=rows.content)
                else:
                    lines = _tidy(block.array.filter(good_records(block, defects)))
                    yield from interleave(rows, [lines], {})

    def _write_anew(self, span: Span) -> Iterator[RecordRun | BadRecord]:
        for found in self.objects(span, is_utf8=True):
            if not isinstance(found, Caveat):
                lines = [json.dumps(each, ensure_ascii=False) + "\n" for each in found[1]]
                yield from interleave(found[0], [pa.array(lines, pa.large_binary())], {})


def _check(block: TextBlock) -> tuple[bool, dict[int, Defect]]:
    """Whether every line is an object as it stands, and the defects by line."""
    defects: dict[int, Defect] = {}
    collections.deque(as_utf8(block, defects, is_utf8=True), maxlen=0)
    sound = are_objects(block.array)
    for index in np.flatnonzero(~sound & good_records(block, defects)).tolist():
        if isinstance(found := decode_object(block.content(index)), Defect):
            defects[index] = found
    return bool(sound.all()) and not defects, defects


def _ends_in_line_feeds(block: TextBlock) -> bool:
    last, before = (block.data[block.bounds[1:] - back] for back in (1, 2))
    return bool(((last == ord("\n")) & (before != ord("\r"))).all())


def _tidy(lines: pa.Array) -> pa.LargeBinaryArray:
    """Ends each line with one line feed, and drops the byte-order marks of joined files."""
    bare = pc.ascii_rtrim(pc.utf8_ltrim(lines.view(pa.large_string()), "\ufeff"), "\r\n")
    ends = (pa.scalar(text, pa.large_string()) for text in ("\n", ""))
    return pc.binary_join_element_wise(bare, *ends).view(pa.large_binary())
