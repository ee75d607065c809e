"""Finds a CSV file's delimiter and header in its first rows.

Python's `csv.Sniffer` gives up on a file with a title above its header, or with one column.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats.decoding import UNDECODABLE
from preshuffle.kernel.text import STRAY, Kind, RowSyntax
from preshuffle.options import TableOptions
from preshuffle.records.rows.types import caseless
from preshuffle.tables.cells import NA_WORDS, classify
from preshuffle.tables.parsed_block import MAX_COLUMNS, check_width
from preshuffle.tables.text_blocks import TextBlock

_DELIMITERS = "\t;,|"  # On a tie the earlier wins, since text often holds commas.
_SAMPLE_ROWS = 100
_TITLE_ROWS = 30
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")

# If no column holds numbers, these tell a header from a first row of data.
_ENOUGH_ROWS = 20  # Among fewer rows, a value may well be the only one of its kind.
_ONE_WORD = re.compile(r"[^\W\d]\w*")
_PLAIN_NAME = re.compile(r"[^\W\d][\w -]*")

_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W\d_a-z]+")
_USUAL_WORDS = {
    *("id", "name", "text", "label", "class", "category", "type", "title", "description"),
    *("sentence", "question", "answer", "prompt", "response", "caption", "sentiment", "intent"),
    *("input", "output", "source", "target", "path", "filename", "url", "key", "value"),
    *("instruction", "context", "completion", "premise", "hypothesis", "summary", "query"),
    *("src", "tgt", "english", "smiles", "sequence"),
}


class Dialect(NamedTuple):
    syntax: RowSyntax
    names: tuple[str, ...] = ()
    unnamed: frozenset[str] = frozenset()  # The made-up names of columns that have none.
    header: bytes = b""  # The header's line as the file has it, or empty if there is none.
    lines: int = 0  # How many lines come before the first row of data.
    title: str = ""  # The first of the lines above the header, unless a flag skips them.
    decimal_comma: bool = False
    needs_quotes: bool = False  # Whether some row is whole only because its quotes are real.


class _SampleRow(NamedTuple):
    line: int
    last_line: int
    cells: list[str]  # Empty if the row is blank.
    content: bytes
    is_stray: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class _SplitSample(NamedTuple):
    """The sample as one delimiter splits it."""

    syntax: RowSyntax
    rows: list[_SampleRow]  # From the first that is not blank.
    at: int  # The index of the header, or else of the first row of data.

    @property
    def fit(self) -> float:
        """The share of the rows that are as wide as the header."""
        width = len(self.rows[self.at].cells)
        widths = [0 if row.is_stray else len(row.cells) for row in self.rows if row.cells]
        return 0 if width < 2 else (widths.count(width) + 0.5) / len(widths)


def sniff(
    sample: bytes,
    path: str,
    options: TableOptions,
    final: bool,
    default: str,
    flagged: Collection[str],
) -> Dialect | None:
    """The file's dialect, or None if the sample has no row.

    `final` says that the sample is the whole file. `default` is the delimiter if none fits.
    `flagged` are the columns that flags name, in their caseless form.
    """
    attempts = _attempts(sample, path, options, final, default)
    best = max(
        attempts, key=lambda x: (x.fit, not x.fit and x.syntax.delimiter == default), default=None
    )
    if best is None:
        return None
    (delimiter, quote, _), head = best.syntax, best.rows[best.at]
    body = [row for row in best.rows[best.at + 1 :] if row.cells and not row.is_stray]
    place = f"{path}, line {head.line}"
    if _is_garbled(head, body):
        raise DataError(
            f"{path} is not text in {options.encoding or 'UTF-8'}.\nName its encoding with "
            "--encoding, such as utf-16. Or move it out of the input, or check --input-format."
        )
    if _has_header(options) and head.content.decode(errors="ignore").encode() != head.content:
        raise UNDECODABLE.error(place)
    check_width(len(head.cells), path)
    spaces = head.content.count(f"{delimiter} ".encode())
    is_padded = spaces >= max(len(head.cells) - 1, 1) and not delimiter.isspace()
    commas = delimiter == ";" and not options.decimal and _has_decimal_commas([head, *body])
    whole = (x for x in body if x.line == x.last_line and len(x.cells) == len(head.cells))
    dialect = Dialect(
        RowSyntax(delimiter, quote, is_padded),
        lines=head.line - 1,
        decimal_comma=commas,
        needs_quotes=any(delimiter in cell for row in whole for cell in row.cells),
    )
    if not _has_header(options):
        names = list(options.column_names or [""] * len(head.cells))
        if head.cells != names:
            return _named(dialect, names, place)
    elif head.is_stray and not options.column_names:
        raise DataError(
            f"{place}: the header has a stray quote.\n"
            "Correct it, or add --quote none if the file's quotes are plain characters."
        )
    elif not options.header:
        _check_title(best.rows[: best.at], head, path)
        _check_header(head, body, flagged, place)
    names = list(options.column_names or head.cells)
    if body and all(row.cells[len(names) :] == [""] for row in body):
        names.append("")  # Each row ends with a delimiter, and the header does not.
    title = best.rows[0].content.decode(errors="replace") if best.at else ""
    dialect = dialect._replace(header=head.content, lines=head.last_line, title=title)
    return _named(dialect, names, place)


def _is_garbled(head: _SampleRow, body: Sequence[_SampleRow]) -> bool:
    """Binary data and misread UTF-16 show as zero bytes, or as one line that is not printable."""
    if len(head.cells) > 1:
        return b"\0" in head.content
    if not body:
        return not head.cells[0].isprintable()
    return b"\0" in head.content or 2 * sum(b"\0" in row.content for row in body) > len(body)


def _has_header(options: TableOptions) -> bool:
    return options.header != "none" and bool(options.header or not options.column_names)


def _attempts(
    sample: bytes, path: str, options: TableOptions, final: bool, default: str
) -> Iterator[_SplitSample]:
    hint = re.match(rb'"?sep=([^\w"\r\n\x80-\xff])"?[,;\t]*(?=[\r\n])', sample)
    likely = [mark for mark in _DELIMITERS if mark == default or mark.encode() in sample]
    quote = {None: '"', "backslash": '"', "none": ""}.get(options.quote, options.quote or "")
    first_line = options.header if isinstance(options.header, int) else 2 if hint else 1
    for delimiter in options.delimiter or (hint[1].decode() if hint else likely):
        syntax = RowSyntax(delimiter, quote, padded=True)
        found = _rows(sample, syntax, path, first_line, final)
        if rows := list(itertools.dropwhile(lambda row: not row.cells, found)):
            seeks_header = _has_header(options) and not options.header
            yield _SplitSample(syntax, rows, _find_header(rows) if seeks_header else 0)


def _rows(
    sample: bytes, syntax: RowSyntax, path: str, first_line: int, final: bool
) -> Iterator[_SampleRow]:
    data, lines, count = np.frombuffer(sample, np.uint8), 0, 0
    if first_line > 1:  # The lines above need not be valid CSV.
        ends, _ = RowSyntax()(data, first_line - 1, final=final)
        data, lines = data[ends[-1] if len(ends) == first_line - 1 else len(data) :], len(ends)
    while count < _SAMPLE_ROWS:
        ends, widths = syntax(data, _SAMPLE_ROWS - count, final=final)
        if not len(ends):
            return
        block = TextBlock(path, data[: ends[-1]], np.append(0, ends), widths, lines)
        for index, width in enumerate(widths.tolist()):
            content, line = block.content(index), int(block.lines[index])
            cells = _cells(content, syntax._replace(quote="") if width == STRAY else syntax)
            last_line = line + len(content.splitlines()) - 1
            yield _SampleRow(line, last_line, cells if any(cells) else [], content, width == STRAY)
            count += any(cells)
        data, lines = data[ends[-1] :], lines + block.line_count


def _cells(content: bytes, syntax: RowSyntax) -> list[str]:
    """One row's cells. Python's csv module would refuse a cell longer than 128 KiB."""
    text = content.decode(errors="replace")
    mark, quote = re.escape(syntax.delimiter), re.escape(syntax.quote)
    pad = " *" if syntax.delimiter != " " else ""
    quoted = f"{quote}((?:[^{quote}]++|{quote * 2})*+){quote}{pad}" if quote else "(?!)()"
    found = re.finditer(f"{pad}(?:{quoted}|([^{mark}]*+)){mark}", text + syntax.delimiter)
    cells = (cell.groups("") for cell in itertools.islice(found, MAX_COLUMNS + 1))
    return [
        (inner.replace(syntax.quote * 2, syntax.quote) or plain).strip().strip("\ufeff")
        for inner, plain in cells
    ]


def _find_header(rows: Sequence[_SampleRow]) -> int:
    """The header's index. Above it may be single cells, comments, or narrower rows and a blank."""
    width, count = Counter(len(row.cells) for row in rows if row.cells).most_common(1)[0]
    for at in range(min(_TITLE_ROWS, len(rows))):
        head = rows[at]
        if len(head.cells) != width or 2 * head.filled <= width or head.cells[0].startswith("# "):
            continue
        above = list(itertools.takewhile(lambda row: row.cells, reversed(rows[:at])))
        block = rows[: at - len(above)]
        is_title = all(
            row.cells[0].startswith("#") or (row.cells[0] and row.filled == 1) for row in above
        ) and all(row.filled < head.filled or len(row.cells) != width for row in block)
        return at if is_title and count > 1 and head.filled > 1 else 0
    return 0


