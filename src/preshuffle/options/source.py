"""A source, which is one `--input`, and its parser."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from preshuffle.errors import listing, suggestion
from preshuffle.options import values


@dataclass(frozen=True, kw_only=True)
class Source:
    """A file, folder or glob, with the name that `@source` gives its examples."""

    path: str
    name: str | None = None
    format: str | None = None
    weight: float | None = None
    split: str | None = None
    subset: str | None = None
    before: str | None = None

    @property
    def label(self) -> str:
        """The given name, or else the last part of the path that is more than a wildcard."""
        path = self.path if "://" in self.path else os.path.abspath(self.path)
        parts = [part for part in re.split(r"[/\\]", path) if part and not part.startswith("*")]
        return as_text(self.name or (parts[-1] if parts else self.path))


def as_text(name: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, since a manifest could not hold them."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


_PARSERS = {"weight": values.weight, "split": values.split_name, "before": values.day}


def parse_sources(value: Any) -> tuple[Source, ...]:
    several = isinstance(value, list | tuple)
    return tuple(_parse_source(item) for item in (value if several else [value]))


def _parse_source(value: Any) -> Source:
    if isinstance(value, Source):
        value = vars(value)
    if isinstance(value, Mapping):
        known = [field.name for field in fields(Source)]
        for key in value.keys() - known:
            raise ValueError(
                f"A source has no {key!r}. {suggestion(key, known)}It has {listing(known)}."
            )
        if "path" not in value:
            raise ValueError("Give each source a path.")
        given = {k: _PARSERS.get(k, values.text)(v) for k, v in value.items() if v is not None}
        return Source(**given)  # type: ignore[arg-type]
    whole = values.text(value)
    name, _, path = whole.partition("=")
    if not (name and path) or "/" in name or os.path.exists(whole):
        return Source(path=whole)
    return Source(path=path, name=name)
