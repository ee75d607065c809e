"""Folders of images or of audio as input. Each file is an example, and its folder is its class."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.formats.defects import BadRecord, Defect, too_large
from preshuffle.formats.media_names import kind_by_suffix
from preshuffle.inputs.base import InputFormat
from preshuffle.inputs.media.folder_layout import FolderFindings, FolderLayout, settle_folder
from preshuffle.inputs.media.folders import as_typed
from preshuffle.inputs.media.metadata import LABEL, is_metadata, read_tables
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import slices_within
from preshuffle.kernel.image_header import JPEG, PNG
from preshuffle.options.source import as_text
from preshuffle.records.input_block import InputBlock
from preshuffle.records.labels import TEXT
from preshuffle.records.places import Places
from preshuffle.records.schema import value_names
from preshuffle.sources.files import File, Span
from preshuffle.sources.layout import SourceLayout
from preshuffle.sources.side_files import is_document
from preshuffle.storage import storage_of
from preshuffle.tables.linked_files import LinkedFiles


class _Example(NamedTuple):
    file: File
    split: str | None
    label: int | None
    row: int | None  # In the metadata.
    data: bytes


class MediaInput(InputFormat):
    kind: ClassVar[str]  # Of its files, and the name of their column.

    def holds(self, file: File) -> bool:
        """Whether the file is of this kind."""
        return kind_by_suffix(file.name) == self.kind

    def mode_of(self, file: File) -> str | None:
        return None

    def claims(self, files: Sequence[File]) -> bool:
        """True if most files are of this kind, or if a quarter are, and lie in subfolders."""
        files = _without_side_files(files)
        own = [file for file in files if kind_by_suffix(file.name) == self.kind]
        nested = sum("/" in file.name for file in own)
        return 2 * len(own) > len(files) or (nested > 1 and 4 * nested >= len(files))

    def survey(self, spans: Sequence[Span]) -> FolderFindings:
        found = FolderFindings(spans[0].file)
        for file in (span.file for span in spans):
            if is_metadata(file):
                found.tables += read_tables([file], self.options, self.budget)
            elif self.holds(file):
                found.add(file, self.mode_of(file) if self.mode.one_image_mode else None)
            elif not is_document(file):
                found.add_other(file)
        return found

    def settle(self, findings: Sequence[FolderFindings]) -> SourceLayout:
        return settle_folder(findings, self.kind, self.options)

    def read(self, spans: Sequence[Span], layout: SourceLayout) -> Iterator[InputBlock | BadRecord]:
        assert isinstance(layout, FolderLayout)
        held, size = list[_Example](), 0
        for found in self._examples([span.file for span in spans], layout):
            full = size >= self.budget.block_bytes // 2 or len(held) >= self.budget.block_rows
            if held and (full or isinstance(found, BadRecord) or found.split != held[0].split):
                yield from self._blocks(held, layout)
                held, size = [], 0
            if isinstance(found, BadRecord):
                yield found
            else:
                held.append(found)
                size += len(found.data)
        if held:
            yield from self._blocks(held, layout)

    def _examples(self, files: list[File], layout: FolderLayout) -> Iterator[_Example | BadRecord]:
        """A file is one example for each row that describes it, and at least one."""
        labels, metadata = layout.labels, layout.labels.metadata
        numbers = {name: n for n, name in enumerate(value_names(layout.features).get(LABEL, ()))}
        names = [as_typed(file.name) for file in files]
        rows = metadata.rows_of(names) if metadata else {}
        for table in metadata.tables if metadata else ():
            yield from table.bad if table.file in files else ()
        partners, firsts = layout.partners.among(pa.array(names, TEXT)), []
        for file, name in zip(files, names, strict=True):
            if name in layout.partners.strays:
                reason = f"no {layout.first!r} goes with this file"
                yield BadRecord(file.path, reason, "Add that, or remove this file.")
            elif (name in rows or name not in partners) and self.holds(file):
                firsts.append(file)
        for file, data in self._fetch(firsts):
            name = as_typed(file.name)
            folder, own = labels.folder_of(name), [*rows.get(name, ())] or [None]
            split = labels.levels.split_of(folder)
            try:
                found = [labels.checked(folder, name, row, layout.has_label) for row in own]
                if data is None:
                    raise too_large(file.size, self.options.max_record_size)
            except Defect as bad:
                # The file stays where it is, so the rejects need no copy of it.
                yield bad.record(file.path, split=split)
                continue
            for row, label in zip(own, found, strict=True):
                number = numbers[label] if isinstance(label, str) else label
                yield _Example(file, split, number, row, data)

    def _fetch(self, files: list[File]) -> Iterator[tuple[File, bytes | None]]:
        """Each file's content, unless it is too large. An object store sends several at once."""

        def fetch(file: File) -> bytes | None:
            fits = file.size <= self.options.max_record_size
            return storage_of(file.path).read(file.path) if fits else None

        sizes = np.array([file.size for file in files], np.int64)
        for some in (files[part] for part in slices_within(sizes, self.budget.block_bytes // 2)):
            yield from zip(some, storage_of(some[0].path).each(fetch, some), strict=True)

    def _blocks(self, examples: list[_Example], layout: FolderLayout) -> Iterator[InputBlock]:
        """The rows of examples of one split, with all their files."""
        block, media = _as_rows(examples, layout), layout.media
        with_files = media.as_files(block)
        parts: Iterable[InputBlock] = [with_files]
        if linked := [name for name in media.kinds if name != layout.first]:
            names = pa.concat_arrays([block.examples.field(name).cast(TEXT) for name in linked])
            find, limit = layout.partners.finder(names), self.options.max_record_size
            files = LinkedFiles(linked, find, layout.partners.root, limit)
            parts = files.loaded(with_files, self.budget.block_bytes // 2)
        for part in parts:  # The listing already has the stamps of these files.
            yield media.prepared(replace(part, linked_stamp=0), self.options)


class ImageInput(MediaInput):
    kind = "image"

    def holds(self, file: File) -> bool:
        """A file without the suffix of an image is judged by its content."""
        return super().holds(file) or self.mode_of(file) is not None

    def mode_of(self, file: File) -> str | None:
        from preshuffle.formats.image import mode_of

        with storage_of(file.path).open(file.path) as stream:
            return mode_of(stream)

    def claims(self, files: Sequence[File]) -> bool:
        if super().claims(files):
            return True
        # Images that were saved under a hash or an id have no suffix at all.
        files = _without_side_files(files)
        middle = files[len(files) // 2]
        if posixpath.splitext(middle.name)[1]:
            return False
        with storage_of(middle.path).open(middle.path) as file:
            head = file.read(frames.HEADER)
        return head.startswith((JPEG, PNG)) and frames.declared_length(head) is None


class AudioInput(MediaInput):
    kind = "audio"


def _without_side_files(files: Sequence[File]) -> Sequence[File]:
    return [file for file in files if not (is_metadata(file) or is_document(file))] or files


def _as_rows(examples: list[_Example], layout: FolderLayout) -> InputBlock:
    """The first column has bytes, and those of partners have their names."""
    names = [example.file.name for example in examples]
    columns = {
        layout.first: pa.array([example.data for example in examples], pa.binary()),
        "path": pa.array(map(as_text, names), pa.string()),
    }
    if layout.has_label:
        columns[LABEL] = pa.array([example.label for example in examples], pa.int64())
    if layout.partners.columns:
        columns |= layout.partners.columns_of(list(map(as_typed, names)))
    if metadata := layout.labels.metadata:
        described = metadata.rows.take(pa.array([example.row for example in examples], pa.int64()))
        columns |= dict(zip(described.type.names, described.flatten(), strict=True))
    rows = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    places = Places.unnumbered([example.file.path for example in examples], len(examples))
    return InputBlock(rows, places, split=examples[0].split)
