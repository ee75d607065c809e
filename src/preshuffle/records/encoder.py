"""Turns rows into tf.train.Examples. It applies every rule about what an Example loses.

The rules for floats are in `float32.py`. Flat names and times in microseconds come from
`rows/flat.py`.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from preshuffle.errors import DataError, digits_cure, listing, types_flag
from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel.arrays import Ints, bounds_of, stable_order
from preshuffle.kernel.encode import FeatureValues, encode
from preshuffle.records.rows import flat
from preshuffle.records.rows.flat import FlatColumn
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.stacks import stacks_of
from preshuffle.records.rows.tensors import shapes_in
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import column_types, is_list, with_leaves
from preshuffle.records.schema import Schema, Shape

_UNLIMITED = 1 << 62


@dataclass(frozen=True)
class Encoder:
    """How the rows of one source become Examples. By default a missing value is left out."""

    # A table's row has every column, so its Example has an empty feature for a missing value.
    is_table: bool = False
    lacking: Collection[str] = ()  # The features that only other sources have.
    # TFDS needs a kind for every feature, and takes only an absent one for a missing value.
    for_tfds: bool = False
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # Of the tensors.
    structs: Collection[str] = ()  # The columns that look like images, and keep their fields.
    skipped: Collection[str] = ()  # The columns that nobody meant as features.
    # Gives the bytes that protobuf gives a dict, on which the order of a PCollection depends.
    like_protobuf: bool = False

    def columns(self, rows: pa.StructArray) -> list[FlatColumn]:
        """One for each feature, sorted by name. Raises `Unwritable` for rows that do not fit."""
        by_name: dict[str, FlatColumn] = {}
        for column in flat.flat_columns(rows, tensors=self.shapes, structs=self.structs):
            if column.name not in self.skipped:
                column, earlier = _fitting(column), by_name.get(column.name)
                by_name[column.name] = _joined(earlier, column, len(rows)) if earlier else column
        return [by_name[name] for name in sorted(by_name)]

    def examples(
        self, columns: Sequence[FlatColumn], length: int, max_bytes: int = _UNLIMITED
    ) -> Iterator[pa.LargeBinaryArray]:
        """A serialized Example for each row, about `max_bytes` at a time."""
        columns = [x for x in columns if self._has_feature(x)]
        if not columns:
            empty = b"\n\0" if self.like_protobuf else b""
            return iter([pa.repeat(pa.scalar(empty, pa.large_binary()), length)])
        features = {}
        stackable = ((x, x.values, x.kind if x.bounds is None else None) for x in columns)
        for alike, stack in stacks_of(stackable, length):
            for column, values, bounds in _unstacked(alike, stack, length):
                kind, omit_empty = self._kind_of(column), self._omits_missing(column)
                features[column.name] = FeatureValues(column.name, kind, values, bounds, omit_empty)
        if not self.like_protobuf:
            return encode([features[column.name] for column in columns], max_bytes)
        listed = [*features.values(), *(_empty_lists(x) for x in columns if x.lists is not None)]
        # Protobuf puts `ids` before `id`.
        return encode(sorted(listed, key=lambda x: x.name.encode() + b"\xff"), max_bytes)

    def serialize(self, rows: pa.StructArray) -> pa.LargeBinaryArray:
        (examples,) = self.examples(self.columns(rows), len(rows))
        return examples

    def schema(self, rows: RowSchema) -> Schema:
        """The features, without their numbers of values. Refuses what no Example can hold."""
        columns = self.columns(pa.nulls(0, rows.row_type))
        if unfit := [column for column in columns if column.refusal]:
            raise _refusal(unfit, rows)
        _refuse_permuted(rows)
        return {
            name: replace(info, shape=self.shapes.get(name, ()))
            for name, info in self.features(columns).items()
        }

    def features(self, columns: Sequence[FlatColumn]) -> Schema:
        features = {column.name: column.info() for column in columns if self._has_feature(column)}
        untyped = [name for name, x in features.items() if x.kind == "none" and self.for_tfds]
        return features | {x: replace(features[x], kind="bytes", role="text") for x in untyped}

    def _has_feature(self, column: FlatColumn) -> bool:
        is_kept = self.is_table or (self.like_protobuf and column.lists is not None)
        return not column.refusal and (is_kept or column.kind != "none")

    def _kind_of(self, column: FlatColumn) -> str:
        return "bytes" if self.for_tfds and column.kind == "none" else column.kind

    def _omits_missing(self, column: FlatColumn) -> bool:
        if not self.is_table or column.name in self.lacking:
            return True
        return self.for_tfds and column.bounds is None


def serialize_leniently(rows: pa.StructArray) -> pa.LargeBinaryArray:
    """An Example for each row, without the columns that no Example can hold."""
    return serialize_columns(flat.flat_columns(rows, tensors=shapes_in(rows.type)), len(rows))


def serialize_columns(columns: Iterable[FlatColumn], length: int) -> pa.LargeBinaryArray:
    (examples,) = Encoder().examples(sorted(columns, key=lambda column: column.name), length)
    return examples


def as_features(rows: pa.StructArray) -> Iterator[FlatColumn]:
    """The values that Examples keep of each column, where even an image keeps its fields."""
    for column in map(_without_misfits, flat.flat_columns(rows, structs=rows.type.names)):
        yield column._replace(values=_in_kind(column.values, column.kind))


def nearest_examples(rows: pa.StructArray) -> pa.LargeBinaryArray:
    """What an Example can hold of each element of a PCollection, whatever the other rows have."""
    names = dict(column_types(rows.type))
    columns = [_without_misfits(x) for x in flat.flat_columns(rows, tensors=names, structs=names)]
    (examples,) = Encoder(like_protobuf=True).examples(columns, len(rows))
    return examples


def numbered(rows: pa.StructArray, labels: Mapping[str, Sequence[str]]) -> pa.StructArray:
    """The rows with each text of these columns replaced by its index, as a ClassLabel has it."""

    def number(name: str, texts: pa.Array, _: Ints) -> pa.Array:
        if name not in labels:
            return texts
        names = pa.array(labels[name], pa.large_binary())
        return pc.index_in(flat.as_bytes(texts), names).cast(pa.int64())

    return with_leaves(rows, number, lambda name: any(lies_within(x, name) for x in labels))


def _refuse_permuted(rows: RowSchema) -> None:
    for column in rows.arrow:
        if (axes := getattr(column.type, "permutation", None)) and axes != sorted(axes):
            raise DataError(
                f"The tensor {column.name!r} of {rows.place_of(column.name)} is stored with its "
                "axes in another order, which an Example cannot note.\n--format parquet keeps it "
                "as it is. Or store it anew, as with --map, from "
                "numpy.ascontiguousarray(column.combine_chunks().to_numpy_ndarray())."
            )


def _unstacked(
    columns: list[FlatColumn], stack: pa.Array, length: int
) -> Iterator[tuple[FlatColumn, pa.Array, Ints]]:
    """Each column with its values as a feature has them, and with where each row's start."""
    first, nulls = columns[0], stack.null_count
    values = _in_kind(stack.drop_null() if nulls else stack, first.kind)
    if first.bounds is not None:
        yield first, values, first.bounds
    elif not nulls:
        one_each = np.arange(length + 1)
        yield from ((x, values.slice(n * length, length), one_each) for n, x in enumerate(columns))
    else:
        starts = bounds_of(np.asarray(stack.is_valid()).astype(np.int64))
        for number, column in enumerate(columns):
            bounds = starts[number * length : (number + 1) * length + 1]
            yield column, values.slice(bounds[0], bounds[-1] - bounds[0]), bounds - bounds[0]


