"""MapExamples: the user's function, applied to the rows before they are labelled."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from preshuffle.options import Options
from preshuffle.reading.counts import ChunkCounts
from preshuffle.reading.map_function import find_function
from preshuffle.reading.mapping import MappedTable, Mapper, WaitingRows
from preshuffle.records.block import Block, sizes_of
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import (
    Each,
    Once,
    Only,
    Receive,
    Send,
    UnhintedTransform,
)
from preshuffle.transforms._runtime.step import UNMAPPED, checked, handover_to, setup_of


class MapExamples(UnhintedTransform):
    """Turns `TableBlock`s into `Block`s: it calls `options.map` once on each table.

    The function may add, change or drop columns and rows, and must treat each row by itself.
    `ReadExamples` must have the same options. Without a function, this step does nothing.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = checked(options, "MapExamples")

    def expand(self, tables: beam.PCollection) -> beam.PCollection:
        before = handover_to("MapExamples", tables, "ReadExamples", UNMAPPED)
        options, tables = before.with_options(self._options, "MapExamples"), before.elements
        if not options.map:
            return before.leave_on(tables, options=options)
        pipeline, context = tables.pipeline, context_of(tables.pipeline)
        mapper, monitor = (
            Mapper(find_function(options.map), setup_of(options, context.budget)),
            context.monitor,
        )

        def watched(results: Iterable[Any]) -> Iterator[Any]:
            for result in results:
                if isinstance(result, Block):
                    monitor.advance("read", int(sizes_of(result.examples).sum()))
                yield result

        settled = AsSingleton(before.facts)
        results = tables | "Map" >> Each(
            lambda table, own, known: watched(own.apply(table, known)), mapper, settled
        )
        described = AsIter(results | Only(MappedTable))
        mapped = AsSingleton(pipeline | "Settle" >> Once(mapper.settle, settled, described))
        if mapper.waits:
            waiting = results | "Wait" >> Send(
                lambda x: [x.parcel] if isinstance(x, WaitingRows) else []
            )
            results = (waiting,) | "Encode" >> Receive(
                lambda key, rows, own, known: watched(own.encode(key, rows, known)), mapper, mapped
            )
        counts = AsIter(before.counts), AsIter(results | Only(ChunkCounts))
        inputs = pipeline | "Account" >> Once(mapper.account, settled, mapped, *counts)
        rejects = before.rejects
        if rejects is not None:
            rejects = (rejects, results | "Rejects" >> Send()) | beam.Flatten()
        return before.leave_on(
            results | Only(Block),
            step="MapExamples",
            options=options,
            facts=inputs,
            rejects=rejects,
        )
