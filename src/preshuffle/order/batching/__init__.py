"""The values of `--batching`. Each is one file here, and one line in options/choices.py."""

import pkgutil

from preshuffle.options import OrderOptions
from preshuffle.options.choices import BATCHING_MODES
from preshuffle.order.batching.base import Batching


def batching_named(name: str) -> type[Batching]:
    mode: type[Batching] = pkgutil.resolve_name(f"{__name__}.{BATCHING_MODES[name].code}")
    return mode


def misaligned(epochs: list[tuple[int, int]], options: OrderOptions) -> bool:
    """Whether other batches may follow a short one, so that `.batch(B)` would cut wrongly.

    `epochs` has the steps and the examples of each epoch, in the order in which they are read.
    """
    if options.sequences.batch_tokens:
        return True
    short = [steps * options.batch_size > examples for steps, examples in epochs]
    ends_the_data = batching_named(options.batching).short_batch_is_last or epochs[-1][0] <= 1
    return any(short[:-1] if ends_the_data else short)
