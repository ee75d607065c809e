"""Reads a stored shard as the fingerprints of its examples, or under `--pack` of their pieces."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from preshuffle.dataset.index import read_index
from preshuffle.dataset.manifest import Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel.arrays import Hashes, Ints
from preshuffle.outputs import output_of
from preshuffle.records import fingerprints


def items_in(stored: StoredDataset, shard: Shard, class_hashes: Hashes) -> Iterator[pa.RecordBatch]:
    """The columns are those of `history.KEY`, `class_index`, `step` in the shard, and `weight`.

    That is 1 for an example, and the length of a piece.
    """
    inputs, output = stored.manifest.inputs, output_of(stored.output_options)
    kind, packed = output.payloads, stored.options.pack
    listed, pending = _classes_and_steps(stored, shard), np.empty((2, 0), np.int64)
    for payloads, _ in output.read(stored.path(shard.name), shard.name, inputs):
        while pending.shape[1] < len(payloads):
            if (more := next(listed, None)) is None:
                raise stored.damaged(shard, "it has more examples than its index")
            pending = np.hstack([pending, more])
        own, pending = pending[:, : len(payloads)], pending[:, len(payloads) :]
        if packed:
            prints, pieces, weights = fingerprints.of_packed(payloads, packed, inputs, kind)
            own = own.repeat(pieces, axis=1)
        else:
            prints = fingerprints.of_payloads(
                payloads, inputs.schema, are_lines=kind.name == "lines"
            )
            weights = np.ones(len(payloads), np.int64)
        (high, low), (classes, steps) = prints, own
        key = {"high": high, "low": low, "class": class_hashes.take(classes)}
        yield pa.record_batch(key | {"class_index": classes, "step": steps, "weight": weights})


def _classes_and_steps(stored: StoredDataset, shard: Shard) -> Iterator[Ints]:
    first = 0
    for rows in read_index(stored.read(shard.index)):
        yield np.stack([rows.classes(), first + np.arange(len(rows.sizes)).repeat(rows.sizes)])
        first += len(rows.sizes)