def _empty_lists(column: FlatColumn) -> FeatureValues:
    """A feature of no kind, in the rows that have an empty list."""
    assert column.lists is not None and column.bounds is not None
    is_empty = (np.diff(column.bounds) == 0) & np.asarray(column.lists.is_valid())
    marks = pa.repeat(pa.scalar(b"", pa.large_binary()), is_empty.sum())
    return FeatureValues(column.name, "none", marks, bounds_of(is_empty.astype(np.int64)), True)


def _in_kind(values: pa.Array, kind: str) -> pa.Array:
    if kind == "float":
        wide = values if pa.types.is_floating(values.type) else flat.as_float(values)
        return wide.cast(pa.float32(), safe=False)
    return flat.as_integer(values) if kind == "int64" else flat.as_bytes(values)


def _fitting(column: FlatColumn) -> FlatColumn:
    """Empties the lists of nulls alone, and raises for the other values that do not fit."""
    name = column.name
    if column.refusal == flat.OVERFLOW:
        rows = np.unique(column.row_of(flat.overflows_in(column.values)))
        raise Unwritable(
            rows, Defect(f"the column {name!r} has {flat.OVERFLOW}", digits_cure(name))
        )
    if column.refusal != flat.GAP:
        return column
    fitting = _without_misfits(column)
    assert column.bounds is not None and fitting.bounds is not None
    counts = np.diff(fitting.bounds)
    if len(rows := np.flatnonzero((counts > 0) & (counts < np.diff(column.bounds)))):
        cure = (
            "An Example's list has no gaps. --format parquet and jsonl keep them, and "
            f"{types_flag('json', name.partition('/')[0])} keeps the value as JSON text."
        )
        raise Unwritable(rows, Defect(f"the column {name!r} has {flat.GAP}", cure))
    return fitting


