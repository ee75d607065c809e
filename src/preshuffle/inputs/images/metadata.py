"""Reads the tables that describe the images beside them, such as `metadata.csv`."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError, listing, types_flag
from preshuffle.formats.defects import BadRecord
from preshuffle.inputs.base import ReadMode, TableInput
from preshuffle.inputs.csv.input import CSVInput, TSVInput
from preshuffle.inputs.images.folders import as_typed
from preshuffle.inputs.json.input import JSONInput
from preshuffle.inputs.parquet.input import ParquetInput
from preshuffle.options import ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.records.input_block import InputBlock
from preshuffle.records.labels import TEXT
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.records.rows.types import conform, is_string
from preshuffle.sources.files import File, Span
from preshuffle.sources.side_files import base_name

KEY, LABEL = "file_name", "label"

_WITHOUT = "To build the images without this table, rename it, or select them with a glob."
_TINY_IMAGENET = "val_annotations.txt"  # It has no header, and its images lie in `images`.
_READERS: dict[str, type[TableInput]] = {
    "metadata.csv": CSVInput,
    "metadata.jsonl": JSONInput,
    "metadata.parquet": ParquetInput,
    _TINY_IMAGENET: TSVInput,
}


def is_metadata(file: File) -> bool:
    return base_name(file).lower() in _READERS


class MetadataTable(NamedTuple):
    file: File
    columns: tuple[str, ...]  # Before --columns selects some.
    schema: RowSchema
    rows: pa.StructArray
    bad: list[BadRecord]
    warnings: tuple[str, ...]

    @property
    def folder(self) -> str:
        """The folder whose images it describes, with a slash at its end, or "" for the root."""
        return as_typed(self.file.name.removesuffix(base_name(self.file)))


@dataclass(frozen=True)
class ImageMetadata:
    """The rows of all the tables of a source that name one of its images."""

    images: pa.Array  # The name of each row's image.
    labels: pa.Array | None  # The column `label`, if it has text or whole numbers.
    rows: pa.StructArray  # The other columns.
    schema: RowSchema  # Of those.
    bare: list[str]  # The images that have no row.
    tables: list[MetadataTable]  # Without their rows.

    @property
    def has_own_label(self) -> bool:
        """Whether the tables have a `label` that folders cannot add to, as numbers are."""
        is_text = self.labels is not None and self.labels.type == TEXT
        return not is_text and any(LABEL in x.schema.arrow.names for x in self.tables)

    def labelling(self, name: str) -> MetadataTable | None:
        """The innermost table that should give the image of this name its label."""
        having = (x for x in self.tables if LABEL in x.schema.arrow.names)
        above = (table for table in having if name.startswith(table.folder))
        return max(above, key=lambda table: len(table.folder), default=None)

    def rows_of(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The numbers of the rows that describe each of these images."""
        rows = np.flatnonzero(pc.is_in(self.images, pa.array(names, TEXT)))
        found = defaultdict[str, list[int]](list)
        for row, name in zip(rows.tolist(), self.images.take(rows).to_pylist(), strict=True):
            found[name].append(row)
        return found


def read_tables(
    files: Sequence[File], options: ReadOptions, budget: Budget
) -> Iterator[MetadataTable]:
    for file in files:
        try:
            table = _read_table(file, options, budget)
        except DataError as error:
            raise DataError(f"{error} {_WITHOUT}") from None
        if table is None:
            raise DataError(
                f"{file.path} has no rows with a column {KEY!r}, so it describes no image.\n"
                f"Give that name to the column with the images' paths. {_WITHOUT}"
            )
        yield table


def _read_table(file: File, options: ReadOptions, budget: Budget) -> MetadataTable | None:
    name, given = base_name(file).lower(), options.tables
    tables = replace(
        given,
        types={**(given.types or {}), KEY: "text"},
        columns=given.columns and (KEY, *given.columns),
    )
    if name == _TINY_IMAGENET:
        header = KEY, "label", "x0", "y0", "x1", "y1"
        tables = replace(tables, column_names=header, columns=header[:2])
    # The class and the split may come from the folders, so the table need not have them.
    splits = replace(options.splits, split_by=None, split_from=None)
    own = replace(options, tables=tables, class_by=None, splits=splits)
    reader = _READERS[name](own, budget, ReadMode())
    span = Span(file._replace(name=name), 0, file.size)
    layout = reader.settle([reader.survey([span])])
    if KEY not in layout.row_schema.arrow.names:
        return None
    blocks = [block for block in reader.read([span], layout) if isinstance(block, InputBlock)]
    if not any(blocks):
        return None
    rows, columns = pa.concat_arrays([x.examples for x in blocks if x]), layout.column_names or ()
    bad = [record for block in blocks for _, record in block.bad]
    table = MetadataTable(file, columns, layout.row_schema, rows, bad, layout.warnings)
    spellings = [name for name in rows.type.names if name.lower() == LABEL]
    is_plain = len(spellings) == 1 and spellings[0] not in (
        *options.key_columns(),
        *options.dedup_columns,
    )
    return _renamed(table, spellings[0], LABEL) if is_plain else table


