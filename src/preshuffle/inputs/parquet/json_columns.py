"""The type `json`, which keeps any value as JSON text. A null stays a missing value."""

import json
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.formats.defects import Unwritable
from preshuffle.kernel.arrays import Ints
from preshuffle.records.rows import to_json
from preshuffle.records.rows.types import conform, is_list, is_string, items_of, nest, plain_type


def with_json_columns(
    batch: pa.RecordBatch, names: Sequence[str], where: Callable[[int], str]
) -> pa.RecordBatch:
    """The batch with these columns or fields as text. `where` names a row."""

    def changed(name: str, array: pa.Array, rows: Ints) -> pa.Array:
        if name in names:
            return _texts(name, array, lambda index: where(int(rows[index]) if len(rows) else 0))
        if not any(each.startswith(f"{name}/") for each in names):
            return array
        if pa.types.is_struct(array.type):
            fields = dict(zip(array.type.names, array.flatten(), strict=True))
            children = {key: changed(f"{name}/{key}", x, rows) for key, x in fields.items()}
            kind = pa.struct({key: child.type for key, child in children.items()})
            return nest(kind, array, list(children.values()))
        if is_list(array.type):
            items, bounds = items_of(array)
            items = changed(name, items, rows.repeat(np.diff(bounds)))
            return nest(pa.list_(items.type), array, [items], bounds)
        return array

    for number, name in enumerate(batch.column_names if names else ()):
        if (after := changed(name, before := batch[number], np.arange(len(batch)))) is not before:
            batch = batch.set_column(number, name, after)
    return batch


def _texts(name: str, array: pa.Array, where: Callable[[int], str]) -> pa.Array:
    cure = "Leave it out of --types, and use --format parquet, which keeps it."
    if found := to_json.refusal(pa.field(name, array.type)):
        raise DataError(
            f"{where(0)}: the column {found[0]!r} has the type {found[1]}, which JSON cannot "
            f"hold.\n{cure}"
        )
    rows = pa.StructArray.from_arrays([conform(array, plain_type(array.type))], [name])
    try:
        lines = to_json.lines_of(rows)
    except Unwritable as error:
        raise DataError(f"{where(int(error.rows[0]))}: {error.defect.reason}.\n{cure}") from None
    key = json.dumps(name, ensure_ascii=False)
    texts = pc.binary_slice(lines, len(f"{{{key}:".encode()), -len("}\n"))
    texts = pc.if_else(array.is_valid(), texts, None).cast(pa.string())
    if not is_string((own := rows.field(0)).type):
        return texts
    # People keep objects and lists in columns of text, because Parquet long had no better type.
    is_nested = pc.match_substring_regex(own, r"^\s*[{\[]").fill_null(False)
    return pc.if_else(np.asarray(is_nested) & to_json.are_json(own), own.cast(pa.string()), texts)
