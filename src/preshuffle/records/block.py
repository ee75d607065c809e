"""Blocks of examples: Arrow record batches with a row for each example.

The column `payload` is the example itself, in whatever form the output format asks for. The shuffle
never looks into it. A payload that is not bytes has its weight in the column `size`. One that lies
in a plain file may be replaced by a pointer to it: see `pointers`.

Reading adds `class`, `split` (both dictionaries of text) and `hash`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import UsageError
from preshuffle.kernel.arrays import Ints, ints, unpack
from preshuffle.records.marks import IN_TRAIN

PASS_ON = (
    "Between two steps, pass on every element once and unchanged. Filter or change examples with "
    "Options(map=...) or before CollectExamples, and repeat them with weights or epochs."
)
"""The cure for whatever a transform of the user's own does wrong among the steps."""


class ManyExamples:
    """What passes between the steps. It tells a function that takes it for one example."""

    if not TYPE_CHECKING:  # Or else mypy would allow any name.

        def __getitem__(self, name):
            raise UsageError(self._lacks(name))

        def __getattr__(self, name):
            raise AttributeError(self._lacks(name))

        def keys(self):  # For `{**element}`, which would hide the error above.
            return self["keys"]

    def _lacks(self, name: object) -> str:
        return f"A {type(self).__name__} holds many examples, and has no {name!r}.\n{PASS_ON}"


@dataclass(frozen=True)
class Block(ManyExamples):
    """Consecutive examples of the input: a row of `examples` for each, with `class` and `split`."""

    key: int  # Sorting blocks by key puts them in input order.
    examples: pa.RecordBatch

    @property
    def nbytes(self) -> int:
        return int(self.examples.nbytes)


@dataclass(frozen=True)
class TableBlock(ManyExamples):
    """Consecutive rows of one source, on their way to the function of `--map`."""

    key: int
    source: int  # Its index among the inputs.
    split: str  # As the input gives it, before --split.
    table: pa.Table
    first: str  # The file and the place of its first row, for a message.
    last: str

    @property
    def nbytes(self) -> int:
        return int(self.table.nbytes)


@dataclass(frozen=True)
class Parcel:
    """Rows on their way to the worker that receives all the parcels with this key."""

    key: int
    rows: pa.RecordBatch

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes)


class PlannedBatch(NamedTuple):
    """What `PlanBatches` gives. Training takes those of a split by `epoch`, and then by `step`."""

    split: str
    epoch: int
    step: int
    class_name: str | None  # The class of its elements if batches are pure.
    elements: list[Any]


def sizes_of(rows: pa.RecordBatch) -> Ints:
    """The bytes of each row's payload, wherever that is."""
    if "size" in rows.column_names:
        return ints(rows["size"])
    if "payload" not in rows.column_names:
        return ints(rows["length"])
    payloads = rows["payload"]
    if payloads.null_count:  # These rows have pointers.
        return ints(pc.coalesce(pc.binary_length(payloads), rows["length"]))
    return np.diff(unpack(payloads)[1])


def holds_rows(rows: pa.RecordBatch) -> bool:
    """Whether the payloads are Arrow rows, which are not bytes and so cannot be pointed to."""
    return "payload" in rows.column_names and pa.types.is_struct(rows.schema.field("payload").type)


def rows_in_split(examples: pa.RecordBatch, split: str) -> Ints:
    """Those of `train` include the ones that a continuation has marked."""
    splits, names = examples["split"], IN_TRAIN if split == "train" else (split,)
    is_own = np.array([name in names for name in splits.dictionary.to_pylist()])
    if is_own.all():
        return np.arange(len(examples))
    return np.flatnonzero(is_own.take(np.asarray(splits.indices)))


def without(rows: pa.RecordBatch, *names: str) -> pa.RecordBatch:
    return rows.select([name for name in rows.column_names if name not in names])


def with_columns(rows: pa.RecordBatch, **columns: object) -> pa.RecordBatch:
    return pa.record_batch(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def copy_of(rows: pa.RecordBatch) -> pa.RecordBatch:
    """The rows in memory of their own. A slice would keep alive all that it was cut from."""
    return pa.RecordBatch.from_struct_array(pa.concat_arrays([rows.to_struct_array()]))


def write_stream(sink: object, rows: pa.RecordBatch) -> None:
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_batch(rows)


def read_streams(path: str | bytes) -> Iterator[pa.RecordBatch]:
    """All that `write_stream` has appended to a local file."""
    with pa.OSFile(path) as file:
        while file.tell() < file.size():
            yield from pa.ipc.open_stream(file)


def stream_size(rows: pa.RecordBatch) -> int:
    write_stream(counter := pa.MockOutputStream(), rows)
    return int(counter.size())


def serialized(rows: pa.RecordBatch, buffer: pa.Buffer) -> pa.Buffer:
    """Fills a buffer of their `stream_size` with the rows, as an Arrow stream."""
    write_stream(pa.FixedSizeBufferWriter(buffer), rows)
    return buffer


def concat(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Joins batches that are not all empty. A column that some lack is null there."""
    if len(batches) == 1:
        return batches[0]
    tables = [pa.Table.from_batches([_widen_indices(batch)]) for batch in batches]
    return pa.concat_tables(tables, promote_options="default").combine_chunks().to_batches()[0]


def _widen_indices(batch: pa.RecordBatch) -> pa.RecordBatch:
    narrow = [field for field in batch.schema if pa.types.is_dictionary(field.type)]
    wide = {
        f.name: batch[f.name].cast(pa.dictionary(pa.int32(), f.type.value_type)) for f in narrow
    }
    return with_columns(batch, **wide) if wide else batch


def in_groups(
    batches: Iterable[pa.RecordBatch], weigh: Callable[[pa.RecordBatch], Ints], limit: int
) -> Iterator[list[pa.RecordBatch]]:
    """Collects batches until their rows weigh at least `limit`, again and again."""
    held, load = [], 0
    for rows in batches:
        held.append(rows)
        load += int(weigh(rows).sum())
        if load >= limit:
            yield held
            held, load = [], 0
    if held:
        yield held


def joined_up_to(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Joins batches until they have at least so many rows, again and again."""
    return map(concat, in_groups(batches, lambda batch: np.array(len(batch)), rows))