def _without_misfits(column: FlatColumn) -> FlatColumn:
    """Leaves out the integers beyond int64, and the gaps in lists."""
    if column.refusal not in (flat.OVERFLOW, flat.GAP):
        return column
    values = flat.as_integer(column.values) if column.refusal == flat.OVERFLOW else column.values
    if column.bounds is None:
        return column._replace(values=values, refusal="")
    bounds = bounds_of(np.asarray(values.is_valid()).astype(np.int64))[column.bounds]
    return column._replace(values=values.drop_null(), bounds=bounds, refusal="")


def _joined(a: FlatColumn, b: FlatColumn, length: int) -> FlatColumn:
    """One feature of the key `a/b` and of the key `b` within `a`, if no row has both."""
    if a.refusal or b.refusal:
        return a if a.refusal else b
    if "none" in (a.kind, b.kind):
        return b if a.kind == "none" else a
    if a.kind != b.kind:
        return a._replace(refusal="values of two types under two keys")
    rows = [x.row_of(np.flatnonzero(np.asarray(x.values.is_valid()))) for x in (a, b)]
    if len(both := np.intersect1d(rows[0], rows[1])):
        raise Unwritable(
            both, Defect(f"two keys give the column {a.name!r}", "Rename one of them.")
        )
    parts = [x.values.drop_null() for x in (a, b)]
    if a.values.type != b.values.type:
        parts = [flat.as_float(x) if a.kind == "float" else _in_kind(x, a.kind) for x in parts]
    owners = np.concatenate(rows)
    values = pa.concat_arrays(parts).take(stable_order(owners, length))
    bounds = bounds_of(np.bincount(owners, minlength=length))
    if a.bounds is None and b.bounds is None:
        return a._replace(values=values.take(pa.array(bounds[:-1], mask=np.diff(bounds) == 0)))
    return a._replace(values=values, bounds=bounds)


def _refusal(unfit: list[FlatColumn], rows: RowSchema) -> DataError:
    order = {name: number for number, name in enumerate(rows.names)}
    first, *others = unfit = sorted(unfit, key=lambda column: order.get(column.name, 0))
    # The items of a list stay together, as do a message's role and content.
    lists = [name for name, kind in column_types(rows.row_type) if is_list(kind)]
    wholes = dict.fromkeys(
        next((name for name in lists if lies_within(x.name, name)), x.name) for x in unfit
    )
    more = f"; nor can it hold {listing([x.name for x in others], 10)}" if others else ""
    return DataError(
        f"The column {first.name!r} of {rows.place_of(first.name)} has {first.refusal}, which an "
        f"Example cannot hold{more}.\n--format parquet keeps the rows as they are, and from "
        f"JSON so does --format jsonl. {types_flag('json', *wholes)} keeps such values as JSON "
        f"text, and {types_flag('skip', *wholes)} leaves them out."
    )
