"""Tells splits and classes from the folders in which files lie."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from preshuffle.errors import DataError, listing
from preshuffle.records.given_names import class_names_flag
from preshuffle.sources.files import DATE
from preshuffle.sources.split_names import KEEP_APART, is_held_out, split_in

# A folder with one of these names is a split even if it is the only one.
_PLAIN_SPLITS = "train", "val", "valid", "validation", "test"
# Folders that merely hold files. Tools that insist on a class folder make people add them.
_HOLDERS = (
    *("images", "imgs", "img", "jpegimages", "audio", "wavs", "wav"),
    *("data", "unknown", "unlabeled", "unlabelled"),
)
_FILE_NAME = -1
_BY_CHANCE = 0.05  # The share of random file names that may have a split's word in them.


class MediaFolder(NamedTuple):
    """Where a file lies within its source."""

    names: tuple[str, ...]  # The folders below the root.
    root: str  # The source's own folder.
    named: str | None  # The split that the name of the file itself mentions.


class FolderLevels(NamedTuple):
    """Which of a file's folders gives its split, and which its class, counting from 0."""

    split_at: int | None
    class_at: int | None
    unlabelled: frozenset[str] = frozenset()  # The splits that lack the class folders of `train`.
    loose: str | None = None  # The split of the files that lie beside the folders of splits.
    by_card: Mapping[str, str] = {}  # The split of each folder, where a dataset card gives it.

    def split_of(self, folder: MediaFolder) -> str | None:
        if self.split_at == _FILE_NAME:
            return folder.named
        name = _at(folder, self.split_at)
        return self.by_card.get(name, split_in(name)) if name else self.loose

    def class_of(self, folder: MediaFolder) -> str | None:
        """None for a file that lies outside the class folders, or where there are none."""
        if self.class_at is None and self.split_at in (None, _FILE_NAME):
            return as_typed(folder.root.rpartition("/")[2] or "/")
        return None if self.split_of(folder) in self.unlabelled else _at(folder, self.class_at)

    @property
    def depth(self) -> int:
        """How many folders every file must lie in."""
        return 1 + max(-1 if x is None else x for x in (self.split_at, self.class_at))


def folder_named(name: str, root: str) -> MediaFolder:
    *names, own = name.split("/")
    return MediaFolder(tuple(names), root, split_in(own))


def undated(folder: MediaFolder) -> MediaFolder:
    """With the folders of a date named as mere holders, which give neither class nor split."""
    date = re.compile(rf"(?:\w+=)?{DATE.pattern}")
    path = date.sub(lambda match: re.sub("[^/]+", "data", match[0]), "/".join(folder.names))
    return folder._replace(names=tuple(filter(None, path.split("/"))))