def _has_decimal_commas(rows: Sequence[_SampleRow]) -> bool:
    kinds = classify(pa.array([cell for row in rows for cell in row.cells], pa.large_string()))
    return bool(np.count_nonzero(kinds == Kind.COMMA) > np.count_nonzero(kinds == Kind.POINT))


def _check_title(above: Sequence[_SampleRow], head: _SampleRow, path: str) -> None:
    """Refuses to skip what is a table itself."""
    rows = [row for row in above if row.filled > 1 and not row.cells[0].startswith("#")]
    columns = zip(*(row.cells for row in rows), strict=False)
    if len(rows) > 2 and any(_heads_numbers(name, cells) for name, *cells in columns):
        raise DataError(
            f"{path} seems to hold two tables, from line {rows[0].line} and from line {head.line}."
            f"\nSave each in a file of its own, or skip the first with --header {head.line}."
        )


def _check_header(
    head: _SampleRow, body: Sequence[_SampleRow], flagged: Collection[str], place: str
) -> None:
    """Refuses a row that may be data, which would be lost as the header."""
    has_rows = bool(body)
    body = [row for row in body if len(row.cells) == len(head.cells) and row.cells != head.cells]
    columns = [[row.cells[index] for row in body] for index in range(len(head.cells))]
    named = [(name, cells) for name, cells in zip(head.cells, columns, strict=True) if name]
    if "" in head.cells[1:] and body and body[0].filled > head.filled:
        below = zip(body[0].cells, columns, strict=True)
        if any(_heads_numbers(name, cells[1:]) for name, cells in below):
            raise DataError(
                f"{place}: the header seems to take two rows.\nName the line with the columns' "
                f"names, as in --header {body[0].line}."
            )
    if any(_heads_numbers(name, cells) for name, cells in named):
        return
    cure = (
        "Name the columns with --column-names a,b,c, or number them with --header none. "
        f"If that line is the header, add --header {head.line}."
    )
    for name, cells in named:
        shape = re.sub(r"\d", "0", name)
        like_the_rest = "0" in shape and shape in {re.sub(r"\d", "0", x) for x in cells[:20]}
        if _NUMBER.fullmatch(name) or like_the_rest or name in cells:
            raise DataError(
                f"{place}: the file seems to have no header, as {name[:60]!r} looks like a value."
                f"\n{cure}"
            )
    is_flagged = any(caseless(name) in flagged for name in head.cells)
    has_index = not head.cells[0] and columns[0][:1] in (["0"], ["1"])  # As pandas and R write it.
    # A lone line is the header of an empty shard, or else its source is refused as empty.
    if has_rows and not (is_flagged or has_index or _are_names(named)):
        if len(head.cells) == 1:
            cure += " If it has several cells, give --delimiter."
        raise DataError(
            f"{place}: nothing tells whether {head.content.decode()[:60]!r} is the header or a row "
            f"of data.\n{cure}"
        )


