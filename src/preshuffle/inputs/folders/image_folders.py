"""Tells splits and classes from the folders in which images lie."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from preshuffle.errors import DataError, listing
from preshuffle.inputs.base import File

SPLITS = "train", "val", "valid", "validation", "test"


class ImageFolder(NamedTuple):
    """Where an image lies within its source."""

    names: tuple[str, ...]  # The first two folders below the root, or fewer.
    root: str  # The source's own folder.


class FolderLevels(NamedTuple):
    """Which levels a source has: SPLIT/CLASS/file, CLASS/file, SPLIT/file or only file."""

    has_splits: bool
    has_classes: bool

    def split_of(self, folder: ImageFolder) -> str | None:
        return folder.names[0].lower() if self.has_splits and folder.names else None

    def class_of(self, folder: ImageFolder) -> str | None:
        """None for an image that lies outside the class folders, or where there are none."""
        if not self.has_classes:
            return None if self.has_splits else _text(folder.root.rpartition("/")[2] or "/")
        return next(iter(folder.names[self.has_splits :]), None)


def folder_of(file: File) -> ImageFolder:
    names = tuple(map(_text, file.name.split("/")[:-1][:2]))
    return ImageFolder(names, file.path.removesuffix(file.name).rstrip("/"))


def _text(name: str) -> str:
    """A name as a user would type it. macOS decomposes accents, and a name may not be UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def levels_of(folders: Collection[ImageFolder]) -> FolderLevels:
    tops = {folder.names[0] for folder in folders if folder.names}
    deep = {folder.names[0] for folder in folders if len(folder.names) > 1}
    splits = {top for top in tops if top.lower() in SPLITS}
    if splits and splits == tops:
        return FolderLevels(has_splits=True, has_classes=bool(deep))
    # A folder `train` beside `car` and `bus` is a class, unless it has classes of its own.
    if splits & deep:
        raise DataError(
            f"In {next(iter(folders)).root}, {listing(sorted(splits & deep))} looks like a split, "
            f"but {listing(sorted(tops - splits), 5)} does not.\n"
            f"Name every folder there after a split ({', '.join(SPLITS)}), or give each as a "
            "source of its own, with its `split` in a --config file."
        )
    return FolderLevels(has_splits=False, has_classes=bool(tops))


def layout_warnings(levels: FolderLevels, folders: Collection[ImageFolder]) -> Iterator[str]:
    """Warnings about a layout of folders that is valid, but was probably not meant."""
    pairs = {
        (levels.split_of(folder), name) for folder in folders if (name := levels.class_of(folder))
    }
    classes = {name for _, name in pairs}
    if len(classes) == 1 and not levels.has_splits and any(len(p.names) > 1 for p in folders):
        yield (
            f"All the images in {next(iter(folders)).root} are of the class {listing(classes)}. "
            "If the folders inside that one are the classes, give it as --input."
        )
    if not levels.has_splits and len(shared := _in_every_class(folders)) > 1:
        yield (
            f"The classes in {next(iter(folders)).root} are {listing(sorted(classes), 5)}, and "
            f"each holds the folders {listing(sorted(shared), 5)}. If those are the classes, name "
            f"the top folders after splits ({', '.join(SPLITS)}), or give each as its own source."
        )
    trained = {name for split, name in pairs if split == "train"}
    if trained and (unseen := classes - trained):
        yield f"The split 'train' has no images of the classes {listing(sorted(unseen))}."


def _in_every_class(folders: Collection[ImageFolder]) -> set[str]:
    """The subfolders that several top folders all have, as `training` and `testing` would."""
    inside = defaultdict[str, set[str]](set)
    for folder in folders:
        if folder.names:
            inside[folder.names[0]].update(folder.names[1:])
    return set.intersection(*inside.values()) if len(inside) > 1 else set()
