"""The history that a continuation stores: the values that the run has trained on or held out.

It has a row for a value in a class and split. `count` is how often that was trained on or, outside
`train`, how many examples with it were held out. `copies` is how many examples with it the input
had for that split. A value in `train` that has no row is one unseen example.

The rows are sorted by fingerprint, and cut into *parts* by its highest bits.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from preshuffle.dataset import filenames
from preshuffle.dataset.long_table import write_row_groups
from preshuffle.dataset.manifest import FileInfo, Inputs, Manifest
from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel.arrays import Hashes, Ints
from preshuffle.records.block import concat, with_columns

KEY = "high", "low", "class"
"""The two halves of a value's fingerprint, and a hash of the name of its class."""

SCHEMA = pa.schema(
    dict.fromkeys(KEY, pa.uint64())
    | {"split": pa.large_string(), "count": pa.int64(), "copies": pa.int64()}
)
_ROWS_IN_A_GROUP = 1 << 17


def part_of(high: Hashes, parts: int) -> Ints:
    """With a multiple of `parts`, each part is cut into that many."""
    return ((high >> np.uint64(32)) * np.uint64(parts) >> np.uint64(32)).view(np.int64)


def write_part(
    folder: str, number: int, inputs: Inputs, stretches: Iterable[pa.RecordBatch]
) -> FileInfo:
    """Takes sorted stretches of rows, which do not overlap, in any order."""
    in_order = sorted(stretches, key=lambda rows: rows["high"][0].as_py())
    tables = (pa.table(rows).cast(SCHEMA) for rows in in_order)
    assert inputs.continued
    name, others = filenames.history_name(number, inputs.continued.history_parts), SCHEMA.names[2:]
    return write_row_groups(folder, name, tables, _ROWS_IN_A_GROUP, use_dictionary=others)


def files_of(manifest: Manifest) -> dict[int, FileInfo]:
    """By the number of their part. An empty part has no file."""
    parts = manifest.inputs.continued.history_parts if manifest.inputs.continued else 0
    files = {file.name: file for file in manifest.files}
    names = (filenames.history_name(number, parts) for number in range(parts))
    return {number: files[name] for number, name in enumerate(names) if name in files}


def read_part(stored: StoredDataset, file: FileInfo | None) -> pa.RecordBatch:
    """Its column `split` is a dictionary."""
    rows = pa.RecordBatch.from_pylist([], SCHEMA)
    if file:
        rows = concat(stored.whole_table(file.name).to_batches())
    return with_columns(rows, split=rows["split"].dictionary_encode())
