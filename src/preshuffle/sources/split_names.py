"""Tells splits from the names of files and folders."""

import functools
import glob
import operator
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from preshuffle.dataset.manifest import SourceInfo
from preshuffle.errors import DataError, UsageError, listing
from preshuffle.options import ReadOptions
from preshuffle.options.source import Source, as_text
from preshuffle.sources.files import File
from preshuffle.storage import join

# Each word is a split of its own, so that `val` and `dev` in one source stay apart.
_OWN = "train", "val", "valid", "validation", "dev", "test", "eval", "evaluation", "holdout"
_SPLITS = {word: [word] for word in _OWN}
_SPLITS |= {"training": ["train"], "testing": ["test"], "trainval": ["train", "val"]}
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"([^\W\d_]+?)(?:set|data)?(?![^\W\d_])")
_OUR_SHARD = re.compile(r"(?:^|/)(\w+)-(e\d{4})-\d+-of-\d+\.(tfrecord|parquet|jsonl)(\.gz|\.zst)?$")
_HUB_SHARD = re.compile(r"(?:^|/)([A-Za-z]\w*)-\d{5}-of-\d{5}(-\w+)?\.parquet$", re.ASCII)
_shared_start = os.path.commonprefix  # Of texts, or of the lists of the parts of paths.

KEEP_APART = "list the sources in a --config file, each with its `split`"


def words_in(name: str) -> list[str]:
    """The splits that a name mentions, as `fraudTrain.csv`, `val2017` and `testset` do."""
    words = _WORD.findall(_HUMP.sub(" ", name).lower())
    return [split for word in words for split in _SPLITS.get(word, ())]


@functools.lru_cache(maxsize=1 << 12)
def split_in(name: str) -> str | None:
    """The split of a name that mentions exactly one."""
    return found.pop() if len(found := set(words_in(name))) == 1 else None


def splits_by_name(source: Source, files: Sequence[File]) -> tuple[list[str | None], list[str]]:
    """Each file's split, if the names show two or more, and warnings."""
    names = [file.name for file in files]
    found = _of_our_shards(names) or _of_hub_shards(names) or _of_words(names)
    shown = sorted({split for split in found if split})
    unclear = [name for name, x in zip(names, found, strict=True) if not x or " " in x]
    # Among many files that are named by their content or at random, some have such words by chance.
    is_meant = len(shown) > 1 and len(unclear) <= 0.9 * len(names)
    if is_meant and unclear:
        clear = {x: name for name, x in zip(names, found, strict=True) if x and " " not in x}
        like = f" as {listing(clear.values(), 3)} {'do' if len(clear) > 1 else 'does'}"
        raise DataError(
            f"In {source.path}, the split of {listing(unclear, 3)} is not known: "
            f"the name does not show one{like if clear else ''}.\n"
            f"Rename or move such files, select others with a glob, or {KEEP_APART}."
        )
    if is_meant:
        return found, []
    warnings = []
    if unclear and (held := [x for x in shown if x != "train" and " " not in x]):
        warnings.append(
            f"In {source.path}, {names[found.index(held[0])]!r} is named like a split, but "
            f"{unclear[0]!r} is not, so all the files go to 'train'. To keep them apart, or to "
            f"confirm this, {KEEP_APART}."
        )
    return [None] * len(files), warnings


def _of_words(names: Sequence[str]) -> list[str | None]:
    """The outermost part of a path that mentions splits decides. Spaces join several."""
    paths = [name.split("/") for name in names]
    shared = len(_shared_start([parts[:-1] for parts in paths]))
    # In `env=test` beside `env=prod`, the word is a column's value.
    pairs = (part.partition("=") for parts in paths for part in parts[:-1])
    columns = {key for key, sign, value in pairs if sign and not split_in(value)} - {"split"}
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
    found = [shard[1] for name in names if (shard := _OUR_SHARD.search(name))]
    return [*found] if len(found) == len(names) else None


def glob_within(folder: str, pattern: str) -> str:
    """A glob for a message, safe to paste into a shell."""
    return shlex.quote(join(glob.escape(folder), pattern))


def check_one_epoch(source: Source, files: Sequence[File]) -> None:
    """Several epochs of a dataset that preshuffle built hold the same examples."""
    epochs = sorted({found[2] for file in files if (found := _OUR_SHARD.search(file.name))})
    if len(epochs) > 1:
        raise UsageError(
            f"{source.path} holds several epochs of a dataset, which repeat its examples.\n"
            f"Select one with the glob {glob_within(source.path, f'**/*-{epochs[0]}-*')}."
        )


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
    head = _shared_start(names).rstrip("0123456789")
    tail = _shared_start([name[len(head) :][::-1] for name in names])[::-1]
    return f"{head}*{''.join(tail.partition('.')[1:])} ({len(names):,} files)"


def merge_warnings(options: ReadOptions, infos: Sequence[SourceInfo]) -> Iterator[str]:
    """A warning if sources that all go to `train` are named like different splits."""
    free = [pair for pair in zip(options.input, infos, strict=True) if not pair[0].split]
    paths = [source.path.rstrip("/").split("/") for source, _ in free]
    shared = len(_shared_start([parts[:-1] for parts in paths]))
    named: dict[str, str] = {}
    for (source, info), parts in zip(free, paths, strict=True):
        hints = ["train"] if info.split_files else [source.name or "", *parts[shared:][::-1]]
        if split := next(filter(None, map(split_in, hints)), None):
            named.setdefault(split, info.path)
    if len(named) > 1 and not options.splits.split_from:
        yield (
            f"The inputs {listing(named.values(), 3)} are named like the splits "
            f"{listing(named, 3)}, but are merged into 'train'. To keep them apart, give the "
            f"folder that holds them as one --input. Or {KEEP_APART}, which also confirms a merge."
        )
