"""A fingerprint of 128 bits of each example's values, for `--continue-from` and `--dedup-by`.

It is the same for a row, its line and its record, as far as they hold the same values. It also
stays the same when added data changes a column's type or brings a new column. Datasets store these
prints, so they must never change.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel import frames
from preshuffle.kernel.arrays import (
    Bools,
    Ints,
    bounds_of,
    ints,
    slices_within,
    sums_between,
    unpack,
)
from preshuffle.kernel.hashing import Prints as Prints
from preshuffle.options import CONTENT, ELEMENT
from preshuffle.records.content import features_in
from preshuffle.records.encoder import as_features
from preshuffle.records.packed import SEQ_LENGTHS
from preshuffle.records.payloads import PayloadKind
from preshuffle.records.rows.from_json import decode_lines, rows_as_written
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.to_json import is_quoted
from preshuffle.records.rows.types import column_types, is_binary, is_list, items_of
from preshuffle.records.schema import Schema
from preshuffle.records.value_prints import Walk, is_image, unless

_PARSED_BYTES = 1 << 21  # Python's objects take many times the room of their text.
_IMAGE_START = r"(?s)^(\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\x00\x00)"
_Columns = list[tuple[str, pa.Array]]


class Described(Protocol):
    """What the `Inputs` of a manifest say of the stored examples."""

    @property
    def schema(self) -> Schema: ...
    @property
    def rows(self) -> RowSchema: ...


def of_payloads(
    payloads: pa.Array, schema: Schema, *, are_lines: bool, written_from: pa.StructType = ()
) -> Prints:
    """The prints of rows, records or lines as they are stored.

    `written_from` is the type of the rows that lines were made of. It tells which of their values
    stand for times, decimals or narrow floats.
    """
    kinds = {name: x for name, x in dict(column_types(written_from)).items() if _is_disguised(x)}
    return _prints(payloads, [Walk(written=kinds)], schema, are_lines)[0]


def of_values(
    examples: pa.Array, names: Sequence[str], schema: Schema, *, are_lines: bool, like_records: bool
) -> tuple[Prints, Bools]:
    """The prints of these features together, and for each name, which examples have a value.

    Unless it is `like_records`, they also tell 1 from [1] and from true, [] and {} from null, and
    the key `a/b` from `b` within `a`.
    """
    walks = [Walk(not like_records, "" if name == CONTENT else name) for name in names]
    each = _prints(examples, walks, schema, are_lines)
    is_content = np.array([[name == CONTENT] for name in names])  # Even an empty example has that.
    return each.sum(axis=0), each.any(axis=1) | is_content


def of_pieces(
    pieces: pa.StructArray, names: Sequence[str], schema: Schema, kind: PayloadKind
) -> Prints:
    """The prints that `of_packed` will give these pieces, once they are stored as that `kind`."""
    if kind.name != "records":
        return _of_columns(_columns_of(pieces), len(pieces), Walk())
    features = [
        (x.name, x.values if x.bounds is None else _lists(x.values, np.diff(x.bounds)))
        for x in as_features(pieces)
    ]
    return _of_columns(features, len(pieces), Walk())


def of_packed(
    payloads: pa.Array, names: Sequence[str], inputs: Described, kind: PayloadKind
) -> tuple[Prints, Ints, Ints]:
    """The prints of the pieces in stored rows, how many each row has, and each one's length."""
    if kind.name == "rows":
        parts = iter([_columns_of(payloads)])
    elif kind.name == "lines":
        rows = (rows_as_written(x.to_pylist(), inputs.rows.row_type) for x in _parts(payloads))
        parts = map(_columns_of, rows)
    else:
        parts = (x for _, x in _in_records(payloads, inputs.schema))
    prints, counts, lengths = [np.zeros((2, 0), np.uint64)], [np.arange(0)], [np.arange(0)]
    for columns in parts:
        stored, bounds = items_of(dict(columns)[SEQ_LENGTHS])
        counts.append(np.diff(bounds))
        lengths.append(ints(stored))
        pieces = [
            (name, _by_piece(column, name in names, bounds, lengths[-1]))
            for name, column in columns
            if name != SEQ_LENGTHS
        ]
        prints.append(_of_columns(pieces, len(stored), Walk()))
    return np.hstack(prints), np.hstack(counts), np.hstack(lengths)


