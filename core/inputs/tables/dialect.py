"""Finds a CSV file's delimiter and header in its first rows."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.inputs.tables.cells import NA_WORDS, Kind, classify
from preshuffle.inputs.tables.split import STRAY, Records, Syntax
from preshuffle.options import Options

_DELIMITERS = "\t;,|"  # On a tie the earlier wins: commas are the likeliest to be mere text.
_SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


class Dialect(NamedTuple):
    syntax: Syntax
    names: tuple[str, ...]
    unnamed: frozenset[str]  # The names that were made up, for columns that have none.
    header: bytes  # As the file has it, or empty.
    lines: int  # Those before the first row of data.
    title: str  # The first of the lines above the header, if the user did not ask to skip them.
    decimal_comma: bool = False


class _Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]  # Empty if the row is blank.
    content: bytes
    is_stray: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def sniff(
    sample: bytes, path: str, options: Options, *, final: bool, prefer: str
) -> Dialect | None:
    """The file's dialect, or None if the sample holds no row."""
    hint = re.match(rb'"?sep=([^\w"\r\n\x80-\xff])"?[,;\t]*(?=[\r\n])', sample)
    given = options.delimiter or (hint and hint[1].decode())
    quote = {None: '"', "backslash": '"', "none": ""}.get(options.quote, options.quote or "")
    has_header = options.header != "none" and bool(options.header or not options.column_names)
    first_line = options.header if isinstance(options.header, int) else 2 if hint else 1
    attempts = []
    for delimiter in given or dict.fromkeys(prefer + _DELIMITERS):
        rows = list(_rows(sample, Syntax(delimiter, quote, True), path, first_line, final))
        if any(row.cells for row in rows):
            top = next(index for index, row in enumerate(rows) if row.cells)
            at = _find_header(rows, top) if has_header and not options.header else top
            attempts.append((_fit(rows, at), delimiter, rows, top, at))
    if not attempts:
        return None
    fit, delimiter, rows, top, at = max(attempts, key=lambda attempt: attempt[0])
    if not fit and not given:
        _, delimiter, rows, top, at = next(
            (x for x in attempts if x[1] == (prefer or ",")), attempts[0]
        )
    head, body = rows[at], [row for row in rows[at + 1 :] if row.cells and not row.is_stray]
    place, mark = f"{path}, line {head.line}", delimiter.encode()
    if b"\0" in head.content:
        raise DataError(f"{path} is not text.\nMove it out of the input, or check --input-format.")
    padded = 0 < head.content.count(mark + b" ") >= len(head.cells) - 1 and delimiter not in " \t"
    dialect = Dialect(Syntax(delimiter, quote, padded), (), frozenset(), b"", head.line - 1, "")
    if delimiter == ";" and not options.decimal:
        dialect = dialect._replace(decimal_comma=_has_decimal_commas([head, *body]))
    if not has_header:
        names = list(options.column_names or [""] * len(head.cells))
        if head.cells != names:
            return _named(dialect, names, place)
    elif head.is_stray and not options.column_names:
        raise DataError(
            f"{place}: the header has a stray quote.\n"
            "Correct it, or add --quote none if the file's quotes are plain characters."
        )
    elif not options.header:
        _check_is_header(head, body, place)
    names = list(options.column_names or head.cells)
    if body and all(row.cells[len(names) :] == [""] for row in body):
        names.append("")  # Each row ends with a delimiter, and the header does not.
    title = rows[top].content.decode(errors="replace") if at > top else ""
    return _named(
        dialect._replace(header=head.content, lines=head.last_line, title=title), names, place
    )


def _rows(sample: bytes, syntax: Syntax, path: str, first_line: int, final: bool) -> Iterator[_Row]:
    data, lines, count = np.frombuffer(sample, np.uint8), 0, 0
    if first_line > 1:  # The lines above need not be sound CSV.
        ends, _ = Syntax()(data, first_line - 1, final=final)
        data, lines = data[ends[-1] if len(ends) == first_line - 1 else len(data) :], len(ends)
    while count < _SAMPLE_ROWS:
        ends, widths = syntax(data, _SAMPLE_ROWS - count, final=final)
        if not len(ends):
            return
        records = Records(path, data[: ends[-1]], np.append(0, ends), widths, lines)
        for index, width in enumerate(widths.tolist()):
            content, line = records.content(index), records.line(index)
            cells = _cells(content, syntax._replace(quote="") if width == STRAY else syntax)
            last_line = line + len(content.splitlines()) - 1
            yield _Row(line, last_line, cells if any(cells) else [], content, width == STRAY)
            count += any(cells)
        data, lines = data[ends[-1] :], lines + len(records.line_ends)


def _cells(content: bytes, syntax: Syntax) -> list[str]:
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    mark, quote = re.escape(syntax.delimiter), re.escape(syntax.quote)
    pad = " *" if syntax.delimiter != " " else ""
    quoted = f"{quote}((?:[^{quote}]++|{quote * 2})*+){quote}{pad}" if quote else "(?!)()"
    cells = re.findall(f"{pad}(?:{quoted}|([^{mark}]*+)){mark}", text + syntax.delimiter)
    return [
        (inner.replace(syntax.quote * 2, syntax.quote) or plain).strip().strip("\ufeff")
        for inner, plain in cells
    ]


def _fit(rows: Sequence[_Row], at: int) -> float:
    """How well a delimiter suits: the share of the rows that are as wide as the header."""
    width = len(rows[at].cells)
    widths = [0 if row.is_stray else len(row.cells) for row in rows if row.cells]
    return 0 if width < 2 else (widths.count(width) + 0.5) / len(widths)


def _find_header(rows: Sequence[_Row], top: int) -> int:
    """Passes over a title: lone cells, comments, or a narrower block that a blank row ends."""
    width, count = Counter(len(row.cells) for row in rows if row.cells).most_common(1)[0]
    for at in range(top, min(top + 30, len(rows))):
        head = rows[at]
        if len(head.cells) != width or 2 * head.filled <= width or head.cells[0].startswith("# "):
            continue
        above = list(itertools.takewhile(lambda row: row.cells, reversed(rows[top:at])))
        block = rows[top : at - len(above)]
        is_title = all(
            row.cells[0].startswith("#") or (row.cells[0] and row.filled == 1) for row in above
        ) and all(row.filled < head.filled or len(row.cells) != width for row in block)
        return at if is_title and count > 1 and head.filled > 1 else top
    return top


def _has_decimal_commas(rows: Sequence[_Row]) -> bool:
    kinds = classify(pa.array([cell for row in rows for cell in row.cells], pa.large_string()))
    return bool(np.count_nonzero(kinds == Kind.COMMA) > np.count_nonzero(kinds == Kind.POINT))


def _check_is_header(head: _Row, body: Sequence[_Row], place: str) -> None:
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
    for name, cells in named:
        shape = re.sub(r"\d", "0", name)
        like_the_rest = name[0].isdigit() and shape in {re.sub(r"\d", "0", x) for x in cells[:20]}
        if _NUMBER.fullmatch(name) or like_the_rest or cells.count(name) > 1:
            raise DataError(
                f"{place}: the file seems to have no header, as {name[:60]!r} looks like a value.\n"
                "Name the columns with --column-names a,b,c, or number them with --header none. "
                f"If that line is the header, add --header {head.line}."
            )


def _heads_numbers(name: str, cells: Sequence[str]) -> bool:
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
