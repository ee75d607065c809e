"""`preshuffle inspect`."""

import json

from preshuffle.pipelines.parser import Parser
from preshuffle.report.words import printable

_EXAMPLES = """\
examples:
  preshuffle inspect out
  preshuffle inspect out --split test --html test.html"""


def make_parser() -> Parser:
    parser = Parser(
        prog="preshuffle inspect",
        description="Shows a dataset's classes, its order before and after, and its first batches.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("folder", metavar="DIR", help="the --output of a build")
    parser.add_argument("--html", metavar="FILE", help="also write one self-contained web page")
    parser.add_argument("--split", metavar="NAME", help="the split to show (default: train)")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")
    return parser


def run(arguments: list[str]) -> int:
    parsed = make_parser().parse(arguments)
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
        order_strip.print_batches(view)
        report.print_reading(stored, parsed.folder, view.split)
        if parsed.html is not None:
            print(f"\nWrote {printable(parsed.html)}.")
    report.print_warnings(stored.manifest.warnings)
    return 0
