"""Joins tiny CSV files whose first line is the same, where `sniff` would judge them all alike."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from preshuffle.inputs.base import Span
from preshuffle.inputs.csv.dialect import DELIMITERS, NUMBER, Dialect, are_usual_names
from preshuffle.inputs.tfrecord import tiny_files
from preshuffle.options import TableOptions
from preshuffle.records.places import Places
from preshuffle.records.rows.flat import Column
from preshuffle.tables.cells import NA_WORDS
from preshuffle.tables.text_blocks import TextBlock


def joined_block(
    spans: Sequence[Span], dialect: Dialect, options: TableOptions
) -> tuple[TextBlock, Places] | None:
    """The rows below the headers, if each is one line with all its cells.

    `dialect` is that of the first file.
    """
    if not _follows_from_header(dialect, options):
        return None
    (first,) = tiny_files.contents_of(spans[:1])
    head = first[: first.find(b"\n") + 1]
    if head.removeprefix(codecs.BOM_UTF8)[:-1].removesuffix(b"\r") != dialect.header:
        return None
    contents = [first, *tiny_files.contents_of(spans[1:])]
    if not all(x.startswith(head) and len(x) > len(head) for x in contents):
        return None
    bodies = [x[len(head) :] + b"\n" * (not x.endswith(b"\n")) for x in contents]
    data = np.frombuffer(b"".join(bodies), np.uint8)
    as_sniffed = dialect.syntax._replace(padded=True)
    for syntax in (as_sniffed, dialect.syntax):
        ends, widths = syntax(data, len(data), final=True)
        block = TextBlock(spans[0].file.path, data, np.append(0, ends), widths, 0)
        if block.line_count != len(block) or (widths != len(dialect.names)).any():
            return None
    if not (found := tiny_files.places_in(spans, bodies, block.bounds, "line")):
        return None
    return block, replace(found[0], count=lambda: found[0].numbers + 1)


def _follows_from_header(dialect: Dialect, options: TableOptions) -> bool:
    """Whether no rows of the right width could make `sniff` find another dialect."""
    mark, names = dialect.syntax.delimiter, dialect.names
    rivals = "" if options.delimiter else DELIMITERS.replace(mark, "")
    return (
        dialect.lines == 1
        and len(names) > 1
        and not any(rival.encode() in dialect.header for rival in rivals)
        and not (names[0].startswith("#") or dialect.unnamed - {names[0]})
        and (mark != ";" or bool(options.decimal))
        and not (options.encoding or options.column_names or options.quote == "backslash")
    )


def header_is_clear(dialect: Dialect, columns: Mapping[str, Column]) -> bool:
    """Whether any of these rows would show that the line above them is a header."""
    named = {x: columns[x].parts for x in dialect.names if x not in dialect.unnamed}
    if any(name[0].isdigit() or NUMBER.fullmatch(name) or name in NA_WORDS for name in named):
        return False
    cells = {name: parts[0] for name, parts in named.items() if parts}
    numbers = (pc.match_substring_regex(x, f"^(?:{NUMBER.pattern})$") for x in cells.values())
    if any(found.true_count == len(found) for found in numbers):
        return True
    repeats = (pc.equal(pc.utf8_trim_whitespace(x), name).true_count for name, x in cells.items())
    return len(cells) == len(dialect.names) and are_usual_names(dialect.names) and not any(repeats)
