"""Tells splits and classes from the folders in which images lie."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from preshuffle.errors import DataError, listing
from preshuffle.sources.files import File
from preshuffle.sources.split_names import KEEP_APART, split_in

# A folder with one of these names is a split even if it is the only one.
_PLAIN_SPLITS = "train", "val", "valid", "validation", "test"
# Folders that merely hold images. Tools that insist on a class folder make people add them.
_HOLDERS = "images", "imgs", "img", "jpegimages", "data", "unknown", "unlabeled", "unlabelled"
_FILE_NAME = -1


class ImageFolder(NamedTuple):
    """Where an image lies within its source."""

    names: tuple[str, ...]  # The folders below the root.
    root: str  # The source's own folder.
    named: str | None  # The split that the name of the file itself mentions.


class FolderLevels(NamedTuple):
    """Which of an image's folders gives its split, and which its class, counting from 0."""

    split_at: int | None
    class_at: int | None
    unlabelled: frozenset[str] = frozenset()  # The splits that lack the class folders of `train`.

    def split_of(self, folder: ImageFolder) -> str | None:
        if self.split_at == _FILE_NAME:
            return folder.named
        name = _at(folder, self.split_at)
        return name and split_in(name)

    def class_of(self, folder: ImageFolder) -> str | None:
        """None for an image that lies outside the class folders, or where there are none."""
        if self.class_at is None and self.split_at in (None, _FILE_NAME):
            return as_typed(folder.root.rpartition("/")[2] or "/")
        return None if self.split_of(folder) in self.unlabelled else _at(folder, self.class_at)

    @property
    def depth(self) -> int:
        """How many folders every image must lie in."""
        return 1 + max(-1 if x is None else x for x in (self.split_at, self.class_at))


def folder_of(file: File) -> ImageFolder:
    return folder_named(as_typed(file.name), file.path.removesuffix(file.name).rstrip("/"))


def folder_named(name: str, root: str) -> ImageFolder:
    *names, own = name.split("/")
    return ImageFolder(tuple(names), root, split_in(own))


