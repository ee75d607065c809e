"""`Batch`: what `Dataset.batches` yields."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from preshuffle.errors import UsageError
from preshuffle.kernel.decode import Array
from preshuffle.reader.contents import Contents


@dataclass(eq=False, repr=False, slots=True)
class Batch:
    """The examples of one step. A batch that is kept holds no memory of other batches.

    Attributes:
        epoch: The epoch that was asked for.
        step: Its place in that epoch, counted over all ranks.
        class_name: The class of its examples if batches are pure, and else None.
    """

    epoch: int
    step: int
    class_name: str | None
    _stored: Contents
    _origins: Callable[[], list[Any]] | None = None
    _records: list[bytes] | None = None
    _features: dict[str, Array] | None = None

    @property
    def records(self) -> list[bytes]:
        """The serialized Examples or, of JSON Lines, the lines without their line feeds.

        If you change or replace them, the length, the table and unparsed features follow.
        Of Parquet, they then have only what an Example holds.
        """
        if self._records is None:
            self._records = list(self._stored.records())
        return self._records

    @records.setter
    def records(self, records: list[bytes]) -> None:
        self._records = records

    @property
    def table(self) -> pa.Table:
        """A row for each example. Of Parquet, it has every column with its own type."""
        first, *rest = (piece.table(self._place) for piece in self._contents.pieces())
        return pa.concat_tables([first, *rest], promote_options="permissive") if rest else first

    @property
    def features(self) -> dict[str, Array]:
        """An array for each feature of the schema, with a row for each example.

        They are parsed on first use. An example that contradicts the schema raises DataError.
        What no array of numbers or bytes can hold comes as an array of plain Python values.
        """
        if self._features is None:
            self._features = self._contents.features(self._place)
        return self._features

    @property
    def origins(self) -> list[Any]:
        """For each stored example: its input file's `path`, and its row or line `number` there.

        A packed row has a list of them, each with the `offset` of its piece in the example.
        """
        if self._origins is None:
            raise UsageError(
                "The dataset does not store origins.\nBuild it again with --origins: the same "
                "input and options give the same steps."
            )
        return self._origins() if len(self._stored) else []

    def __len__(self) -> int:
        return len(self._stored if self._records is None else self._records)

    def __repr__(self) -> str:
        named = "" if self.class_name is None else f" of class {self.class_name!r}"
        return f"<Batch: epoch {self.epoch}, step {self.step}, {len(self)} examples{named}>"

    @property
    def _contents(self) -> Contents:
        if self._records is None:
            return self._stored
        return self._stored.with_records(list(self._records))

    def _place(self, row: int) -> str:
        return place(self.step, row)


def examples_in(batch: Batch) -> list[bytes]:
    """The batch as serialized Examples, whatever the format."""
    return batch._contents.examples()


def place(step: int, row: int) -> str:
    return f"Example {row} of step {step}"
