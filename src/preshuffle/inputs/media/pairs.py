"""Finds the files that make one example together, as `images/1.jpg` and `masks/1.png` do.

Classes may have equal stems too, as in `cat/1.jpg` and `dog/1.jpg`. So a name must tell as well.
"""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from preshuffle.errors import DataError, listing, types_flag
from preshuffle.formats.media_names import MASK_WORD, is_mask_name
from preshuffle.options.values import MEDIA_TYPES
from preshuffle.records.given_names import class_names_flag

# A folder with such a name is no class. Its files become the column `image` or `audio`.
_PLAIN_WORD = r"(?:image|img|jpeg_?image|left_?img8bit|rgb|audio|wav)s?"
_PLAIN = re.compile(rf"{_PLAIN_WORD}(?:[-_ ]?(?:dir|folder))?|")
_INPUT = re.compile(r"(?:input|source)s?|lr")  # Nor is this, which names its column.
_PLAIN_WITHIN = re.compile(rf"(?<![a-z])(?:{_PLAIN_WORD}|inputs?)(?![a-z])")  # As in `PNGImages`.
_ON_FACES = re.compile(r"(?<![a-z])(?:with|without|no|non|un)_?mask")  # The names of classes.
_MOST_SIDES = 4  # Among more folders, a word within a name tells nothing.
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# These may be classes, or the two sides of pairs.
_DOUBTFUL = {"noisy", "clean", "blur", "blurry", "blurred", "sharp", "low", "high", "hazy", "clear"}
_SPLIT = re.compile(
    r"(?<![a-z])(?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|dev)(?:set)?\d*"
    rf"(?=[^a-z]|$|{MASK_WORD}$)"
)
_TAG_WORD = rf"(?:{MASK_WORD}|{_PLAIN_WORD}|sat)"  # At an end of a stem, these do not count.
_TAG = re.compile(rf"(?:^|[-_. ]){_TAG_WORD}$|^{_TAG_WORD}[-_. ]")
_IN_FILE_NAME = -1


class _Parts(NamedTuple):
    role: str  # Such as "masks". It is empty for `train/1.jpg` beside `train_masks/1.png`.
    key: str  # What the files of one example share.


class Pairs(NamedTuple):
    level: int  # Which of a file's folders tells its role, counting from 0.
    first: str | None  # The column of the files after which the examples go, if it is not plain.
    kinds: dict[str, str]  # Of the other columns.
    files: dict[str, dict[str, str]]  # For each of those: the name of its file, by the first's.
    others: set[str]  # All the files that are not the first of an example.
    strays: set[str]  # Those of them that belong in a column, but have no first.
    roles: tuple[str, ...]  # By these, --types may name the folders.


def without_role(name: str, level: int | None) -> str:
    """The name in which split and class are to be found: `train_images/1.jpg` is `train/1.jpg`."""
    *folders, base = name.split("/")
    if level is None or not 0 <= level < len(folders):
        return name
    folders[level] = _split_and_role(folders[level])[0]
    return "/".join([*filter(None, folders), base])


def find_pairs(
    names: Sequence[str], kind: str, types: Mapping[str, str], classes: Collection[str], root: str
) -> Pairs | None:
    """`kind` is that of the source. A folder among the given `classes` stays a class."""
    given = {_role_of(name): word for name, word in types.items() if word in (*MEDIA_TYPES, "skip")}
    folders = {tuple(name.split("/")[:-1]) for name in names}
    for level in range(max(map(len, folders), default=0)):
        beside = {own[level] for own in folders if level < len(own)}
        roles = set(map(_role_of, beside))
        if any(len(own) == level for own in folders):  # Some files lie beside those folders.
            roles.add("")
        if len(roles) < 2 or not beside.isdisjoint(classes):
            continue
        if (first := _first_of(roles, given)) is not None:
            if pairs := _paired(names, level, first, kind, given, root):
                named = [name for name in types if _role_of(name) in pairs.roles]
                return pairs._replace(roles=(*pairs.roles, *named))
        elif _masks_among(roles) or all(_DOUBTFUL & set(role.split("_")) for role in roles):
            _refuse_if_alike(names, level, sorted(beside), kind, root)
    if kind != "image" or classes:
        return None
    has_masks = any(map(is_mask_name, map(posixpath.basename, names)))
    if has_masks and (pairs := _paired(names, _IN_FILE_NAME, "", kind, given, root)):
        return pairs
    _refuse_twins(names, root)
    return None


