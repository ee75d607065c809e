"""Keeps a source out of `train` if, beside the others, it is named like a held-out split."""

from collections.abc import Sequence
from typing import NamedTuple

from preshuffle.errors import DataError, source_flag
from preshuffle.options.source import Source
from preshuffle.sources.files import WILDCARD, File
from preshuffle.sources.split_names import (
    are_plainly_held_out,
    is_held_out,
    shared_start,
    shown_by,
    split_in,
    words_in,
)


class _Hint(NamedTuple):
    """The split that a source as a whole is named like, and that name."""

    split: str | None  # Spaces join several.
    name: str
    is_sure: bool = False  # Whether the options, a card or the source's own layout say so.
    is_faint: bool = False  # As a folder `test_run` far above is, unless every input has a hint.


def splits_of_sources(
    sources: Sequence[Source], listed: Sequence[Sequence[File] | None]
) -> list[str | None]:
    """The held-out split of each source, if any. One without files has splits of its own."""
    paths = [source.path.rstrip("/").split("/") for source in sources]
    shared = len(shared_start([parts[:-1] for parts in paths]))
    hints = [
        _hint_of(source, parts[shared:], files)
        for source, parts, files in zip(sources, paths, listed, strict=True)
    ]
    if len({hint.split for hint in hints}) == 1 and not any(x.split for x in sources):
        return [None] * len(sources)
    others = [hint.name for hint in hints if not words_in(hint.name)]
    are_all_named = all(hint.split and not hint.is_sure for hint in hints)
    splits = [
        None if hint.split == "train" or (hint.is_faint and not are_all_named) else hint.split
        for hint in hints
    ]
    for source, parts, hint, split in zip(sources, paths, hints, splits, strict=True):
        if not split or hint.is_sure or (are_all_named and " " not in split):
            continue
        is_folder_above = hint.name != source.label and hint.name in parts  # As in /home/dev.
        if is_folder_above or not are_plainly_held_out({hint.name: split}, others):
            split = next(word for word in split.split() if word != "train")
            raise DataError(
                f"The input {source.path} may be meant as the split {split!r}, because of the name "
                f"{hint.name!r}.\nAdd {source_flag('input-split', source.path, split)} to hold it "
                f"out, or {source_flag('input-split', source.path, 'train')} to train on it."
            )
    return splits


def _hint_of(source: Source, own_parts: Sequence[str], files: Sequence[File] | None) -> _Hint:
    if source.split or files is None:
        return _Hint(source.split or "train", source.label, is_sure=True)
    given, shown = {file.split for file in files}, set(shown_by([file.name for file in files]))
    if len(given) > 1 or (len(shown) > 1 and None not in shown):
        return _Hint("train", source.label, is_sure=True)
    if split := given.pop():
        return _Hint(split, source.label, is_sure=True)
    parts = [part for part in own_parts if WILDCARD.split(part)[0]]
    far, near = parts[:-2], parts[-2:]
    for name in (source.name or "", *near):
        if words := sorted(set(words_in(name))):
            return _Hint(" ".join(words), name)
    if len(shown) == 1 and (split := shown.pop()):
        return _Hint(split, files[0].name)
    for name in reversed(far):
        if split := split_in(name):
            return _Hint(split, name, is_faint=not is_held_out(name))
    return _Hint(None, source.label)


def check_no_file_in_two_splits(listed: Sequence[Sequence[File]]) -> None:
    splits: dict[str, str] = {}
    for file in (file for files in listed for file in files):
        split = file.split or "train"
        if (other := splits.setdefault(file.path, split)) != split:
            raise DataError(
                f"{file.path} is in two inputs, and would be in both {other!r} and {split!r}.\n"
                "Leave it out of one of them, with a glob."
            )
