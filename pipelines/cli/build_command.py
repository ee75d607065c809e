"""`preshuffle build`."""

import argparse
import contextlib
import ctypes
import gc
import json
import sys
import threading
import time
from typing import Any, TextIO

from preshuffle.errors import UsageError
from preshuffle.pipelines.cli.flags import add_options, beam_flags_from, options_from
from preshuffle.pipelines.cli.startup import import_beam
from preshuffle.pipelines.parser import Commands
from preshuffle.report.words import print_warnings, printable

_MANY_CLASSES = 100_000
_SLOW_TOKENIZERS = (
    "With tokenizers 1.x, a large build is over 10 times as fast. "
    "Run pip install 'tokenizers>=1', in an environment without transformers."
)

_EXAMPLES = """\
Flags may be written with dashes or underscores. Beam's own flags, such as --runner, pass through.

examples:
  preshuffle build --input data/ --output out
  preshuffle build --input data/ --output out --class-by label --batching pure --batch-size 32
  preshuffle build --input a=web/ --input b=books/ --output out --weights a=3,b=1 \\
      --batching stratified --batch-size 64
  preshuffle build --continue-from out --at-step 6000 --output anneal --weights a=1,b=1"""


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "build",
        help="shuffle examples, pack them into batches, and write a dataset",
        usage="%(prog)s --input [NAME=]PATH [--input ...] --output DIR [options] [Beam options]",
        description="Shuffles examples, packs them into batches, and writes a dataset.",
        epilog=_EXAMPLES,
    )
    add_options(parser, "print the summary as JSON")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> int:
    started = time.monotonic()
    beam_flags = beam_flags_from(parsed)
    options = options_from(parsed)
    if not (options.input or options.continue_from) or options.output is None:
        needed = "--output" if options.continue_from else "--input and --output"
        raise UsageError(f"A build needs {needed}.\nSee `preshuffle build --help`.")
    import_beam(verbose=parsed.verbose)
    from preshuffle.dataset.open import open_dataset
    from preshuffle.pipelines.cli.progress import watching
    from preshuffle.pipelines.runners.launch import Ending, run_build, runner_of
    from preshuffle.reading.inheritance import inherit
    from preshuffle.reading.tokenizer_files import find_tokenizer

    output, options = options.output, inherit(options)
    # Not among the manifest's warnings, since both versions must write the same bytes.
    if (tokenizer := find_tokenizer(options)) and not (tokenizer.library.is_fast or parsed.quiet):
        print_warnings([_SLOW_TOKENIZERS])
    if runner_of(beam_flags):
        sys.stderr = sys.stderr if parsed.verbose else _MainThreadOnly(sys.stderr)
        try:
            outcome = run_build(options, beam_flags, on_submit=_announce)
        except BaseException as error:
            for note in getattr(error, "__notes__", ()):  # What has become of the job.
                print(note, file=sys.stderr)
            raise
    else:
        with watching(options, quiet=parsed.quiet) as monitor:
            outcome = run_build(options, beam_flags, monitor=monitor)
    if outcome is Ending.SUBMITTED:
        if parsed.json:
            print(json.dumps({"ok": True, "output": output, "submitted": True}, indent=2))
        elif not parsed.quiet:
            print(f"Handed over. The job writes {printable(output)}, its manifest last.")
        return 0
    stored, seconds = open_dataset(output), time.monotonic() - started
    if stored.manifest.classes > _MANY_CLASSES:
        _give_back_memory()
    reused = outcome is Ending.REUSED
    if parsed.json:
        from preshuffle.report.summary import summary

        print(json.dumps(summary(stored, output, seconds) | {"reused": reused}, indent=2))
    elif reused and not parsed.quiet:
        print(f"{printable(output)} is this very build already. Nothing was written.")
    elif not parsed.quiet:
        from preshuffle.report.summary import print_summary

        print_summary(stored, output, seconds)
    print_warnings(stored.manifest.warnings)
    return 0


def _give_back_memory() -> None:
    """The summary reads a row for each class, and cannot use what the workers' threads freed."""
    import pyarrow as pa

    gc.collect()
    pa.default_memory_pool().release_unused()
    with contextlib.suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)


def _announce(job_id: str) -> None:
    # Airflow's Beam operator looks for these words to learn which Dataflow job to follow.
    print(f"Submitted job: {job_id}", file=sys.stderr, flush=True)


class _MainThreadOnly:
    """Stands in for a stream, and drops what other threads write to it.

    LOOPBACK workers are threads of this process. They print a traceback for each error that the
    job reports anyway, and more at exit, when the job server hangs up on them.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        is_main = threading.current_thread() is threading.main_thread()
        return self._stream.write(text) if is_main else len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
