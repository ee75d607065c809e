"""CSV and TSV as input."""

import codecs
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import types_flag
from preshuffle.formats.decoding import Utf8Stream, open_text, remembered
from preshuffle.formats.defects import Defect
from preshuffle.formats.limits import Limits
from preshuffle.formats.stand_ins import refuse_stand_in
from preshuffle.inputs.base import TableInput
from preshuffle.inputs.csv.dialect import Dialect, sniff
from preshuffle.kernel.arrays import Bools, Ints, ints
from preshuffle.kernel.csv_cells import RowLayout
from preshuffle.kernel.text import STRAY, RowSyntax
from preshuffle.options import TableOptions
from preshuffle.records.rows.stacks import WIDE
from preshuffle.records.rows.types import caseless
from preshuffle.sources.files import File, Span
from preshuffle.tables.parsed_block import FileWarning, ParsedBlock
from preshuffle.tables.text_blocks import TextBlock, read_blocks, too_long
from preshuffle.tables.text_files import cut_at_records, good_records, undecodable

_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 10
_LARGE_SAMPLE = 4 << 20  # A sample of this size needs only one whole line.
_COLUMN_COST = 16 << 10  # For each span, a column costs as much as this many bytes of rows.

# The word, and then some number or no more words.
_TOTAL = re.compile(rb'("?)(grand )?(total|sum)s?:?\1 *[,;\t|](.*\d|\W*$)', re.IGNORECASE)
_STRAY_QUOTE = Defect(
    "a stray quote opens a cell and does not close it",
    "Correct it, or add --quote none if quotes are plain characters there, or --quote backslash "
    'if they are escaped as \\".',
)
_MERGED = Defect(
    "quotes make one row of several lines that would each be a row",
    "If they are stray quotes, add --quote none; --quote '\"' accepts them.",
)
_HEADER_AGAIN = Defect("the header appears again", "Remove the line, or keep the files apart.")


