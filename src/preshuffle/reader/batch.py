"""`Batch`: what `Dataset.batches` yields."""

from dataclasses import dataclass

from preshuffle.kernel.decode import Array
from preshuffle.reader.example_parser import ExampleParser


@dataclass(eq=False, repr=False, slots=True)
class Batch:
    """The examples of one step.

    Attributes:
        epoch: The epoch that was asked for.
        step: Its place in that epoch, counted over all ranks.
        class_name: The class of its examples if batches are pure, and else None.
        records: The serialized examples.
    """

    epoch: int
    step: int
    class_name: str | None
    records: list[bytes]
    _parser: ExampleParser
    _features: dict[str, Array] | None = None

    @property
    def features(self) -> dict[str, Array]:
        """An array for each feature of the schema, with a row for each example.

        They are parsed on first use. An example that contradicts the schema raises DataError.
        """
        if self._features is None:
            self._features = self._parser.parse(self.records, lambda row: place(self.step, row))
        return self._features

    def __len__(self) -> int:
        return len(self.records)

    def __repr__(self) -> str:
        named = "" if self.class_name is None else f" of class {self.class_name!r}"
        return f"<Batch: epoch {self.epoch}, step {self.step}, {len(self)} examples{named}>"


def place(step: int, row: int) -> str:
    return f"Example {row} of step {step}"
