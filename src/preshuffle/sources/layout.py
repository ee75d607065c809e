"""What the survey tells of a source, before its examples are read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from preshuffle.formats.tfds import SourceDescription
from preshuffle.options import SOURCE
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.schema import Schema


@dataclass(frozen=True, kw_only=True)
class SourceLayout:
    """A format adds whatever else it needs in order to read."""

    row_schema: RowSchema = field(default_factory=RowSchema)  # Empty if the examples are copied.
    features: Schema = field(default_factory=dict)  # What types do not say, such as label names.
    sample: list[Any] = field(default_factory=list)  # Some of the objects, if lines are copied.
    # Before --columns selects some. None if such flags do not apply, and empty for copied lines.
    column_names: tuple[str, ...] | None = None
    index_columns: Collection[str] = ()  # Those that only hold the index of a data frame.
    class_by: tuple[str, ...] = (SOURCE,)  # Unless --class-by is given.
    split_files: Mapping[str, str] = field(default_factory=dict)  # If only the survey tells them.
    tfds_features: str | None = None  # The source's own features.json.
    tfds_info: SourceDescription | None = None
    warnings: tuple[str, ...] = ()

    # Some labels are names in the input, and `reading/label_names.py` gives them their numbers.
    to_number: Collection[str] = ()  # All such labels.
    # Those of them that are columns of text, with all their distinct values.
    distinct_texts: Mapping[str, Collection[str]] = field(default_factory=dict)
    # Those whose names are still to be sorted, with the names that `train` has: these come first.
    unsorted: Mapping[str, Collection[str]] = field(default_factory=dict)