def as_typed(name: str) -> str:
    """A name as a user would type it. macOS decomposes accents, and a name may not be UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _at(folder: MediaFolder, level: int | None) -> str | None:
    return folder.names[level] if level is not None and level < len(folder.names) else None


def _names_at(folders: Collection[MediaFolder], level: int) -> set[str]:
    return {name for folder in folders if (name := _at(folder, level))}


def levels_of(folders: Collection[MediaFolder], *, has_split: bool) -> FolderLevels:
    """`has_split` says that the options give the splits, so that the folders cannot mislead."""
    levels = _levels_in(folders, has_split=has_split)
    if levels.class_at is None and "train" not in map(levels.split_of, folders):
        return levels._replace(loose="train" if levels.split_at is not None else None)
    return levels


def levels_by_card(folders: Mapping[str, Collection[MediaFolder]]) -> FolderLevels | None:
    """Takes the folders of each split, and finds the level at which each has one of its own."""
    everything = [folder for own in folders.values() for folder in own]
    for level in range(min(len(folder.names) for folder in everything)):
        owners = {name: split for split, own in folders.items() for name in _names_at(own, level)}
        if len(owners) == len(folders) and set(owners.values()) == folders.keys():
            levels = FolderLevels(level, _class_level(everything, level + 1), by_card=owners)
            return _with_unlabelled(levels, everything)
    return None


def _levels_in(folders: Collection[MediaFolder], *, has_split: bool) -> FolderLevels:
    top = 0  # The first level below the folders that wrap everything, as an archive's often do.
    while len(names := _names_at(folders, top)) == 1 and names.pop().lower() not in _PLAIN_SPLITS:
        top += 1
    if _are_splits(folders, top, has_split=has_split):
        return _with_unlabelled(FolderLevels(top, _class_level(folders, top + 1)), folders)
    if _are_splits(folders, top + 1, has_split=has_split, within_classes=True):
        return FolderLevels(top + 1, top)
    for level in range(top):
        if is_held_out(_names_at(folders, level).pop()):
            return FolderLevels(level, _class_level(folders, level + 1))
    named = {folder.named for folder in folders}
    by_name = _FILE_NAME if len(named) > 1 and None not in named else None
    if top and _names_at(folders, top) and all(_at(folder, top) for folder in folders):
        return FolderLevels(by_name, top)
    return FolderLevels(by_name, 0 if _names_at(folders, 0) else None)


def is_no_class(name: str, split: str) -> bool:
    """Whether a folder of held-out files is named after their split, or merely holds them."""
    return split_in(name) == split or is_held_out(name) or name.lower() in _HOLDERS


def _are_splits(
    folders: Collection[MediaFolder], level: int, *, has_split: bool, within_classes: bool = False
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


def _class_level(folders: Collection[MediaFolder], level: int) -> int | None:
    """Skips the level below the splits in `seg_train/seg_train/cat` and `train/images/cat`."""
    while (inside := [folder.names for folder in folders if _at(folder, level)]) and all(
        x[level] == x[level - 1] or (x[level].lower() in _HOLDERS and x[level + 1 :])
        for x in inside
    ):
        level += 1
    return level if _names_at(folders, level) else None


def _with_unlabelled(levels: FolderLevels, folders: Collection[MediaFolder]) -> FolderLevels:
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
        if all(not x or is_no_class(x, split) for x in names)
    ]
    return levels._replace(unlabelled=frozenset(unlabelled))


def split_folders(levels: FolderLevels, folders: Collection[MediaFolder]) -> dict[str, str]:
    """For each split, a short text that says where its files are."""
    found = defaultdict[str, set[str]](set)
    for folder in folders:
        if (split := levels.split_of(folder)) and levels.split_at is not None:
            names = folder.names[: levels.split_at + 1] if split != levels.loose else ()
            found[split].add("/".join([*names, ""]))
    texts = {}
    for split, (first, *more) in sorted((split, sorted(own)) for split, own in found.items()):
        others = "the other files" if split == levels.loose else f"files named {split}"
        texts[split] = first + f" and {len(more):,} more" * bool(more) or others
    return texts


def check_classes(levels: FolderLevels, folders: Collection[MediaFolder]) -> None:
    """Refuses class folders that all hold the same folders, as domains or patients would."""
    if levels.class_at is None or len(shared := _in_every_class(folders, levels)) < 2:
        return
    root, classes = next(iter(folders)).root, sorted(_names_at(folders, levels.class_at))
    raise DataError(
        f"In {root}, each of {listing(classes, 5)} holds {listing(sorted(shared), 5)}. Either may "
        "be the classes.\nIf those inner folders are, give each outer one as an --input of its "
        f"own. If the outer ones are, add {class_names_flag(classes)}. If you need no labels, add "
        "--class-by @source."
    )


def check_held_out(
    levels: FolderLevels, folders: Collection[MediaFolder], names: Sequence[str]
) -> None:
    """Refuses to put files in `train` whose names say otherwise, unless all say the same."""
    shown = {x for folder in folders for x in (folder.named, *map(split_in, folder.names))}
    if levels.split_at is not None or shown <= {None, "train"}:
        return
    splits, sure, likely = set[str | None](), list[str](), list[str]()
    for name in names:
        *outer, own = parts = name.split("/")
        # In `test_tube/test_tube_1.png`, the word belongs to the class.
        of_class = set(map(split_in, outer[: (levels.class_at or 0) + 1]))
        plain = next(filter(is_held_out, outer), None) or (is_held_out(own) and own)
        mentions = (x for x in map(split_in, parts) if x and x not in of_class)
        splits.add(split := split_in(plain) if plain else next(mentions, None))
        if split not in (None, "train"):
            (sure if plain else likely).append(name)
    if len(splits) > 1 and (sure or len(likely) > _BY_CHANCE * len(names)):
        raise DataError(
            f"In {next(iter(folders)).root}, {(sure or likely)[0]!r} is named like a held-out "
            "file, but the names do not give every file its split.\n"
            f"Move the files into folders such as train/ and test/, or {KEEP_APART}. "
            "--input-split train confirms that all are for training."
        )


def _in_every_class(folders: Collection[MediaFolder], levels: FolderLevels) -> set[str]:
    """The subfolders that several class folders all have, as `seen` and `unseen` would."""
    inside, below = defaultdict[str, set[str]](set), levels.depth
    for folder in folders:
        if name := levels.class_of(folder):
            inside[name].update([x for x in folder.names[below:] if x.lower() not in _HOLDERS][:1])
    return set.intersection(*inside.values()) if len(inside) > 1 else set()
