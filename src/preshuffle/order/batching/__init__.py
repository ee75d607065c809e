"""The ways of packing examples into batches and putting the batches in order."""

import pkgutil

from preshuffle.options.choices import BATCHING_MODES
from preshuffle.order.batching.base import Batching


def batching_named(name: str) -> type[Batching]:
    mode: type[Batching] = pkgutil.resolve_name(f"{__name__}.{BATCHING_MODES[name].code}")
    return mode
