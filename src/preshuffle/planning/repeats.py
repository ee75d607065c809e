"""When the classes of a continuation begin to repeat, from the counts alone."""

import numpy as np

from preshuffle.kernel.arrays import Ints, copies
from preshuffle.order.batching.reseated import Reseated
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.epochs import Epochs

_MOST_PLACES = 1 << 20  # That are tried in an epoch whose steps take the streams in any order.


def first_repeats(epochs: Epochs, classes: Ints | None = None) -> Ints:
    """The step at which each class, or each of these, first has a seen or repeated example, or -1.

    Steps count through the epochs of the continuation. They are estimates under --length-by and
    --unique-by, and may be a little off beyond 500 classes or a million examples.
    """
    classes = np.arange(len(epochs[0].found)) if classes is None else classes
    steps, before = np.full_like(classes, -1), 0
    for epoch in epochs:
        if epoch.split != "train" or epoch.unseen is None:
            continue
        turning = np.flatnonzero((steps < 0) & (epoch.written > epoch.unseen)[classes])
        steps[turning] = before + _steps_after(epoch, classes[turning], epoch.unseen)
        before += epoch.batching.steps
    return steps


def _steps_after(epoch: EpochPlan, classes: Ints, unseen: Ints) -> Ints:
    """The first step of the epoch in which each class has more than its unseen examples."""
    batching = epoch.batching.drafted if isinstance(epoch.batching, Reseated) else epoch.batching
    steps = np.full_like(classes, batching.steps - 1)  # Where `mixed` has its fill.
    inside = np.flatnonzero(batching.lengths[classes] > unseen[classes])
    if len(classes := classes[inside]):
        most = 1 if epoch.rings.crosses_laps else max(_MOST_PLACES // len(classes), 1)
        tried = (batching.lengths - unseen)[classes].clip(max=most)
        positions = np.full_like(classes, batching.span)
        for some, later in copies(tried, _MOST_PLACES // 16):
            owners = classes[some]
            seats = batching.pack(owners, unseen[owners] + later)
            np.minimum.at(positions, some, batching.order(owners, *seats))
        steps[inside] = batching.steps_at(positions)
    return np.asarray(steps * (epoch.batching.steps / batching.steps), np.int64)
