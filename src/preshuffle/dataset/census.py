"""Finds the whole schema of records or lines that are copied, and so never become rows."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.manifest import Inputs
from preshuffle.kernel.decode import NotAnExample
from preshuffle.kernel.feature_stats import ExampleStats, TooManyFeatures, outline_of
from preshuffle.kernel.key_stats import MOST_COLUMNS, KeyStats, key_stats_of
from preshuffle.options.source import as_text
from preshuffle.records import schema
from preshuffle.records.rows.line_schema import line_schema
from preshuffle.records.rows.row_schema import RowSchema


@dataclass
class Census:
    """Takes payloads in their order. How they are grouped does not change the result."""

    records: ExampleStats = field(default_factory=ExampleStats)
    lines: KeyStats = field(default_factory=KeyStats)
    # Either of these ends the census.
    non_example: str | None = None  # The place of the first record that is no Example.
    has_too_many: bool = False  # Whether the names are more than a schema can list.

    def look_at_records(self, records: pa.Array, where: Callable[[int], str]) -> None:
        if not self._has_ended:
            try:
                with self._bounded():
                    self.records.add(outline_of(records))
            except NotAnExample as error:
                self.non_example, self.records = as_text(where(error.row)), ExampleStats()

    def look_at_lines(self, lines: pa.Array) -> None:
        if not self._has_ended:
            with self._bounded():
                self.lines.add_lines(key_stats_of(lines))

    def add(self, later: "Census") -> None:
        if self._has_ended:
            return
        self.non_example, self.has_too_many = later.non_example, later.has_too_many
        with self._bounded():
            self.records.add(later.records)
            self.lines.add_lines(later.lines)

    def described(self, inputs: Inputs) -> Inputs:
        """The inputs with their whole schema. If there can be none, they keep what they have."""
        if self.non_example:
            return replace(inputs, schema_is_whole=True, non_example=self.non_example)
        if self.has_too_many:
            return replace(inputs, schema_is_whole=False)
        if self.records.records:
            features = schema.whole_schema(self.records, inputs.schema)
            return replace(inputs, schema=features, schema_is_whole=True)
        if self.lines.values and (lines := line_schema(self.lines, inputs.rows.row_type)):
            if len(lines.features) > MOST_COLUMNS:
                return replace(inputs, schema_is_whole=False)
            return replace(
                inputs,
                schema=schema.with_names(lines.features, inputs.schema),
                schema_is_whole=True,
                row_schema=RowSchema(lines.columns).encode(),
                copied_lines=True,
            )
        return inputs

    @property
    def _has_ended(self) -> bool:
        return self.has_too_many or self.non_example is not None

    @contextlib.contextmanager
    def _bounded(self) -> Iterator[None]:
        try:
            yield
        except TooManyFeatures:
            self.has_too_many, self.records, self.lines = True, ExampleStats(), KeyStats()
