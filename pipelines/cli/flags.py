"""The flags that stand for options, and those that say what to print."""

import argparse
import sys
from typing import Any

from preshuffle.options import Options, flag
from preshuffle.pipelines.cli.startup import import_beam
from preshuffle.pipelines.parser import Parser


class _StoreLast(argparse.Action):
    """Keeps the last of several values, and warns if that overrides another."""

    def __call__(self, _: Any, parsed: argparse.Namespace, value: Any, name: Any = None) -> None:
        if (before := getattr(parsed, self.dest)) not in (None, value):
            cure = " For a schedule of weights, use --stage." if self.dest == "weights" else ""
            cause = f"{name} is given as {before!r} and as {value!r}"
            print(f"warning: {cause}. The last one counts.{cure}", file=sys.stderr)
        setattr(parsed, self.dest, value)


def add_options(parser: Parser, json_help: str) -> None:
    """The flags of `build` and `plan`."""
    groups: dict[str, Any] = {}
    for name, spec in Options.specs().items():
        if spec.group not in groups:
            groups[spec.group] = parser.add_argument_group(spec.group)
        add = groups[spec.group].add_argument
        if spec.placeholder is None:  # A switch that is not given leaves the config's value.
            add(flag(name), action="store_true", default=None, help=spec.help)
        else:
            action = "append" if spec.repeatable else _StoreLast
            add(flag(name), action=action, metavar=spec.placeholder, help=spec.help)
    groups["input"].add_argument(
        "--config", action=_StoreLast, metavar="FILE", help="a YAML file of options; flags win"
    )
    add = parser.add_argument_group("reporting").add_argument
    add("--json", action="store_true", help=json_help)
    add("--quiet", action="store_true", help="print only warnings and errors")
    add("--verbose", action="store_true", help="show the logs of Beam and TensorFlow too")
    parser.set_defaults(beam_flags=[], parser=parser)


def options_from(parsed: argparse.Namespace) -> Options:
    from preshuffle.pipelines.config import with_config  # Not for --help, which needs no YAML.

    return with_config(parsed.config, {name: getattr(parsed, name) for name in Options.specs()})


def beam_flags_from(parsed: argparse.Namespace) -> list[str]:
    """Checks the arguments that the parser has left for Beam, which that has to import."""
    if not parsed.beam_flags:
        return []
    import_beam(local=False)
    from preshuffle.pipelines.runners.beam_flags import checked_beam_flags

    return checked_beam_flags(parsed.beam_flags, parsed.parser.flags(), parsed.parser.prog)
