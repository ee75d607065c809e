"""Tells splits and classes from the folders in which images lie."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from preshuffle.errors import DataError, listing
from preshuffle.inputs.base import File

SPLITS = "train", "val", "valid", "validation", "test"


class Place(NamedTuple):
    """The first folders between a source's own and an image."""

    folders: tuple[str, ...]
    root: str  # The source's own folder.


class Tree(NamedTuple):
    """Which levels a source has: SPLIT/CLASS/file, CLASS/file, SPLIT/file or only file."""

    has_splits: bool
    has_classes: bool

    def split_of(self, place: Place) -> str | None:
        return place.folders[0].lower() if self.has_splits and place.folders else None

    def class_of(self, place: Place) -> str | None:
        """None for an image that lies outside the class folders, or where there are none."""
        if not self.has_classes:
            return None if self.has_splits else _text(place.root.rpartition("/")[2] or "/")
        return next(iter(place.folders[self.has_splits :]), None)


def place_of(file: File) -> Place:
    folders = tuple(map(_text, file.name.split("/")[:-1][:2]))
    return Place(folders, file.path.removesuffix(file.name).rstrip("/"))


def _text(name: str) -> str:
    """A name as it is typed: macOS stores accents apart, and old archives are not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def tree_of(places: Collection[Place]) -> Tree:
    tops = {place.folders[0] for place in places if place.folders}
    deep = {place.folders[0] for place in places if len(place.folders) > 1}
    splits = {top for top in tops if top.lower() in SPLITS}
    if splits and splits == tops:
        return Tree(has_splits=True, has_classes=bool(deep))
    # A folder `train` beside `car` and `bus` is a class, unless it has classes of its own.
    if splits & deep:
        raise DataError(
            f"In {next(iter(places)).root}, {listing(sorted(splits & deep))} looks like a split, "
            f"but {listing(sorted(tops - splits), 5)} does not.\n"
            f"Name every folder there after a split ({', '.join(SPLITS)}), or give each as a "
            "source of its own, with its `split` in a --config file."
        )
    return Tree(has_splits=False, has_classes=bool(tops))


def doubts(tree: Tree, places: Collection[Place]) -> Iterator[str]:
    """Warnings about a tree that is allowed, but was probably not meant."""
    pairs = {(tree.split_of(place), name) for place in places if (name := tree.class_of(place))}
    classes = {name for _, name in pairs}
    if len(classes) == 1 and not tree.has_splits and any(len(p.folders) > 1 for p in places):
        yield (
            f"All the images in {next(iter(places)).root} are of the class {listing(classes)}. "
            "If the folders inside that one are the classes, give it as --input."
        )
    if not tree.has_splits and len(shared := _in_every_class(places)) > 1:
        yield (
            f"The classes in {next(iter(places)).root} are {listing(sorted(classes), 5)}, and each "
            f"holds the folders {listing(sorted(shared), 5)}. If those are the classes, name the "
            f"top folders after splits ({', '.join(SPLITS)}), or give each as a source of its own."
        )
    trained = {name for split, name in pairs if split == "train"}
    if trained and (unseen := classes - trained):
        yield f"The split 'train' has no images of the classes {listing(sorted(unseen))}."


def _in_every_class(places: Collection[Place]) -> set[str]:
    """The subfolders that several top folders all have, as `training` and `testing` would."""
    inside = defaultdict[str, set[str]](set)
    for place in places:
        if place.folders:
            inside[place.folders[0]].update(place.folders[1:])
    return set.intersection(*inside.values()) if len(inside) > 1 else set()
