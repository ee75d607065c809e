"""Reading a built dataset, against the tf.data pipelines that it replaces.

Each process imports its framework first, which takes seconds. So a contender reads several epochs,
and `import-tensorflow` shows the part of its time that is no reading.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.entrants import BATCH_SIZE
from benchmarks.trial import INPUT, OUTPUT, Trial, Work, WrongOutputError
from benchmarks.zipf import ZipfExamples

SMALL = ZipfExamples(count=4_000_000, record_bytes=250)
LARGE = ZipfExamples(count=20_000, record_bytes=60_000)
EPOCHS = 3


@dataclass(frozen=True)
class Built:
    """Zipf examples, as preshuffle stores them in pure batches."""

    examples: ZipfExamples

    @property
    def name(self) -> str:
        return f"built-{self.examples.name}"

    def __str__(self) -> str:
        return f"{self.examples}, built into pure batches of {BATCH_SIZE}"

    def write(self, folder: Path) -> None:
        with TemporaryDirectory(dir=folder.parent) as source:
            self.examples.write(Path(source))
            command = [sys.executable, "-m", "preshuffle", "build", "--quiet"]
            places = ["--input", source, "--output", str(folder)]
            flags = ["--class-by", "label", "--batching", "pure", "--batch-size", str(BATCH_SIZE)]
            subprocess.run([*command, *places, *flags], check=True)


def read_everything(source: Path, output: Path) -> None:
    (epoch,) = json.loads((source / "manifest.json").read_text())["splits"]["train"]["epochs"]
    steps = json.loads(output.read_text())["steps"]
    if steps != EPOCHS * epoch["steps"]:
        raise WrongOutputError(f"{steps:,} batches in place of {EPOCHS * epoch['steps']:,}")


def trial(data: Built, contender: str, way: str, variant: str) -> Trial:
    script = [sys.executable, "-m", "benchmarks.contenders.readers"]
    return Trial(
        contender=contender,
        variant=variant,
        data=data,
        command=[*script, way, INPUT, OUTPUT, str(BATCH_SIZE), str(EPOCHS)],
        check=read_everything,
    )


def import_tensorflow(data: Built) -> Trial:
    command = [sys.executable, "-c", "import tensorflow"]
    return Trial(
        contender="import-tensorflow",
        variant="only imports",
        data=data,
        command=command,
        check=None,
    )


def parsed(examples: ZipfExamples, scale: float) -> Work:
    data = Built(examples.scaled(scale))
    trials = [
        trial(data, "preshuffle", "as_tf_dataset", "as_tf_dataset"),
        trial(data, "preshuffle", "as_tf_dataset_reshuffled", "as_tf_dataset, later epochs"),
        trial(data, "tf-bare", "bare", "TFRecordDataset, batch, parse_example"),
        trial(data, "tf-grouped", "grouped", "a buffer of 10,000, group_by_window"),
        import_tensorflow(data),
    ]
    return Work(task=f"{EPOCHS} epochs of parsed batches in TensorFlow", trials=trials)


def records(examples: ZipfExamples, scale: float) -> Work:
    data = Built(examples.scaled(scale))
    trials = [
        trial(data, "preshuffle", "records", "batches"),
        trial(data, "preshuffle", "records_reshuffled", "batches, later epochs"),
        trial(data, "preshuffle", "features", "batches, with features parsed"),
        trial(data, "tf-bare", "bare_records", "TFRecordDataset, batch, as_numpy_iterator"),
        import_tensorflow(data),
    ]
    return Work(task=f"{EPOCHS} epochs of records in Python", trials=trials)


WORKS: dict[str, Callable[[float], Work]] = {
    "read-parsed": partial(parsed, SMALL),
    "read-parsed-large": partial(parsed, LARGE),
    "read-records": partial(records, SMALL),
    "read-records-large": partial(records, LARGE),
}
