"""`preshuffle completion`."""

import argparse
import functools

from preshuffle.pipelines.parser import Commands, Parser

_EXAMPLES = """\
examples:
  eval "$(preshuffle completion bash)"      # in ~/.bashrc
  preshuffle completion zsh > ~/.zfunc/_preshuffle"""


def add_to(commands: Commands, program: Parser) -> None:
    parser = commands.add_parser(
        "completion",
        help="print the script that completes commands and flags in a shell",
        description="Prints the script that completes commands, flags and their values in a shell.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("shell", choices=["bash", "zsh", "fish", "tcsh"])
    parser.set_defaults(run=functools.partial(run, program=program))


def run(parsed: argparse.Namespace, program: Parser) -> int:
    import shtab

    from preshuffle.inputs.registry import INPUT_FORMATS
    from preshuffle.options import Options

    choices = {name: getattr(x.parse, "choices", None) for name, x in Options.specs().items()}
    choices["input_format"] = INPUT_FORMATS
    for action in program.arguments():
        if own := choices.get(action.dest):
            action.choices = list(own)
        elif any(word in str(action.metavar) for word in ("PATH", "FILE", "DIR", "OLD", "MODULE")):
            action.complete = shtab.FILE  # type: ignore[attr-defined]
    print(shtab.complete(program, parsed.shell))
    return 0
