"""Turns a command line into options, and into flags for Beam."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from preshuffle import values
from preshuffle.errors import UsageError, suggestion
from preshuffle.options import Options, flag
from preshuffle.pipelines.imports import import_beam
from preshuffle.pipelines.runners import runner_named

_BUILD = "preshuffle build"
_STRAY_INPUT = "Put a glob in quotes, and give each source its own --input. "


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

    def parse(
        self, arguments: Sequence[str], *, for_beam: bool = False
    ) -> tuple[argparse.Namespace, list[str]]:
        """Parses flags written with dashes or underscores, and gives those left for Beam."""
        switches = argparse.Namespace()
        plain = list(self._take_switches(_respell(arguments, self.flags()), switches))
        parsed, rest = self.parse_known_args(plain, switches)
        if not (rest and for_beam):
            _refuse_unknown(rest, self.flags(), self.prog)
            return parsed, rest
        beam_parser = _beam_parser(self.prog)
        rest = _respell(rest, beam_parser.flags())
        _refuse_s3_flags(rest)
        settings, unknown = beam_parser.parse_known_args(rest)
        runner = runner_named(settings.runner)
        if not (runner and runner.has_job_server and unknown and unknown[0].startswith("--")):
            _refuse_unknown(unknown, self.flags() + beam_parser.flags(), self.prog, _STRAY_INPUT)
        return parsed, rest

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


def check_runner_flags(beam_flags: Sequence[str], runner_flags: Sequence[str]) -> None:
    """Refuses a flag that neither Beam nor the job server with these flags knows."""
    parser = _beam_parser(_BUILD)
    for name in set(runner_flags) - set(parser.flags()):
        parser.add_argument(name, nargs="?")
    known = [*map(flag, Options.specs()), *parser.flags()]
    _refuse_unknown(parser.parse_known_args(beam_flags)[1], known, _BUILD, _STRAY_INPUT)


def _refuse_s3_flags(beam_flags: Sequence[str]) -> None:
    """They set up Beam's own client. Ignoring --s3_endpoint_url would send the data to Amazon."""
    for name in (given.partition("=")[0] for given in beam_flags if given.startswith("--s3_")):
        raise UsageError(
            f"{name} has no effect on preshuffle's S3 client.\nSet AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and the like in the environment, here and on any workers."
        )


def _refuse_unknown(unknown: list[str], known: list[str], prog: str, cure: str = "") -> None:
    if unknown and unknown[0].startswith("-"):
        name = unknown[0].partition("=")[0]
        raise UsageError(f"There is no flag {name}.\n{suggestion(name, known)}See `{prog} --help`.")
    if unknown:
        raise UsageError(f"{unknown[0]!r} belongs to no flag.\n{cure}See `{prog} --help`.")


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
    given = {
        name: value for name in Options.specs() if (value := getattr(parsed, name)) is not None
    }
    if parsed.config is None:
        return Options(**given)
    from preshuffle.config import read_config

    config = read_config(parsed.config)
    if given.keys() & {"weights", "temperature"}:  # Either flag replaces the file's shares.
        config = {
            name: value for name, value in config.items() if name not in ("weights", "temperature")
        }
    return Options.from_mapping(config | given)


def _respell(arguments: Sequence[str], flags: Sequence[str]) -> list[str]:
    spellings = {name.replace("_", "-"): name for name in flags}
    parts = (argument.partition("=") for argument in arguments)
    return [
        spellings.get(name.replace("_", "-"), name) + sign + value for name, sign, value in parts
    ]


def _beam_parser(prog: str) -> Parser:
    import_beam(local=False)
    from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser

    class BeamParser(Parser, _BeamArgumentParser):
        pass

    parser = BeamParser(prog=prog, add_help=False, conflict_handler="resolve")
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    return parser
