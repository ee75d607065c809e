"""Read a table with pandas, shuffle it in memory, and write a tf.train.Example for each row.

It is the usual loop at its best: Arrow's parser, rows from `tolist` and not from `iterrows`, and
features that are filled in place and not built from nested constructors.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

ROWS_AT_A_TIME = 1 << 16
LISTS = {"i": "int64_list", "f": "float_list"}


def main(source: Path, output: Path) -> None:
    (path,) = source.iterdir()
    if path.suffix == ".csv":
        table = pd.read_csv(path, engine="pyarrow", dtype_backend="pyarrow")
    else:
        table = pd.read_parquet(path, dtype_backend="pyarrow")
    order = np.random.default_rng(0).permutation(len(table))
    kinds = {name: LISTS.get(table[name].dtype.kind, "bytes_list") for name in table}

    output.mkdir()
    with tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
        for first in range(0, len(table), ROWS_AT_A_TIME):
            part = table.take(order[first : first + ROWS_AT_A_TIME])
            columns = [values_of(part[name], kind) for name, kind in kinds.items()]
            for row in zip(*columns, strict=True):
                example = tf.train.Example()
                features = example.features.feature
                for (name, kind), value in zip(kinds.items(), row, strict=True):
                    values = getattr(features[name], kind).value
                    if value is not None:
                        values.append(value)
                writer.write(example.SerializeToString())


def values_of(column: pd.Series, kind: str) -> list[object]:
    if kind == "bytes_list":
        column = column.astype("large_binary[pyarrow]")
    return column.to_numpy(object, na_value=None).tolist()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
