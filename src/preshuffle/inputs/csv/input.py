"""CSV and TSV as input."""

import codecs
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.formats.decoding import Utf8Stream, open_text, remembered
from preshuffle.formats.defects import Defect
from preshuffle.formats.stand_ins import refuse_stand_in
from preshuffle.formats.tfrecord import Limits
from preshuffle.inputs.base import File, Span
from preshuffle.inputs.csv.dialect import Dialect, sniff
from preshuffle.inputs.tables.columns import HAS_UTF8, Caveat, RowBlock
from preshuffle.inputs.tables.text_input import TextInput, as_utf8, good_records, rows_of
from preshuffle.inputs.tables.tiny_csv import header_is_clear, joined_block
from preshuffle.kernel.arrays import Bools, Ints, ints, unpack
from preshuffle.kernel.text import STRAY, RowSyntax
from preshuffle.options import TableOptions
from preshuffle.records.rows.flat import Column
from preshuffle.records.rows.stacks import WIDE
from preshuffle.tables.text_blocks import TextBlock, read_blocks, too_long

_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 10
_LARGE_SAMPLE = 4 << 20  # A sample of this size needs only one whole line.
_COLUMN_COST = 16 << 10  # For each span, a column costs as much as this many bytes of rows.

_TOTAL = re.compile(rb'"?(grand )?(total|sum)s?:?"?[,;\t|]', re.IGNORECASE)
_STRAY_QUOTE = Defect(
    "a stray quote opens a cell and does not close it",
    "Correct it, or add --quote none if quotes are plain characters there, or --quote backslash "
    'if they are escaped as \\".',
)
_HEADER_AGAIN = Defect("the header appears again", "Remove the line, or keep the files apart.")


