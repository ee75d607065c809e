"""`preshuffle verify`."""

import json

from preshuffle.pipelines.parser import Parser


def make_parser() -> Parser:
    parser = Parser(
        prog="preshuffle verify",
        description="Re-reads every byte of a dataset, and checks each guarantee.",
        epilog="examples:\n  preshuffle verify out\n  preshuffle verify gs://bucket/out --json",
    )
    parser.add_argument("folder", metavar="DIR", help="the --output of a build")
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    parser.add_argument("--quiet", action="store_true", help="print only faults")
    return parser


def run(arguments: list[str]) -> int:
    parsed = make_parser().parse(arguments)
    from preshuffle.report import summary as report
    from preshuffle.verify.dataset_checks import verify

    verdict = verify(parsed.folder)
    if parsed.json:
        print(json.dumps({"ok": not verdict.faults, "faults": verdict.faults}, indent=2))
    elif verdict.faults or not parsed.quiet:
        report.print_verdict(verdict.manifest, verdict.faults, parsed.folder)
    return 1 if verdict.faults else 0
