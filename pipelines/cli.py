"""The `preshuffle` command. Each command imports its heavy libraries only once it needs them."""

import importlib
import json
import sys
from collections.abc import Sequence

from preshuffle.errors import PreshuffleError, UsageError, explain, listing, suggestion
from preshuffle.terminal import printable

COMMANDS = {
    "build": "shuffle examples, pack them into batches, and write a dataset",
    "verify": "re-read every byte of a dataset and check each guarantee",
    "demo": "make apples and oranges, build, verify, and show the order",
}

_HELP = """\
usage: preshuffle COMMAND [options]

Builds globally shuffled, batch-packed datasets that training reads from front to back.

commands:
{commands}

examples:
  preshuffle demo
  preshuffle build --input data/ --output out --class-by label --batching pure --batch-size 32
  preshuffle verify out

`preshuffle COMMAND --help` lists a command's options."""


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        return _dispatch(arguments)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 1
    except (PreshuffleError, OSError) as caught:
        error = explain(caught) if isinstance(caught, OSError) else caught
        cause, _, cure = str(error).rpartition("\n")
        print(f"error: {printable(cause)}\n{printable(cure)}", file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"ok": False, "error": cause, "cure": cure}))
        return error.exit_status


def _dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help", "help"):
        print(_HELP.format(commands="\n".join(f"  {n:<9}{what}" for n, what in COMMANDS.items())))
        return 0 if arguments else UsageError.exit_status
    if name == "--version":
        print("preshuffle", importlib.import_module("importlib.metadata").version("preshuffle"))
        return 0
    if name not in COMMANDS:
        raise UsageError(
            f"There is no command {name!r}.\n"
            f"{suggestion(name, COMMANDS)}The commands are {listing(COMMANDS)}."
        )
    command = importlib.import_module(f"preshuffle.pipelines.commands.{name}")
    return int(command.run(arguments[1:]))
