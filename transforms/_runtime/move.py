"""Sends rows from every element to any number of keys, in as many hops as that number asks for."""

import apache_beam as beam

from preshuffle.records import hops
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import Receive, Send, Work, transform


@transform
def Move(elements: beam.PCollection, set_out: Work = hops.set_out) -> tuple[beam.PCollection, ...]:
    """Takes `hops.Addressed` rows, or what `set_out` does, and gives what a `Receive` takes.

    The graph is made before the input's size is known, so it has a stage for every possible hop.
    Rows join in as late as they can, and the stages before that stay empty.
    """
    budget = context_of(elements.pipeline).budget
    sent: tuple[beam.PCollection, ...] = ()
    for left in reversed(range(budget.hops)):
        if sent:
            # A store keeps all the parcels of one call of `forward` in one file.
            blocks = sent | f"Halt{left}" >> Receive(hops.in_blocks, budget)
            sent = (blocks | f"Forward{left}" >> Send(hops.forward, left),)
        sent += (elements | f"SetOut{left}" >> Send(set_out, left, budget),)
    return sent


@transform
def Relay(elements: beam.PCollection) -> tuple[beam.PCollection, ...]:
    """Like `Move`, for rows so light that on a cluster they can always take two hops.

    Each place where rows may join in multiplies the paths that Flink's optimiser walks.
    """
    context = context_of(elements.pipeline)
    if context.is_local:
        return tuple(elements | Move())
    sent = elements | "SetOut" >> Send(hops.first_hop, 2)
    blocks = (sent,) | "Halt" >> Receive(hops.in_blocks, context.budget)
    return (blocks | "Forward" >> Send(hops.forward, 0),)