def as_typed(name: str) -> str:
    """A name as a user would type it. macOS decomposes accents, and a name may not be UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _at(folder: ImageFolder, level: int | None) -> str | None:
    return folder.names[level] if level is not None and level < len(folder.names) else None


def _names_at(folders: Collection[ImageFolder], level: int) -> set[str]:
    return {name for folder in folders if (name := _at(folder, level))}


def levels_of(folders: Collection[ImageFolder], *, has_split: bool) -> FolderLevels:
    """`has_split` says that the options give the splits, so that the folders cannot mislead."""
    top = 0  # The first level below the folders that wrap everything, as an archive's often do.
    while len(names := _names_at(folders, top)) == 1 and names.pop().lower() not in _PLAIN_SPLITS:
        top += 1
    if _are_splits(folders, top, has_split=has_split):
        return _with_unlabelled(FolderLevels(top, _class_level(folders, top + 1)), folders)
    if _are_splits(folders, top + 1, has_split=has_split, within_classes=True):
        return FolderLevels(top + 1, top)
    named = {folder.named for folder in folders}
    by_name = _FILE_NAME if len(named) > 1 and None not in named else None
    return FolderLevels(by_name, 0 if _names_at(folders, 0) else None)


def _are_splits(
    folders: Collection[ImageFolder], level: int, *, has_split: bool, within_classes: bool = False
) -> bool:
    names, deep = _names_at(folders, level), {x.names[level] for x in folders if _at(x, level + 1)}
    named = {name for name in names if split_in(name)}
    plain = {name for name in named if name.lower() in _PLAIN_SPLITS and not within_classes}
    has_several = len(set(map(split_in, named))) > 1
    if named == names:
        return has_several or bool(plain)
    # A folder `train` beside `car` and `bus` is a class, unless it has classes of its own.
    if not (plain & deep or (has_several and 2 * len(named) >= len(names))):
        return False
    if has_split:
        return within_classes or bool(deep)
    raise DataError(
        f"In {next(iter(folders)).root}, {listing(sorted(named))} looks like a split, "
        f"but {listing(sorted(names - named), 5)} does not.\n"
        f"Rename or move such folders, select the others with a glob, or {KEEP_APART}."
    )


def _class_level(folders: Collection[ImageFolder], level: int) -> int | None:
    """Skips the level below the splits in `seg_train/seg_train/cat` and `train/images/cat`."""
    inside = [folder.names for folder in folders if _at(folder, level)]
    if inside and all(
        x[level] == x[level - 1] or (x[level].lower() in _HOLDERS and x[level + 1 :])
        for x in inside
    ):
        level += 1
    return level if _names_at(folders, level) else None


def _with_unlabelled(levels: FolderLevels, folders: Collection[ImageFolder]) -> FolderLevels:
    """Finds the splits that are like ImageNet's `test/1.jpg` or Tiny ImageNet's `test/images`."""
    classes = defaultdict[str, set[str]](set)
    for folder in folders:
        if split := levels.split_of(folder):
            classes[split].add(levels.class_of(folder) or "")
    trained = classes.pop("train", set()) - {""}
    unlabelled = [
        split
        for split, names in classes.items()
        if trained and trained.isdisjoint(names)
        if all(not x or x.lower() in _HOLDERS or split_in(x) == split for x in names)
    ]
    return levels._replace(unlabelled=frozenset(unlabelled))


def split_folders(levels: FolderLevels, folders: Collection[ImageFolder]) -> dict[str, str]:
    """For each split, a short text that says where its images are."""
    found = defaultdict[str, set[str]](set)
    for folder in folders:
        if (split := levels.split_of(folder)) and levels.split_at is not None:
            found[split].add("/".join([*folder.names[: levels.split_at + 1], ""]))
    texts = {}
    for split, (first, *more) in sorted((split, sorted(own)) for split, own in found.items()):
        texts[split] = first + f" and {len(more):,} more" * bool(more) or f"images named {split}"
    return texts


def layout_warnings(levels: FolderLevels, folders: Collection[ImageFolder]) -> Iterator[str]:
    """Warnings about folders that were probably not meant as the classes."""
    root, classes = next(iter(folders)).root, _names_at(folders, 0)
    if levels.class_at == 0 and len(classes) == 1 and _names_at(folders, 1):
        yield (
            f"All the images in {root} are of the class {listing(classes)}. "
            "If the folders inside that one are the classes, give it as --input."
        )
    if levels.split_at is None and len(shared := _in_every_class(folders)) > 1:
        yield (
            f"The classes in {root} are {listing(sorted(classes), 5)}, and each holds the folders "
            f"{listing(sorted(shared), 5)}. If those are the classes, name the top folders after "
            f"splits (train, val, test), or {KEEP_APART}."
        )


def split_warnings(levels: FolderLevels, folders: Collection[ImageFolder]) -> Iterator[str]:
    """A warning if many names mention splits, in a way that does not give each image one."""
    if levels.split_at is None and folders:
        found = [x.named or next(filter(None, map(split_in, x.names[1:])), None) for x in folders]
        if len(shown := sorted(set(filter(None, found)))) > 1 and 2 * found.count(None) <= len(
            found
        ):
            yield (
                f"Some names in {next(iter(folders)).root} mention the splits {listing(shown)}, "
                "but not all do so in one place, so every image goes to 'train'. To keep them "
                f"apart, or to confirm this, {KEEP_APART}."
            )


def _in_every_class(folders: Collection[ImageFolder]) -> set[str]:
    """The subfolders that several top folders all have, as `seen` and `unseen` would."""
    inside = defaultdict[str, set[str]](set)
    for folder in folders:
        if folder.names:
            inside[folder.names[0]].update(folder.names[1:2])
    return set.intersection(*inside.values()) if len(inside) > 1 else set()
