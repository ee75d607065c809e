"""Copies JSON to JSON Lines. A line's syntax is checked, and its bytes stay as they are."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError, types_flag
from preshuffle.formats.decoding import open_text
from preshuffle.formats.defects import BadRecord, Defect
from preshuffle.inputs.json.input import JSONInput, Objects, decode_object
from preshuffle.kernel.json_syntax import are_objects
from preshuffle.kernel.text import RowSyntax
from preshuffle.options.memory import MIB, Budget
from preshuffle.records.input_block import InputBlock
from preshuffle.sources.files import Span
from preshuffle.sources.hive import partitions_of
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables.parsed_block import file_warnings
from preshuffle.tables.text_blocks import TextBlock, read_blocks
from preshuffle.tables.text_files import good_records, undecodable

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_SAMPLE_FILES = 8
_SAMPLE = Budget(block_bytes=JSONInput.growth * MIB, block_rows=128)


class _LineFindings(NamedTuple):
    sample: Objects  # The first objects of the first files.
    partitions: dict[str, str]  # The name of each Hive folder's column, and a file within it.
    warnings: dict[tuple[str, str], str]


class LineCopier(JSONInput):
    def survey(self, spans: Sequence[Span]) -> Any:
        findings, sampler = _LineFindings([], {}, {}), JSONInput(self.options, _SAMPLE, self.mode)
        for file in (span.file for span in spans if not span.start):
            if warning := self.shape(file).warning:
                findings.warnings["shape", file.path] = warning
            if file.number < _SAMPLE_FILES:
                blocks = sampler.objects(Span(file, 0, file.size))
                findings.sample.extend(next((objects for _, objects in blocks if objects), []))
            for name in partitions_of(file):
                findings.partitions.setdefault(name, file.path)
        return findings

    def settle(self, findings: Sequence[_LineFindings]) -> SourceLayout:
        sample = [one for each in findings for one in each.sample]
        warnings = file_warnings({k: v for each in findings for k, v in each.warnings.items()})
        partitions = {k: v for each in reversed(findings) for k, v in each.partitions.items()}
        for name, path in sorted(partitions.items()):
            if not any(name in one for one in sample):
                cause = f"The lines are kept as they are, without {name!r} from the path {path}."
                cure = f"{types_flag('text', name)} writes them anew with it."
                if name in self.options.key_columns():
                    raise DataError(f"{cause}\n{cure}")
                warnings.append(f"{cause} {cure}")
        return SourceLayout(column_names=(), sample=sample, warnings=tuple(warnings))

    def read(self, spans: Sequence[Span], layout: SourceLayout) -> Iterator[InputBlock | BadRecord]:
        for span in spans:
            is_lines = self.shape(span.file).kind == "lines"
            yield from self._copied(span) if is_lines else self._written_anew(span)

    def _copied(self, span: Span) -> Iterator[InputBlock]:
        path = span.file.path
        # These lines become no objects, so a block can be larger than `text_limits` allows.
        limits = self.limits._replace(block_bytes=self.budget.block_bytes // 4)
        with open_text(path, self.options.tables.encoding, span.start, span.stop) as text:
            for block in read_blocks(text.read, RowSyntax(), path, limits, span.first):
                is_sound, defects = _check(block)
                lines = good_records(block, defects)
                if not (is_sound and _ends_in_line_feeds(block)):
                    lines = replace(lines, examples=_tidy(lines.examples))
                elif text.offset is not None:
                    lines = replace(lines, stored_at=(path, text.offset + block.offset))
                yield lines

    def _written_anew(self, span: Span) -> Iterator[InputBlock]:
        for block, objects in self.objects(span):
            lines = [_encode(each) + "\n" for each in objects]
            yield replace(block, examples=pa.array(lines, pa.large_binary()))


def _check(block: TextBlock) -> tuple[bool, dict[int, Defect]]:
    """Whether every line is an object as it stands, and the defects by line."""
    defects, sound = undecodable(block), are_objects(block.array)
    for index in np.flatnonzero(~sound & (block.widths != 0)).tolist():
        if isinstance(decoded := defects.get(index) or decode_object(block.content(index)), Defect):
            defects[index] = decoded
    return bool(sound.all()) and not defects, defects


def _ends_in_line_feeds(block: TextBlock) -> bool:
    last, before = (block.data[block.bounds[1:] - back] for back in (1, 2))
    return bool(((last == ord("\n")) & (before != ord("\r"))).all())


def _tidy(lines: pa.Array) -> pa.LargeBinaryArray:
    """Ends each line with one line feed, and drops the byte-order marks of joined files."""
    bare = pc.ascii_rtrim(pc.utf8_ltrim(lines.view(pa.large_string()), "\ufeff"), "\r\n")
    ends = (pa.scalar(text, pa.large_string()) for text in ("\n", ""))
    return pc.binary_join_element_wise(bare, *ends).view(pa.large_binary())
