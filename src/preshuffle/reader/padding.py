"""`Padding`: turns packed rows into arrays of one width."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from preshuffle.kernel.arrays import Ints, ranks_in_runs, starts_of
from preshuffle.kernel.decode import Array
from preshuffle.records.packed import SEQ_LENGTHS


@dataclass(frozen=True)
class Padding:
    names: tuple[str, ...]  # Those of --pack.
    length: int

    @property
    def segment_ids(self) -> str:
        return f"{self.names[0]}_segment_ids"

    @property
    def positions(self) -> str:
        return f"{self.names[0]}_positions"

    def arrays(self, lists: Mapping[str, tuple[Array, Ints]]) -> dict[str, Array]:
        """From each feature's values and its count in each row: the `[B, L]` arrays."""
        padded = {name: self._padded(*lists[name]) for name in self.names if name in lists}
        if SEQ_LENGTHS not in lists:  # The caller's own schema has left it out.
            return padded
        lengths, pieces = lists[SEQ_LENGTHS]
        tokens = np.add.reduceat(lengths, starts_of(pieces))
        return padded | {
            self.segment_ids: self._padded((ranks_in_runs(pieces) + 1).repeat(lengths), tokens),
            self.positions: self._padded(ranks_in_runs(lengths), tokens),
        }

    def _padded(self, values: Array, counts: Ints) -> Array:
        zero = b"" if values.dtype == object else 0
        padded = np.full((len(counts), self.length), zero, values.dtype)
        padded[np.arange(self.length) < counts[:, None]] = values
        return padded
