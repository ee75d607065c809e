"""Refuses source code and prose, which have commas enough to pass for CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence

from preshuffle.errors import DataError
from preshuffle.formats.decoding import open_text
from preshuffle.options import TableOptions
from preshuffle.sources.files import File
from preshuffle.sources.format_detection import format_by_suffix, format_of

_CODE_OR_MARKUP = re.compile(
    r"(.*\.(py[ix]?|[ch](pp|xx|\+\+)?|cc|hh|cu|cs|go|rs|java|kt|scala|swift|[cm]?js|[jt]sx|ts|vue"
    r"|rb|php|p[lm]|lua|r|jl|hs|ml|dart|zig|sql|(ba|z)?sh|css|proto|cmake|toml|ya?ml|ini|cfg"
    r"|md|mdx|markdown|rst|adoc|org|tex|html?|xml)|(.*/)?(makefile|dockerfile))",
    re.IGNORECASE | re.DOTALL,
)
_SENTENCE_END = re.compile(r"[.!?][\"')”’]?\s*$")  # noqa: RUF001
_SAMPLE = 16 << 10


def check_no_documents(files: Sequence[File], options: TableOptions) -> None:
    """For a source whose format was not given. A flag of CSV says that its files are tables."""
    if options.delimiter or options.header or options.column_names or options.quote or options.pad:
        return
    for file in files:
        is_code = file.size and _CODE_OR_MARKUP.fullmatch(file.name)
        if is_code and format_of(file, options.encoding) in ("csv", None):
            raise _refusal(file, "source code or a document")
    largest = max(files, key=lambda file: file.size)
    if not format_by_suffix(largest.name) and format_of(largest, options.encoding) == "csv":
        with open_text(largest.path, options.encoding) as text:
            sample = text.read(_SAMPLE)
            if text.read(1):  # Then the last line is cut off.
                sample = sample.rpartition(b"\n")[0] or sample
        if _is_prose(sample.decode(errors="replace")):
            raise _refusal(largest, "running text")


def _is_prose(sample: str) -> bool:
    lines = [line for line in sample.splitlines() if line.strip()]
    are_sentences = [bool(_SENTENCE_END.search(line)) for line in lines]
    if all(are_sentences[:3]) and "\t" not in sample:  # A header would be none.
        return True
    return not any(_has_columns(sample, mark) for mark in ",;\t|" if mark in sample)


def _has_columns(sample: str, delimiter: str) -> bool:
    """Whether most rows have the same number of cells. If that is one, all of them must."""
    rows = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(row) for row in rows if row)
    most = max((count for width, count in widths.items() if width > 1), default=widths.total())
    return 2 * most > widths.total()


def _refusal(file: File, what: str) -> DataError:
    return DataError(
        f"{file.path} seems to be {what}, and not a table.\nAdd --input-format files to take each "
        "file as an example, or --input-format text for each line. If there are tables, select "
        "them with a glob, and add --input-format csv."
    )
