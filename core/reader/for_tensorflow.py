"""Batches for TensorFlow. Python reads and checks a block at a time; the graph does the rest."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from preshuffle.arrays import Ints
from preshuffle.reader.columns import Array
from preshuffle.reader.features import ANY_LENGTH, Feature, labelled
from preshuffle.reader.parser import Parser
from preshuffle.reader.reading import Block, Reading

_DTYPES = {"bytes": tf.string, "float32": tf.float32, "int64": tf.int64}
_MOST_PAUSED = 4


def tf_dataset(reading: Reading, parser: Parser, label: str | None, parse: bool) -> Any:
    schema, size, steps = parser.schema, reading.batch_size, len(reading.schedule)
    source = _Source(reading, parser if parse else None)

    def advance(taken: Any, _: Any) -> Any:
        records, bounds = tf.numpy_function(source.block_after, [taken], [tf.string, tf.int64])
        block = tf.ensure_shape(records, [None]), tf.ensure_shape(bounds, [None])
        return taken + tf.size(bounds, tf.int64) - 1, block

    def cut(records: Any, bounds: Any) -> Any:
        batches = tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:]))
        return batches.map(lambda start, stop: tf.ensure_shape(records[start:stop], [size]))

    def parsed(records: Any) -> Any:
        found = tf.io.parse_example(records, {name: _spec(f) for name, f in schema.items()})
        features = {name: _finished(found[name], f, size) for name, f in schema.items()}
        return labelled(features, label)

    blocks = tf.data.Dataset.range(steps).scan(np.int64(0), advance)
    data = blocks.take_while(lambda _, bounds: tf.size(bounds) > 1).prefetch(2).flat_map(cut)
    if parse:
        data = data.map(parsed, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
    return data.apply(tf.data.experimental.assert_cardinality(steps)).prefetch(tf.data.AUTOTUNE)


class _Source:
    """Serves blocks to any number of TensorFlow's iterators, whose state is a count of batches.

    `Dataset.from_generator` would copy each record twice more, and it makes the whole process's
    allocator return its memory at once, which slows everything that handles large buffers.
    """

    def __init__(self, reading: Reading, parser: Parser | None) -> None:
        self._reading, self._parser = reading, parser
        self._paused: dict[int, Iterator[Block]] = {}  # By the batches that each has given.
        self._lock = threading.Lock()

    def block_after(self, taken: np.int64) -> tuple[Array, Ints]:
        """The next records and the bounds of their batches, which are none at the end."""
        with self._lock:
            blocks = self._paused.pop(int(taken), None) or self._reading.blocks(skip=int(taken))
        if (block := next(blocks, None)) is None:
            return np.empty(0, object), np.zeros(1, np.int64)
        if self._parser:  # The graph would overlook a feature that the schema lacks.
            self._parser.check(block.records, block.where)
        with self._lock:
            self._paused[int(taken) + len(block.steps)] = blocks
            if len(self._paused) > _MOST_PAUSED:  # Nothing tells when an iterator is abandoned.
                del self._paused[next(iter(self._paused))]
        return np.fromiter(block.records, object, len(block.records)), block.bounds


def _spec(feature: Feature) -> Any:
    # FixedLenFeature's own default does not cover an empty list.
    if feature.shape == ANY_LENGTH or feature.default is not None:
        return tf.io.RaggedFeature(_DTYPES[feature.dtype], row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(feature.shape, _DTYPES[feature.dtype])


def _finished(values: Any, feature: Feature, size: int | None) -> Any:
    if feature.default is None:
        return values
    default = tf.constant(feature.default, values.dtype)
    return tf.ensure_shape(values.to_tensor(default, shape=[None, 1])[:, 0], [size])
