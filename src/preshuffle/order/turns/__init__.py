"""The values of `--order`, which say in what sequence the classes take their turns.

A turn is one example under `--batching mixed`, and one batch under `pure`.
"""

from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions
from preshuffle.order.turns.base import RandomTurns, Turns
from preshuffle.order.turns.cycle import CycleTurns
from preshuffle.order.turns.even import EvenTurns
from preshuffle.order.turns.riffle import RiffleTurns


def turns_for(options: OrderOptions, counts: Ints, cycle: Ints | None, key: int) -> Turns:
    if cycle is not None:
        return CycleTurns(counts, cycle)
    if options.order == "even":
        return EvenTurns(counts, key)
    keeps_sequence = options.no_shuffle or options.laps_in_order
    return RiffleTurns(counts, key) if keeps_sequence else RandomTurns(counts, key)
