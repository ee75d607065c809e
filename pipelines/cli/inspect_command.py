"""`preshuffle inspect`."""

import argparse
import json

from preshuffle.errors import UsageError
from preshuffle.options import flag, values
from preshuffle.pipelines.parser import Commands
from preshuffle.report.words import print_warnings, printable

_EXAMPLES = """\
examples:
  preshuffle inspect out
  preshuffle inspect out --split test --html test.html
  preshuffle inspect out --step 137 --epoch 2
  preshuffle inspect out --until-step 6000
  preshuffle inspect out --find id=80211"""


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "inspect",
        help="show a dataset's classes, order and batches, here or as a web page",
        description="Shows a dataset's classes, its order before and after, and its first batches.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("folder", metavar="DIR", help="the --output of a build")
    parser.add_argument("--html", metavar="FILE", help="also write one self-contained web page")
    parser.add_argument(
        "--split", metavar="NAME", help="the split to show (default: train; for --find, all)"
    )
    parser.add_argument(
        "--step", metavar="N", type=_number, help="show that batch's examples and their origins"
    )
    parser.add_argument(
        "--epoch", metavar="E", type=_number, help="the epoch of --step or --html (default: 0)"
    )
    parser.add_argument(
        "--until-step",
        metavar="N",
        type=_number,
        help="count each class's examples and tokens before that step, through the stored epochs",
    )
    parser.add_argument(
        "--find", metavar="F=VALUE", help="list the steps that hold an example with that value"
    )
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")
    parser.set_defaults(run=run)


def _number(text: str) -> int:
    try:
        return int(values.whole(0)(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from 0 on") from None


def run(parsed: argparse.Namespace) -> int:
    asked = [flag(x) for x in ("html", "step", "until_step", "find") if vars(parsed)[x] is not None]
    if len(asked) > 1:
        raise UsageError(f"{asked[0]} and {asked[1]} ask different questions.\nGive one.")
    if parsed.epoch is not None and asked not in (["--step"], ["--html"]):
        raise UsageError(
            "--epoch says which epoch --step is in, or which one --html draws.\n"
            "Add --step or --html, or leave it out."
        )
    if asked and parsed.html is None:
        return _answer(parsed)
    from preshuffle.dataset.open import open_dataset
    from preshuffle.report import order_strip
    from preshuffle.report import summary as report
    from preshuffle.report.preview import Preview

    stored = open_dataset(parsed.folder)
    view = Preview(stored, parsed.split)
    if parsed.html is not None:
        from preshuffle.report.page.page import write_page

        drawn = Preview(stored, parsed.split, parsed.epoch) if parsed.epoch else view
        write_page(drawn, parsed.folder, parsed.html)
    if parsed.json:
        print(json.dumps(report.summary(stored, parsed.folder), indent=2))
    elif not parsed.quiet:
        report.print_contents(stored, parsed.folder, view.split, printable(parsed.folder))
        print()
        order_strip.print_strips(view)
        print()
        order_strip.print_lengths(view)
        order_strip.print_batches(view)
        report.print_reading(stored, parsed.folder, view.split)
        if parsed.html is not None:
            print(f"\nWrote {printable(parsed.html)}.")
    print_warnings(stored.manifest.warnings)
    return 0


def _answer(parsed: argparse.Namespace) -> int:
    from preshuffle.dataset.open import open_dataset
    from preshuffle.report.one_batch import StepView
    from preshuffle.report.search import Search
    from preshuffle.report.until_step import UntilStep

    stored = open_dataset(parsed.folder)
    split = next(iter(stored.manifest.splits)) if parsed.split is None else parsed.split
    view: Search | StepView | UntilStep
    with stored.unchanged():
        if parsed.find is not None:
            view = Search(stored, parsed.split, parsed.find)
        elif parsed.until_step is not None:
            view = UntilStep(stored, split, parsed.until_step)
        else:
            view = StepView(stored, split, parsed.epoch or 0, parsed.step)
    if parsed.json:
        view.print_json()
    elif not parsed.quiet:
        view.print()
    return 0
