"""The interface of an input format, and the values that pass through it.

A source is read in three steps. Workers `survey` its spans, `settle` joins their findings into one
layout, and workers then `read` the spans as records in that layout.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from preshuffle.dataset.demands import Demands
from preshuffle.formats.defects import BadRecord
from preshuffle.formats.tfrecord import Limits
from preshuffle.options import SOURCE, ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.records.places import Places
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.schema import Schema


class File(NamedTuple):
    path: str
    size: int
    stamp: str  # Changes when the file does.
    name: str  # The path within its source.
    number: int  # Its index among the files of its source.
    split: str | None = None  # The split that its name or the options give it.
    alone: bool = False  # Whether no other file of its source has its split.


class Span(NamedTuple):
    """The part of a file from one byte up to another, and how many records lie before it."""

    file: File
    start: int
    stop: int
    first: int = 0


def spans_from(file: File, cuts: Sequence[tuple[int, int]]) -> list[Span]:
    """Spans that cover a file. Each cut is a number of records and the offset that follows them."""
    stops = [offset for _, offset in cuts[1:]] + [file.size]
    return [Span(file, at, stop, first) for (first, at), stop in zip(cuts, stops, strict=True)]


@dataclass(frozen=True, kw_only=True)
class SourceLayout:
    """What is known of a source before it is read. A format adds whatever else it needs."""

    schema: Schema
    whole: bool  # True if the schema was taken from every example, and not from a sample.
    class_by: tuple[str, ...] = (SOURCE,)  # Unless --class-by is given.
    relabel: Collection[str] = ()  # The labels that `read` numbers by their names in `schema`.
    # For each of those whose names come in no given order, the names that occur in `train`.
    trained: Mapping[str, Collection[str]] = field(default_factory=dict)
    split_files: Mapping[str, str] = field(default_factory=dict)  # If only the survey tells them.
    columns: tuple[str, ...] | None = None  # A table's columns, before --columns selects some.
    origins: Mapping[str, str] = field(default_factory=dict)  # The file that set a feature's kind.
    tfds_features: str | None = None  # The source's own features.json.
    warnings: tuple[str, ...] = ()
    rows: RowSchema | None = None  # The columns, if `read` gives rows.
    sample: list[Any] | None = None  # Some of the objects, if `read` gives lines of JSON.


class GivenNames(NamedTuple):
    """The names of a label's numbers 0, 1, ..., and the file that gives them."""

    feature: str
    names: tuple[str, ...]
    file: str


class Notes(NamedTuple):
    """What is known of some files from their names, side files and metadata."""

    warnings: tuple[str, ...] = ()
    card_names: tuple[GivenNames, ...] = ()
    own_names: tuple[GivenNames, ...] = ()  # From the files themselves, which outrank a card.


class SurveyedSource(NamedTuple):
    """What the survey found out about a source, to be compared with the other sources."""

    format: str
    first_file: str
    layout: SourceLayout

    def file_of(self, feature: str) -> str:
        return self.layout.origins.get(feature, self.first_file)


class RecordRun(NamedTuple):
    """Examples that follow each other in a file: TFRecord frames, rows, or lines of JSON."""

    records: pa.Array
    where: Places
    origin: tuple[str, int] | None = None  # Their path and offset, if a file has these very bytes.
    split: str | None = None  # Their split, if the input says so.
    content: Callable[[int], bytes] | None = None  # A record's original, for the rejects file.


class InputFormat(ABC):
    """Reads one source. A new format subclasses this, and gets a line in `registry.py`."""

    def __init__(self, options: ReadOptions, budget: Budget, demands: Demands) -> None:
        self.options = options
        self.demands = demands
        self.budget = budget
        self.limits = Limits(budget.block_bytes, budget.block_rows, options.max_record_size)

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
        """What `settle` needs to know of these spans. It is sent to one worker: keep it small."""

    @abstractmethod
    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        """Joins the findings of all the surveys, which come in input order."""

    @abstractmethod
    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        """Yields the records in order, within the budget's bytes and rows for a block."""

    def read_all(
        self, spans: Sequence[Span], layout: SourceLayout
    ) -> Iterator[RecordRun | BadRecord]:
        """Reads several spans. A format of tiny files overrides this to join them in one run."""
        return (found for span in spans for found in self.read(span, layout))
