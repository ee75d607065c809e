"""What `--format tokens` keeps of a packed row: its ids, and the lengths of its pieces."""

import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.formats.defects import Defect
from preshuffle.records.packed import SEQ_LENGTHS
from preshuffle.records.payloads import RowPayloads
from preshuffle.records.rows.types import items_of

LARGEST_ID = (1 << 32) - 1
_CURE = "Correct the ids with --map, or use --format parquet, which keeps any values."


class TokenPayloads(RowPayloads):
    def __init__(self, feature: str) -> None:
        self._feature = feature

    def check_column(self, field: pa.Field) -> None:
        if field.name == self._feature and not pa.types.is_integer(kind := field.type.value_type):
            reason = f"{field.name!r} has values of the type {kind}, and a token's id is an integer"
            raise Defect(reason, _CURE)

    def kept(self, rows: pa.StructArray) -> pa.StructArray:
        fields = [field for field in rows.type if field.name in (self._feature, SEQ_LENGTHS)]
        return pa.StructArray.from_arrays([rows.field(x.name) for x in fields], fields=fields)

    def from_rows(self, rows: pa.StructArray) -> pa.Array:
        ids, _ = items_of(rows.field(self._feature))
        if ids.null_count:
            raise Defect(f"{self._feature!r} has a null in the place of a token's id", _CURE)
        for extreme in pc.min_max(ids).as_py().values():
            if not 0 <= extreme <= LARGEST_ID:
                reason = f"{self._feature!r} has the id {extreme}, outside 0 to {LARGEST_ID}"
                raise Defect(reason, _CURE)
        return self.kept(rows)

    def ids_in(self, rows: pa.StructArray) -> int:
        return int(pc.max(items_of(rows.field(self._feature))[0]).as_py()) + 1
