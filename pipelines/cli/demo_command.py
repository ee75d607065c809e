"""`preshuffle demo`: apples and oranges, sorted by class, become pure batches in random order."""

import argparse
import os
import tempfile
import time

from preshuffle.options import Options
from preshuffle.pipelines.cli.startup import import_beam
from preshuffle.pipelines.parser import Commands

_FRUIT = {"apple": 1000, "orange": 600}
_BATCH_SIZE = 25
_OPTIONS = {"class_by": "fruit", "batching": "pure", "batch_size": _BATCH_SIZE}


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "demo",
        help="make apples and oranges, build, verify, and show the order",
        description="Apples and oranges, sorted by class, become pure batches in random order.",
        epilog="examples:\n  preshuffle demo\n  preshuffle demo --output fruit",
    )
    parser.add_argument("--output", metavar="DIR", help="keep the dataset in this folder")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the dataset that is there"
    )
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> int:
    started = time.monotonic()
    import_beam()
    from preshuffle.dataset.open import open_dataset
    from preshuffle.pipelines.runners.launch import run_build
    from preshuffle.report import order_strip
    from preshuffle.report import summary as report
    from preshuffle.report.preview import Preview
    from preshuffle.verify.dataset_checks import verify

    with tempfile.TemporaryDirectory(prefix="preshuffle-demo-") as scratch:
        output = parsed.output or os.path.join(scratch, "out")
        fruit = _write_fruit(os.path.join(scratch, "fruit.tfrecord"))
        given = {"input": fruit, "output": output, "overwrite": parsed.overwrite}
        print(
            f"Shuffling {_FRUIT['apple']:,} apples followed by {_FRUIT['orange']:,} oranges, as in"
        )
        print(f"  preshuffle build --input fruit.tfrecord --output {parsed.output or 'out'} \\")
        print(f"      --class-by fruit --batching pure --batch-size {_BATCH_SIZE}\n", flush=True)
        run_build(Options.from_mapping(given | _OPTIONS))
        stored, shown = open_dataset(output), parsed.output or "out"
        report.print_summary(stored, shown, time.monotonic() - started)
        print()
        order_strip.print_strips(Preview(stored), width=sum(_FRUIT.values()) // _BATCH_SIZE)
        print()
        verdict = verify(output)
        report.print_verdict(verdict.manifest, verdict.faults, shown)
    if not parsed.output:
        print("The demo's files are deleted again; --output DIR keeps the dataset.")
    return 1 if verdict.faults else 0


def _write_fruit(path: str) -> str:
    import pyarrow as pa

    from preshuffle.kernel.arrays import unpack
    from preshuffle.kernel.frames import frame
    from preshuffle.records.encoder import Encoder

    fruit = (name for name, count in _FRUIT.items() for _ in range(count))
    rows = pa.array([{"fruit": name, "id": number} for number, name in enumerate(fruit)])
    unpack(frame(Encoder().serialize(rows)))[0].tofile(path)
    return path
