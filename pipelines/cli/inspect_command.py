"""`preshuffle inspect`."""

import argparse
import json

from preshuffle.errors import UsageError
from preshuffle.options import values
from preshuffle.pipelines.parser import Commands
from preshuffle.report.words import print_warnings, printable

_EXAMPLES = """\
examples:
  preshuffle inspect out
  preshuffle inspect out --split test --html test.html
  preshuffle inspect out --step 137 --epoch 2"""


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "inspect",
        help="show a dataset's classes, order and batches, here or as a web page",
        description="Shows a dataset's classes, its order before and after, and its first batches.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("folder", metavar="DIR", help="the --output of a build")
    parser.add_argument("--html", metavar="FILE", help="also write one self-contained web page")
    parser.add_argument("--split", metavar="NAME", help="the split to show (default: train)")
    parser.add_argument(
        "--step", metavar="N", type=_number, help="show that batch's examples and their origins"
    )
    parser.add_argument(
        "--epoch", metavar="E", type=_number, help="the epoch of --step (default: 0)"
    )
    parser.add_argument("--json", action="store_true", help="print the summary or the step as JSON")
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")
    parser.set_defaults(run=run)


def _number(text: str) -> int:
    try:
        return int(values.whole(0)(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from 0 on") from None


def run(parsed: argparse.Namespace) -> int:
    if parsed.step is not None:
        return _show_step(parsed)
    if parsed.epoch is not None:
        raise UsageError("--epoch says which epoch --step is in.\nAdd --step, or leave it out.")
    from preshuffle.dataset.open import open_dataset
    from preshuffle.report import order_strip
    from preshuffle.report import summary as report
    from preshuffle.report.preview import Preview

    stored = open_dataset(parsed.folder)
    view = Preview(stored, parsed.split)
    if parsed.html is not None:
        from preshuffle.report.page.page import write_page

        write_page(view, parsed.folder, parsed.html)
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


def _show_step(parsed: argparse.Namespace) -> int:
    if parsed.html is not None:
        raise UsageError("--html draws a whole split, and --step shows one batch.\nGive one.")
    from preshuffle.dataset.open import open_dataset
    from preshuffle.report.one_batch import StepView

    stored = open_dataset(parsed.folder)
    with stored.unchanged():
        view = StepView(stored, parsed.split, parsed.epoch or 0, parsed.step)
    if parsed.json:
        print(json.dumps(view.as_json(), indent=2))
    elif not parsed.quiet:
        view.print()
    return 0
