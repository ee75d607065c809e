"""Time preshuffle and its peers as whole processes on the same files, and print Markdown tables.

A ratio is to the table's first row, or to the first of its group. Peak memory is resident memory,
summed over a contender's processes. Inputs are read into the page cache before each run, and no run
waits for the disk to take its output unless it asks to.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import cache, report
from benchmarks.rounds import DEFAULT_RUNS, run_rounds
from benchmarks.trial import Trial
from benchmarks.works import WORKS


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "works",
        nargs="*",
        metavar="WORK",
        default=["small", "large"],
        help=f"any of {', '.join(WORKS)} (default: small large)",
    )
    parser.add_argument(
        "--runs",
        type=int,
        metavar="N",
        help=f"runs of each contender (default: {DEFAULT_RUNS}, or 1 for those that take minutes)",
    )
    parser.add_argument(
        "--scale", type=float, default=1.0, metavar="F", help="multiplies the count of examples"
    )
    parser.add_argument(
        "--only",
        type=lambda names: set(names.split(",")),
        metavar="CONTENDER,...",
        help="run these contenders alone",
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(".benchmarks"),
        metavar="DIR",
        help="where inputs are kept and outputs written (default: %(default)s)",
    )
    parser.add_argument(
        "--against",
        metavar="PYTHON",
        help="also run each of preshuffle's rows with this interpreter, which has another version",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every measurement")
    return parser


def _with_other(trial: Trial, python: str) -> list[Trial]:
    if trial.contender != "preshuffle":
        return [trial]
    command = [python if word == sys.executable else word for word in trial.command]
    return [trial, replace(trial, contender="other-preshuffle", command=command)]


def main() -> int:
    """Return 1 if preshuffle failed; a peer's failure is a finding, and only goes in the table."""
    parser = argument_parser()
    args = parser.parse_args()
    if unknown := set(args.works) - set(WORKS):
        parser.error(f"no work is named {min(unknown)}; choose from {', '.join(WORKS)}")
    if args.scale <= 0 or (args.runs is not None and args.runs < 1):
        parser.error("--scale and --runs must be positive")
    works = {name: WORKS[name](args.scale) for name in args.works}
    contenders = {trial.contender for work in works.values() for trial in work.trials}
    chosen = args.only or contenders
    if unknown := chosen - contenders:
        known = ", ".join(sorted(contenders))
        parser.error(f"these works have no contender named {min(unknown)}; choose from {known}")

    cache.create(args.data)
    machine = report.machine()
    print(f"{machine}\n", flush=True)
    saved = {}
    failed = False
    for name, work in works.items():
        trials = [trial for trial in work.trials if trial.contender in chosen]
        if args.against:
            trials = [each for trial in trials for each in _with_other(trial, args.against)]
        if not trials:
            continue
        results = run_rounds(trials, args.data.resolve(), args.runs)
        failed |= any(r.failure and r.trial.contender == "preshuffle" for r in results)
        print(report.markdown(name, work, results), flush=True)
        saved[name] = report.as_json(work, results)
        if args.json:  # After every work, so that an interrupted run keeps what it has.
            document = {"machine": machine, "scale": args.scale, "works": saved}
            args.json.write_text(json.dumps(document, indent=2) + "\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
