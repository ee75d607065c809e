"""A fingerprint of 128 bits of each example's values, for `--continue-from` and `--dedup-by`.

It is the same for a row, its line and its record, as far as they hold the same values. It also
stays the same when added data changes a column's type or brings a new column. Datasets store these
prints, so they must never change.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Bools, Ints, bounds_of, ints, slices_within, unpack
from preshuffle.kernel.hashing import Prints as Prints
from preshuffle.options import CONTENT
from preshuffle.records.content import features_in
from preshuffle.records.encoder import as_features
from preshuffle.records.packed import SEQ_LENGTHS
from preshuffle.records.payloads import PayloadKind
from preshuffle.records.rows import digests
from preshuffle.records.rows.from_json import decode_lines, rows_as_written
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.types import conform, has_json, items_of, plain_type
from preshuffle.records.schema import Schema
from preshuffle.records.value_prints import Values, Walk

_PARSED_BYTES = 1 << 21  # Python's objects take many times the room of their text.


class Described(Protocol):
    """What the `Inputs` of a manifest say of the stored examples."""

    @property
    def rows(self) -> RowSchema: ...


def of_payloads(payloads: pa.Array, schema: Schema, *, are_lines: bool) -> Prints:
    """The prints of rows, records or lines as they are stored.

    In a line, a time or a decimal counts as its text, and a float32 as the float64 of its digits.
    Nothing tells a stored line that was made of a row from one that was copied.
    """
    return np.asarray(_prints(payloads, [Walk()], schema, are_lines)[0])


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


def of_pieces(pieces: pa.StructArray, schema: Schema, kind: PayloadKind) -> Prints:
    """The prints that `of_packed` will give these pieces, once they are stored as that `kind`."""
    if kind.name == "records":
        features = [
            (x.name, x.values if x.bounds is None else _lists(x.values, np.diff(x.bounds)))
            for x in as_features(pieces)
        ]
        pieces = _rows(features, len(pieces))
    return of_payloads(kind.kept(pieces), schema, are_lines=False)


def of_packed(
    payloads: pa.Array, names: Sequence[str], inputs: Described, kind: PayloadKind
) -> tuple[Prints, Ints, Ints]:
    """The prints of the pieces in stored rows, how many each row has, and each one's length."""
    prints, counts, lengths = [np.zeros((2, 0), np.uint64)], [np.arange(0)], [np.arange(0)]
    parts: Iterator[pa.StructArray] = _decoded(payloads, {}, are_lines=False)
    if kind.name == "lines":
        parts = (rows_as_written(x.to_pylist(), inputs.rows.row_type) for x in _parts(payloads))
    for rows in parts:
        stored, bounds = items_of(rows.field(SEQ_LENGTHS))
        counts.append(np.diff(bounds))
        lengths.append(ints(stored))
        columns = [
            (name, _by_piece(column, name in names, counts[-1], lengths[-1]))
            for name, column in zip(rows.type.names, rows.flatten(), strict=True)
            if name != SEQ_LENGTHS
        ]
        prints.append(of_payloads(_rows(columns, len(stored)), {}, are_lines=False))
    return np.hstack(prints), np.hstack(counts), np.hstack(lengths)


def _by_piece(column: pa.Array, is_named: bool, pieces: Ints, lengths: Ints) -> pa.Array:
    """A packed column with a row for each piece. Where all are null, a record has no values."""
    items, bounds = items_of(column)
    sizes = np.diff(bounds)
    if not is_named and (sizes == pieces).all():
        return items
    each = np.where((sizes == pieces).repeat(pieces), 1, lengths)
    return _lists(items, each * (sizes > 0).repeat(pieces))


def _prints(examples: pa.Array, walks: list[Walk], schema: Schema, are_lines: bool) -> Prints:
    """The prints for each of the walks."""
    found = [
        [walk.prints(part, np.zeros(len(part), np.uint64)) for walk in walks]
        for part in _decoded(examples, schema, are_lines)
    ]
    return np.concatenate([np.zeros((len(walks), 2, 0), np.uint64), *found], axis=2)


def _decoded(examples: pa.Array, schema: Schema, are_lines: bool) -> Iterator[Values]:
    """Runs of the examples, as rows or as objects. Each feature of a record is a list."""
    for part in _parts(conform(examples, plain_type(examples.type))):
        if pa.types.is_struct(part.type):
            yield part
        elif are_lines:
            yield decode_lines(part.to_pylist())
        else:
            yield from _in_records(part, schema)


def _in_records(records: pa.Array, schema: Schema) -> Iterator[pa.StructArray]:
    for run, features in features_in(records):
        columns = [("@bytes", frames.payloads(records[run]))] if features is None else []
        for name, values, counts in features or ():
            if name in schema and schema[name].role == "unsigned" and values.type == pa.int64():
                values = values.view(pa.uint64())
            columns.append((name, _lists(values, counts)))
        yield _rows(columns, run.stop - run.start)


def _parts(examples: pa.Array) -> list[pa.Array]:
    is_rows = pa.types.is_struct(examples.type)
    if is_rows and not has_json(examples.type):
        return [examples]
    sizes = digests.sizes(examples) if is_rows else np.diff(unpack(examples)[1])
    return [examples[some] for some in slices_within(sizes, _PARSED_BYTES)]


def _rows(columns: list[tuple[str, pa.Array]], length: int) -> pa.StructArray:
    """There may be no column, or two of one name."""
    kind = pa.struct([(name, column.type) for name, column in columns])
    return pa.Array.from_buffers(kind, length, [None], children=[x for _, x in columns])


def _lists(items: pa.Array, counts: Ints) -> pa.Array:
    return pa.LargeListArray.from_arrays(bounds_of(counts), items)
