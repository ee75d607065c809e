"""Decides the columns, splits and labels of a folder of images or audio from its files' names."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from preshuffle.errors import DataError, listing
from preshuffle.inputs.media.folder_labels import UNLABELLED, FolderLabels, unlabelled_warnings
from preshuffle.inputs.media.folders import (
    MediaFolder,
    as_typed,
    check_classes,
    check_held_out,
    folder_named,
    is_no_class,
    levels_by_card,
    levels_of,
    split_folders,
    undated,
)
from preshuffle.inputs.media.metadata import KEY, LABEL, Metadata, MetadataTable, join
from preshuffle.inputs.media.pairs import Pairs, find_pairs, without_role
from preshuffle.inputs.media.partners import Partners
from preshuffle.options import SOURCE, ReadOptions
from preshuffle.records.labels import TEXT
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.records.schema import FeatureInfo
from preshuffle.sources.class_names import class_names_of
from preshuffle.sources.files import File
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables.media_columns import MediaColumns

_TABLES = ".csv", ".tsv", ".jsonl", ".parquet"
_PLURALS = {"image": "images", "audio": "recordings"}


@dataclass
class FolderFindings:
    """Some files of one split. Their names are as a user would type them."""

    first: File
    names: list[str] = field(default_factory=list)  # Of the source's own kind.
    modes: list[str | None] = field(default_factory=list)  # Of each, if the output needs them.
    others: list[str] = field(default_factory=list)
    untyped: dict[str, str] = field(default_factory=dict)  # Where a file's own name differs.
    tables: list[MetadataTable] = field(default_factory=list)

    def add(self, file: File, mode: str | None) -> None:
        self.names.append(self._typed(file))
        self.modes.append(mode)

    def add_other(self, file: File) -> None:
        self.others.append(self._typed(file))

    def _typed(self, file: File) -> str:
        if (name := as_typed(file.name)) != file.name:
            self.untyped[name] = file.name
        return name


@dataclass(frozen=True, kw_only=True)
class FolderLayout(SourceLayout):
    first: str  # The column of the files after which the examples go.
    media: MediaColumns
    partners: Partners
    labels: FolderLabels
    has_label: bool  # Whether those give every example one.


def settle_folder(
    findings: Sequence[FolderFindings], kind: str, options: ReadOptions
) -> FolderLayout:
    first_file = findings[0].first
    root = first_file.path.removesuffix(first_file.name).rstrip("/")
    names = [name for found in findings for name in found.names]
    others = [name for found in findings for name in found.others]
    metadata, warnings = None, list[str]()
    if names and (tables := [table for found in findings for table in found.tables]):
        metadata, warnings = join(tables, names, others, kind, options)
    pairs = _pairs(names, metadata, kind, options, root)
    untyped = {name: own for found in findings for name, own in found.untyped.items()}
    first, kinds, partners, passed_over = kind, {}, Partners(), set[str]()
    if pairs:
        first, kinds, passed_over = pairs.first or kind, pairs.kinds, pairs.others
        partners = Partners.of_pairs(pairs, root, untyped)
    elif metadata and metadata.links:
        first, kinds = metadata.first, metadata.links
        linked = metadata.linked_among([*names, *others])
        partners = Partners(root, pa.array(linked, TEXT), untyped)
        passed_over = linked.difference(metadata.files.to_pylist())
    warnings += _undescribed(metadata, passed_over, kind) if metadata else ()
    warnings += _left_out([x for x in others if x not in passed_over], metadata, kind, root)

    # Where the examples have something else to learn, one folder's name is no label.
    has_target = bool(kinds or (metadata and kind == "audio"))
    level = pairs.level if pairs else None
    labelled = _Labelling(findings, passed_over, level, metadata, options, root)
    label, more = labelled.feature(has_target=has_target)
    modes = _modes(findings, passed_over)
    media = MediaColumns({first: kind, **kinds}, {first: _common_mode(modes)} if modes else {})

    # The label's names may still grow, so the rows do not declare them yet.
    own = {first: pa.binary(), "path": pa.string()} | ({LABEL: pa.int64()} if label else {})
    own |= dict.fromkeys(pairs.kinds if pairs else (), pa.string())
    rows = RowSchema.of(pa.schema(own), first_file.path)
    columns = [*pairs.roles, *own] if pairs else []
    if metadata:
        metadata.check_apart([name for name in own if name != LABEL])
        rows = unite([rows, metadata.schema])
        columns += [*(x for table in metadata.tables for x in table.columns), *media.kinds]
    features = media.features | {"path": FeatureInfo("bytes", 1, 1, role="text")}
    return FolderLayout(
        row_schema=media.schema(rows),
        features=features | ({LABEL: label} if label else {}),
        column_names=tuple(dict.fromkeys([*columns, *media.added])) if columns else None,
        class_by=(LABEL,) if label and labelled.labels.are_classes else (SOURCE,),
        to_number=(LABEL,) if label and (label.names or labelled.is_bare) else (),
        unsorted={LABEL: labelled.trained()} if label and label.names else {},
        split_files=labelled.split_files(),
        warnings=(*warnings, *more, *media.warnings(rows)),
        first=first,
        media=media,
        partners=partners,
        labels=labelled.labels,
        has_label=label is not None,
    )


def _pairs(
    names: Sequence[str], metadata: Metadata | None, kind: str, options: ReadOptions, root: str
) -> Pairs | None:
    """A table that lists the pairs has the last word, and so has one that describes each file."""
    if metadata and (metadata.links or not metadata.bare):
        return None
    return find_pairs(names, kind, options.tables.types or {}, class_names_of(options), root)


class _Labelling:
    """Works out the splits and classes from the folders in which the examples lie."""

    def __init__(
        self,
        findings: Sequence[FolderFindings],
        passed_over: Collection[str],
        role_at: int | None,
        metadata: Metadata | None,
        options: ReadOptions,
        root: str,
    ) -> None:
        placed, names = defaultdict[str, set[MediaFolder]](set), list[str]()
        for found in findings:
            own = [without_role(name, role_at) for name in found.names if name not in passed_over]
            names += own
            if own:
                placed[found.first.split or ""].update(folder_named(name, root) for name in own)
        self._options, self._folders = options, set[MediaFolder]().union(*placed.values())
        self._given = findings[0].first.split if len(placed) < 2 else None
        self._has_split = bool(findings[0].first.split or options.splits.split_from)
        is_dated = any(source.before for source in options.input)
        self._alike = set(map(undated, self._folders)) if is_dated else self._folders
        by_card = levels_by_card(placed) if len(placed) > 1 else None
        levels = by_card or levels_of(self._alike, has_split=self._has_split)
        if not self._has_split:
            check_held_out(levels, self._folders, names)
        given, classes = self._given, set(map(levels.class_of, self._folders))
        has_no_class = bool(
            given and given != "train" and all(x and is_no_class(x, given) for x in classes)
        )
        self.labels = FolderLabels(levels, metadata, root, role_at, has_no_class)
        self._by_split = self.labels.by_split(self._folders, passed_over)
        self.is_bare = has_no_class and not self.labels.from_tables and any(self._by_split.values())

    def feature(self, *, has_target: bool) -> tuple[FeatureInfo | None, list[str]]:
        """The label, if the examples have one, and warnings about it."""
        options, from_tables = self._options, self.labels.from_tables
        found = {label for own in self._by_split.values() for label in own} - {UNLABELLED}
        names = sorted(label for label in found if isinstance(label, str))
        if has_target and len(found) < 2 and not from_tables:
            return None, []
        uses_folders = LABEL in (options.class_by or [LABEL]) and not from_tables
        if uses_folders and set(names).isdisjoint(class_names_of(options)):
            check_classes(self.labels.levels, self._alike)
        if not (found or self.is_bare):
            return None, []
        warnings = list(unlabelled_warnings(self._by_split, self._given))
        return FeatureInfo("int64", 1, 1, names=tuple(names)), warnings

    def trained(self) -> set[str]:
        """The names of the classes that `train` has."""
        own = (x for split, x in self._by_split.items() if (self._given or split) == "train")
        return {label for labels in own for label in labels if isinstance(label, str)}

    def split_files(self) -> dict[str, str]:
        return {} if self._has_split else split_folders(self.labels.levels, self._folders)


def _undescribed(metadata: Metadata, passed_over: Collection[str], kind: str) -> Iterator[str]:
    bare = [name for name in metadata.bare if name not in passed_over]
    if bare and metadata.schema.arrow.names:
        place = listing([table.file.path for table in metadata.tables], 2)
        some = listing(bare, 3)
        yield f"Some {_PLURALS[kind]} have no row in {place}, and lack its columns: {some}."


def _left_out(others: list[str], metadata: Metadata | None, kind: str, root: str) -> Iterator[str]:
    tables = [] if metadata else [name for name in others if name.lower().endswith(_TABLES)]
    advice = (
        f"If a table describes the {_PLURALS[kind]}, save it as metadata.csv (or .jsonl or "
        f".parquet) in their folder, with their names in a column {KEY!r} and any classes in "
        f"{LABEL!r}. Or give the table as --input, with --types COLUMN={kind} for their paths."
    )
    if tables and kind == "audio":  # Speech is of little use without its transcripts.
        raise DataError(
            f"{root} has recordings and {listing(tables, 3)}, which would be left out.\n{advice} "
            "For the recordings alone, select them with a glob."
        )
    if others:
        warning = f"Files that are not {_PLURALS[kind]} are left out: {listing(others, 3)}."
        yield f"{warning} {advice}" if tables else warning


def _modes(findings: Sequence[FolderFindings], passed_over: Collection[str]) -> set[str]:
    described = (pair for found in findings for pair in zip(found.names, found.modes, strict=True))
    return {mode for name, mode in described if mode and name not in passed_over}


def _common_mode(modes: set[str]) -> str:
    if len(modes) == 1:
        return next(iter(modes))
    return "L" if modes <= {"L", "I;16"} else "RGB"
