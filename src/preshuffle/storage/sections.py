"""Cuts the sorted names of a bucket into stretches that workers can list side by side.

A store lists its names only in turn, but it starts wherever it is told to. So single requests can
jump from one beginning of a name to the next: from `a…` to `b…`, and then from `aa…` to `ab…`.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from preshuffle.storage.base import Storage

_LAST_CHARACTER = "\U0010ffff"

Following: TypeAlias = Callable[[str], str | None]
"""Asks the store for the first name after a text."""


class _Branch(NamedTuple):
    """The names that share their first `length` characters with `first`."""

    first: str
    length: int


def find_bounds(storage: Storage, following: Following, first: str, wanted: int) -> list[str]:
    """Names that exist, from `first` on: at least `wanted` of them, if there are as many."""
    branches = [_Branch(first, 0)]
    while len(branches) < wanted:
        forks = storage.each(functools.partial(_fork, following), branches)
        if all(len(fork) == 1 for fork in forks):
            break
        branches = [branch for fork in forks for branch in fork]
    return [branch.first for branch in branches]


def _fork(following: Following, branch: _Branch) -> list[_Branch]:
    """Divides a branch at the first character in which its names differ."""
    for length in range(branch.length, len(branch.first) + 1):
        if others := list(_others(following, branch.first, length)):
            return [_Branch(name, length + 1) for name in (branch.first, *others)]
    return [_Branch(branch.first, len(branch.first) + 1)]


def _others(following: Following, name: str, length: int) -> Iterator[str]:
    """For each later character that follows the first `length` of `name`, the first such name."""
    while True:
        beginning = name[: length + 1]
        found = following(beginning + _LAST_CHARACTER if len(name) > length else name)
        if not (found and found[:length] == name[:length] and found[: length + 1] > beginning):
            return
        yield (name := found)
