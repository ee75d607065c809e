"""Reads the tables that describe the images or recordings beside them, such as `metadata.csv`."""

import itertools
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError, listing, types_flag
from preshuffle.formats.defects import BadRecord
from preshuffle.formats.media_names import is_mask_name, kind_by_suffix
from preshuffle.inputs.base import ReadMode, TableInput
from preshuffle.inputs.csv.input import CSVInput, TSVInput
from preshuffle.inputs.json.input import JSONInput
from preshuffle.inputs.media.folders import as_typed
from preshuffle.inputs.parquet.input import ParquetInput
from preshuffle.options import ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.options.values import MEDIA_TYPES
from preshuffle.records.input_block import InputBlock
from preshuffle.records.labels import TEXT
from preshuffle.records.places import Places
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.records.rows.types import conform, is_string
from preshuffle.sources.files import File, Span
from preshuffle.sources.side_files import base_name
from preshuffle.storage import storage_of

KEY, LABEL = "file_name", "label"

_LINK = f"_{KEY}"  # As in Hugging Face's `datasets`, `mask_file_name` gives the column `mask`.
_WITHOUT = "To build without this table, rename it, or select the other files with a glob."
_TINY_IMAGENET = "val_annotations.txt"  # It has no header, and its images lie in `images`.
_READERS: dict[str, type[TableInput]] = {
    "metadata.csv": CSVInput,
    "metadata.tsv": TSVInput,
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
    places: Places
    bad: list[BadRecord]
    warnings: tuple[str, ...]

    @property
    def folder(self) -> str:
        """The folder whose files it describes, with a slash at its end, or "" for the root."""
        return as_typed(self.file.name.removesuffix(base_name(self.file)))


@dataclass(frozen=True)
class Metadata:
    """The rows of all the tables of a source that name one of its files."""

    files: pa.Array  # The name of each row's file.
    first: str  # The column that those files become.
    labels: pa.Array | None  # The column `label`, if it has text or whole numbers.
    rows: pa.StructArray  # The other columns.
    schema: RowSchema  # Of those.
    links: dict[str, str]  # The kinds of those that hold the names of further files.
    bare: list[str]  # The files that no row names.
    tables: list[MetadataTable]  # Without their rows.

    @property
    def has_own_label(self) -> bool:
        """Whether the tables have a `label` that folders cannot add to, as numbers are."""
        is_text = self.labels is not None and self.labels.type == TEXT
        return not is_text and any(LABEL in x.schema.arrow.names for x in self.tables)

    def labelling(self, name: str) -> MetadataTable | None:
        """The innermost table that should give the file of this name its label."""
        having = (x for x in self.tables if LABEL in x.schema.arrow.names)
        above = (table for table in having if name.startswith(table.folder))
        return max(above, key=lambda table: len(table.folder), default=None)

    def rows_of(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The numbers of the rows that describe each of these files."""
        rows = np.flatnonzero(pc.is_in(self.files, pa.array(names, TEXT)))
        found = defaultdict[str, list[int]](list)
        for row, name in zip(rows.tolist(), self.files.take(rows).to_pylist(), strict=True):
            found[name].append(row)
        return found

    def linked_among(self, names: Iterable[str]) -> set[str]:
        """Those of these files that the `links` name."""
        return {x for link in self.links for x in self.rows.field(link).to_pylist()} & set(names)

    def check_apart(self, own_columns: Sequence[str]) -> None:
        for name in (name for name in own_columns if name in self.schema.arrow.names):
            raise DataError(
                f"{self.schema.places.get(name, self.tables[0].file.path)} has a column {name!r}, "
                "which is a feature of the files themselves.\n"
                f"Rename it, or add {types_flag('skip', name)}."
            )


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
                f"{file.path} has no rows with a column {KEY!r}, so it describes no file.\nGive "
                "that name to the column with the files' paths, with --column-names if it has no "
                f"header. {_WITHOUT}"
            )
        yield table


def _read_table(file: File, options: ReadOptions, budget: Budget) -> MetadataTable | None:
    name, given = base_name(file).lower(), options.tables
    # The paths stay text here, under either of their names.
    types = {x: "text" if word in MEDIA_TYPES else word for x, word in (given.types or {}).items()}
    tables = replace(
        given,
        types={x + _LINK: word for x, word in types.items()} | types | {KEY: "text"},
        columns=given.columns and (KEY, *given.columns, *(x + _LINK for x in given.columns)),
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
    if not _key_among(layout.row_schema.arrow.names):
        return None
    blocks = [block for block in reader.read([span], layout) if isinstance(block, InputBlock)]
    if not (filled := [block for block in blocks if block]):
        return None
    rows, columns = pa.concat_arrays([x.examples for x in filled]), layout.column_names or ()
    numbers = np.concatenate([block.places.numbers for block in filled])
    places = Places([file.path], filled[0].places.unit, numbers)
    bad = [record for block in blocks for _, record in block.bad]
    table = MetadataTable(file, columns, layout.row_schema, rows, places, bad, layout.warnings)
    spellings = [name for name in rows.type.names if name.lower() == LABEL]
    is_plain = len(spellings) == 1 and spellings[0] not in (
        *options.key_columns(),
        *options.dedup_columns,
    )
    return _renamed(table, spellings[0], LABEL) if is_plain else table


def _key_among(columns: Sequence[str]) -> str | None:
    """The column of the files after which the examples go. Masks go with others."""
    links = sorted((name for name in columns if name.endswith(_LINK)), key=is_mask_name)
    return KEY if KEY in columns else next(iter(links), None)


def _renamed(table: MetadataTable, old: str, new: str) -> MetadataTable:
    fields = [x.with_name(new) if x.name == old else x for x in table.schema.arrow]
    schema = replace(table.schema, arrow=pa.schema(fields, table.schema.arrow.metadata))
    rows = pa.StructArray.from_arrays(table.rows.flatten(), fields=list(schema.row_type))
    return table._replace(schema=schema, rows=rows)


def join(
    tables: Sequence[MetadataTable],
    names: Sequence[str],
    others: Sequence[str],
    kind: str,
    options: ReadOptions,
) -> tuple[Metadata, list[str]]:
    """Finds each row's file among the `names` of this kind, and gives warnings."""
    schema, place = unite(x.schema for x in tables), listing([x.file.path for x in tables], 2)
    rows = pa.concat_arrays([conform(table.rows, schema.row_type) for table in tables])
    files, key = pa.array(names, TEXT), _key_among(schema.arrow.names) or KEY
    keys = _names_in(tables, rows.field(key), options)
    matched = _matched(keys, files)
    if matched.null_count == len(matched):
        raise DataError(
            f"No row of {place} names a file of the input: {keys[0].as_py()!r} is not there, but "
            f"{names[0]!r} is.\nEach {key} is a path from the table's folder, or from that of "
            f"--paths-from. {_WITHOUT}"
        )
    labels = _labels_in(rows)
    taken = (key,) if labels is None else (key, LABEL)
    fields = {x.name: x for x in schema.arrow if x.name not in taken}
    columns, links = {name: rows.field(name) for name in fields}, dict[str, str]()
    listed = pa.array([*names, *others], TEXT)
    for column in [name for name in fields if _may_link(name, options)]:
        given = _names_in(tables, columns[column], options)
        found, name = _matched(given, listed), column.removesuffix(_LINK)
        if link_kind := _kind_of(name, found, options):
            if name != column and name in fields:
                raise DataError(
                    f"{place} has both {name!r} and {column!r}, which gives a column of that "
                    "name.\nRename one of them."
                )
            del fields[column]
            fields[name], links[name] = pa.field(name, TEXT), link_kind
            columns[name] = pc.coalesce(found, given)
    schema = replace(schema, arrow=pa.schema(fields.values(), schema.arrow.metadata))
    described = pa.repeat({}, len(rows))
    if fields:
        described = pa.StructArray.from_arrays([columns[name] for name in fields], list(fields))
    named = pa.concat_arrays([matched, *(columns[name] for name in links)])
    bare, has_file = files.filter(pc.invert(pc.is_in(files, named))), matched.is_valid()
    metadata = Metadata(
        matched.drop_null(),
        kind if key == KEY else key.removesuffix(_LINK),
        None if labels is None else labels.filter(has_file),
        conform(described, schema.row_type).filter(has_file),
        schema,
        links,
        bare.to_pylist(),
        list(_without_rows(tables, pc.if_else(has_file, None, keys.fill_null("")))),
    )
    return metadata, [warning for table in tables for warning in table.warnings]


def _may_link(column: str, options: ReadOptions) -> bool:
    return column.endswith(_LINK) or (options.tables.types or {}).get(column) in MEDIA_TYPES


def _kind_of(column: str, files: pa.Array, options: ReadOptions) -> str | None:
    """None for a column such as `original_file_name`, whose files are no part of the input."""
    types = options.tables.types or {}
    if given := types.get(column) or types.get(column + _LINK):
        return given if given in MEDIA_TYPES else None
    present = files.drop_null()
    kind = kind_by_suffix(present[0].as_py()) if len(present) else None
    return "mask" if is_mask_name(column) and (kind == "image" or not len(present)) else kind


def _matched(keys: pa.Array, files: pa.Array) -> pa.Array:
    """A table may leave out the suffixes, as those of Kaggle's competitions do."""
    stems = pc.replace_substring_regex(files, r"\.[^./]*$", "")
    return files.take(pc.coalesce(pc.index_in(keys, files), pc.index_in(keys, stems)))


def _without_rows(tables: Sequence[MetadataTable], lost: pa.Array) -> Iterator[MetadataTable]:
    """`lost` has, for each row of all the tables, the name of its file if that is not there."""
    for table in tables:
        own, lost = lost[: len(table.rows)], lost[len(table.rows) :]
        bad = [
            BadRecord(
                table.places(row),
                f"the row names {own[row].as_py()!r}, which is not there",
                "Restore the file, or remove its row.",
            )
            for row in np.flatnonzero(own.is_valid()).tolist()
        ]
        places = Places.unnumbered([table.file.path], 0)
        yield table._replace(rows=pa.nulls(0), places=places, bad=[*table.bad, *bad])


def _labels_in(rows: pa.StructArray) -> pa.Array | None:
    found = rows.field(LABEL) if LABEL in rows.type.names else pa.nulls(0)
    if is_string(found.type):
        return pc.if_else(pc.equal(found, ""), None, pc.utf8_normalize(found, "NFC")).cast(TEXT)
    return found.cast(pa.int64()) if pa.types.is_signed_integer(found.type) else None


def _names_in(tables: Sequence[MetadataTable], paths: pa.Array, options: ReadOptions) -> pa.Array:
    """The paths of all the tables' rows, as names within the source."""
    if pa.types.is_nested(paths.type):
        return pa.nulls(len(paths), TEXT)
    cells, names = iter(paths.cast(TEXT).to_pylist()), list[str | None]()
    for table in tables:
        root, folder = as_typed(table.file.path.removesuffix(table.file.name)), table.folder
        if start := options.tables.paths_from:
            folder = as_typed(f"{storage_of(start).absolute(start)}/").removeprefix(root)
        elif base_name(table.file).lower() == _TINY_IMAGENET:
            folder += "images/"
        for cell in itertools.islice(cells, len(table.rows)):
            path = as_typed((cell or "").strip().replace("\\", "/"))
            name = posixpath.normpath(posixpath.join(folder, path)).removeprefix(root)
            names.append(name if path else None)
    return pa.array(names, TEXT)