def _are_names(columns: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """Whether the texts above these columns are all short, and one is a name and no value."""
    names = [name for name, _ in columns]
    words = [_WORD.findall(name) for name in names]
    short = {word.lower() for own in words if len(own) <= 2 for word in own}
    is_usual = bool(_USUAL_WORDS & {*short, *(word.removesuffix("s") for word in short)})
    are_plain = all(map(_PLAIN_NAME.fullmatch, names)) and max(map(len, words)) <= 2
    has_name = is_usual or (are_plain and any(itertools.starmap(_stands_out, columns)))
    return max(map(len, names)) == 1 or (has_name and max(map(len, words)) <= 4)


def _stands_out(name: str, cells: Sequence[str]) -> bool:
    """Whether it is one word above cells that seldom are, or above values that all repeat."""
    counts = Counter(filter(None, cells))
    if counts.total() < _ENOUGH_ROWS or not _ONE_WORD.fullmatch(name):
        return False
    single = sum(count for cell, count in counts.items() if _ONE_WORD.fullmatch(cell))
    return min(counts.values()) > 1 or 20 * single <= counts.total()


def _heads_numbers(name: str, cells: Sequence[str]) -> bool:
    """Whether `name` is a word, and the cells below it are all numbers."""
    values = [cell for cell in cells if cell and cell not in NA_WORDS]
    is_word = bool(name) and name not in NA_WORDS and not _NUMBER.fullmatch(name)
    return is_word and bool(values) and all(map(_NUMBER.fullmatch, values))


def _named(dialect: Dialect, given: Sequence[str], place: str) -> Dialect:
    names = tuple(name or f"column_{number}" for number, name in enumerate(given, 1))
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise DataError(
                f"{place}: the column name {name[:60]!r} is a duplicate.\nRename one, or give all "
                f"the names with --column-names a,b,c --header {max(dialect.lines, 1)}."
            )
    return dialect._replace(names=names, unnamed=frozenset(names) - frozenset(given))
