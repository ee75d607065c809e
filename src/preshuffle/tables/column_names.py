"""Matches the columns of files and sources by name, in any letter case."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

from preshuffle.options import ReadOptions
from preshuffle.records.rows.types import caseless

Headers: TypeAlias = Mapping[frozenset[str], str]
"""Each set of names that some file has, with the first such file."""


def with_parents(name: str) -> list[str]:
    """For `a/b/c`, also `a/b` and `a`: a flag that names an object applies to all its keys."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]


@dataclass(frozen=True)
class Spelling:
    """One name for those that differ only in letter case. It is a flag's, or else the first.

    Names stay apart if one file has both.
    """

    chosen: Mapping[str, str]  # By the caseless form. Only for names that have several spellings.

    @classmethod
    def of(cls, names: Iterable[str], headers: Headers, options: ReadOptions) -> Self:
        flagged = options.flagged_columns()
        alike: dict[str, dict[str, None]] = {}
        for name in (*flagged, *names):
            for each in with_parents(name):
                alike.setdefault(caseless(each), {})[each] = None
        return cls(
            {
                folded: next(iter(spellings))
                for folded, spellings in alike.items()
                if len(spellings) > 1
                if not any(len(header.intersection(spellings)) > 1 for header in headers)
            }
        )

    def __call__(self, name: str) -> str:
        if not self.chosen:
            return name
        outermost_first = reversed(with_parents(name))
        chosen = (self.chosen.get(caseless(each), each) for each in outermost_first)
        return "/".join(each.rpartition("/")[2] for each in chosen)


def gap_warnings(columns: Collection[str], headers: Headers, spelling: Spelling) -> Iterator[str]:
    """A warning if only some files have a column, since it may be a misspelt one."""
    spelled = [(file, set(map(spelling, header))) for header, file in headers.items()]
    for name in sorted(columns)[:1000] if len(headers) > 1 else ():
        if lacking := [file for file, header in spelled if name not in header]:
            having = [file for file, header in spelled if name in header]
            yield (
                f"The column {name!r} is in {min(having)}, but not in {min(lacking)}, where it is "
                "left empty. --pad accepts that, and --columns selects the shared columns."
            )
            return
