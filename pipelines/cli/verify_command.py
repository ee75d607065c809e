"""`preshuffle verify`."""

import argparse
import json

from preshuffle.pipelines.parser import Commands


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "verify",
        help="re-read every byte of a dataset and check each guarantee",
        description="Re-reads every byte of a dataset, and checks each guarantee.",
        epilog="examples:\n  preshuffle verify out\n  preshuffle verify gs://bucket/out --json",
    )
    parser.add_argument("folder", metavar="DIR", help="the --output of a build")
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    parser.add_argument("--quiet", action="store_true", help="print only faults")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> int:
    from preshuffle.report import summary as report
    from preshuffle.verify.dataset_checks import verify

    verdict = verify(parsed.folder)
    if parsed.json:
        print(json.dumps({"ok": not verdict.faults, "faults": verdict.faults}, indent=2))
    elif verdict.faults or not parsed.quiet:
        report.print_verdict(verdict.manifest, verdict.faults, parsed.folder)
    return 1 if verdict.faults else 0
