"""Warns of a table whose size shows that its rows were not told apart."""

from collections.abc import Iterator

from preshuffle.dataset.manifest import SourceInfo
from preshuffle.inputs.json.input import ROWS_CURE

_LARGE = 16 << 10
_MANY_COLUMNS, _FEW_ROWS = 1000, 10

_CSV_CURE = "Check the file's line ends and quotes; --quote none reads quotes as plain characters."
_CURES = {
    **dict.fromkeys(("csv", "tsv"), _CSV_CURE),
    **dict.fromkeys(("json", "jsonl"), ROWS_CURE),
    "text": "Each line is an example: check the file's line ends.",
    "parquet": "If its lists hold the examples, make rows of them with --map.",
}


def size_warnings(source: SourceInfo, columns: int) -> Iterator[str]:
    if source.format not in _CURES:
        return
    examples = sum(source.examples.values())
    rows = "one example" if examples == 1 else f"{examples:,} examples"
    if columns >= _MANY_COLUMNS and examples <= _FEW_ROWS:
        cure = (
            ROWS_CURE
            if _CURES[source.format] == ROWS_CURE
            else "If they are the rows, transpose it."
        )
        yield f"{source.path} has {columns:,} columns, and gives only {rows}. {cure}"
    elif examples <= min(source.files, _FEW_ROWS) and source.bytes >= examples * _LARGE:
        cure = _CURES[source.format]
        yield f"{source.path} has {source.bytes:,} bytes, and gives only {rows}. {cure}"
