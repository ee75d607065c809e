"""`Dataset.as_tf_dataset`: Python reads and checks the records, and the graph parses them."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from preshuffle.errors import UsageError, listing
from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.decode import Array
from preshuffle.reader.batch_reader import BatchGroup, BatchReader
from preshuffle.reader.features import ANY_LENGTH, CLASS, Feature, labelled
from preshuffle.reader.padding import Padding
from preshuffle.records.packed import SEQ_LENGTHS

_DTYPES = {"bytes": tf.string, "float32": tf.float32, "int64": tf.int64}
_MOST_PAUSED = 4


def tf_dataset(reader: BatchReader) -> Any:
    if reader.request.parse and reader.parser.objects:
        raise _refusal_of_objects(reader)
    schema, size, steps = reader.parser.arrays, reader.batch_size, len(reader.request)
    source, label = _GroupServer(reader), reader.request.label

    def advance(taken: Any, _: Any) -> Any:
        found = tf.numpy_function(source.group_after, [taken], [tf.int64, tf.string, tf.int64])
        group = tuple(tf.ensure_shape(part, [None]) for part in found)
        return taken + tf.size(group[0], tf.int64) - 1, group

    def cut(bounds: Any, records: Any, classes: Any) -> Any:
        parts = (records, classes) if label == CLASS else (records,)
        batches = tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:]))
        return batches.map(lambda a, b: tuple(tf.ensure_shape(x[a:b], [size]) for x in parts))

    def finish(records: Any, classes: Any = None) -> Any:
        if not reader.request.parse:
            return labelled(records, label, classes)
        found = tf.io.parse_example(records, {name: _spec(f) for name, f in schema.items()})
        features = {name: _filled(found[name], f, size) for name, f in schema.items()}
        if padding := reader.parser.padding:
            features |= _padded(found, padding, size)
        return labelled(features, label, classes)

    # tf.distribute should slice each batch, unless the caller has shared out the batches already.
    options, policy = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    shared = reader.request.world_size > 1
    options.experimental_distribute.auto_shard_policy = policy.OFF if shared else policy.DATA
    return (
        tf.data.Dataset.range(steps)
        .scan(np.int64(0), advance)
        .take_while(lambda bounds, *_: tf.size(bounds) > 1)
        .prefetch(1)
        .flat_map(cut)
        .map(finish, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
        .apply(tf.data.experimental.assert_cardinality(steps))
        .prefetch(tf.data.AUTOTUNE)
        .with_options(options)
    )


def _refusal_of_objects(reader: BatchReader) -> UsageError:
    return UsageError(
        f"No tensor can hold the values of {listing(reader.parser.objects)}.\n"
        "To leave them out, pass to load "
        "schema={name: x for name, x in data.schema.items() if x.dtype != 'object'}. "
        "Build with --types NAME=json or --map to make them text or flat lists. "
        "batch.features, as_torch and as_grain give them as Python objects."
    )


class _GroupServer:
    """Serves groups to any number of TensorFlow's iterators, whose state is a count of batches.

    `Dataset.from_generator` would copy each record twice more, and it makes the whole process's
    allocator return its memory at once, which slows everything that handles large buffers.
    """

    def __init__(self, reader: BatchReader) -> None:
        self._reader = reader
        self._paused: dict[int, Iterator[BatchGroup]] = {}  # By how many batches each has given.
        self._lock = threading.Lock()

    def group_after(self, taken: np.int64) -> tuple[Ints, Array, Ints]:
        """The next group's bounds, records and labels. At the end, it has no batches."""
        with self._lock:
            groups = self._paused.pop(int(taken), None) or self._reader.groups(taken=int(taken))
        if (group := next(groups, None)) is None:
            return np.arange(1), np.empty(0, object), np.arange(0)
        if self._reader.request.parse:  # The graph would overlook a feature that the schema lacks.
            self._reader.parser.check(records := group.contents.examples(), group.where)
        else:
            records = group.contents.records()
        with self._lock:
            self._paused[int(taken) + len(group.steps)] = groups
            if len(self._paused) > _MOST_PAUSED:  # Nothing tells when an iterator is abandoned.
                del self._paused[next(iter(self._paused))]
        return group.bounds, np.fromiter(records, object, len(records)), group.labels


def _spec(feature: Feature) -> Any:
    # FixedLenFeature's own default does not cover an empty list.
    if feature.shape == ANY_LENGTH or feature.default is not None:
        return tf.io.RaggedFeature(_DTYPES[feature.dtype], row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(feature.shape, _DTYPES[feature.dtype])


def _padded(found: dict[str, Any], padding: Padding, size: int | None) -> dict[str, Any]:
    """As `Padding.arrays`, in the graph."""
    lists = {name: found[name] for name in padding.names if name in found}
    if (lengths := found.get(SEQ_LENGTHS)) is not None:
        numbers = tf.ragged.range(lengths.row_lengths()).values + 1
        tokens = tf.reduce_sum(lengths, axis=1)
        for name, values in (
            (padding.segment_ids, tf.repeat(numbers, lengths.values)),
            (padding.positions, tf.ragged.range(lengths.values).values),
        ):
            lists[name] = tf.RaggedTensor.from_row_lengths(values, tokens, validate=False)
    padded = {}
    for name, rows in lists.items():
        value = tf.constant(padding.value(name, is_bytes=rows.dtype == tf.string), rows.dtype)
        dense = rows.to_tensor(value, shape=[None, padding.length])
        padded[name] = tf.ensure_shape(dense, [size, padding.length])
    return padded


def _filled(values: Any, feature: Feature, size: int | None) -> Any:
    if feature.default is None:
        return values
    default = tf.constant(feature.default, values.dtype)
    return tf.ensure_shape(values.to_tensor(default, shape=[None, 1])[:, 0], [size])
