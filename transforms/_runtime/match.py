"""The pass without payloads for `--continue-from` and `--dedup-by`."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton

from preshuffle.kernel.arrays import ints
from preshuffle.matching import sightings
from preshuffle.matching.duplicates import Deduplicator
from preshuffle.matching.matcher import Finding, Matcher
from preshuffle.matching.past import Past, Task
from preshuffle.matching.recall import Recaller
from preshuffle.matching.sightings import Routes, Sighted
from preshuffle.options import Options
from preshuffle.records.block import Block, Parcel, concat
from preshuffle.records.hops import Addressed
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.move import Move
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
def Deduplicate(given: Pair) -> Pair:
    """Takes the blocks and the `Inputs`, and gives them without duplicates."""
    blocks, inputs = given
    matcher = Deduplicator()
    sighted = blocks | _Sight(matcher)
    kept, findings, _ = (sighted, sighted | _Route()) | _Match(matcher)
    account = Shared(matcher.account, AsSingleton(inputs), AsIter(findings))
    return kept, blocks.pipeline | "Account" >> account


@transform
def Recall(given: Collections, options: Options) -> Collections:
    """Takes the blocks and the `Inputs`, and gives them marked, and the history as `Send` gives it.

    Under `pack` this is only the first round. In the place of the history it gives what the second
    takes after the blocks and the `Inputs`.
    """
    (blocks, inputs, *read), pipeline = given, given[0].pipeline
    matcher, limit = (
        Recaller(options, marks_pieces=bool(read)),
        context_of(pipeline).budget.block_rows,
    )

    def claim(_: int, tasks: Iterable[Task], past: Past, routes: Routes) -> Iterator[Addressed]:
        return (claims for task in tasks for claims in past.claims(task, routes, limit))

    sighted = blocks | _Sight(matcher)
    if not read:
        past = pipeline | "Open" >> Once(Past.of, matcher.options)
        routes = sighted | _Route(AsSingleton(past))
        known = AsSingleton(past), AsSingleton(routes)
        tasks = past | "List" >> Each(Past.tasks)
        read = [
            past,
            routes,
            tasks | "Claim" >> Gather(operator.attrgetter("number"), claim, *known),
        ]
    past, routes, claims = read
    marked, findings, solved = (sighted, routes, claims) | _Match(matcher)
    facts = AsSingleton(inputs), AsIter(findings), AsSingleton(past), AsSingleton(routes)
    accounted = pipeline | "Account" >> Shared(matcher.account, *facts)
    return marked, accounted, *([solved | "History" >> Send()] if matcher.is_last else read)


@transform
def _Sight(blocks: beam.PCollection, matcher: Matcher) -> beam.PCollection:
    return blocks | Each(lambda block: [matcher.sight(block)])


@transform
def _Route(sighted: beam.PCollection, *past: Any) -> beam.PCollection:
    budget = context_of(sighted.pipeline).budget

    def route(sizes: Iterable[tuple[int, int]], past: Past | None = None) -> Routes:
        return sightings.choose_routes(sizes, past.rows() if past else 0, budget)

    sizes = sighted | "Size" >> Each(lambda each: [(each.block.key, len(each.order))])
    return sighted.pipeline | Once(route, AsIter(sizes), *past)


@transform
def _Match(given: Collections, matcher: Matcher) -> Collections:
    """Takes the sighted blocks, their routes and any claims.

    Gives the blocks as the matcher leaves them, its findings, and all that its parts gave.
    """
    sighted, routing, *claims = given
    routes, transport = AsSingleton(routing), context_of(sighted.pipeline).transport

    def wait(each: Sighted) -> list[Parcel]:
        return [Parcel(each.block.key, each.sightings)] if len(each.order) else []

    def park(each: Sighted) -> list[Parcel]:
        order = pa.record_batch({"order": each.order.astype("i4")})
        return [Parcel(each.block.key, x) for x in (transport.park(each.block).examples, order)]

    def collect(index: int, parcels: Iterable[pa.RecordBatch], routes: Routes) -> list[Parcel]:
        return [Parcel(int(routes.block_keys[index]), concat(list(parcels)))]

    def join(key: int, parcels: Iterable[pa.RecordBatch]) -> Iterator[Block | Finding]:
        parts = list(parcels)
        (examples,), (order,), answers = (
            [part for part in parts if name in part.column_names]
            for name in ("class", "order", "count")
        )
        return matcher.apply(Block(key, examples), ints(order["order"]), answers)

    waiting = (sighted | "Wait" >> Send(wait),)
    sent = waiting | "Address" >> Receive(sightings.from_block, routes) | "ToParts" >> Move()
    for each in claims:
        sent += each | "ClaimsToParts" >> Move()
    solved = sent | "Solve" >> Receive(matcher.solve_part, routes)
    back = solved | Only(Addressed) | "ToBlocks" >> Move()
    answers = back | "Collect" >> Receive(collect, routes) | "Answers" >> Send()
    joined = (sighted | "Park" >> Send(park), answers) | "Join" >> Receive(join)
    findings = solved | "OfParts" >> Only(Finding), joined | "OfBlocks" >> Only(Finding)
    return joined | Only(Block), findings | beam.Flatten(), solved
