"""`preshuffle plan`."""

import argparse
import json

from preshuffle.errors import UsageError
from preshuffle.options import DestinationOptions
from preshuffle.pipelines.cli.flags import add_options, beam_flags_from, options_from
from preshuffle.pipelines.cli.startup import import_beam
from preshuffle.pipelines.parser import Commands
from preshuffle.report.words import count, print_warnings, size

_EXAMPLES = """\
It takes the options of build, reads the whole input on this machine, and writes no dataset.
With --output, it also says whether that disk has room.

examples:
  preshuffle plan --input data/ --class-by label --batching pure --batch-size 32
  preshuffle plan --input a=web/ --input b=books/ --weights a=3,b=1 --output out"""


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "plan",
        help="say what build would write, and how much disk it needs",
        usage="%(prog)s --input [NAME=]PATH [--input ...] [options]",
        description="Says what build would write, and how much disk it needs.",
        epilog=_EXAMPLES,
    )
    add_options(parser, "print the plan as JSON, with the counts of every class")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> int:
    beam_flags = beam_flags_from(parsed)
    options = options_from(parsed)
    if not (options.input or options.continue_from):
        raise UsageError("A plan needs --input.\nSee `preshuffle plan --help`.")
    import_beam(verbose=parsed.verbose)
    from preshuffle.pipelines.cli.progress import watching
    from preshuffle.pipelines.runners.dry_run import dry_run
    from preshuffle.planning.repeats import first_repeats
    from preshuffle.reading.inheritance import inherit
    from preshuffle.report import summary as report
    from preshuffle.report.tokens import unit_of
    from preshuffle.sources.files import check_apart
    from preshuffle.writing.finalize import counts_of

    options = inherit(options)
    if options.output is not None:
        check_apart(DestinationOptions.of(options))
    with watching(options, quiet=parsed.quiet) as monitor:
        found = dry_run(options, beam_flags, monitor=monitor)
    facts = found.summary()
    if parsed.json:
        print(json.dumps(facts | {"class_counts": found.class_counts()}, indent=2))
    elif not parsed.quiet:
        space, first, out = found.space, found.plan.epochs[0], report.console()
        unit = unit_of(found.plan.inputs)
        headline = (
            f"A build would write {size(space.dataset)}"
            f"{'' if options.compression == 'none' else ' before compression'}: "
            f"{report.shape_of(first.options, facts['classes'], unit)}"
        )
        names, counts = found.plan.counted.names, counts_of(first)
        report.print_overview(headline, facts["splits"], first.split, names, counts, unit)
        report.print_notes(facts, first.options, found.plan.inputs)
        if "continued" in facts:
            report.print_seen(names, counts, first_repeats(found.plan.epochs), found.plan.inputs)
        report.print_split_files(found.plan.inputs)
        if rejected := facts["rejected"]:
            out.print(f"\nIt would set aside {count(rejected, 'bad record')}.", style="yellow")
        out.print(
            f"\nA local build needs about {size(space.temp)} of temporary space, and "
            f"{size(space.together)} at its peak if that shares a disk with the output."
        )
    print_warnings(facts["warnings"])
    return 0
