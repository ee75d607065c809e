"""Finds what a Parquet file's footer leaves open about its types: categories, and INT96's unit."""

from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.inputs.parquet.footer import groups_in, open_parquet
from preshuffle.inputs.parquet.row_groups import RowGroupReader
from preshuffle.options.memory import Budget
from preshuffle.records.rows.types import leaves_of
from preshuffle.sources.files import Span

_INDICES = 1 << 17  # Of a categorical column, that are read at a time.


def categories_in(parquet: Any, columns: pa.Schema, span: Span) -> dict[str, pa.Array]:
    return {x.name: _categories(parquet, x, span) for x in columns if _has_categories(x.type)}


def _has_categories(kind: pa.DataType) -> bool:
    """pandas stores categories with narrow indices. A wide dictionary is only an encoding."""
    return bool(pa.types.is_dictionary(kind) and (kind.ordered or kind.index_type.bit_width <= 16))


def _categories(parquet: Any, column: pa.Field, span: Span) -> pa.Array:
    found = pa.nulls(0, column.type.value_type)
    for group in groups_in(parquet, span):
        for batch in parquet.iter_batches(_INDICES, [group], [column.name], use_threads=False):
            found = pa.concat_arrays([found, batch[0].dictionary]).unique()
    return found


def int96_unit(span: Span, budget: Budget) -> str:
    """INT96 times are microseconds in Spark, with any year, but some writers put nanoseconds."""
    path, is_fine, is_far = span.file.path, False, False
    with open_parquet(path) as coarse:
        paths = zip(coarse.schema, coarse.reader.column_paths, strict=True)
        if not (names := sorted({x[0] for leaf, x in paths if leaf.physical_type == "INT96"})):
            return "us"
        with open_parquet(path, "ns") as fine:
            both = (
                RowGroupReader(x, path, names, budget).batches(groups_in(x, span))
                for x in (coarse, fine)
            )
            for pair in zip(*both, strict=True):
                for us, ns in zip(*(leaves_of(x.to_struct_array()) for x in pair), strict=True):
                    if us.type != ns.type:
                        us, ns = (np.asarray(x.drop_null().cast(pa.int64())) for x in (us, ns))
                        fits = ns // 1000 == us
                        is_fine, is_far = (
                            is_fine or bool((ns[fits] % 1000).any()),
                            is_far or not fits.all(),
                        )
    if is_fine and is_far:
        raise DataError(
            f"{path} has times with nanoseconds, and others beyond the year 2262 or before 1678.\n"
            "No type holds both: write the file again with microseconds."
        )
    return "ns" if is_fine else "us"
