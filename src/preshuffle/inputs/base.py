"""The interface of an input format.

A source is read in three steps. Workers `survey` its spans, `settle` joins their findings into one
layout, and workers then `read` the spans as rows in that layout.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from preshuffle.formats.defects import BadRecord
from preshuffle.formats.limits import Limits
from preshuffle.options import ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.records.input_block import InputBlock
from preshuffle.sources.files import File, Span
from preshuffle.sources.format_detection import format_of
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables import kept_blocks
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.linked_files import TABLE_OF_PATHS, LinkedFiles, TableFolder, stamp_of_files
from preshuffle.tables.media_columns import MediaColumns
from preshuffle.tables.parsed_block import FileWarning, ParsedBlock
from preshuffle.tables.survey import TableFindings, TableSurvey
from preshuffle.tables.table_layout import TableLayout, settle_table
from preshuffle.tables.typed_rows import typed_rows


class ReadMode(NamedTuple):
    """What the reading asks of a format, beyond the user's options."""

    copies: bool = False  # Whether to give records or lines as they are stored, instead of rows.
    one_image_mode: bool = False  # Whether all images must have the same channels.
    listed: tuple[str, ...] = ()  # The columns whose distinct texts the survey must find.
    scratch_file: str | None = None  # Where the survey may leave something for `read`.


class InputFormat(ABC):
    """Reads one source. A new format subclasses this, and gets a line in `registry.py`."""

    # The `PayloadKind` that its files hold, if they can be copied. Only such a format has a `mode`
    # that `copies`.
    stored_as: ClassVar[str | None] = None

    def __init__(self, options: ReadOptions, budget: Budget, mode: ReadMode) -> None:
        self.options, self.budget, self.mode = options, budget, mode
        self.limits = Limits(budget.block_bytes, budget.block_rows, options.max_record_size)

    @abstractmethod
    def claims(self, files: Sequence[File]) -> bool:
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
    def read(self, spans: Sequence[Span], layout: SourceLayout) -> Iterator[InputBlock | BadRecord]:
        """Yields the rows in order, within the budget's bytes and rows for a block."""


class TableInput(InputFormat):
    """A format of rows and columns. It only has to `parse`; `tables/` applies the flags."""

    name: ClassVar[str] = ""  # What `format_of` calls it. Any other format overrides `claims`.
    growth: ClassVar[int] = 8  # About how many times its size a block of text takes once parsed.

    def __init__(self, options: ReadOptions, budget: Budget, mode: ReadMode) -> None:
        super().__init__(options, budget, mode)
        self.flags = ColumnFlags(options)
        self.text_limits = self.limits._replace(block_bytes=budget.block_bytes // self.growth)
        if self.flags.media_kinds:
            self.text_limits = self.text_limits._replace(block_bytes=TABLE_OF_PATHS)

    @abstractmethod
    def parse(self, span: Span) -> Iterator[ParsedBlock | FileWarning]:
        """The rows of a span, in order. It need not parse the columns that `flags` do not want."""

    def claims(self, files: Sequence[File]) -> bool:
        largest = max(files, key=lambda file: file.size)
        return format_of(largest, self.options.tables.encoding) == self.name

    def survey(self, spans: Sequence[Span]) -> TableFindings:
        survey = TableSurvey(spans[0].file, self.flags, self.mode.listed)
        with_originals = self.options.max_bad_records > 0
        with kept_blocks.keeping(self.mode.scratch_file, with_originals=with_originals) as keep:
            for span in spans:
                survey.look_at(span, (keep(span.file, parsed) for parsed in self.parse(span)))
        return survey.findings

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        layout = settle_table(findings, self.options)
        return layout.with_media(self.media_in(layout.row_schema.arrow.names))

    def media_in(self, columns: Sequence[str]) -> MediaColumns:
        return MediaColumns(self.flags.media_kinds)

    def read(self, spans: Sequence[Span], layout: SourceLayout) -> Iterator[InputBlock | BadRecord]:
        assert isinstance(layout, TableLayout)
        media = layout.media
        for file, block in self._typed(spans, layout):
            if not media.kinds:
                yield block
                continue
            linked = self._linked(file, media)
            for part in linked.loaded(media.as_files(block), self.budget.block_bytes // 2):
                yield media.prepared(part, self.options)

    def linked_stamp(self, spans: Sequence[Span], layout: SourceLayout) -> int:
        """The sum of what `read` would give as each block's `linked_stamp`. It reads no media."""
        assert isinstance(layout, TableLayout)
        return sum(
            stamp_of_files(files)
            for file, block in self._typed(spans, layout)
            for _, files in self._linked(file, layout.media).found(layout.media.as_files(block))
        )

    def _linked(self, table: File, media: MediaColumns) -> LinkedFiles:
        find = TableFolder(table.path, self.options).find
        return LinkedFiles(list(media.kinds), find, table.path, self.options.max_record_size)

    def _typed(
        self, spans: Sequence[Span], layout: TableLayout
    ) -> Iterator[tuple[File, InputBlock]]:
        anew = ((span.file, parsed) for span in spans for parsed in self.parse(span))
        width = len(layout.row_schema.names)
        for file, parsed in kept_blocks.kept_in(self.mode.scratch_file) or anew:
            if isinstance(parsed, ParsedBlock):
                # The columns that only other blocks have take memory too, as nulls.
                lacking, length = max(width - len(parsed.names), 1), len(parsed.block)
                step = self.budget.block_bytes // 4 // lacking + 1
                for start in range(0, max(length, 1), step):  # An empty one may have bad records.
                    part = parsed.block.part(start, min(start + step, length))
                    yield file, typed_rows(parsed._replace(block=part), file, layout)
