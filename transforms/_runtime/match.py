"""The pass without payloads for `--continue-from` and `--dedup-by`.

A build may take it three times, and Flink's optimiser walks every path through the graph. So only
two paths lead through it: the routes follow from what was read, and not from the blocks at hand.
"""

import operator
from collections.abc import Iterable, Iterator

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton

from preshuffle.dataset.manifest import Inputs
from preshuffle.kernel.arrays import ints
from preshuffle.matching import sightings
from preshuffle.matching.duplicates import Deduplicator
from preshuffle.matching.matcher import Finding, Matcher
from preshuffle.matching.past import Past, Task
from preshuffle.matching.recall import Recaller
from preshuffle.matching.sightings import Routes, Sighted
from preshuffle.options import Options
from preshuffle.records.block import Block, Parcel
from preshuffle.records.hops import Addressed
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.move import Relay
from preshuffle.transforms._runtime.numbering import Pair
from preshuffle.transforms._runtime.primitives import (
    Each,
    Gather,
    Once,
    Only,
    Receive,
    Send,
    Shared,
    transform,
)

Collections = tuple[beam.PCollection, ...]


@transform
def Deduplicate(given: Collections) -> Pair:
    """Takes the blocks, their `Inputs` and those of the reading. Gives the first two anew."""
    (blocks, inputs, read), pipeline, matcher = given, given[0].pipeline, Deduplicator()
    route = Once(sightings.choose_routes, AsSingleton(read), None, 0, context_of(pipeline).budget)
    kept, findings, _ = (blocks, pipeline | "Route" >> route) | _Match(matcher)
    account = Shared(matcher.account, AsSingleton(inputs), AsIter(findings))
    return kept, pipeline | "Account" >> account


@transform
def Recall(given: Collections, options: Options) -> Collections:
    """Takes the blocks and the `Inputs`, and gives them marked, and the history as `Send` gives it.

    Under `pack` this is only the first round. In the place of the history it gives what the second
    takes after the blocks and the `Inputs`.
    """
    blocks, inputs, *opened = given
    matcher = Recaller(options, marks_pieces=bool(opened))
    past, routes, claims = opened or inputs | _ReadPast(options)
    marked, findings, solved = (blocks, routes, claims) | _Match(matcher)
    facts = AsSingleton(inputs), AsIter(findings), AsSingleton(past), AsSingleton(routes)
    accounted = blocks.pipeline | "Account" >> Shared(matcher.account, *facts)
    if matcher.is_last:
        return marked, accounted, solved | "History" >> Send()
    return marked, accounted, past, routes, claims


@transform
def _ReadPast(inputs: beam.PCollection, options: Options) -> Collections:
    """Gives the `Past`, the routes, and the claims."""
    pipeline, budget = inputs.pipeline, context_of(inputs.pipeline).budget

    def route(read: Inputs, past: Past) -> Routes:
        return sightings.choose_routes(read, options.pack_length, past.rows(), budget)

    def claim(_: int, tasks: Iterable[Task], past: Past, routes: Routes) -> Iterator[Addressed]:
        return (claims for task in tasks for claims in past.claims(task, routes, budget))

    past = pipeline | "Open" >> Once(Past.of, options)
    routes = pipeline | "Route" >> Once(route, AsSingleton(inputs), AsSingleton(past))
    read = Gather(operator.attrgetter("number"), claim, AsSingleton(past), AsSingleton(routes))
    return past, routes, past | "List" >> Each(Past.tasks) | "Claim" >> read


@transform
def _Match(given: Collections, matcher: Matcher) -> Collections:
    """Takes the blocks, the routes and any claims.

    Gives the blocks as the matcher leaves them, its findings, and all that its parts gave.
    """
    blocks, routing, *claims = given
    routes, transport = AsSingleton(routing), context_of(blocks.pipeline).transport

    def wait(each: Sighted) -> list[Parcel]:
        return [Parcel(each.block.key, each.sightings)] if len(each.order) else []

    def park(each: Sighted) -> list[Parcel]:
        order = pa.record_batch({"order": each.order.astype("i4")})
        return [Parcel(each.block.key, x) for x in (transport.park(each.block).examples, order)]

    def join(key: int, parcels: Iterable[pa.RecordBatch]) -> Iterator[Block | Finding]:
        parts = list(parcels)
        (examples,), (order,), answers = (
            [part for part in parts if name in part.column_names]
            for name in ("class", "order", "count")
        )
        return matcher.apply(Block(key, examples), ints(order["order"]), answers)

    sighted = blocks | "Sight" >> Each(lambda block: [matcher.sight(block)])
    waiting = (sighted | "Wait" >> Send(wait),)
    sent = waiting | "Address" >> Receive(sightings.from_block, routes) | "ToParts" >> Relay()
    for each in claims:
        sent += each | "ClaimsToParts" >> Relay()
    solved = sent | "Solve" >> Receive(matcher.solve_part, routes)
    back = solved | Only(Addressed) | "ToBlocks" >> Relay()
    answers = back | "Collect" >> Receive(sightings.to_blocks) | "Answers" >> Send()
    joined = (sighted | "Park" >> Send(park), answers) | "Join" >> Receive(join)
    findings = solved | "OfParts" >> Only(Finding), joined | "OfBlocks" >> Only(Finding)
    return joined | Only(Block), findings | beam.Flatten(), solved
