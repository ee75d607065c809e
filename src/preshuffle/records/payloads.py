"""The forms in which examples travel from the inputs to an output format."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Hashes, Ints, unpack
from preshuffle.kernel.hashing import add_byte_hashes, keyed
from preshuffle.records.encoder import Encoder
from preshuffle.records.rows import digests, from_json, to_json
from preshuffle.records.rows.flat import flatten
from preshuffle.records.rows.types import items_of, types_within


class PayloadKind:
    """All that is ever asked about the content of a payload. Only reading and checking ask.

    By default a payload is a TFRecord frame, so its checksums are computed once and never again.
    """

    name: ClassVar[str] = "records"

    def check_column(self, field: pa.Field) -> None:
        """Raises a `Defect` if no payload can hold a column of this type."""
        for column in flatten(field.name, pa.nulls(0, field.type)):
            if column.refusal:
                raise Defect(
                    f"the column {column.name!r} has {column.refusal}, "
                    "which an Example cannot hold",
                    "Change it or drop it in the function, or use --format parquet.",
                )

    def kept(self, rows: pa.StructArray) -> pa.StructArray:
        """Pieces or packed rows, with only the columns that a payload keeps."""
        return rows

    def ids_in(self, rows: pa.StructArray) -> int:
        """One more than the largest id in packed rows, if the shards depend on it, or else 0."""
        return 0

    def from_rows(self, rows: pa.StructArray) -> pa.Array:
        """Raises `Unwritable` for rows with a value that no payload can hold."""
        return frames.frame(Encoder().serialize(rows))

    def with_keys(self, payloads: pa.Array, names: Sequence[str], kind: pa.DataType) -> pa.Array:
        """Records or rows in which `labels` finds these features. `kind` is the rows' type."""
        return payloads

    def with_all_keys(self, payloads: pa.Array) -> pa.Array:
        """The same with every feature, for a message that lists them."""
        return payloads

    def sizes(self, payloads: pa.Array) -> Ints:
        """The bytes that each payload takes. They must not depend on its neighbours."""
        return np.diff(unpack(payloads)[1])

    def hashes(self, payloads: pa.Array, salts: Hashes) -> Hashes:
        """A hash of each payload together with its salt, which stands for its class."""
        return frames.hashes(payloads, salts)

    def columns(self, payloads: pa.Array, salts: Hashes) -> dict[str, pa.Array]:
        """The columns `payload`, `hash` and, where a block needs it, `size`."""
        sized = {} if payloads.type == pa.large_binary() else {"size": self.sizes(payloads)}
        return {"payload": payloads, "hash": self.hashes(payloads, salts), **sized}


class RowPayloads(PayloadKind):
    """A payload is an item of an Arrow struct array."""

    name = "rows"

    def check_column(self, field: pa.Field) -> None:
        import pyarrow.parquet as pq

        try:
            pq.ParquetWriter(pa.MockOutputStream(), pa.schema([field])).close()
        except pa.ArrowException:
            raise Defect(
                f"the column {field.name!r} has the type {field.type}, which Parquet cannot hold",
                "Leave it out with --columns. From JSON Lines, --format jsonl keeps it.",
            ) from None

    def from_rows(self, rows: pa.StructArray) -> pa.Array:
        for name, column in zip(rows.type.names, rows.flatten(), strict=True):
            if len(wrong := _null_fixed_lists(column)):
                defect = Defect(
                    f"the column {name!r} has a null for a list of fixed size, which pyarrow "
                    "cannot read from Parquet",
                    "Make it an ordinary list: name its values' type in --types, or cast it.",
                )
                raise Unwritable(wrong, defect)
        to_json.check_json(rows, "", np.arange(len(rows)))
        return rows

    def sizes(self, payloads: pa.Array) -> Ints:
        return digests.sizes(payloads)

    def hashes(self, payloads: pa.Array, salts: Hashes) -> Hashes:
        return keyed(salts, digests.hashes(payloads))


def _null_fixed_lists(array: pa.Array) -> Ints:
    """The indices of the values that are, or hold, a null in the place of a list of fixed size."""
    if not any(pa.types.is_fixed_size_list(kind) for _, kind in types_within("", array.type)):
        return np.arange(0)
    if pa.types.is_struct(array.type):
        return np.unique(np.concatenate([_null_fixed_lists(child) for child in array.flatten()]))
    items, bounds = items_of(array)
    inner = np.searchsorted(bounds, _null_fixed_lists(items), side="right") - 1
    is_null = np.asarray(array.is_null()) & pa.types.is_fixed_size_list(array.type)
    return np.union1d(inner, np.flatnonzero(is_null))


class LinePayloads(PayloadKind):
    """A payload is a JSON object and a line feed."""

    name = "lines"

    def check_column(self, field: pa.Field) -> None:
        if found := to_json.refusal(field):
            raise Defect(
                f"the column {found[0]!r} has the type {found[1]}, which JSON cannot hold",
                "Use --format parquet, or leave the column out with --columns or --map.",
            )

    def from_rows(self, rows: pa.StructArray) -> pa.Array:
        return to_json.lines_of(rows)

    def with_keys(self, payloads: pa.Array, names: Sequence[str], kind: pa.DataType) -> pa.Array:
        return from_json.key_rows(payloads.to_pylist(), names, kind) if names else payloads

    def with_all_keys(self, payloads: pa.Array) -> pa.Array:
        return from_json.loose_rows(from_json.decode_lines(payloads.to_pylist()), pa.struct([]))[0]

    def hashes(self, payloads: pa.Array, salts: Hashes) -> Hashes:
        add_byte_hashes(*unpack(payloads), 0, sums := np.zeros(len(payloads), np.uint64))
        return keyed(salts, sums)
