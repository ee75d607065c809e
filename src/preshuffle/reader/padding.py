"""`Padding`: turns packed rows into arrays of one width."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from preshuffle.errors import UsageError, listing
from preshuffle.kernel.arrays import Ints, ranks_in_runs, starts_of
from preshuffle.kernel.decode import Array
from preshuffle.reader.features import Feature
from preshuffle.records.masks import LABELS, NO_LOSS
from preshuffle.records.packed import SEQ_LENGTHS, padded

PadValues: TypeAlias = Mapping[str, float | bytes]


@dataclass(frozen=True)
class Padding:
    names: tuple[str, ...]  # Those of --pack.
    length: int
    values: PadValues = field(default_factory=dict)  # Those that the user has chosen.

    @property
    def segment_ids(self) -> str:
        return f"{self.names[0]}_segment_ids"

    @property
    def positions(self) -> str:
        return f"{self.names[0]}_positions"

    def with_values(self, pad: PadValues, schema: Mapping[str, Feature]) -> "Padding":
        names = [name for name in self.names if name in schema]
        if not isinstance(pad, Mapping) or not pad.keys() <= set(names):
            raise UsageError(
                f"pad cannot be {pad!r}.\n"
                f"Give a dict whose keys are among the packed features: {listing(names)}."
            )
        for name, value in pad.items():
            if not schema[name].can_hold(value):
                raise UsageError(
                    f"{name!r} cannot be padded with {value!r}.\n"
                    f"Give a value of its dtype, which is {schema[name].dtype}."
                )
        return replace(self, values={**self.values, **pad})

    def value(self, name: str, *, is_bytes: bool) -> float | bytes:
        usual = NO_LOSS if name == LABELS else 0
        return self.values.get(name, b"" if is_bytes else usual)

    def arrays(self, lists: Mapping[str, tuple[Array, Ints]]) -> dict[str, Array]:
        """From each feature's values and its count in each row: the `[B, L]` arrays."""
        rows = {name: lists[name] for name in self.names if name in lists}
        if SEQ_LENGTHS in lists:  # The caller's own schema may have left it out.
            lengths, pieces = lists[SEQ_LENGTHS]
            tokens = np.add.reduceat(lengths, starts_of(pieces))
            rows[self.segment_ids] = (ranks_in_runs(pieces) + 1).repeat(lengths), tokens
            rows[self.positions] = ranks_in_runs(lengths), tokens
        return {
            name: padded(
                values, counts, self.length, self.value(name, is_bytes=values.dtype == object)
            )
            for name, (values, counts) in rows.items()
        }
