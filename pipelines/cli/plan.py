"""`preshuffle plan`."""

import json
from typing import TYPE_CHECKING, Any

from preshuffle.errors import UsageError
from preshuffle.options import DestinationOptions, Options
from preshuffle.pipelines.cli.flags import add_options, add_reporting, beam_flags_from, options_from
from preshuffle.pipelines.cli.startup import import_beam
from preshuffle.pipelines.parser import Parser
from preshuffle.report.words import count, size

if TYPE_CHECKING:
    from preshuffle.pipelines.runners.dry_run import DryRun

_EXAMPLES = """\
It takes the options of build, reads the whole input on this machine, and writes no dataset.
With --output, it also says whether that disk has room.

examples:
  preshuffle plan --input data/ --class-by label --batching pure --batch-size 32
  preshuffle plan --input a=web/ --input b=books/ --weights a=3,b=1 --output out"""


def make_parser() -> Parser:
    parser = Parser(
        prog="preshuffle plan",
        usage="%(prog)s --input [NAME=]PATH [--input ...] [options]",
        description="Says what build would write, and how much disk it needs.",
        epilog=_EXAMPLES,
    )
    add_options(parser)
    add_reporting(parser, "print the plan as JSON, with the counts of every class")
    return parser


def run(arguments: list[str]) -> int:
    parsed, rest = (parser := make_parser()).parse_own(arguments)
    beam_flags = beam_flags_from(rest, parser)
    options = options_from(parsed)
    if not options.input:
        raise UsageError("A plan needs --input.\nSee `preshuffle plan --help`.")
    import_beam(verbose=bool(parsed.verbose))
    from preshuffle.inputs.files import check_apart
    from preshuffle.pipelines.cli.progress import watching
    from preshuffle.pipelines.runners.dry_run import dry_run
    from preshuffle.report import summary as report

    if options.output is not None:
        check_apart(DestinationOptions.of(options))
    with watching(options, quiet=bool(parsed.quiet)) as monitor:
        found = dry_run(options, beam_flags, monitor=monitor)
    facts = _facts(found)
    if parsed.json:
        print(json.dumps(facts | {"class_counts": _class_counts(found)}, indent=2))
    elif not parsed.quiet:
        _print(found, facts, options)
    report.print_warnings(facts["warnings"])
    return 0


def _facts(found: "DryRun") -> dict[str, Any]:
    """The keys of a build's summary, where a plan knows them."""
    from preshuffle.report.summary import totals_of

    plan = found.plan
    splits = {}
    for split in plan.counted.splits:
        epochs = [epoch for epoch in plan.epochs if epoch.split == split]
        splits[split] = {
            "steps": sum(int(epoch.batching.steps) for epoch in epochs),
            "read": int(epochs[0].found.sum()),
            "written": sum(int(epoch.written.sum()) for epoch in epochs),
            "repeated": sum(int(epoch.repeated.sum()) for epoch in epochs),
            "dropped": sum(int(epoch.dropped.sum()) for epoch in epochs),
            "epochs": len(epochs),
            "shards": sum(epoch.shards for epoch in epochs),
            "bytes": sum(epoch.payload_bytes for epoch in epochs),
        }
    return {
        "ok": True,
        "classes": len(plan.counted.names),
        **totals_of(splits),
        "rejected": plan.inputs.rejected,
        "splits": splits,
        "temp_bytes": found.space.temp,
        "peak_bytes": found.space.together,
        "warnings": [*plan.warnings, *(text.replace("\n", " ") for text in found.shortages)],
    }


def _class_counts(found: "DryRun") -> dict[str, dict[str, dict[str, int]]]:
    """For the first epoch of each split."""
    from preshuffle.report.summary import CLASS_COUNTS
    from preshuffle.writing.finalize import counts_of

    names = found.plan.counted.names.to_pylist()
    return {
        epoch.split: dict(
            zip(names, counts_of(epoch).select(CLASS_COUNTS).to_pylist(), strict=True)
        )
        for epoch in found.plan.epochs
        if epoch.number == 0
    }


def _print(found: "DryRun", facts: dict[str, Any], options: Options) -> None:
    from preshuffle.report import summary as report
    from preshuffle.writing.finalize import counts_of

    plan, space, out = found.plan, found.space, report.console()
    first, gzip = plan.epochs[0], options.compression != "none"
    out.print(
        f"A build would write {size(space.dataset)}{' before compression' if gzip else ''}: "
        f"{report.shape_of(first.options, facts['classes'])}",
        style="bold",
    )
    report.print_splits(facts["splits"])
    note = f" ({first.split}, epoch 0)" if len(plan.epochs) > 1 else ""
    report.print_classes(plan.counted.names, counts_of(first), note)
    if facts["rejected"]:
        out.print(f"\nIt would set aside {count(facts['rejected'], 'bad record')}.", style="yellow")
    out.print(
        f"\nA local build needs about {size(space.temp)} of temporary space, and "
        f"{size(space.together)} at its peak if that shares a disk with the output."
    )
