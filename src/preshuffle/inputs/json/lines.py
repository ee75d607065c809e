"""Copies JSON to JSON Lines. A line's syntax is checked, and its bytes stay as they are."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.formats.decoding import open_text
from preshuffle.formats.defects import BadRecord, Defect
from preshuffle.inputs.json.input import JSONInput, Objects, decode_object, named_keys
from preshuffle.inputs.json.items import TOO_DEEP
from preshuffle.kernel.json_syntax import is_too_deep, sound_objects
from preshuffle.kernel.key_stats import DEEPEST
from preshuffle.kernel.text import RowSyntax
from preshuffle.options.memory import MIB, Budget
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.records.rows.from_json import decode_lines
from preshuffle.records.rows.types import caseless
from preshuffle.sources.files import File, Span
from preshuffle.sources.hive import partitions_of
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables.parsed_block import ParsedBlock
from preshuffle.tables.survey import TableFindings
from preshuffle.tables.table_layout import TableLayout, settle_table
from preshuffle.tables.text_blocks import TextBlock, read_blocks
from preshuffle.tables.text_files import good_records, undecodable
from preshuffle.tables.typed_rows import typed_rows

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_TEXT, _BYTES = pa.large_string(), pa.large_binary()
_SAMPLE_FILES = 8
_SAMPLE_KEYS = 1000  # Each becomes a column, with a cell for every object of the sample.
_SAMPLE = Budget(block_bytes=JSONInput.growth * MIB, block_rows=128)


class _LineFindings(NamedTuple):
    samples: list[tuple[File, Objects]]  # The first objects of the first files.
    table: TableFindings  # Of the Hive folders, as if the lines had no keys.


@dataclass(frozen=True, kw_only=True)
class _LineLayout(SourceLayout):
    folders: TableLayout


class LineCopier(JSONInput):
    def survey(self, spans: Sequence[Span]) -> Any:
        sampler, samples = JSONInput(self.options, _SAMPLE, self.mode), []
        table = TableFindings(spans[0].file.path, spans[0].file.split)
        for file in (span.file for span in spans if not span.start):
            if warning := self.shape(file).warning:
                table.warnings["shape", file.path] = warning
            if file.number < _SAMPLE_FILES:
                blocks = sampler.objects(Span(file, 0, file.size))
                first = next((objects for _, objects in blocks if objects), [])
                samples.append((file, self._thinned(first)))
            for name, text in partitions_of(file).items():
                table.names[name] = None
                table.folders.setdefault((name, text), file.path)
        return _LineFindings(samples, table)

    def settle(self, findings: Sequence[_LineFindings]) -> SourceLayout:
        folders, sample = settle_table([each.table for each in findings], self.options), []
        for file, objects in (pair for each in findings for pair in each.samples):
            values = _folder_values(file, folders)
            sample += [one | values | one for one in objects]
        return _LineLayout(
            column_names=(),
            sample=self._thinned(sample),
            warnings=folders.warnings,
            folders=folders,
        )

    def read(self, spans: Sequence[Span], layout: SourceLayout) -> Iterator[InputBlock | BadRecord]:
        assert isinstance(layout, _LineLayout)
        for span in spans:
            is_lines = self.shape(span.file).kind == "lines"
            values = _folder_values(span.file, layout.folders)
            for block in self._copied(span) if is_lines else self._written_anew(span):
                yield _with_keys(block, values) if values else block

    def _thinned(self, sample: Objects) -> Objects:
        """The objects with only the first keys that they use, and those that options name."""
        names, named = set[str](), named_keys(self.options)

        def keeps(name: str) -> bool:
            if len(names) < _SAMPLE_KEYS or caseless(name) in named:
                names.add(name)
            return name in names

        def thinned(value: Any, prefix: str, depth: int) -> Any:
            if depth > DEEPEST:  # Nothing there becomes a column.
                return value
            if type(value) is dict:
                kept = (key for key in value if keeps(prefix + key))
                return {key: thinned(value[key], f"{prefix}{key}/", depth + 1) for key in kept}
            if type(value) is list and not {dict, list}.isdisjoint(map(type, value)):
                return [thinned(item, prefix, depth + 1) for item in value[: _SAMPLE.block_rows]]
            return value

        return [thinned(each, "", 0) for each in sample]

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
            lines = pa.array([_encode(each) + "\n" for each in objects], pa.large_binary())
            too_deep = np.flatnonzero(~sound_objects(lines)).tolist()
            yield replace(block, examples=lines).rejecting(dict.fromkeys(too_deep, TOO_DEEP))


def _folder_values(file: File, folders: TableLayout) -> dict[str, Any]:
    """The values of a file's Hive folders, in the types that they would have in a table."""
    if not (names := partitions_of(file)):
        return {}
    keyless = InputBlock(pa.repeat({}, 1), Places.unnumbered([file.path], 1))
    typed = typed_rows(ParsedBlock(keyless, ()), file, folders)
    if typed.bad:
        raise DataError(f"A Hive folder of {file.path} does not fit its column.\nRename it.")
    return {name: x for name, x in typed.examples[0].as_py().items() if name in names}


def _with_keys(block: InputBlock, values: dict[str, Any]) -> InputBlock:
    """Adds each key at the end of the lines that lack it."""
    lines = block.examples
    objects = decode_lines(lines.to_pylist(), values)
    for key, value in values.items():
        if any(lacks := [key not in each for each in objects]):
            opened = pc.binary_slice(_trimmed(lines), 0, -1)
            is_empty = pc.ends_with(_trimmed(opened), "{")
            member = _encode({key: value}).encode()[1:] + b"\n"
            ends = pc.if_else(is_empty, member, b", " + member).cast(_BYTES)
            longer = pc.binary_join_element_wise(opened, ends, pa.scalar(b"", _BYTES))
            lines = pc.if_else(lacks, longer, lines)
    return block if lines is block.examples else replace(block, examples=lines, stored_at=None)


def _trimmed(lines: pa.Array) -> pa.Array:
    return pc.ascii_rtrim_whitespace(lines.view(_TEXT)).view(_BYTES)


def _check(block: TextBlock) -> tuple[bool, dict[int, Defect]]:
    """Whether every line is an object as it stands, and the defects by line."""
    defects, sound = undecodable(block), sound_objects(block.array)
    for index in np.flatnonzero(~sound & (block.widths != 0)).tolist():
        if isinstance(decoded := defects.get(index) or decode_object(block.content(index)), Defect):
            defects[index] = decoded
        elif is_too_deep(decoded):
            defects[index] = TOO_DEEP
    return bool(sound.all()) and not defects, defects


def _ends_in_line_feeds(block: TextBlock) -> bool:
    last, before = (block.data[block.bounds[1:] - back] for back in (1, 2))
    return bool(((last == ord("\n")) & (before != ord("\r"))).all())


def _tidy(lines: pa.Array) -> pa.LargeBinaryArray:
    """Ends each line with one line feed, and drops the byte-order marks of joined files."""
    bare = pc.ascii_rtrim(pc.utf8_ltrim(lines.view(pa.large_string()), "\ufeff"), "\r\n")
    ends = (pa.scalar(text, pa.large_string()) for text in ("\n", ""))
    return pc.binary_join_element_wise(bare, *ends).view(pa.large_binary())
