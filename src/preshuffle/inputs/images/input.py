"""Folders of images as input. Each file is an example, and its folder is its class."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.errors import listing
from preshuffle.formats.defects import BadRecord, Defect, too_large
from preshuffle.inputs.base import InputFormat
from preshuffle.inputs.images.folders import (
    ImageFolder,
    as_typed,
    check_classes,
    check_held_out,
    folder_of,
    is_no_class,
    levels_by_card,
    levels_of,
    split_folders,
    undated,
)
from preshuffle.inputs.images.image_labels import UNLABELLED, ImageLabels, unlabelled_warnings
from preshuffle.inputs.images.metadata import (
    KEY,
    LABEL,
    ImageMetadata,
    MetadataTable,
    is_metadata,
    join,
    read_tables,
)
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import slices_within
from preshuffle.kernel.image_header import JPEG, PNG
from preshuffle.options import SOURCE
from preshuffle.options.source import as_text
from preshuffle.records.input_block import InputBlock
from preshuffle.records.labels import TEXT
from preshuffle.records.places import Places
from preshuffle.records.rows.examples import column_of, row_schema_of
from preshuffle.records.rows.hugging_face import IMAGE
from preshuffle.records.rows.row_schema import unite
from preshuffle.records.schema import FeatureInfo, value_names
from preshuffle.sources.class_names import class_names_of
from preshuffle.sources.files import File, Span
from preshuffle.sources.layout import SourceLayout
from preshuffle.sources.side_files import is_document
from preshuffle.storage import storage_of

# A file with such a suffix must be an image. Any other file is judged by its content.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
)


@dataclass
class _ImageFindings:
    first_file: str
    split: str | None  # The one that the options give the source.
    folders: set[ImageFolder] = field(default_factory=set)
    names: list[str] = field(default_factory=list)
    modes: set[str] = field(default_factory=set)
    others: int = 0  # How many files are not images.
    first_others: list[str] = field(default_factory=list)
    tables: list[MetadataTable] = field(default_factory=list)
    has_other_table: bool = False


@dataclass(frozen=True, kw_only=True)
class _ImageLayout(SourceLayout):
    labels: ImageLabels
    has_label: bool  # Whether those give every image one.
    mode: str | None  # The Pillow mode that every image is converted to, if the output needs one.


class _Image(NamedTuple):
    file: File
    split: str | None
    label: int | None
    row: int | None  # In the metadata.
    data: bytes


class ImageInput(InputFormat):
    def claims(self, files: Sequence[File]) -> bool:
        """True if most files are images, or if a quarter of them are images in subfolders."""
        files = [x for x in files if not (is_metadata(x) or is_document(x))] or files
        images = [file for file in files if _has_suffix(file)]
        nested = sum("/" in file.name for file in images)
        if 2 * len(images) > len(files) or (nested > 1 and 4 * nested >= len(files)):
            return True
        # Images that were saved under a hash or an id have no suffix at all.
        middle = files[len(files) // 2]
        if posixpath.splitext(middle.name)[1]:
            return False
        with storage_of(middle.path).open(middle.path) as file:
            head = file.read(frames.HEADER)
        return head.startswith((JPEG, PNG)) and frames.declared_length(head) is None

    def survey(self, spans: Sequence[Span]) -> _ImageFindings:
        found = _ImageFindings(spans[0].file.path, spans[0].file.split)
        for file in (span.file for span in spans):
            if is_metadata(file):
                found.tables += read_tables([file], self.options, self.budget)
            elif _is_image(file):
                found.folders.add(folder_of(file))
                found.names.append(as_typed(file.name))
                if self.mode.one_image_mode and (mode := _mode_of(file)):
                    found.modes.add(mode)
            elif not is_document(file):
                found.others += 1
                found.first_others = [*found.first_others, file.name][:3]
                found.has_other_table |= file.name.lower().endswith((".csv", ".jsonl", ".parquet"))
        return found

    def settle(self, findings: Sequence[_ImageFindings]) -> SourceLayout:
        placed = defaultdict[str, set[ImageFolder]](set)
        for found in (found for found in findings if found.folders):
            placed[found.split or ""] |= found.folders
        folders = set[ImageFolder]().union(*placed.values())
        given = findings[0].split if len(placed) < 2 else None
        has_split = bool(findings[0].split or self.options.splits.split_from)
        by_card = levels_by_card(placed) if len(placed) > 1 else None
        alike = set(map(undated, folders)) if any(x.before for x in self.options.input) else folders
        levels = by_card or levels_of(alike, has_split=has_split)
        metadata, warnings = _metadata(findings)
        if not has_split:
            check_held_out(levels, folders, [name for found in findings for name in found.names])
        classes = set(map(levels.class_of, folders))
        has_no_class = bool(
            given and given != "train" and all(x and is_no_class(x, given) for x in classes)
        )
        labels = ImageLabels(levels, metadata, has_no_class)
        by_split = labels.by_split(folders)
        names = sorted({x for own in by_split.values() for x in own if isinstance(x, str)})
        trained = {x for split, own in by_split.items() if (given or split) == "train" for x in own}
        schema = {
            "image": FeatureInfo("bytes", 1, 1, role="image"),
            "path": FeatureInfo("bytes", 1, 1, role="text"),
        }
        is_bare = has_no_class and not labels.from_tables and any(by_split.values())
        if is_bare or any(own - {UNLABELLED} for own in by_split.values()):
            schema[LABEL] = FeatureInfo("int64", 1, 1, names=tuple(names))
            warnings += unlabelled_warnings(by_split, given)
        uses_folders = LABEL in (self.options.class_by or [LABEL]) and not labels.from_tables
        if uses_folders and set(names).isdisjoint(class_names_of(self.options)):
            check_classes(levels, alike)
        modes = {mode for found in findings for mode in found.modes}
        # The label's names may still grow, so the rows do not declare them yet.
        unnamed = {name: replace(info, names=()) for name, info in schema.items()}
        rows, columns = row_schema_of(unnamed, findings[0].first_file), None
        if metadata:
            rows = unite([rows, metadata.schema])
            columns = tuple(dict.fromkeys(x for table in metadata.tables for x in table.columns))
        return _ImageLayout(
            row_schema=rows,
            features=schema,
            column_names=columns,
            class_by=(LABEL,) if LABEL in schema and labels.are_classes else (SOURCE,),
            to_number=(LABEL,) if names or is_bare else (),
            unsorted={LABEL: {x for x in names if x in trained}} if names else {},
            split_files={} if has_split else split_folders(levels, folders),
            warnings=(*warnings, *_left_out(findings, has_metadata=metadata is not None)),
            labels=labels,
            has_label=LABEL in schema,
            mode=_common_mode(modes) if self.mode.one_image_mode else None,
        )

    def read(self, spans: Sequence[Span], layout: SourceLayout) -> Iterator[InputBlock | BadRecord]:
        assert isinstance(layout, _ImageLayout)
        held, size = list[_Image](), 0
        for found in self._examples([span.file for span in spans], layout):
            full = size >= self.budget.block_bytes // 2 or len(held) >= self.budget.block_rows
            if held and (full or isinstance(found, BadRecord) or found.split != held[0].split):
                yield _as_rows(held, layout)
                held, size = [], 0
            if isinstance(found, BadRecord):
                yield found
            else:
                held.append(found)
                size += len(found.data)
        if held:
            yield _as_rows(held, layout)

    def _examples(self, files: list[File], layout: _ImageLayout) -> Iterator[_Image | BadRecord]:
        """An image is one example for each row that describes it, and at least one."""
        metadata, has_label = layout.labels.metadata, layout.has_label
        numbers = {name: n for n, name in enumerate(value_names(layout.features).get(LABEL, ()))}
        rows = metadata.rows_of([as_typed(file.name) for file in files]) if metadata else {}
        for table in metadata.tables if metadata else ():
            yield from table.bad if table.file in files else ()
        for file, data in self._fetch([file for file in files if _is_image(file)]):
            folder, name = folder_of(file), as_typed(file.name)
            split, own = layout.labels.levels.split_of(folder), [*rows.get(name, ())] or [None]
            try:
                labels = [layout.labels.checked(folder, name, row, has_label) for row in own]
                image = self._prepare(file, data, layout.mode)
            except Defect as bad:
                # The file stays where it is, so the rejects need no copy of it.
                yield bad.record(file.path, split=split)
                continue
            for row, label in zip(own, labels, strict=True):
                number = numbers[label] if isinstance(label, str) else label
                yield _Image(file, split, number, row, image)

    def _fetch(self, files: list[File]) -> Iterator[tuple[File, bytes | None]]:
        """Each file's content, unless it is too large. An object store sends several at once."""

        def fetch(file: File) -> bytes | None:
            fits = file.size <= self.options.max_record_size
            return storage_of(file.path).read(file.path) if fits else None

        sizes = np.array([file.size for file in files], np.int64)
        for some in (files[part] for part in slices_within(sizes, self.budget.block_bytes // 2)):
            yield from zip(some, storage_of(some[0].path).each(fetch, some), strict=True)

    def _prepare(self, file: File, data: bytes | None, mode: str | None) -> bytes:
        from preshuffle.formats.image import prepare

        if data is None:
            raise too_large(file.size, self.options.max_record_size)
        return prepare(data, self.options.resize, mode)


def _metadata(findings: Sequence[_ImageFindings]) -> tuple[ImageMetadata | None, list[str]]:
    tables = [table for found in findings for table in found.tables]
    if not (tables and any(found.names for found in findings)):
        return None, []
    return join(tables, pa.array([x for found in findings for x in found.names], TEXT))


def _left_out(findings: Sequence[_ImageFindings], *, has_metadata: bool) -> Iterator[str]:
    if others := sum(found.others for found in findings):
        some = [name for found in findings for name in found.first_others]
        advice = (
            " If a table describes the images, save it as metadata.csv (or .jsonl or .parquet) in "
            f"their folder, with their names in a column {KEY!r} and any classes in {LABEL!r}."
        )
        is_apt = not has_metadata and any(found.has_other_table for found in findings)
        names = listing(some, 3, others)
        yield f"Files that are not images are left out: {names}.{advice * is_apt}"


def _has_suffix(file: File) -> bool:
    return file.name.lower().endswith(_SUFFIXES)


def _is_image(file: File) -> bool:
    return _has_suffix(file) or _mode_of(file) is not None


def _mode_of(file: File) -> str | None:
    from preshuffle.formats.image import mode_of

    with storage_of(file.path).open(file.path) as stream:
        return mode_of(stream)


def _common_mode(modes: set[str]) -> str:
    if len(modes) == 1:
        return next(iter(modes))
    return "L" if modes <= {"L", "I;16"} else "RGB"


def _as_rows(images: list[_Image], layout: _ImageLayout) -> InputBlock:
    """The rows of images of one split."""
    data = pa.array([image.data for image in images], pa.binary())
    columns = {
        "image": column_of(data, np.arange(len(images) + 1), IMAGE),
        "path": pa.array([as_text(image.file.name) for image in images], pa.string()),
    }
    if layout.has_label:
        columns[LABEL] = pa.array([image.label for image in images], pa.int64())
    if metadata := layout.labels.metadata:
        described = metadata.rows.take(pa.array([image.row for image in images], pa.int64()))
        columns |= dict(zip(described.type.names, described.flatten(), strict=True))
    rows = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    places = Places.unnumbered([image.file.path for image in images], len(images))
    return InputBlock(rows, places, split=images[0].split)