class CSVInput(TableInput):
    name = "csv"
    delimiter: ClassVar[str] = ","  # Unless the content shows another.

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        dialect = self._dialect(file)
        if dialect is None or self.options.tables.quote == "backslash":
            return super().cut(file, spacing)
        if (width := len(dialect.names)) >= WIDE:
            spacing = max(spacing, width * _COLUMN_COST)
        return cut_at_records(
            file, spacing, self.options, self.text_limits, dialect.syntax, dialect.lines
        )

    def parse(self, span: Span) -> Iterator[ParsedBlock | FileWarning]:
        path, dialect = span.file.path, self._dialect(span.file)
        if dialect is None:
            return
        if dialect.title:
            yield FileWarning(
                "title",
                f"{path}: the header is taken to be line {dialect.lines}, and the lines above it, "
                f"from {dialect.title[:60]!r}, are skipped. If that is wrong, give --header LINE.",
            )
        with open_text(path, self.options.tables.encoding, span.start, span.stop) as text:
            read = _reader(text, self.options.tables.quote)
            start = text.offset if read == text.read else None
            limits = self._limits(len(dialect.names))
            wanted = {name: n for n, name in enumerate(dialect.names) if self.flags.wants(name)}
            blocks = read_blocks(read, dialect.syntax, path, limits, span.first, dialect.lines)
            for block, total in _with_totals(blocks, ends_file=span.stop == span.file.size):
                yield from self._parse(block, dialect, wanted, total, start)

    def _limits(self, width: int) -> Limits:
        """A wide table is converted a few columns at a time, so its blocks can be larger."""
        if width < WIDE:
            return self.text_limits
        rows = min(self.limits.block_bytes // 8 // width + 1, self.limits.block_rows)
        return self.limits._replace(block_rows=rows)

    def _dialect(self, file: File) -> Dialect | None:
        options, tables = self.options, self.options.tables
        flagged = frozenset(map(caseless, options.flagged_columns()))
        hashable = dataclasses.replace(tables, types=None)
        return _dialect_of(file, hashable, options.max_record_size, self.delimiter, flagged)

    def _parse(
        self,
        block: TextBlock,
        dialect: Dialect,
        wanted: dict[str, int],
        total: int | None,
        start: int | None,
    ) -> Iterator[ParsedBlock | FileWarning]:
        """`total` is the index of the file's last row, if that looks like a row of totals.

        `start` is where the blocks' text starts in the file, if it lies there as it is.
        """
        widths, width = block.widths, len(dialect.names)
        fitting = (widths > 0) & (widths <= width) if self.options.tables.pad else widths == width
        misfits = np.flatnonzero(~fitting & (widths != 0)).tolist()
        defects = {index: _misfit(int(widths[index]), dialect) for index in misfits}
        defects |= dict.fromkeys(_headers_in(block, dialect.header), _HEADER_AGAIN)
        defects |= undecodable(block)
        if total is not None and total not in defects:
            if self.flags.given_type(dialect.names[0]) != "text":
                defects[total] = _totals(dialect.names[0])
            else:
                yield FileWarning("total", f"{block.places(total)} is read as data, not as totals.")
        is_good = widths != 0
        is_good[list(defects)] = False
        yield from _skipped_rows(block, dialect.syntax)
        if self.options.tables.quote is None and (merged := _merged_rows(block, is_good, dialect)):
            place = block.places(merged[0])
            if not dialect.needs_quotes:
                raise _MERGED.error(place)
            yield FileWarning("merged", f"{place}: {_MERGED.reason}. --quote '\"' confirms that.")
        lines = good_records(block, defects)
        texts = _tidy(lines.examples, width - ints(widths[is_good]), dialect.syntax)
        if start is not None and texts is lines.examples and len(lines) == len(block):
            lines = dataclasses.replace(lines, stored_at=(block.path, start + block.offset))
        yield ParsedBlock(
            dataclasses.replace(lines, examples=texts),
            dialect.names,
            cells=RowLayout(dialect.syntax, width, wanted),
            decimal_comma=dialect.decimal_comma,
            unnamed=dialect.unnamed,
        )


class TSVInput(CSVInput):
    name = "tsv"
    delimiter = "\t"


def _reader(text: Utf8Stream, quote: str | None) -> Callable[[int], bytes]:
    """Under --quote backslash, rewrites escaped quotes as the doubled quotes of usual CSV."""

    def unescaped(size: int) -> bytes:
        data = text.read(size)
        while (len(data) - len(data.rstrip(b"\\"))) % 2 and (more := text.read(1)):
            data += more
        return b"\\".join(piece.replace(b'\\"', b'""') for piece in data.split(b"\\\\"))

    return unescaped if quote == "backslash" else text.read


@remembered
def _dialect_of(
    file: File, options: TableOptions, limit: int, default: str, flagged: frozenset[str]
) -> Dialect | None:
    """Sniffs the start of the file, in a sample that grows until it holds a few lines."""
    sample, size = bytearray(), _SAMPLE_BYTES
    with open_text(file.path, options.encoding) as text:
        read = _reader(text, options.quote)
        while True:
            while len(sample) < size and (more := read(min(size - len(sample), _LARGE_SAMPLE))):
                sample += more
            final, lines = len(sample) < size, max(sample.count(b"\n"), sample.count(b"\r"))
            refuse_stand_in(bytes(sample[:_SAMPLE_BYTES]), file.path)
            if final or lines >= (_SAMPLE_LINES if size < _LARGE_SAMPLE else 1):
                found = sniff(bytes(sample), file.path, options, final, default, flagged)
                if found or final:
                    return found
            if size >= max(limit, _LARGE_SAMPLE):
                raise too_long(f"{file.path}, line 1", limit)
            size *= 4


def _misfit(width: int, dialect: Dialect) -> Defect:
    if width == STRAY:
        return _STRAY_QUOTE
    columns = len(dialect.names)
    cure = "--pad fills short rows with missing values"
    if width > columns:
        cure = f"a cell that holds {dialect.syntax.delimiter!r} needs quotes"
    return Defect(
        f"the row is ragged: it has {width:,} {'cells' if width > 1 else 'cell'}, "
        f"and the table has {columns:,} {'columns' if columns > 1 else 'column'}",
        f"Correct it: {cure}. If the table is misread, give --delimiter or --header LINE.",
    )


def _with_totals(
    blocks: Iterable[TextBlock], *, ends_file: bool
) -> Iterator[tuple[TextBlock, int | None]]:
    """Each block, with the index of a row in it that ends the file and looks like totals."""
    held: list[tuple[TextBlock, int | None]] = []  # A block that ends so, and blank ones after it.
    for block in blocks:
        total = None
        if len(filled := np.flatnonzero(block.widths)):
            yield from ((earlier, None) for earlier, _ in held)
            held = []
            if ends_file and _TOTAL.match(block.content(filled[-1])):
                total = int(filled[-1])
        if held or total is not None:
            held.append((block, total))
        else:
            yield block, None
    yield from held


def _totals(first_column: str) -> Defect:
    return Defect(
        "the last row looks like a row of totals",
        f"Remove it. If it is data, say so with {types_flag('text', first_column)}.",
    )


def _headers_in(block: TextBlock, header: bytes) -> list[int]:
    """The rows that repeat the header, as happens when files are concatenated."""
    if not header or block.widths.max() < 2:
        return []
    extra = np.diff(block.bounds) - len(header)
    firsts = block.data[block.bounds[:-1]]
    alike = (extra >= 0) & (extra <= 5) & ((firsts == header[0]) | (firsts == codecs.BOM_UTF8[0]))
    forms = [m + header + e for m in (b"", codecs.BOM_UTF8) for e in (b"", b"\n", b"\r", b"\r\n")]
    rows = np.flatnonzero(alike & (block.widths > 1))
    found = pc.is_in(block.array.take(rows), pa.array(forms, pa.large_binary()))
    return list(rows[np.asarray(found)].tolist())


def _skipped_rows(block: TextBlock, syntax: RowSyntax) -> Iterator[FileWarning]:
    blanks = np.flatnonzero(block.widths == 0)
    bare = blanks[np.asarray(pc.match_substring(block.array.take(blanks), syntax.delimiter))]
    for index in bare[:1]:
        yield FileWarning(
            "bare", f"{block.places(index)} and any other row of bare delimiters is skipped."
        )


def _merged_rows(block: TextBlock, good: Bools, dialect: Dialect) -> list[int]:
    """The rows that may be several rows, which a pair of stray quotes has joined."""
    is_open = block.data[-1] not in (10, 13)
    if block.line_count + is_open <= len(block) or len(dialect.names) < 2:
        return []
    lines = np.diff(np.searchsorted(block.line_ends, block.bounds))
    lines[-1] += is_open
    rows = np.flatnonzero(good & (lines > 1))
    texts, mark, each = block.array.take(rows), dialect.syntax.delimiter, len(dialect.names) - 1
    alike = ints(pc.count_substring(texts, mark)) == lines[rows] * each
    if mark in ",;":  # Prose has a space after these, where the file's own delimiters have none.
        alike &= ints(pc.count_substring(texts, f"{mark} ")) != (lines[rows] - 1) * each
    return [
        index
        for index in rows[alike].tolist()
        if all(line.count(mark.encode()) == each for line in block.content(index).splitlines())
    ]


def _tidy(rows: pa.Array, lacking: Ints, syntax: RowSyntax) -> pa.Array:
    """Adds the `lacking` cells to each row and removes spaces around cells."""
    if not (syntax.padded or lacking.any()):
        return rows
    mark, quote = (f"\\x{ord(each):02x}" if each else "" for each in syntax[:2])
    rows = pc.ascii_rtrim(rows.view(pa.large_string()), "\r\n").cast(pa.large_binary())
    delimiter, nothing, end = (
        pa.scalar(x, pa.large_binary()) for x in (syntax.delimiter, "", "\n")
    )
    if syntax.padded:
        quoted = f"{quote}(?:[^{quote}]|{quote}{quote})*{quote}|" if quote else ""
        rows = pc.binary_join_element_wise(rows, delimiter, nothing)
        rows = pc.replace_substring_regex(rows, f" *({quoted}[^{mark}]*?) *({mark})", r"\1\2")
        rows = pc.binary_slice(rows, 0, -1)
    return pc.binary_join_element_wise(rows, pc.binary_repeat(delimiter, lacking), end, nothing)
