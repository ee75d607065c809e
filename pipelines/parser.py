"""A parser of flags, ours or Beam's, whose errors name a cause and a cure."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

from preshuffle.errors import UsageError, suggestion
from preshuffle.options import values


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, which a later flag could break, and raises where argparse exits."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}.\nSee `{self.prog} --help`.")

    def flags(self) -> list[str]:
        return [name for name in self._option_string_actions if name.startswith("--")]

    def arguments(self) -> Iterator[argparse.Action]:
        """Its own, and those of its commands."""
        for action in self._actions:
            yield action
            for command in action.choices.values() if isinstance(action.choices, dict) else ():
                yield from command.arguments()

    def respell(self, arguments: Sequence[str]) -> list[str]:
        """The arguments, with dashes and underscores as this parser has them."""
        spellings = {name.replace("_", "-"): name for name in self.flags()}
        parts = (argument.partition("=") for argument in arguments)
        return [
            spellings.get(name.replace("_", "-"), name) + sign + value
            for name, sign, value in parts
        ]

    def refuse(self, unknown: Sequence[str], others: Sequence[str] = (), cure: str = "") -> None:
        """Raises for the first unknown argument. `others` are more flags that it may have meant."""
        see = f"See `{self.prog} --help`."
        if unknown and unknown[0].startswith("-"):
            name = unknown[0].partition("=")[0]
            raise UsageError(
                f"There is no flag {name}.\n{suggestion(name, [*others, *self.flags()])}{see}"
            )
        if unknown:
            raise UsageError(f"{unknown[0]!r} belongs to no flag.\n{cure}{see}")


class CommandParser(Parser):
    """Takes flags as schedulers and templates write them: `--batch_size=8`, `--overwrite=false`.

    Arguments that it does not know are refused, unless it has a default for `beam_flags`.
    """

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        switches = namespace or argparse.Namespace()
        others = list(self._take_switches(self.respell(args), switches))
        parsed, unknown = super().parse_known_args(others, switches)
        if "beam_flags" in parsed:
            parsed.beam_flags = unknown
        else:
            self.refuse(unknown)
        return parsed, []

    def _take_switches(self, arguments: list[str], into: argparse.Namespace) -> Iterator[str]:
        """Takes out each `--switch=false` or `=true`, which is all that a template can write."""
        for argument in arguments:
            name, sign, value = argument.partition("=")
            action = self._option_string_actions.get(name)
            if not (sign and action and action.const is True):
                yield argument
                continue
            try:
                setattr(into, action.dest, values.switch(value))
            except ValueError as error:
                raise UsageError(f"{name} cannot be {value!r}.\n{error}") from None


Commands: TypeAlias = "argparse._SubParsersAction[CommandParser]"
"""What `add_subparsers` gives."""
