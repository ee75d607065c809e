"""Checks that files with names of the form "k of n" make one whole set."""

import glob
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from preshuffle.errors import DataError, UsageError
from preshuffle.options.source import Source
from preshuffle.sources.files import File, is_folder
from preshuffle.sources.split_names import OUR_SHARD, glob_within

_K_OF_N = re.compile(r"(\d+)([-_. ]?of[-_. ]?(\d+))", re.IGNORECASE)
# Copies of one shard may differ in a hash, as Hugging Face adds it, and in their compression.
_HASH = r"-([0-9a-f]{16,}|(?=\d*[a-f])[0-9a-f]{8,})"
_INCIDENTAL = re.compile(rf"{_HASH}|\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)$")


class _Shard(NamedTuple):
    """A file or a folder. `folder`, `head` and `tail` are the same throughout its set."""

    folder: str
    head: str
    tail: str
    number: int
    total: int
    name: str
    pattern: str  # A glob for those that were written with it.


def check_shards(source: Source, chosen: Sequence[File], present: Sequence[File]) -> None:
    """Refuses doubled shards among the `chosen` files, and their missing fellows."""
    root = chosen[0].path.removesuffix(chosen[0].name)
    if not (sets := _sets(chosen)):
        return
    for shards in sets.values():
        _check_single(shards, root)
    if not is_folder(source):  # A glob or a single file says that a part is meant.
        return
    _check_one_epoch(chosen, root)
    at_hand = _sets(present)
    spread = _whole_across_folders(itertools.chain(*at_hand.values()))
    for key, (first, *_) in sets.items():
        own = [shard for shard in at_hand[key] if shard.total == first.total]
        missing = _first_missing(own)
        if missing is not None and (first.head, first.tail, first.total) not in spread:
            raise DataError(
                f"{root}{first.folder} has only {len(own):,} of the {first.total:,} shards like "
                f"{first.name!r}: shard {missing} of {first.total} is missing.\nCopy the rest. Or "
                f"say that a part is meant, with the glob {glob_within(root, '*')}."
            )


def _shards_in(files: Iterable[File]) -> Iterator[_Shard]:
    seen = set[str]()
    for file in files:
        for found in _K_OF_N.finditer(file.name):
            folder, slash, head = file.name[: found.start()].rpartition("/")
            folder, tail = folder + slash, file.name[found.end() :].partition("/")[0]
            name, number, total = head + found[0] + tail, int(found[1]), int(found[3])
            if number <= total and folder + name not in seen:
                seen.add(folder + name)
                pattern = f"{glob.escape(folder + head)}*{found[2]}{glob.escape(tail)}"
                pattern = re.sub(_HASH, "-*", pattern)
                yield _Shard(folder, head, _INCIDENTAL.sub("", tail), number, total, name, pattern)


def _sets(files: Iterable[File]) -> dict[tuple[str, str, str], list[_Shard]]:
    sets = defaultdict[tuple[str, str, str], list[_Shard]](list)
    for shard in _shards_in(files):
        sets[shard.folder, shard.head, shard.tail].append(shard)
    return {key: shards for key, shards in sets.items() if not all(map(_is_of_a_year, shards))}


def _is_of_a_year(shard: _Shard) -> bool:
    """As in `sales_01_of_2023`. Of so many shards, at least some have four digits."""
    return 1900 <= shard.total <= 2100 and not re.match(r"\d{4}", shard.name[len(shard.head) :])


def _check_single(shards: Sequence[_Shard], root: str) -> None:
    """An export into the folder of an earlier one replaces only the files of the same name."""
    uses = Counter(shard.number for shard in shards)
    first = max(shards, key=lambda shard: uses[shard.number])
    for other in shards:
        if other is not first and (other.total != first.total or other.number == first.number):
            cure = "Delete the set that is out of date"
            if other.pattern != first.pattern:
                cure += f", or select one with a glob such as {glob_within(root, first.pattern)}"
            raise DataError(
                f"{root}{first.folder} holds two sets of shards, which may repeat each other's "
                f"rows: {first.name!r} and {other.name!r}.\n"
                f"{cure}. If both are meant, give each its own --input."
            )


def _whole_across_folders(shards: Iterable[_Shard]) -> set[tuple[str, str, int]]:
    """A set may be dealt out to folders, as where a hub limits the files in one."""
    alike = defaultdict[tuple[str, str, int], list[_Shard]](list)
    for shard in shards:
        alike[shard.head, shard.tail, shard.total].append(shard)
    return {
        key
        for key, found in alike.items()
        if len(found) == found[0].total and _first_missing(found) is None
    }


def _first_missing(shards: Sequence[_Shard]) -> int | None:
    """Shards count from 0, or from 1 if there is a shard n of n."""
    numbers, total = {shard.number for shard in shards}, shards[0].total
    start = 1 if total in numbers and 0 not in numbers else 0
    return next((k for k in range(start, start + total) if k not in numbers), None)


def _check_one_epoch(files: Sequence[File], root: str) -> None:
    """Several epochs of a dataset that preshuffle built hold the same examples."""
    epochs = sorted({found[2] for file in files if (found := OUR_SHARD.search(file.name))})
    if len(epochs) > 1:
        raise UsageError(
            f"{root} holds several epochs of a dataset, which repeat its examples.\n"
            f"Select one with the glob {glob_within(root, f'**/*-{epochs[0]}-*')}."
        )
