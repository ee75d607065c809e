"""The `preshuffle` command. Each command imports its heavy libraries only once it needs them."""

import contextlib
import importlib
import io
import json
import os
import re
import resource
import signal
import sys
import threading
from collections.abc import Sequence

from preshuffle.errors import PreshuffleError, UsageError, explain, listing, suggestion
from preshuffle.report.words import printable

COMMANDS = {
    "build": "shuffle examples, pack them into batches, and write a dataset",
    "plan": "say what build would write, and how much disk it needs",
    "verify": "re-read every byte of a dataset and check each guarantee",
    "inspect": "show a dataset's classes, order and batches, here or as a web page",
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
  preshuffle inspect out --html out.html

`preshuffle COMMAND --help` lists a command's options."""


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
            status = _dispatch(arguments)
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
    command = importlib.import_module(f"preshuffle.pipelines.cli.{name}")
    return int(command.run(arguments[1:]))