class CSVInput(TextInput):
    name = "csv"
    delimiter: ClassVar[str] = ","  # Unless the content shows another.

    def syntax_for_cuts(self, file: File) -> tuple[RowSyntax, int] | None:
        dialect = self._dialect(file)
        if dialect is None or self.options.tables.quote == "backslash":
            return None
        return dialect.syntax, dialect.lines

    def rows(self, span: Span, *, is_utf8: bool) -> Iterator[RowBlock | Caveat]:
        path, dialect = span.file.path, self._dialect(span.file)
        if dialect is None:
            return
        if dialect.title:
            yield Caveat(
                "title",
                f"{path}: the header is taken to be line {dialect.lines}, and the lines above it, "
                f"from {dialect.title[:60]!r}, are skipped. If that is wrong, give --header LINE.",
            )
        if dialect.is_doubtful:
            yield Caveat(
                "header",
                f"{path}: line {dialect.lines} is taken for the header, but it is text like the "
                "rest. If it is data, add --column-names a,b,c or --header none; "
                f"--header {dialect.lines} confirms it.",
            )
        with open_text(path, self.options.tables.encoding, span.start, span.stop) as text:
            read, total = _reader(text, self.options.tables.quote), None
            limits = self._limits(len(dialect.names))
            wanted, is_known = list(filter(self.wants, dialect.names)), text.has_known_encoding
            for block in read_blocks(read, dialect.syntax, path, limits, span.first, dialect.lines):
                yield from self._parse(block, dialect, wanted, is_utf8 or is_known)
                for index in np.flatnonzero(block.widths)[-1:].tolist():
                    total = _TOTAL.match(block.content(index)) and block.place(index)
        if span.stop == span.file.size and total:
            yield Caveat("total", f"{total} looks like a row of totals, and is read as data.")

    def joined_rows(self, spans: Sequence[Span]) -> RowBlock | None:
        dialect, tables = self._dialect(spans[0].file), self.options.tables
        if not (dialect and (joined := joined_block(spans, dialect, tables))):
            return None
        (block, places), wanted = joined, list(filter(self.wants, dialect.names))
        *caveats, rows = self._parse(block, dialect, wanted, is_utf8=True)
        assert isinstance(rows, RowBlock)
        totals = pc.match_substring_regex(block.array, b"^" + _TOTAL.pattern, ignore_case=True)
        if rows.bad or totals.true_count or any(x != (HAS_UTF8, "") for x in caveats):
            return None
        is_clear = tables.header or header_is_clear(dialect, rows.columns)
        return rows._replace(where=places) if is_clear else None

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        width = len(dialect.names) if (dialect := self._dialect(file)) else 0
        return super().cut(file, max(spacing, width * _COLUMN_COST * (width >= WIDE)))

    def _limits(self, width: int) -> Limits:
        """A wide table is converted a few columns at a time, so its blocks can be larger."""
        if width < WIDE:
            return self.text_limits
        rows = min(self.limits.block_bytes // 8 // width + 1, self.limits.block_rows)
        return self.limits._replace(block_rows=rows)

    def _dialect(self, file: File) -> Dialect | None:
        tables = dataclasses.replace(self.options.tables, types=None)  # Which makes it hashable.
        return _dialect_of(file, tables, self.options.max_record_size, self.delimiter)

    def _parse(
        self, block: TextBlock, dialect: Dialect, wanted: list[str], is_utf8: bool
    ) -> Iterator[RowBlock | Caveat]:
        widths, width = block.widths, len(dialect.names)
        fitting = (widths > 0) & (widths <= width) if self.options.tables.pad else widths == width
        misfits = np.flatnonzero(~fitting & (widths != 0)).tolist()
        defects = {index: _misfit(int(widths[index]), dialect) for index in misfits}
        defects |= dict.fromkeys(_headers_in(block, dialect.header), _HEADER_AGAIN)
        array = yield from as_utf8(block, defects, is_utf8=is_utf8)
        good = good_records(block, defects)
        yield from _skipped_rows(block, dialect.syntax)
        if self.options.tables.quote is None:
            yield from _merged_rows(block, good, dialect)
        columns = dict.fromkeys(dialect.names, Column())
        if good.any():
            rows = array if good.all() else array.filter(good)
            rows = _tidy(rows, width - ints(widths[good]), dialect.syntax)
            for name, cells in zip(wanted, _cells(rows, dialect, wanted), strict=False):
                is_unnamed = name in dialect.unnamed
                columns[name] = Column((cells,), None, True, dialect.decimal_comma, "", is_unnamed)
        yield rows_of(block, columns, defects, block.place)._replace(header=dialect.names)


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
def _dialect_of(file: File, options: TableOptions, limit: int, default: str) -> Dialect | None:
    """Sniffs the start of the file, in a sample that grows until it holds a few lines."""
    sample, size = bytearray(), _SAMPLE_BYTES
    with open_text(file.path, options.encoding) as text:
        read = _reader(text, options.quote)
        while True:
            while len(sample) < size and (more := read(size - len(sample))):
                sample += more
            final, lines = len(sample) < size, max(sample.count(b"\n"), sample.count(b"\r"))
            refuse_stand_in(bytes(sample), file.path)
            if final or lines >= (_SAMPLE_LINES if size < _LARGE_SAMPLE else 1):
                found = sniff(bytes(sample), file.path, options, final, default)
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


def _skipped_rows(block: TextBlock, syntax: RowSyntax) -> Iterator[Caveat]:
    blanks = np.flatnonzero(block.widths == 0)
    bare = blanks[np.asarray(pc.match_substring(block.array.take(blanks), syntax.delimiter))]
    for index in bare[:1]:
        yield Caveat(
            "bare", f"{block.place(index)} and any other row of bare delimiters is skipped."
        )


def _merged_rows(block: TextBlock, good: Bools, dialect: Dialect) -> Iterator[Caveat]:
    """Warns of a row that may be several rows, which a pair of stray quotes has joined."""
    is_open = block.data[-1] not in (10, 13)
    if block.line_count + is_open <= len(block) or len(dialect.names) < 2:
        return
    lines = np.diff(np.searchsorted(block.line_ends, block.bounds))
    lines[-1] += is_open
    rows = np.flatnonzero(good & (lines > 1))
    texts, mark, each = block.array.take(rows), dialect.syntax.delimiter, len(dialect.names) - 1
    alike = ints(pc.count_substring(texts, mark)) == lines[rows] * each
    if mark in ",;":  # Prose has a space after these, where the file's own delimiters have none.
        alike &= ints(pc.count_substring(texts, f"{mark} ")) != (lines[rows] - 1) * each
    for index in rows[alike][:1]:
        yield Caveat(
            "merged",
            f"{block.place(index)}: quotes make one row of {lines[index]} lines that would each "
            "be a row. If they are stray quotes, add --quote none; --quote '\"' accepts them.",
        )


def _tidy(rows: pa.Array, lacking: Ints, syntax: RowSyntax) -> pa.Array:
    """Adds the `lacking` cells to each row and removes spaces around cells, as Arrow cannot."""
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


def _cells(rows: pa.Array, dialect: Dialect, wanted: list[str]) -> list[pa.Array]:
    from pyarrow import csv

    data = unpack(rows)[0]
    if data[0] == codecs.BOM_UTF8[0]:  # Or Arrow would drop a U+FEFF that starts the block.
        data = np.append(np.uint8(ord("\n")), data)
    table = csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=dialect.names),
        csv.ParseOptions(
            delimiter=dialect.syntax.delimiter,
            quote_char=dialect.syntax.quote or False,
            newlines_in_values=True,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(dialect.names, pa.large_string()),
            include_columns=wanted or dialect.names[:1],
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    assert len(table) == len(rows), "Arrow and the splitter disagree about the rows."
    return [column.chunk(0) for column in table.combine_chunks().columns]
