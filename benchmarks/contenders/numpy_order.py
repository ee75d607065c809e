"""The in-memory ordering that the TensorFlow script and the lean script share."""

import numpy as np
from numpy.typing import NDArray


def pure_batches(labels: NDArray[np.int64], batch_size: int) -> NDArray[np.int64]:
    """Input positions, one row a batch: each row of one class, the rows in random order."""
    rng = np.random.default_rng(0)
    by_class = np.argsort(labels, kind="stable")
    kept = []
    for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
        rng.shuffle(members)
        kept.append(members[len(members) % batch_size :])
    batches = np.concatenate(kept).reshape(-1, batch_size)
    return batches[rng.permutation(len(batches))]
