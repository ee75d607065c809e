"""What a benchmark is made of: a work is a table, and a trial is one of its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

# In a trial's command, these stand for the data's folder and for a path that does not exist yet.
INPUT = "{input}"
OUTPUT = "{output}"


class Data(Protocol):
    """An input that can be made from nothing. Its `str` describes it in a table's heading."""

    @property
    def name(self) -> str:
        """The folder it is cached in: equal names mean equal bytes."""

    def write(self, folder: Path) -> None: ...


class WrongOutputError(Exception):
    """A contender's output is not what the work asks for."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One contender's command on one input.

    `check` takes the input and output folders, and raises `WrongOutputError` or gives a note for
    the table. `tokens` does likewise, but gives a count, whose rate becomes the note. A `slow`
    trial runs once unless a count of runs is asked for. A work that makes several comparisons gives
    the trials of each their own `group`.
    """

    contender: str
    variant: str = ""
    data: Data
    command: Sequence[str]
    check: Callable[[Path, Path], str | None] | None
    tokens: Callable[[Path, Path], int] | None = None
    slow: bool = False
    group: str = ""

    def __str__(self) -> str:
        details = ": ".join(filter(None, [self.group, self.variant]))
        return f"{self.contender} ({details})" if details else self.contender

    def command_on(self, source: Path, output: Path) -> list[str]:
        return [
            word.replace(INPUT, str(source)).replace(OUTPUT, str(output)) for word in self.command
        ]


@dataclass(frozen=True, kw_only=True)
class Work:
    """Trials to compare, each with the first of its group: by time, or by time per byte written.

    With `further`, each contender has a smaller and a larger input, and the difference is compared.
    """

    task: str
    trials: Sequence[Trial]
    per_byte: bool = False
    further: bool = False
