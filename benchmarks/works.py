"""The works. Each is a function of the scale, which multiplies its count of examples."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import (
    entrants,
    works_elements,
    works_engines,
    works_origins,
    works_pairs,
    works_reader,
    works_rows,
    works_runs,
    works_sequences,
    works_shapes,
    works_tables,
    works_tars,
    works_text,
    works_tfds,
    works_ways,
)
from benchmarks.entrants import BATCH_SIZE, preshuffle
from benchmarks.trial import Work
from benchmarks.zipf import ZipfExamples

SMALL = ZipfExamples(count=4_000_000, record_bytes=250)
LARGE = ZipfExamples(count=20_000, record_bytes=60_000)
TEN_GIGABYTES = replace(LARGE, count=10**10 // LARGE.record_bytes, classes=2, files=1)

PURE_BATCHES = f"pure batches of {BATCH_SIZE}"


def against_every_peer(full_size: ZipfExamples, scale: float) -> Work:
    contenders = [
        preshuffle,
        entrants.unsynced,
        entrants.cp,
        entrants.lean_script,
        entrants.tensorflow_script,
        entrants.tf_data,
        entrants.beam_per_element,
        entrants.tfds_shuffler,
    ]
    return Work(task=PURE_BATCHES, trials=[enter(full_size.scaled(scale)) for enter in contenders])


def modes(scale: float) -> Work:
    data = SMALL.scaled(scale)
    mode = partial(preshuffle, data)
    steps = ["--steps", str(max(1, data.count // BATCH_SIZE))]
    pattern = "pattern:" + ",".join(map(str, [0, *np.flatnonzero(data.class_sizes())]))
    split = ["--split", "train=0.8,test=0.2"]
    trials = [
        mode("pure"),
        mode("mixed", batching="mixed"),
        mode("stratified", batching="stratified"),
        mode("pk, 4 classes a batch", batching="pk", flags=["--classes-per-batch", "4"]),
        mode("mixed, even", batching="mixed", flags=["--order", "even"]),
        mode("mixed, round-robin", batching="mixed", flags=["--order", "round-robin"]),
        mode("pure, pattern", flags=["--order", pattern]),
        mode("pure, no shuffle", flags=["--no-shuffle"], shuffled=False),
        mode("pure, temperature 2", flags=["--temperature", "2", *steps], resampled=True),
        mode("pure, uniform weights", flags=["--weights", "uniform", *steps], resampled=True),
        mode("pure, 2 epochs", flags=["--epochs", "2"], epochs=2),
        mode("pure, split", flags=split),
        mode("pure, split by id", flags=[*split, "--split-by", "id"]),
    ]
    return Work(task=f"batches of {BATCH_SIZE} in each mode", trials=trials, per_byte=True)


def one_file(scale: float) -> Work:
    data = TEN_GIGABYTES.scaled(scale)
    trials = [
        preshuffle(data),
        entrants.unsynced(data),
        entrants.cp(data),
        entrants.lean_script(data),
    ]
    return Work(task=PURE_BATCHES, trials=trials)


def many_classes(scale: float) -> Work:
    few = SMALL.scaled(scale)
    many = replace(few, classes=1_000_000)
    trials = [
        preshuffle(few, "100 classes", batch_size=2),
        preshuffle(many, "up to a million classes", batch_size=2),
    ]
    return Work(task="pure batches of 2", trials=trials)


def tenfold(scale: float) -> Work:
    inputs = [SMALL.scaled(scale), SMALL.scaled(10 * scale)]
    trials = [preshuffle(data, f"{data.count:,} examples") for data in inputs]
    return Work(task=PURE_BATCHES, trials=trials)


def tiny(scale: float) -> Work:
    data = replace(SMALL, count=1000).scaled(scale)
    return Work(task=PURE_BATCHES, trials=[preshuffle(data), entrants.import_beam(data)])


WORKS: dict[str, Callable[[float], Work]] = {
    "small": partial(against_every_peer, SMALL),
    "large": partial(against_every_peer, LARGE),
    "modes": modes,
    "one-file": one_file,
    "many-classes": many_classes,
    "tenfold": tenfold,
    "tiny": tiny,
    **works_shapes.WORKS,
    **works_tables.WORKS,
    **works_tars.WORKS,
    **works_rows.WORKS,
    **works_ways.WORKS,
    **works_sequences.WORKS,
    **works_text.WORKS,
    **works_runs.WORKS,
    **works_pairs.WORKS,
    **works_origins.WORKS,
    **works_tfds.WORKS,
    **works_reader.WORKS,
    **works_elements.WORKS,
    **works_engines.WORKS,
}
