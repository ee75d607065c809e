"""Lays the options that a continuation is given over those that it inherits."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.options.checks import Clash
from preshuffle.options.fields import flag
from preshuffle.options.public import SOURCE_FIELDS, Options
from preshuffle.options.source import Source


def laid_over(inherited: Mapping[str, Any], given: Mapping[str, Any]) -> Options:
    """An inherited option gives way if it has no meaning now, or if a given one sets the same."""
    kept = {name: value for name, value in inherited.items() if name not in given}
    if any(source.weight is not None for source in given.get("input", ())):
        kept = {name: x for name, x in kept.items() if name not in ("weights", "temperature")}
    for_all = {field: None for name, field in SOURCE_FIELDS.items() if "" in given.get(name, ())}
    earlier = [dataclasses.replace(source, **for_all) for source in inherited.get("input", ())]
    sources = _replaced(earlier, given.get("input", ()))
    while True:
        try:
            return Options(**{**kept, **given, "input": sources})
        except Clash as clash:
            if needless := kept.keys() & clash.needless:
                kept = {name: x for name, x in kept.items() if name not in needless}
                continue
            mentioned = re.findall(r"--[a-z-]+", str(clash).splitlines()[0])
            if names := ",".join(flag(x)[2:] for x in kept if flag(x) in mentioned):
                raise UsageError(
                    f"{clash} What is inherited goes with --without {names}."
                ) from None
            raise


def _replaced(earlier: Sequence[Source], given: Sequence[Source]) -> list[Source]:
    """A source takes the place of one of its name, with that one's split, subset and date."""
    sources, waiting, names = list(earlier), dict(enumerate(earlier)), set()
    for new in given:
        same_files = [n for n, old in waiting.items() if _same_path(old, new)]
        if same_files and not new.name:
            new = dataclasses.replace(new, name=waiting[same_files[0]].name)
        names.add(new.label)
        place = next((n for n in (*same_files, *waiting) if waiting[n].label == new.label), None)
        if place is None:
            sources.append(new)
            continue
        old = waiting.pop(place)
        fields = (*SOURCE_FIELDS.values(), *(["format"] if place in same_files else []))
        kept = {field: getattr(new, field) or getattr(old, field) for field in fields}
        sources[place] = dataclasses.replace(new, **kept)
    for old in waiting.values():
        if old.label in names:
            raise UsageError(
                f"Several inherited sources have the name {old.label!r}, and --input replaces only "
                f"some.\nGive one for each, in their order; the next is {old.path}."
            )
    return sources


def _same_path(one: Source, other: Source) -> bool:
    return os.path.abspath(one.path) == os.path.abspath(other.path)
