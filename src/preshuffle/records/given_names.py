"""The names that a file gives the numbers of a label."""

import shlex
from collections.abc import Collection
from typing import NamedTuple

from preshuffle.errors import DataError, types_flag

CLASS_NAMES_FLAG = "--class-names"


def class_names_flag(names: Collection[object]) -> str:
    """The flag that lists these names, safe to paste into a shell. Many need a file."""
    listed = shlex.quote(",".join(map(str, names))) if len(names) <= 30 else "FILE"
    return f"{CLASS_NAMES_FLAG} {listed}"


class GivenNames(NamedTuple):
    """The names of a label's numbers 0, 1, ..., and the file that gives them."""

    feature: str
    names: tuple[str, ...]
    file: str

    def check_same(self, other: "GivenNames", *, is_table: bool) -> None:
        """One list may be longer than the other."""
        for number, (ours, theirs) in enumerate(zip(self.names, other.names, strict=False)):
            if ours == theirs:
                continue
            cure = "build these sources apart."
            if CLASS_NAMES_FLAG in (self.file, other.file):
                cure = f"leave out {CLASS_NAMES_FLAG}."
            if is_table:
                plain = types_flag("int", self.feature)
                cure += f" If the names only differ in spelling, add {plain}."
            raise DataError(
                f"The label {self.feature!r} has other names in {other.file} than in {self.file}: "
                f"{number} is {theirs!r}, and not {ours!r}.\n"
                f"The same number would mean two things: {cure}"
            )
