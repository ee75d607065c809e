"""Ways to read a built dataset of Zipf examples. Each gives an iterable of batches."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

AUTOTUNE = -1  # As in tf.data, which only the contenders that need it import.


class Task(NamedTuple):
    source: Path
    batch_size: int
    epochs: int


def records(task: Task, reshuffle: bool = False) -> Iterable[Any]:
    return (batch.records for batch in _load(task).batches(**_epochs(task, reshuffle)))


def features(task: Task) -> Iterable[Any]:
    return (batch.features for batch in _load(task).batches(**_epochs(task, False)))


def as_tf_dataset(task: Task, reshuffle: bool = False) -> Any:
    return _load(task).as_tf_dataset(**_epochs(task, reshuffle))


def as_grain(task: Task, **read_options: int) -> Any:
    import grain

    options = grain.ReadOptions(**read_options) if read_options else None
    return _load(task).as_grain(**_epochs(task, False)).to_iter_dataset(options)


def bare_records(task: Task) -> Any:
    batches = _shards(task).batch(task.batch_size)
    return batches.repeat(task.epochs).prefetch(AUTOTUNE).as_numpy_iterator()


def bare(task: Task) -> Any:
    batches = _shards(task).batch(task.batch_size).repeat(task.epochs)
    return batches.map(_parse, num_parallel_calls=AUTOTUNE).prefetch(AUTOTUNE)


def grouped(task: Task) -> Any:
    """Pure batches at read time. Labels are parsed in bulk, and only records go through buffers."""
    import tensorflow as tf

    def with_labels(batch: Any) -> tuple[Any, Any]:
        spec = {"label": tf.io.FixedLenFeature([], tf.int64)}
        return batch, tf.io.parse_example(batch, spec)["label"]

    return (
        _shards(task)
        .batch(1024)
        .map(with_labels, num_parallel_calls=AUTOTUNE)
        .unbatch()
        .shuffle(10_000)
        .group_by_window(
            key_func=lambda _, label: label,
            reduce_func=lambda _, window: window.batch(task.batch_size),
            window_size=task.batch_size,
        )
        .repeat(task.epochs)
        .map(lambda batch, _: _parse(batch), num_parallel_calls=AUTOTUNE)
        .prefetch(AUTOTUNE)
    )


WAYS = {
    way.__name__: way for way in (records, features, as_tf_dataset, bare_records, bare, grouped)
}
WAYS |= {
    "records_reshuffled": lambda task: records(task, reshuffle=True),
    "as_grain": as_grain,
    "as_grain_16_threads": lambda task: as_grain(task, num_threads=16, prefetch_buffer_size=500),
    "as_tf_dataset_reshuffled": lambda task: as_tf_dataset(task, reshuffle=True),
}


def _load(task: Task) -> Any:
    import preshuffle

    return preshuffle.load(task.source)


def _epochs(task: Task, reshuffle: bool) -> dict[str, Any]:
    return {"epoch": 1, "epochs": task.epochs, "reshuffle": reshuffle}


def _shards(task: Task) -> Any:
    import tensorflow as tf

    return tf.data.TFRecordDataset(sorted(map(str, task.source.glob("train-*"))))


def _parse(batch: Any) -> Any:
    import tensorflow as tf

    types = {"id": tf.string, "payload": tf.string, "score": tf.float32}
    types |= {"label": tf.int64, "timestamp": tf.int64}
    return tf.io.parse_example(batch, {k: tf.io.FixedLenFeature([], v) for k, v in types.items()})


def main(way: str, source: str, output: str, batch_size: str, epochs: str) -> None:
    batches = WAYS[way](Task(Path(source), int(batch_size), int(epochs)))
    Path(output).write_text(str(sum(1 for _ in batches)))


if __name__ == "__main__":
    main(*sys.argv[1:])