def _renamed(table: MetadataTable, old: str, new: str) -> MetadataTable:
    fields = [x.with_name(new) if x.name == old else x for x in table.schema.arrow]
    schema = replace(table.schema, arrow=pa.schema(fields, table.schema.arrow.metadata))
    rows = pa.StructArray.from_arrays(table.rows.flatten(), fields=list(schema.row_type))
    return table._replace(schema=schema, rows=rows)


def join(tables: Sequence[MetadataTable], images: pa.Array) -> tuple[ImageMetadata, list[str]]:
    """Finds the image of each row among these names, and gives warnings."""
    schema, place = unite(x.schema for x in tables), listing([x.file.path for x in tables], 2)
    for name in sorted({"image", "path"}.intersection(schema.arrow.names)):
        raise DataError(
            f"{schema.places.get(name, tables[0].file.path)} has a column {name!r}, which is a "
            f"feature of the images themselves.\nRename it, or add {types_flag('skip', name)}."
        )
    keys = pa.array([key for table in tables for key in _keys(table)], TEXT)
    # A table may leave out the suffixes, as those of Kaggle's competitions do.
    stems = pc.replace_substring_regex(images, r"\.[^./]*$", "")
    matched = images.take(pc.coalesce(pc.index_in(keys, images), pc.index_in(keys, stems)))
    if matched.null_count == len(matched):
        raise DataError(
            f"No row of {place} names an image: {keys[0].as_py()!r} is not there, but "
            f"{images[0].as_py()!r} is.\nEach {KEY} is a path from the table's folder. {_WITHOUT}"
        )
    rows = pa.concat_arrays([conform(table.rows, schema.row_type) for table in tables])
    rows = rows.filter(matched.is_valid())
    labels = _labels_in(rows)
    taken = (KEY,) if labels is None else (KEY, LABEL)
    others = pa.schema([x for x in schema.arrow if x.name not in taken], schema.arrow.metadata)
    schema, bare = (
        replace(schema, arrow=others),
        images.filter(pc.invert(pc.is_in(images, matched))),
    )
    metadata = ImageMetadata(
        matched.drop_null(),
        labels,
        conform(rows, schema.row_type) if others.names else pa.repeat({}, len(rows)),
        schema,
        bare.to_pylist(),
        list(_without_rows(tables, pc.if_else(matched.is_null(), keys, None))),
    )
    warnings = [warning for table in tables for warning in table.warnings]
    if len(bare) and others.names:
        warnings.append(f"Some images have no row in {place}, and lack its columns: {_some(bare)}.")
    return metadata, warnings


def _without_rows(tables: Sequence[MetadataTable], lost: pa.Array) -> Iterator[MetadataTable]:
    """`lost` has, for each row of all the tables, the name of its image if that is not there."""
    for table in tables:
        own, lost = lost[: len(table.rows)], lost[len(table.rows) :]
        cure = "Restore the image, or remove its row."
        bad = [
            BadRecord(table.file.path, f"a row names the image {name!r}, which is not there", cure)
            for name in own.drop_null().to_pylist()
        ]
        yield table._replace(rows=pa.nulls(0), bad=[*table.bad, *bad])


def _some(names: pa.Array) -> str:
    return listing(names[:3].to_pylist(), 3, len(names))


def _labels_in(rows: pa.StructArray) -> pa.Array | None:
    found = rows.field(LABEL) if LABEL in rows.type.names else pa.nulls(0)
    if is_string(found.type):
        return pc.if_else(pc.equal(found, ""), None, pc.utf8_normalize(found, "NFC")).cast(TEXT)
    return found.cast(pa.int64()) if pa.types.is_signed_integer(found.type) else None


def _keys(table: MetadataTable) -> Iterator[str]:
    folder = table.folder + "images/" * (base_name(table.file).lower() == _TINY_IMAGENET)
    root = as_typed(table.file.path.removesuffix(table.file.name))
    for text in table.rows.field(KEY).to_pylist():
        path = posixpath.join(folder, as_typed((text or "").strip().replace("\\", "/")))
        yield posixpath.normpath(path).removeprefix(root)
