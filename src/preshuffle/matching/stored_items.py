"""Reads a stored shard as the fingerprints of its examples, or under `--pack` of their pieces."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from preshuffle.dataset.manifest import Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Hashes
from preshuffle.outputs import output_of
from preshuffle.outputs.scanning import scan_shard
from preshuffle.records import fingerprints


def items_in(
    stored: StoredDataset, shard: Shard, first_step: int, class_hashes: Hashes, limits: Limits
) -> Iterator[pa.RecordBatch]:
    """The columns are those of `history.KEY`, `class_index`, `step` and `weight`.

    That is 1 for an example, and the length of a piece.
    """
    inputs, kind = stored.manifest.inputs, output_of(stored.output_options).payloads
    for _, _, payloads, steps, _, classes in scan_shard(stored, shard, first_step, limits):
        if names := stored.options.pack:
            prints, pieces, weights = fingerprints.of_packed(payloads, names, inputs, kind)
            steps, classes = steps.repeat(pieces), classes.repeat(pieces)
        else:
            prints = fingerprints.of_payloads(
                payloads, inputs.schema, are_lines=kind.name == "lines"
            )
            weights = np.ones(len(payloads), np.int64)
        key = {"high": prints[0], "low": prints[1], "class": class_hashes.take(classes)}
        yield pa.record_batch(key | {"class_index": classes, "step": steps, "weight": weights})
