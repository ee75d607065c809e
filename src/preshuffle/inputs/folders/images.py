"""Folders of images as input. Each file is an example, and its folder is its class."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import listing
from preshuffle.formats.defects import BadRecord, Defect, too_large
from preshuffle.inputs.base import File, InputFormat, RecordRun, SourceLayout, Span
from preshuffle.inputs.folders.image_folders import (
    FolderLevels,
    ImageFolder,
    folder_of,
    layout_warnings,
    levels_of,
)
from preshuffle.inputs.places import Places
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import slices_within
from preshuffle.kernel.encode import FeatureValues, encode
from preshuffle.kernel.image_header import JPEG, PNG
from preshuffle.options import SOURCE
from preshuffle.options.source import as_text
from preshuffle.records.schema import FeatureInfo
from preshuffle.storage import storage_of

# A file with such a suffix must be an image. Any other file is judged by its content.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
)


@dataclass
class _ImageFindings:
    folders: set[ImageFolder] = field(default_factory=set)
    modes: set[str] = field(default_factory=set)
    others: int = 0  # How many files are not images.
    first_others: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class _ImageLayout(SourceLayout):
    levels: FolderLevels
    mode: str | None  # The Pillow mode that every image is converted to, if the output needs one.


class _Image(NamedTuple):
    file: File
    split: str | None
    label: int | None
    data: bytes


class ImageInput(InputFormat):
    @classmethod
    def claims(cls, files: Sequence[File]) -> bool:
        """True if most files are images, or if a quarter of them are images in subfolders."""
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
        found = _ImageFindings()
        for file in (span.file for span in spans):
            if not _is_image(file):
                found.others += 1
                found.first_others = [*found.first_others, file.name][:3]
                continue
            found.folders.add(folder_of(file))
            if self.demands.one_image_mode and (mode := _mode_of(file)):
                found.modes.add(mode)
        return found

    def settle(self, findings: Sequence[_ImageFindings]) -> SourceLayout:
        folders = {folder for found in findings for folder in found.folders}
        levels = levels_of(folders)
        schema = {
            "image": FeatureInfo("bytes", 1, 1, role="image"),
            "path": FeatureInfo("bytes", 1, 1, role="text"),
        }
        if names := sorted({name for folder in folders if (name := levels.class_of(folder))}):
            schema["label"] = FeatureInfo("int64", 1, 1, names=tuple(names))
        warnings = list(layout_warnings(levels, folders))
        if others := sum(found.others for found in findings):
            some = [name for found in findings for name in found.first_others]
            warnings.append(f"Files that are not images are left out: {listing(some, 3, others)}.")
        modes = {mode for found in findings for mode in found.modes}
        return _ImageLayout(
            schema=schema,
            whole=True,
            class_by=("label",) if levels.has_classes else (SOURCE,),
            relabel=("label",) if names else (),
            warnings=tuple(warnings),
            levels=levels,
            mode=_common_mode(modes) if self.demands.one_image_mode else None,
        )

    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        return self.read_all([span], layout)

    def read_all(
        self, spans: Sequence[Span], layout: SourceLayout
    ) -> Iterator[RecordRun | BadRecord]:
        assert isinstance(layout, _ImageLayout)
        names = layout.schema["label"].names if "label" in layout.schema else ()
        labels = {name: number for number, name in enumerate(names)}
        held, size = list[_Image](), 0
        for file, data in self._fetch([span.file for span in spans if _is_image(span.file)]):
            found = self._prepare(file, data, layout, labels)
            full = size >= self.budget.block_bytes // 2 or len(held) >= self.budget.block_rows
            if held and (full or isinstance(found, BadRecord) or found.split != held[0].split):
                yield _as_records(held)
                held, size = [], 0
            if isinstance(found, BadRecord):
                yield found
            else:
                held.append(found)
                size += len(found.data)
        if held:
            yield _as_records(held)

    def _fetch(self, files: list[File]) -> Iterator[tuple[File, bytes | None]]:
        """Each file's content, unless it is too large. An object store sends several at once."""

        def fetch(file: File) -> bytes | None:
            fits = file.size <= self.options.max_record_size
            return storage_of(file.path).read(file.path) if fits else None

        sizes = np.array([file.size for file in files], np.int64)
        for some in (files[part] for part in slices_within(sizes, self.budget.block_bytes // 2)):
            yield from zip(some, storage_of(some[0].path).each(fetch, some), strict=True)

    def _prepare(
        self, file: File, data: bytes | None, layout: _ImageLayout, labels: dict[str, int]
    ) -> _Image | BadRecord:
        from preshuffle.formats.image import prepare

        folder = folder_of(file)
        split, name = layout.levels.split_of(folder), layout.levels.class_of(folder)
        try:
            if name is None and (labels or not folder.names):
                pattern = "DIR/*" + "/*" * (layout.levels.has_splits + layout.levels.has_classes)
                raise Defect(
                    "the image lies outside the folders that give the others their class or split",
                    f"Move it into one, or select the others with a glob such as '{pattern}'.",
                )
            if data is None:
                raise too_large(file.size, self.options.max_record_size)
            image = prepare(data, self.options.resize, layout.mode)
        except Defect as bad:
            # The file stays where it is, so the rejects need no copy of it.
            return bad.record(file.path, split=split)
        label = None if name is None else labels[name]
        if not self.demands.wants_records:  # A column of text takes only UTF-8.
            file = file._replace(name=as_text(file.name))
        return _Image(file, split, label, image)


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


def _as_records(images: list[_Image]) -> RecordRun:
    """Encodes images of one split. Either all of them have a label, or none has."""
    columns = [
        ("image", "bytes", pa.array([x.data for x in images], pa.large_binary())),
        ("label", "int64", pa.array([x.label for x in images], pa.int64())),
        ("path", "bytes", pa.array([os.fsencode(x.file.name) for x in images], pa.large_binary())),
    ]
    bounds = np.arange(len(images) + 1)
    features = [FeatureValues(*column, bounds) for column in columns if not column[2].null_count]
    (payloads,) = encode(features, max_bytes=1 << 62)
    places = Places.whole_files([image.file.path for image in images])
    return RecordRun(frames.frame(payloads), places, split=images[0].split, content=lambda _: b"")
