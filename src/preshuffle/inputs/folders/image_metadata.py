"""Reads the tables that describe the images beside them, such as `metadata.csv`."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.demands import Demands
from preshuffle.errors import DataError, listing
from preshuffle.formats.defects import BadRecord
from preshuffle.inputs.base import File, SourceLayout, Span
from preshuffle.inputs.folders.image_folders import as_typed
from preshuffle.inputs.side_files import base_name
from preshuffle.inputs.tables.column_names import types_flag
from preshuffle.inputs.tables.csv import CSVInput, TSVInput
from preshuffle.inputs.tables.json_rows import JSONRowInput
from preshuffle.inputs.tables.parquet_rows import ParquetRowInput
from preshuffle.inputs.tables.table_input import TableInput
from preshuffle.options import ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.records.payloads import RowPayloads
from preshuffle.records.rows.examples import flat_columns
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.records.rows.types import conform

KEY = "file_name"

_TINY_IMAGENET = "val_annotations.txt"  # It has no header, and its images lie in `images`.
_READERS: dict[str, type[TableInput]] = {
    "metadata.csv": CSVInput,
    "metadata.jsonl": JSONRowInput,
    "metadata.parquet": ParquetRowInput,
    _TINY_IMAGENET: TSVInput,
}


def is_metadata(file: File) -> bool:
    return base_name(file).lower() in _READERS


class MetadataTable(NamedTuple):
    file: File
    layout: SourceLayout
    schema: RowSchema
    rows: pa.StructArray
    bad: list[BadRecord]

    @property
    def folder(self) -> str:
        """The folder whose images it describes, with a slash at its end, or "" for the root."""
        return as_typed(self.file.name.removesuffix(base_name(self.file)))


@dataclass(frozen=True)
class ImageMetadata:
    """The rows of all the tables of a source that name one of its images."""

    images: pa.Array  # The name of each row's image.
    rows: pa.StructArray
    schema: RowSchema
    tables: list[MetadataTable]  # Without their rows.

    def table_for(self, name: str, column: str = KEY) -> MetadataTable | None:
        """The innermost table with that column that should describe the image of this name."""
        having = (x for x in self.tables if column in x.schema.arrow.names)
        above = (table for table in having if name.startswith(table.folder))
        return max(above, key=lambda table: len(table.folder), default=None)

    def rows_of(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The numbers of the rows that describe each of these images."""
        rows = np.flatnonzero(pc.is_in(self.images, pa.array(names, self.images.type)))
        found = defaultdict[str, list[int]](list)
        for row, name in zip(rows.tolist(), self.images.take(rows).to_pylist(), strict=True):
            found[name].append(row)
        return found


class _RowDemands(Demands):
    payloads = RowPayloads()


def read_tables(
    files: Sequence[File], options: ReadOptions, budget: Budget
) -> Iterator[MetadataTable | str]:
    """Yields each table, or a warning for one that does not name images."""
    for file in files:
        try:
            found = _read_table(file, options, budget)
        except DataError as error:
            raise DataError(
                f"{error} This table is read for the images beside it; under another name, it is not."
            ) from None
        yield found or (
            f"{file.path} is passed over, because it has no rows with a column {KEY!r}. "
            "Give that name to the column with the images' paths."
        )


def _read_table(file: File, options: ReadOptions, budget: Budget) -> MetadataTable | None:
    name, given = base_name(file).lower(), options.tables
    tables = replace(
        given,
        types={KEY: "text", **(given.types or {})},
        columns=given.columns and (KEY, *given.columns),
    )
    if name == _TINY_IMAGENET:
        header = KEY, "label", "x0", "y0", "x1", "y1"
        tables = replace(tables, column_names=header, columns=header[:2])
    # The class and the split may come from the folders, so the table need not have them.
    splits = replace(options.splits, split_by=None, split_from=None)
    own = replace(options, tables=tables, class_by=None, splits=splits)
    reader = _READERS[name](own, budget, _RowDemands())
    span = Span(file._replace(name=name), 0, file.size)
    layout = reader.settle([reader.survey([span])])
    if layout.rows is None or KEY not in layout.rows.arrow.names:
        return None
    found, kind = list(reader.read(span, layout)), layout.rows.row_type
    runs = [conform(x.records, kind) for x in found if not isinstance(x, BadRecord)]
    bad = [x for x in found if isinstance(x, BadRecord)]
    return MetadataTable(file, layout, layout.rows, pa.concat_arrays(runs), bad) if runs else None


def join(tables: Sequence[MetadataTable], images: pa.Array) -> tuple[ImageMetadata, list[str]]:
    """Finds the image of each row among these names, and gives warnings."""
    schema = unite(table.schema for table in tables)
    for name in {"image", "path"}.intersection(schema.arrow.names):
        raise DataError(
            f"{schema.origins.get(name, tables[0].file.path)} has a column {name!r}, which is a "
            f"feature of the images themselves.\nRename it, or add {types_flag('skip', name)}."
        )
    rows = pa.concat_arrays([conform(table.rows, schema.row_type) for table in tables])
    keys = pa.array([key for table in tables for key in _keys(table)], images.type)
    # A table may leave out the suffixes, as those of Kaggle's competitions do.
    stems = pc.replace_substring_regex(images, r"\.[^./]*$", "")
    matched = images.take(pc.coalesce(pc.index_in(keys, images), pc.index_in(keys, stems)))
    warnings, place = [], listing([table.file.path for table in tables], 2)
    if len(lost := keys.filter(matched.is_null())):
        warnings.append(
            f"Rows of {place} are left out, because their images are not there: "
            f"{listing(lost[:3].to_pylist(), 3, len(lost))}."
        )
    rows, matched = rows.filter(matched.is_valid()), matched.drop_null()
    if repeats := len(matched) - len(matched.unique()):
        warnings.append(
            f"Each row of {place} is an example, and {repeats:,} repeat the image of another. "
            "With --split, add --split-by path to keep each image in one split."
        )
    emptied = [table._replace(rows=pa.nulls(0)) for table in tables]
    return ImageMetadata(matched, rows, schema, emptied), warnings


def _keys(table: MetadataTable) -> Iterator[str]:
    folder = table.folder + "images/" * (base_name(table.file).lower() == _TINY_IMAGENET)
    root = as_typed(table.file.path.removesuffix(table.file.name))
    for text in table.rows.field(KEY).to_pylist():
        path = posixpath.join(folder, as_typed((text or "").strip().replace("\\", "/")))
        yield posixpath.normpath(path).removeprefix(root)


def check_fit_examples(metadata: ImageMetadata) -> None:
    unfit = [column for column in flat_columns(metadata.rows) if column.refusal]
    for column in unfit[:1]:
        file = metadata.schema.origins.get(column.name, metadata.tables[0].file.path)
        raise DataError(
            f"The column {column.name!r} of {file} has {column.refusal}, which an Example cannot "
            f"hold.\nKeep it with --format parquet, or add {types_flag('skip', *(x.name for x in unfit))}."
        )
