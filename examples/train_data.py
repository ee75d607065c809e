"""Builds the dataset that train_keras.py and train_torch.py learn from.

Usage: python examples/train_data.py DIR
"""

import json
import sys
import tempfile

import numpy as np

import preshuffle

CENTRES = [(-2, 0), (2, 0), (0, 3)]


def main(folder: str) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as table:
        # Three clouds of points, one after another: the worst input for a shuffle buffer.
        for label, centre in enumerate(CENTRES):
            for point in np.random.default_rng(label).normal(centre, 0.7, (1000, 2)):
                print(json.dumps({"point": point.round(3).tolist(), "label": label}), file=table)
        table.flush()
        splits = {"train": 0.8, "test": 0.2}
        preshuffle.build(table.name, folder, class_by="label", batch_size=32, split=splits)


if __name__ == "__main__":
    main(sys.argv[1])