@functools.lru_cache(maxsize=1 << 12)
def _split_and_role(folder: str) -> tuple[str, str]:
    """`TrainImages-v2` gives `train` and `images_v2`."""
    words = _WORD_START.sub("_", folder).lower()
    split, rest = _SPLIT.search(words), _SPLIT.sub("", words)
    return split[0] if split else "", re.sub(r"[-_ ]+", "_", rest).strip("_")


def _role_of(folder: str) -> str:
    return _split_and_role(folder)[1]


def _masks_among(roles: Collection[str]) -> set[str]:
    """Those of a few folders whose names have a word for masks."""
    if len(roles) > _MOST_SIDES or any(map(_ON_FACES.search, roles)):
        return set()
    return set(filter(is_mask_name, roles))


def _first_of(roles: Collection[str], given: Mapping[str, str]) -> str | None:
    plain = [role for role in sorted(roles) if role and _PLAIN.fullmatch(role)]
    inputs = [role for role in sorted(roles) if _INPUT.fullmatch(role)]
    named = [role for role, word in given.items() if role in roles and word in ("image", "audio")]
    bare = [""] if "" in roles and any(map(is_mask_name, roles)) else []
    sides = set(roles) - _masks_among(roles)
    worded = [x for x in sides if len(sides) == 1 and _PLAIN_WITHIN.search(x)]
    return next(iter([*plain, *inputs, *bare, *worded, *named]), None)


def _parts_of(name: str, level: int) -> _Parts:
    *above, base = without_role(name, level).split("/")
    # Such as the `trimaps` of `annotations/trimaps/`, which the images have no match for.
    folder = "/".join(x for x in above if level < 0 or not re.fullmatch(MASK_WORD, x.lower()))
    stem = posixpath.splitext(base)[0]
    role, folders = "", name.split("/")[:-1]
    if tag := _TAG.search(stem.lower()):
        stem = stem[: tag.start()] + stem[tag.end() :]
        role = "mask" if level == _IN_FILE_NAME and is_mask_name(tag[0]) else ""
    if 0 <= level < len(folders):
        role = _role_of(folders[level])
    return _Parts(role, posixpath.join(folder, stem))


def _by_role(names: Sequence[str], level: int) -> dict[str, dict[str, list[str]]]:
    """For each role, the names that have each key."""
    by_role = defaultdict[str, dict[str, list[str]]](dict)
    for name in names:
        role, key = _parts_of(name, level)
        by_role[role].setdefault(key, []).append(name)
    return by_role


def _paired(
    names: Sequence[str], level: int, first: str, kind: str, given: Mapping[str, str], root: str
) -> Pairs | None:
    by_role = _by_role(names, level)
    firsts = by_role.pop(first, {})
    matching = {}
    for role, files in sorted(by_role.items()):
        shared = len(files.keys() & firsts.keys())
        if level == _IN_FILE_NAME and 2 * shared < len(firsts):
            continue
        if (2 * shared >= len(files) and not _PLAIN.fullmatch(role)) or given.get(role) == "skip":
            matching[role] = files
        elif level != _IN_FILE_NAME and (role in given or (kind == "image" and is_mask_name(role))):
            raise _unmatched(files, firsts, level, root)
    if not matching:
        return None
    kept = [role for role in matching if given.get(role) != "skip"]
    columns = _columns_of(kept, kind, given)
    files_by_column, strays = dict[str, dict[str, str]](), set[str]()
    for role, (column, _) in columns.items():
        files_by_column[column] = {}
        for key, (name, *twins) in matching[role].items():
            if twins:
                raise DataError(
                    f"In {root}, both {name!r} and {twins[0]!r} would be the {column!r} of one "
                    "example.\nRemove one of them, or select the right ones with a glob."
                )
            files_by_column[column] |= dict.fromkeys(firsts.get(key, ()), name)
            if key not in firsts:
                strays.add(name)
    others = {name for files in matching.values() for own in files.values() for name in own}
    is_plain = _PLAIN.fullmatch(first) or (_PLAIN_WITHIN.search(first) and _masks_among(kept))
    own_column = None if is_plain else first
    kinds = dict(columns.values())
    return Pairs(level, own_column, kinds, files_by_column, others, strays, (first, *matching))


