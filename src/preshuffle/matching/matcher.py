"""What a use of the pass in `sightings` provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import pyarrow as pa

from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.hashing import derive
from preshuffle.matching.sightings import Routes, Sighted, in_passes, towards_blocks
from preshuffle.records.block import Block, Parcel, concat
from preshuffle.records.hops import Addressed


class Finding:
    """What a part or a block reports, for the description of the input."""


class Matcher(ABC):
    @abstractmethod
    def sight(self, block: Block) -> Sighted:
        """The block without the columns that were only for this, and its sightings."""

    @abstractmethod
    def solve(
        self, part: int, parcels: list[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch | Parcel | Finding]:
        """Yields answers: rows with the `block`, `start` and `count` of items, and their fate.

        The sightings have their `block`, whose key rises in input order. A parcel is a stretch
        of the history.
        """

    @abstractmethod
    def apply(
        self, block: Block, order: Ints, answers: list[pa.RecordBatch]
    ) -> Iterator[Block | Finding]:
        """Yields the block as its answers leave it."""

    def solve_part(
        self, part: int, parcels: Iterable[pa.RecordBatch], routes: Routes
    ) -> Iterator[Addressed | Parcel | Finding]:
        for number, some in enumerate(in_passes(parcels, routes, part)):
            answers = []
            for result in self.solve(part, some):
                if not isinstance(result, pa.RecordBatch):
                    yield result
                elif len(result):
                    answers.append(result)
            if answers:
                yield towards_blocks(derive(part, number), concat(answers), routes)
