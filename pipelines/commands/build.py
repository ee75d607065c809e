"""`preshuffle build`."""

import json
import time

from preshuffle.errors import UsageError
from preshuffle.pipelines.flags import Parser, add_options, add_switch, options_from
from preshuffle.pipelines.imports import import_beam

_EXAMPLES = """\
Flags may be written with dashes or underscores. Beam's own flags, such as --runner, pass through.

examples:
  preshuffle build --input data/ --output out
  preshuffle build --input data/ --output out --class-by label --batching pure --batch-size 32
  preshuffle build --input a=web/ --input b=books/ --output out --weights a=3,b=1 \\
      --batching stratified --batch-size 64"""


def make_parser() -> Parser:
    parser = Parser(
        prog="preshuffle build",
        usage="%(prog)s --input [NAME=]PATH [--input ...] --output DIR [options] [Beam options]",
        description="Shuffles examples, packs them into batches, and writes a dataset.",
        epilog=_EXAMPLES,
    )
    add_options(parser)
    report = parser.add_argument_group("reporting")
    add_switch(report, "--json", "print the summary as JSON")
    add_switch(report, "--quiet", "print only warnings and errors")
    add_switch(report, "--verbose", "show the logs of Beam and TensorFlow too")
    return parser


def run(arguments: list[str]) -> int:
    started = time.monotonic()
    parsed, beam_flags = make_parser().parse(arguments, for_beam=True)
    options = options_from(parsed)
    if not options.input or options.output is None:
        raise UsageError("A build needs --input and --output.\nSee `preshuffle build --help`.")
    import_beam(verbose=bool(parsed.verbose))
    from preshuffle import report
    from preshuffle.pipelines.progress import watching
    from preshuffle.pipelines.run import run_build
    from preshuffle.stored import open_stored

    with watching(options, quiet=bool(parsed.quiet)) as monitor:
        run_build(options, beam_flags, monitor=monitor)
    stored, seconds = open_stored(options.output), time.monotonic() - started
    if parsed.json:
        print(json.dumps(report.summary(stored, options.output, seconds), indent=2))
    elif not parsed.quiet:
        report.print_summary(stored, options.output, seconds)
    report.print_warnings(stored.manifest.warnings)
    return 0