def _columns_of(
    roles: Sequence[str], kind: str, given: Mapping[str, str]
) -> dict[str, tuple[str, str]]:
    """The name and the kind of each role's column. The only masks are called `mask`."""
    masks = [x for x in roles if kind == "image" and is_mask_name(x) and given.get(x) != "image"]
    columns = {}
    for role in roles:
        own_kind = given.get(role, "mask" if role in masks else kind)
        name = f"{role}_{own_kind}" if role in ("label", "path") else role
        columns[role] = "mask" if masks == [role] else name, own_kind
    return columns


def _unmatched(
    files: Mapping[str, list[str]], firsts: Mapping[str, list[str]], level: int, root: str
) -> DataError:
    name = next(own[0] for key, own in files.items() if key not in firsts)
    other = next(iter(firsts.values()))[0]
    folders = sorted({x.split("/")[level] for x in (name, other) if x.count("/") > level})
    return DataError(
        f"In {root}, files such as {name!r} seem to go with others such as {other!r}, but their "
        "names do not show which.\nGive each pair one stem, or list the pairs in a metadata.csv "
        "with the columns file_name and mask_file_name. If the folders are classes, name all of "
        f"them, as in {class_names_flag(folders)}."
    )


def _refuse_if_alike(
    names: Sequence[str], level: int, folders: Sequence[str], kind: str, root: str
) -> None:
    keys = [set(files) for files in _by_role(names, level).values()]
    if 2 * len(set.intersection(*keys)) >= max(map(len, keys)):
        roles = set(map(_role_of, folders)) - {""}
        sides = sorted(roles - _masks_among(roles))  # The others are masks by their names.
        raise DataError(
            f"In {root}, the files of {listing(folders)} have the same names. They may be pairs, "
            f"or classes.\nFor pairs, add {types_flag(kind, *sides)}. For classes, add "
            f"{class_names_flag(folders)}."
        )


def _refuse_twins(names: Sequence[str], root: str) -> None:
    """Nearly every file has a PNG beside it, as `1.jpg` has `1.png`, or `1_a.jpg` `1_mask.png`."""
    needed = 0.9 * len(names) / 2  # Pairs.
    pngs = sum(name.lower().endswith(".png") for name in names)
    if min(pngs, len(names) - pngs) < needed:  # As in most folders, which need no closer look.
        return
    masks, others = {}, {}
    for name in names:
        stem, suffix = posixpath.splitext(name)
        if suffix.lower() != ".png":
            others[stem] = others[re.sub(r"[-_. ][^-_. /]+$", "", stem)] = name
        else:
            masks[re.sub(rf"(?i)[-_. ]{MASK_WORD}$", "", stem)] = name
    twins = sorted(masks.keys() & others.keys())
    if len(twins) > 1 and len({others[key] for key in twins}) >= needed:
        raise DataError(
            f"In {root}, files such as {masks[twins[0]]!r} may be the masks of others such as "
            f"{others[twins[0]]!r}.\nIf so, list the pairs in a metadata.csv with the columns "
            "file_name and mask_file_name. If each is an example, list them all under file_name."
        )
