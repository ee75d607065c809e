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

SMALL = ZipfExamples(count=1_000_000, record_bytes=250)
LARGE = ZipfExamples(count=20_000, record_bytes=60_000)
SMALL_EPOCHS, LARGE_EPOCHS = 3, 15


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


def read_everything(epochs: int, source: Path, output: Path) -> None:
    (epoch,) = json.loads((source / "manifest.json").read_text())["splits"]["train"]["epochs"]
    steps = int(output.read_text())
    if steps != epochs * epoch["steps"]:
        raise WrongOutputError(f"{steps:,} batches in place of {epochs * epoch['steps']:,}")


def reader(data: Built, epochs: int, contender: str, way: str, variant: str) -> Trial:
    script = [sys.executable, "-m", "benchmarks.contenders.readers"]
    return Trial(
        contender=contender,
        variant=variant,
        data=data,
        command=[*script, way, INPUT, OUTPUT, str(BATCH_SIZE), str(epochs)],
        check=partial(read_everything, epochs),
        slow=way == "grouped",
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


def parsed(examples: ZipfExamples, epochs: int, scale: float) -> Work:
    data = Built(examples.scaled(scale))
    trial = partial(reader, data, epochs)
    trials = [
        trial("preshuffle", "as_tf_dataset", "as_tf_dataset"),
        trial("preshuffle", "as_tf_dataset_reshuffled", "as_tf_dataset, later epochs"),
        trial("tf-bare", "bare", "TFRecordDataset, batch, parse_example"),
        trial("tf-grouped", "grouped", "a buffer of 10,000, group_by_window"),
        import_tensorflow(data),
    ]
    return Work(task=f"{epochs} epochs of parsed batches in TensorFlow", trials=trials)


def records(examples: ZipfExamples, epochs: int, scale: float) -> Work:
    data = Built(examples.scaled(scale))
    trial = partial(reader, data, epochs)
    trials = [
        trial("preshuffle", "records", "batches"),
        trial("preshuffle", "records_reshuffled", "batches, later epochs"),
        trial("preshuffle", "features", "batches, with features parsed"),
        trial("tf-bare", "bare_records", "TFRecordDataset, batch, as_numpy_iterator"),
        import_tensorflow(data),
    ]
    return Work(task=f"{epochs} epochs of records in Python", trials=trials)


def in_grain(examples: ZipfExamples, epochs: int, scale: float) -> Work:
    trial = partial(reader, Built(examples.scaled(scale)), epochs, "preshuffle")
    trials = [
        trial("features", "batches, with features parsed"),
        trial("as_grain", "as_grain"),
        trial("as_grain_16_threads", "as_grain, 16 threads"),
    ]
    return Work(task=f"{epochs} epochs of parsed batches in Grain", trials=trials)


WORKS: dict[str, Callable[[float], Work]] = {
    "read-parsed": partial(parsed, SMALL, SMALL_EPOCHS),
    "read-parsed-large": partial(parsed, LARGE, LARGE_EPOCHS),
    "read-records": partial(records, SMALL, SMALL_EPOCHS),
    "read-records-large": partial(records, LARGE, LARGE_EPOCHS),
    "read-grain": partial(in_grain, SMALL, SMALL_EPOCHS),
    "read-grain-large": partial(in_grain, LARGE, LARGE_EPOCHS),
}