def _by_piece(column: pa.Array, is_named: bool, bounds: Ints, lengths: Ints) -> pa.Array:
    """A packed column with a row for each piece. Where all are null, a record has no values."""
    items, starts = items_of(column)
    sizes, pieces = np.diff(starts), np.diff(bounds)
    if not is_named and (sizes == pieces).all():
        return items
    each = np.where((sizes == pieces).repeat(pieces), 1, lengths)
    return _lists(items, each * (sizes > 0).repeat(pieces))


def _prints(examples: pa.Array, walks: list[Walk], schema: Schema, are_lines: bool) -> Prints:
    """The prints for each of the walks."""
    if pa.types.is_struct(examples.type):
        return np.stack([_of_columns(_columns_of(examples), len(examples), x) for x in walks])
    found = [np.zeros((len(walks), 2, 0), np.uint64)]
    for part in _parts(examples) if are_lines else ():
        objects = decode_lines(part.to_pylist())
        found.append(np.stack([walk.of_objects(objects) for walk in walks]))
    for length, columns in () if are_lines else _in_records(examples, schema):
        found.append(np.stack([_of_columns(columns, length, walk) for walk in walks]))
    return np.concatenate(found, axis=2)


def _of_columns(columns: _Columns, length: int, walk: Walk) -> Prints:
    columns = [x for x in columns if x[0] != ELEMENT]  # Equal elements may differ in these bytes.
    image = dict(columns).get("image")
    if image is not None and not walk.only:  # Images that were renamed differ only in their paths.
        columns = [
            (name, unless(_are_images(image), x) if name == "path" else x) for name, x in columns
        ]
    return walk.of_columns(columns, length)


def _are_images(column: pa.Array) -> Bools:
    """By their own bytes, since what a schema knows of them changes as data is read."""
    data, bounds = (
        items_of(column) if is_list(column.type) else (column, np.arange(len(column) + 1))
    )
    data = pc.struct_field(data, "bytes") if is_image(data.type) else data
    if not is_binary(data.type):
        return np.zeros(len(column), bool)
    starts = pc.binary_slice(data.cast(pa.large_binary()), 0, 12)
    matches = pc.match_substring_regex(starts, _IMAGE_START).fill_null(False)
    return sums_between(ints(matches), bounds) > 0


def _in_records(records: pa.Array, schema: Schema) -> Iterator[tuple[int, _Columns]]:
    """Runs of records: how many they are, and each feature as a column of lists."""
    for part in _parts(records):
        for run, features in features_in(part):
            columns = [("@bytes", frames.payloads(part[run]))] if features is None else []
            for name, values, counts in features or ():
                if name in schema and schema[name].role == "unsigned" and values.type == pa.int64():
                    values = values.view(pa.uint64())
                columns.append((name, _lists(values, counts)))
            yield run.stop - run.start, columns


def _parts(payloads: pa.Array) -> Iterator[pa.Array]:
    return (payloads[x] for x in slices_within(np.diff(unpack(payloads)[1]), _PARSED_BYTES))


def _columns_of(rows: pa.StructArray) -> _Columns:
    return list(zip(rows.type.names, rows.flatten(), strict=True))


def _lists(items: pa.Array, counts: Ints) -> pa.Array:
    return pa.LargeListArray.from_arrays(bounds_of(counts), items)


def _is_disguised(kind: pa.DataType) -> bool:
    return is_quoted(kind) or kind in (pa.float16(), pa.float32())
