"""The flags that stand for options, and those that say what to print."""

import argparse
from collections.abc import Sequence
from typing import Any

from preshuffle.options import Options, flag
from preshuffle.pipelines.cli.startup import import_beam
from preshuffle.pipelines.parser import Parser


def add_options(parser: Parser) -> None:
    groups: dict[str, Any] = {}
    for name, spec in Options.specs().items():
        if spec.group not in groups:
            groups[spec.group] = parser.add_argument_group(spec.group)
        if spec.placeholder is None:
            add_switch(groups[spec.group], flag(name), spec.help)
        else:
            action = "append" if spec.repeatable else "store"
            groups[spec.group].add_argument(
                flag(name), action=action, metavar=spec.placeholder, help=spec.help
            )
    groups["input"].add_argument(
        "--config", metavar="FILE", help="a YAML file of options; flags win"
    )


def add_reporting(parser: argparse.ArgumentParser, json_help: str) -> None:
    group = parser.add_argument_group("reporting")
    add_switch(group, "--json", json_help)
    add_switch(group, "--quiet", "print only warnings and errors")
    add_switch(group, "--verbose", "show the logs of Beam and TensorFlow too")


def add_switch(group: Any, name: str, help_: str) -> None:
    group.add_argument(name, action="store_const", const=True, help=help_)


def options_from(parsed: argparse.Namespace) -> Options:
    from preshuffle.pipelines.config import with_config  # Not for --help, which needs no YAML.

    return with_config(parsed.config, {name: getattr(parsed, name) for name in Options.specs()})


def beam_flags_from(rest: Sequence[str], parser: Parser) -> list[str]:
    """Checks the arguments that the parser has left for Beam, which that has to import."""
    if not rest:
        return []
    import_beam(local=False)
    from preshuffle.pipelines.runners.beam_flags import checked_beam_flags

    return checked_beam_flags(rest, parser.flags(), parser.prog)
