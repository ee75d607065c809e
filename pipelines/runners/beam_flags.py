"""Checks the flags that are meant for Beam, which would ignore any that it does not know."""

import argparse
from collections.abc import Sequence

from apache_beam.options.pipeline_options import PipelineOptions

from preshuffle.errors import UsageError
from preshuffle.options import Options, flag
from preshuffle.pipelines.parser import Parser
from preshuffle.pipelines.runners.remote_run import runner_named

_STRAY_INPUT = "Put a glob in quotes, and give each source its own --input. "


def _beam_parser(prog: str) -> Parser:
    """A parser of ours that knows all of Beam's own flags."""
    beams: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=beams.append)
    return Parser(prog=prog, parents=beams, add_help=False)


def checked_beam_flags(
    flags: Sequence[str], ours: Sequence[str] = (), prog: str = "preshuffle build"
) -> list[str]:
    """The flags as Beam spells them. A misspelt one may have been meant as one of `ours`."""
    if not flags:
        return []
    parser = _beam_parser(prog)
    flags = parser.respell(flags)
    # These set up Beam's own client. Ignoring --s3_endpoint_url would send the data to Amazon.
    for name in (x.partition("=")[0] for x in flags if x.startswith(("--s3_", "--aws_"))):
        raise UsageError(
            f"{name} has no effect on preshuffle's S3 client.\nSet AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and the like in the environment, here and on any workers."
        )
    settings, unknown = parser.parse_known_args(flags)
    runner = runner_named(settings.runner)
    # A job server has flags of its own, so those are checked once it answers.
    if not (runner and runner.has_job_server and unknown and unknown[0].startswith("--")):
        parser.refuse(unknown, ours, _STRAY_INPUT)
    return flags


def check_runner_flags(beam_flags: Sequence[str], runner_flags: Sequence[str]) -> None:
    """Refuses a flag that neither Beam nor the job server with these flags knows."""
    parser = _beam_parser("preshuffle build")
    for name in set(runner_flags) - set(parser.flags()):
        parser.add_argument(name, nargs="?")
    ours = [flag(name) for name in Options.specs()]
    parser.refuse(parser.parse_known_args(beam_flags)[1], ours, _STRAY_INPUT)
