"""Notices a table whose size shows that its rows may not have been told apart."""

import re
from collections.abc import Iterator

from preshuffle.dataset.manifest import SourceInfo
from preshuffle.errors import DataError
from preshuffle.inputs.json.input import ROWS_CURE
from preshuffle.options import ReadOptions
from preshuffle.reading.surveyed_source import SurveyedSource

_LARGE = 16 << 10
_MANY_COLUMNS, _FEW_ROWS = 1000, 10
_LINES_NAME = re.compile(r"\.(jsonl|ndjson)\b[^/]*$", re.IGNORECASE)

_CSV_CURE = "Check the file's line ends and quotes; --quote none reads quotes as plain characters."
_CURES = {
    **dict.fromkeys(("csv", "tsv"), _CSV_CURE),
    **dict.fromkeys(("json", "jsonl"), ROWS_CURE),
    "text": "Each line is an example: check the file's line ends.",
    "parquet": "If its lists hold the examples, make rows of them with --map.",
}


def size_warnings(info: SourceInfo, source: SurveyedSource, options: ReadOptions) -> Iterator[str]:
    """Raises instead if a whole source is one example, and a flag could say that this is meant."""
    examples, columns = sum(info.examples.values()), len(source.column_names)
    if (cure := _CURES.get(info.format)) is None:
        return
    if columns >= _MANY_COLUMNS and examples <= _FEW_ROWS:
        size = f"at least {columns:,} columns" if source.is_copied else f"{columns:,} columns"
        cure = cure if cure == ROWS_CURE else "If they are the rows, transpose it."
    elif examples <= min(info.files, _FEW_ROWS) and info.bytes >= examples * _LARGE:
        size = f"{info.bytes:,} bytes"
    else:
        return
    rows = "one example" if examples == 1 else f"{examples:,} examples"
    cause = f"{info.path} has {size}, and gives only {rows}."
    is_whole_source = examples == 1 and not info.rejected and options.sequences.too_long != "drop"
    if is_whole_source and (confirmation := _confirmation(source, options)):
        raise DataError(f"{cause}\n{cure} If it is one example, add {confirmation}.")
    yield f"{cause} {cure}"


def _confirmation(source: SurveyedSource, options: ReadOptions) -> str | None:
    """The flag that makes one row of the file, unless its format or a flag has done so."""
    if source.format == "json" and not _LINES_NAME.search(source.first_file):
        return None if options.tables.json_rows else "--json-rows whole"
    if source.format in ("csv", "tsv") and len(source.column_names) == 1:
        return None if options.tables.quote else "--quote '\"'"
    return None
