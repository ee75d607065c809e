"""Train one small model on Fashion-MNIST sorted by label, in six orders, and compare accuracy.

Prints a Markdown table. The exit status is 1 if preshuffle's mixed order differs from a full
shuffle by more than the seeds' noise.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import stats

import preshuffle
from benchmarks import fashion_mnist, report
from benchmarks.fashion_mnist import CLASSES, PIXELS

BATCH_SIZE = 64
STEPS_BETWEEN_TESTS = 30

FULL, MIXED = "full shuffle in memory", "preshuffle, mixed"


class Run(NamedTuple):
    curve: dict[int, float]  # Test accuracy in percent, by the steps taken.
    correlation: float  # Of the examples' positions in the file and in training.

    @property
    def accuracy(self) -> float:
        return self.curve[max(self.curve)]


def buffered(size: int, source: Path, seed: int) -> Any:
    spec = {"image": tf.string, "label": tf.int64, "position": tf.int64}
    features = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in spec.items()}
    records = tf.data.TFRecordDataset(str(source)).shuffle(size, seed=seed)
    return records.batch(BATCH_SIZE).map(lambda batch: tf.io.parse_example(batch, features))


def built(batching: str, source: Path, seed: int) -> Any:
    output = source.with_name("built")
    options = {"class_by": "label", "batching": batching, "batch_size": BATCH_SIZE, "seed": seed}
    preshuffle.build(source, output, overwrite=True, **options)
    return preshuffle.load(output).as_tf_dataset()


ORDERS: dict[str, Callable[[Path, int], Any]] = {
    "tf.data, buffer of 1,000": partial(buffered, 1_000),
    "tf.data, buffer of 10,000": partial(buffered, 10_000),
    FULL: partial(buffered, tf.data.UNKNOWN_CARDINALITY),  # This size asks for a full buffer.
    MIXED: partial(built, "mixed"),
    "preshuffle, stratified": partial(built, "stratified"),
    "preshuffle, pure": partial(built, "pure"),
}


def train(batches: Any, steps: int, seed: int, test: tuple[NDArray[Any], NDArray[Any]]) -> Run:
    """The seed sets the first weights, which are thus the same for every order."""
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([PIXELS]),
            layers.Rescaling(1 / 255),
            layers.Dense(128, activation="relu"),
            layers.Dense(CLASSES),
        ]
    )
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.PolynomialDecay(1e-3, steps, 0.0))
    optimizer.build(model.trainable_variables)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    @tf.function
    def learn(batch: Any) -> None:
        with tf.GradientTape() as tape:
            cost = loss(batch["label"], model(tf.io.decode_raw(batch["image"], tf.uint8)))
        optimizer.apply(tape.gradient(cost, model.trainable_variables))

    (images, labels), curve, positions = test, {}, []
    for step, batch in enumerate(batches.take(steps), 1):
        learn(batch)
        positions.extend(batch["position"].numpy())
        if step % STEPS_BETWEEN_TESTS == 0 or step == steps:
            curve[step] = 100 * float(np.mean(np.argmax(model(images), axis=1) == labels))
    if len(positions) != steps * BATCH_SIZE:
        raise RuntimeError(f"trained on {len(positions):,} examples, not on {steps:,} full batches")
    return Run(curve, np.corrcoef(positions, np.arange(len(positions)))[0, 1])


def difference(runs: Sequence[Run], baseline: Sequence[Run]) -> tuple[float, float]:
    """The mean gain in accuracy, seed by seed, and half the width of its 95% interval."""
    gains = np.array([a.accuracy - b.accuracy for a, b in zip(runs, baseline, strict=True)])
    return gains.mean(), stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)


def table(results: dict[str, list[Run]]) -> str:
    rows = [
        ["order", "test accuracy", "range", "points against the full shuffle", "correlation"],
        ["---", *["---:"] * 4],
    ]
    for name, runs in results.items():
        accuracies, (gain, noise) = [run.accuracy for run in runs], difference(runs, results[FULL])
        rows.append(
            [
                name,
                f"{np.mean(accuracies):.2f}%",
                f"{min(accuracies):.2f} to {max(accuracies):.2f}",
                "" if name == FULL else f"{gain:+z.2f} ± {noise:.2f}",
                f"{np.mean([run.correlation for run in runs]):z.2f}",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(results: dict[str, list[Run]], path: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    colours = ["#e69f00", "#d55e00", "black", "#56b4e9", "#009e73", "#cc79a7"]
    for (name, runs), colour in zip(results.items(), colours, strict=True):
        steps, curves = list(runs[0].curve), np.array([list(run.curve.values()) for run in runs])
        # Three of the curves nearly coincide, so the baseline is dotted and lies on top.
        style = {"linestyle": ":", "zorder": 3} if name == FULL else {}
        axes.plot(steps, curves.mean(axis=0), color=colour, label=name, **style)
        axes.fill_between(
            steps, curves.min(axis=0), curves.max(axis=0), color=colour, alpha=0.15, lw=0
        )
    axes.set(xlabel="step", ylabel="test accuracy (%)", xlim=(0, None), ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proof", description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, metavar="N", help="default: %(default)s")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save the curves as a PNG")
    parser.add_argument(
        "--data",
        type=Path,
        default=fashion_mnist.FOLDER,
        metavar="DIR",
        help="the folder of the four *-ubyte.gz files (default: %(default)s)",
    )
    args = parser.parse_args(arguments)
    if args.seeds < 3:
        parser.error("--seeds must be at least 3, or noise cannot be told from a difference")
    try:
        (images, labels), test = (fashion_mnist.read(args.data, p) for p in ("train", "t10k"))
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing: apt install dataset-fashion-mnist")

    steps = int(np.sum(np.bincount(labels) // BATCH_SIZE))  # What every order can fill.
    results: dict[str, list[Run]] = {name: [] for name in ORDERS}
    with TemporaryDirectory() as scratch:
        source = Path(scratch, "sorted.tfrecord")
        fashion_mnist.write_sorted(source, images, labels)
        for seed in range(args.seeds):
            for name, order in ORDERS.items():
                results[name].append(run := train(order(source, seed), steps, seed, test))
                print(f"seed {seed}, {name}: {run.accuracy:.2f}%", file=sys.stderr)

    print(f"{report.machine()}\n\n{steps} steps of {BATCH_SIZE}, {args.seeds} seeds.\n")
    print(table(results))
    if args.plot:
        plot(results, args.plot)
    gain, noise = difference(results[MIXED], results[FULL])
    matches = abs(gain) <= noise
    print(f"\nThe mixed order {'matches' if matches else 'does NOT match'} the full shuffle.")
    return 0 if matches else 1


if __name__ == "__main__":
    # One thread is the fastest for so small a model, and adds its floats in one order.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    sys.exit(main())
