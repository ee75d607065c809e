"""A source after its survey, as it is compared and united with the others."""

import dataclasses
from typing import Any, NamedTuple

from preshuffle.inputs.base import TableInput
from preshuffle.inputs.registry import INPUT_FORMATS
from preshuffle.sources.layout import SourceLayout

ELEMENTS = "pcollection"
"""The format of a PCollection, whose dicts are a table that lies in no file."""


class SurveyedSource(NamedTuple):
    format: str
    first_file: str
    layout: SourceLayout
    is_copied: bool

    @property
    def is_table(self) -> bool:
        return self.format == ELEMENTS or issubclass(INPUT_FORMATS[self.format], TableInput)

    @property
    def is_records(self) -> bool:
        return self.format != ELEMENTS and INPUT_FORMATS[self.format].stored_as == "records"

    @property
    def column_names(self) -> set[str]:
        """A table's, before --columns selects some. Of copied lines, only a sample is known."""
        return set(self.layout.column_names or ()).union(*self.layout.sample)

    @property
    def takes_table_flags(self) -> bool:
        """A table does, and so do images with a table of metadata."""
        return self.layout.column_names is not None

    @property
    def text_labels(self) -> dict[str, tuple[str, ...]]:
        """The columns of text that become numbers, each with its names."""
        return {name: self.layout.features[name].names for name in self.layout.distinct_texts}

    def place_of(self, feature: str) -> str:
        return self.layout.row_schema.places.get(feature, self.first_file)

    def with_layout(self, **changes: Any) -> "SurveyedSource":
        return self._replace(layout=dataclasses.replace(self.layout, **changes))
