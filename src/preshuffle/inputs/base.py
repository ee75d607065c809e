"""What every input format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from preshuffle.dataset.demands import Demands
from preshuffle.options import SOURCE, ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.records.schema import Schema


class File(NamedTuple):
    path: str
    size: int
    stamp: str
    name: str  # The path within its source.
    number: int  # Its place among the files of its source.


class Span(NamedTuple):
    """The part of a file from one byte up to another, and how many records lie before it."""

    file: File
    start: int
    stop: int
    first: int = 0


@dataclass(frozen=True, kw_only=True)
class SourceLayout:
    """What is known of a source before it is read. A format adds whatever else it needs."""

    schema: Schema
    whole: bool  # Whether the schema rests on every example, or on a sample.
    class_by: tuple[str, ...] = (SOURCE,)  # Unless --class-by is given.
    relabel: bool = False  # Whether reading takes label names from `schema`, so more may join.
    columns: tuple[str, ...] | None = None  # All that a table has, before --columns.
    origins: Mapping[str, str] = field(default_factory=dict)  # The file that set a feature's kind.
    tfds_features: str | None = None  # The source's own features.json.
    warnings: tuple[str, ...] = ()


class RecordRun(NamedTuple):
    """Framed records that follow each other in a file."""

    records: pa.LargeBinaryArray
    where: Callable[[int], str]  # Names the file and the place of one of them, for a message.
    offset: int | None = None  # Where they start, if they lie in the file just as they are.
    split: str | None = None  # Their split, if the input says so.
    content: Callable[[int], bytes] | None = None  # One as the file has it, if not its payload.


class BadRecord(NamedTuple):
    """A record that cannot become an example, but after which reading can go on."""

    place: str  # The file, and the line or the record there.
    reason: str  # A clause without a full stop.
    cure: str  # A sentence.
    content: bytes
    split: str | None = None  # Its split, if the input says so.


class InputFormat(ABC):
    """Reads one source. All its spans are surveyed, the findings are settled, and all are read."""

    def __init__(self, options: ReadOptions, budget: Budget, demands: Demands) -> None:
        self.options = options
        self.demands = demands
        self.budget = budget

    @classmethod
    @abstractmethod
    def claims(cls, files: Sequence[File]) -> bool:
        """Whether a source with these files is in this format."""

    def select(self, files: Sequence[File]) -> Sequence[File]:
        """The files that hold examples."""
        return files

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        """Divides a large file among workers, if its format allows."""
        return [Span(file, 0, file.size)]

    @abstractmethod
    def survey(self, spans: Sequence[Span]) -> Any:
        """Whatever `settle` needs to know of these spans. It must be small."""

    @abstractmethod
    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        """Joins the findings of all the surveys, which come in input order."""

    @abstractmethod
    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        """Yields the records in order, within the budget's bytes and rows for a block."""

    def read_all(
        self, spans: Sequence[Span], layout: SourceLayout
    ) -> Iterator[tuple[File, RecordRun | BadRecord]]:
        """Reads a chunk. A format of many small files overrides it, to join them in one stretch."""
        return ((span.file, found) for span in spans for found in self.read(span, layout))
