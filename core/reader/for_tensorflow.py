"""Batches for TensorFlow. Python reads and checks a block at a time; the graph does the rest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from preshuffle.reader.features import ANY_LENGTH, Feature
from preshuffle.reader.reading import Reading

_DTYPES = {"bytes": tf.string, "float32": tf.float32, "int64": tf.int64}


def tf_dataset(reading: Reading, label: str | None, parse: bool) -> Any:
    schema, size = reading.parser.schema, reading.batch_size

    def blocks() -> Iterator[tuple[Any, Any]]:
        for block in reading.blocks():
            if parse:  # The graph would overlook a feature that the schema lacks.
                reading.parser.check(block.records, block.where)
            yield np.fromiter(block.records, object, len(block.records)), block.bounds

    def cut(records: Any, bounds: Any) -> Any:
        batches = tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:]))
        return batches.map(lambda start, stop: tf.ensure_shape(records[start:stop], [size]))

    def parsed(records: Any) -> Any:
        found = tf.io.parse_example(records, {name: _spec(f) for name, f in schema.items()})
        features = {name: _finished(found[name], f, size) for name, f in schema.items()}
        return features if label is None else (features, features.pop(label))

    signature = tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)
    data = tf.data.Dataset.from_generator(blocks, output_signature=signature)
    data = data.prefetch(2).flat_map(cut)
    if parse:
        data = data.map(parsed, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
    data = data.apply(tf.data.experimental.assert_cardinality(len(reading.schedule)))
    return data.prefetch(tf.data.AUTOTUNE)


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
