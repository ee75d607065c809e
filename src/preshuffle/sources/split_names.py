"""Tells splits from the names of files and folders."""

import functools
import glob
import operator
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from preshuffle.errors import DataError, listing, source_flag
from preshuffle.options.source import Source, as_text
from preshuffle.sources.files import File
from preshuffle.storage import join

# Each word is a split of its own, so that `val` and `dev` in one source stay apart.
_OWN = "train", "val", "valid", "validation", "dev", "test", "eval", "evaluation", "holdout"
_SPLITS = {word: [word] for word in (*_OWN, "heldout", "devtest")}
_SPLITS |= {"training": ["train"], "testing": ["test"], "trainval": ["train", "val"]}
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_HELD_OUT = re.compile(r"(held|hold)[-_ ]out")
_WORD = re.compile(r"([^\W\d_]+?)(?:set|data)?(?![^\W\d_])")
_FILLERS = {
    "data",
    "dataset",
    "set",
    "split",
    "part",
    "shard",
    "of",
    "image",
    "images",
    "img",
    "imgs",
}
OUR_SHARD = re.compile(r"(?:^|/)(\w+)-(e\d{4})-\d+-of-\d+\.(tfrecord|parquet|jsonl)(\.gz|\.zst)?$")
_HUB_SHARD = re.compile(r"(?:^|/)([A-Za-z]\w*)-\d{5}-of-\d{5}(-\w+)?\.parquet$", re.ASCII)
shared_start = os.path.commonprefix  # Of texts, or of the lists of the parts of paths.

KEEP_APART = "give each part as an --input, with --input-split SOURCE=SPLIT"


def words_in(name: str) -> list[str]:
    """The splits that a name mentions, as `fraudTrain.csv`, `val2017` and `testset` do."""
    return [split for word in _words_of(name) for split in _SPLITS.get(word, ())]


def _words_of(name: str) -> list[str]:
    return _WORD.findall(_HELD_OUT.sub(r"\1out", _HUMP.sub(" ", name).lower()))


@functools.lru_cache(maxsize=1 << 12)
def split_in(name: str) -> str | None:
    """The split of a name that mentions exactly one."""
    return found.pop() if len(found := set(words_in(name))) == 1 else None


def splits_by_name(source: Source, files: Sequence[File]) -> list[str | None]:
    """Each file's split. Files that show none are for `train` beside those that are held out."""
    names = [file.name for file in files]
    found = shown_by(names)
    if len(set(found)) == 1 or set(found) == {"train", None}:
        return [None] * len(files)
    unclear = [name for name, x in zip(names, found, strict=True) if not x or " " in x]
    clear = {name: x for name, x in zip(names, found, strict=True) if x and " " not in x}
    if unclear and not are_plainly_held_out(clear, unclear):
        like = f", as {listing(dict(zip(clear.values(), clear, strict=True)).values(), 3)} does"
        raise DataError(
            f"In {source.path}, the split of {listing(unclear, 3)} is not known: the name does "
            f"not show one{like if clear else ''}.\nIf all is for training, add "
            f"{source_flag('input-split', source.path, 'train')}. Or rename such files, select "
            f"others with a glob, or {KEEP_APART}."
        )
    return [split or "train" for split in found]


def shown_by(names: Sequence[str]) -> list[str | None]:
    """The split in each name. Spaces join several."""
    return _of_our_shards(names) or _of_hub_shards(names) or _of_words(names)


def are_plainly_held_out(named: dict[str, str], others: Sequence[str]) -> bool:
    """True of `test.csv`, and of `reviews_test.csv` beside `reviews.csv`; not of `blood_test.csv`.

    Where one name shows `train` too, those that show nothing may be for any split.
    """
    if "train" in named.values() or any(map(words_in, others)):
        return False
    known = {frozenset[str](), *(_other_words(part) for x in others for part in x.split("/"))}
    return all(
        any(split_in(part) == split and _other_words(part) in known for part in name.split("/"))
        for name, split in named.items()
    )


def _other_words(name: str) -> frozenset[str]:
    return frozenset(_words_of(name.partition(".")[0])).difference(_SPLITS, _FILLERS)


def is_held_out(name: str) -> bool:
    """True of `test`, `val2017` and `test_images`, but not of `test_tube`."""
    return split_in(name) not in (None, "train") and not _other_words(name)


def _of_words(names: Sequence[str]) -> list[str | None]:
    """The outermost part of a path that mentions splits decides."""
    paths = [name.split("/") for name in names]
    shared = len(shared_start([parts[:-1] for parts in paths]))
    # In `env=test` beside `env=prod`, the word is a column's value. Not so beside `env=train`.
    pairs = {part.partition("=") for parts in paths for part in parts[:-1]}
    columns = {key for key, sign, value in pairs if sign and not split_in(value)} - {"split"}
    columns -= {key for key, _, value in pairs if value.lower() in ("train", "training")}
    telling = (
        (part for part in parts[shared:] if "=" not in part or part.split("=")[0] not in columns)
        for parts in paths
    )
    words = [Counter(next(filter(None, map(words_in, parts)), [])) for parts in telling]
    # In `turing_test-train` beside `turing_test-test`, one `test` belongs to the dataset's name.
    common = functools.reduce(operator.and_, words)
    if all(own - common for own in words):
        words = [own - common for own in words]
    return [" ".join(sorted(own)) or None for own in words]


def _of_hub_shards(names: Sequence[str]) -> list[str | None] | None:
    """Hugging Face names a shard after its split, which may be `unsupervised` or `test_hard`."""
    stems = [found[1] for name in names if (found := _HUB_SHARD.search(name))]
    words = {stem: split_in(stem) for stem in stems}
    uses = Counter(word for word in words.values() if word)
    if len(stems) < len(names) or len(uses) < 2:
        return None
    return [word if (word := words[stem]) and uses[word] == 1 else stem for stem in stems]


def _of_our_shards(names: Sequence[str]) -> list[str | None] | None:
    found = [shard[1] for name in names if (shard := OUR_SHARD.search(name))]
    return [*found] if len(found) == len(names) else None


def glob_within(folder: str, pattern: str) -> str:
    """A glob for a message, safe to paste into a shell."""
    return shlex.quote(join(glob.escape(folder), pattern))


def describe_splits(named: Iterable[tuple[str, str | None]]) -> dict[str, str]:
    """For each split, a short text that says which of the names it has."""
    by_split = defaultdict[str, list[str]](list)
    for name, split in named:
        if split:
            by_split[split].append(name)
    return {split: as_text(_pattern(names)) for split, names in sorted(by_split.items())}


def _pattern(names: Sequence[str]) -> str:
    if len(names) == 1:
        return names[0]
    head = shared_start(names).rstrip("0123456789")
    tail = shared_start([name[len(head) :][::-1] for name in names])[::-1]
    return f"{head}*{''.join(tail.partition('.')[1:])} ({len(names):,} files)"
