"""The `preshuffle` command. Each command imports its heavy libraries only once it needs them."""

import contextlib
import io
import json
import os
import re
import resource
import signal
import sys
import threading
from collections.abc import Sequence

from preshuffle.errors import PreshuffleError, UsageError, explain
from preshuffle.pipelines.cli import (
    build_command,
    completion_command,
    demo_command,
    inspect_command,
    plan_command,
    verify_command,
)
from preshuffle.pipelines.parser import CommandParser, Parser
from preshuffle.report.words import printable

_EXAMPLES = """\
examples:
  preshuffle demo
  preshuffle build --input data/ --output out --class-by label --batching pure --batch-size 32
  preshuffle verify out
  preshuffle inspect out --html out.html

`preshuffle COMMAND --help` lists a command's options."""


def make_parser() -> Parser:
    parser = Parser(
        prog="preshuffle",
        description="Builds globally shuffled, batch-packed datasets that training reads from "
        "front to back.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", parser_class=CommandParser
    )
    for command in (build_command, plan_command, verify_command, inspect_command, demo_command):
        command.add_to(commands)
    completion_command.add_to(commands, parser)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name may be beyond its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if resource.getrlimit(resource.RLIMIT_DATA)[0] != resource.RLIM_INFINITY:
        # Arrow's allocator would count 128 MiB or more at a time against `ulimit -d`, used or not.
        os.environ.setdefault("MIMALLOC_ARENA_EAGER_COMMIT", "0")
    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                before = signal.signal(signal.SIGTERM, _terminate)
                stack.callback(signal.signal, signal.SIGTERM, before)
            status = _run(arguments)
            sys.stdout.flush()
            return status
    except KeyboardInterrupt as interrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)
    except BrokenPipeError:
        # Python would complain again when it flushes the stream at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (PreshuffleError, OSError, MemoryError) as caught:
        error = caught if isinstance(caught, PreshuffleError) else explain(caught)
        # A cure may come in several parts. A break within a sentence is part of a user's text.
        cause, *cures = re.split(r"(?<=[.?])\n|\n(?=.*\Z)", str(error))
        cure = " ".join(cures)
        print(f"error: {printable(cause)}\n{printable(cure)}", file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"ok": False, "error": cause, "cure": cure}))
        return error.exit_status


class _Terminated(KeyboardInterrupt):
    """Schedulers and `timeout` send SIGTERM, which should clean up just as Ctrl-C does."""


def _terminate(*_: object) -> None:
    raise _Terminated


def _run(arguments: list[str]) -> int:
    parser = make_parser()
    parsed = parser.parse_args(arguments)
    if parsed.version:
        from importlib import metadata  # Too slow an import for every command.

        print("preshuffle", metadata.version("preshuffle"))
        return 0
    if parsed.command is None:
        parser.print_help()
        return UsageError.exit_status
    return int(parsed.run(parsed))
