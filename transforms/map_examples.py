"""MapExamples: the user's function, applied to the rows before they are labelled."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from preshuffle.options import Options, ReadOptions
from preshuffle.reading.map_function import find_function
from preshuffle.reading.mapping import MappedCounts, Mapper
from preshuffle.reading.read import Settled
from preshuffle.records.block import Block, TableBlock, sizes_of
from preshuffle.transforms._runtime.beam_internals import UnhintedTransform
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import Each, Once, Only, Send
from preshuffle.transforms._runtime.step import UNMAPPED, checked, demands_of, handover_to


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
        options, monitor = (
            before.with_options(self._options, "MapExamples"),
            context_of(tables.pipeline).monitor,
        )
        if not options.map:
            return before.leave_on(tables, options=options)
        output = demands_of(options, mapped=True)
        mapper = Mapper(find_function(options.map), ReadOptions.of(options), output)

        def apply(block: TableBlock, mapper: Mapper, settled: Settled) -> Iterator[Any]:
            for result in mapper.apply(block, settled):
                if isinstance(result, Block):
                    monitor.advance("read", int(sizes_of(result.examples).sum()))
                yield result

        settled = AsSingleton(before.facts)
        results = tables | "Map" >> Each(apply, mapper, settled)
        inputs = tables.pipeline | "Account" >> Once(
            mapper.account, settled, AsIter(before.counts), AsIter(results | Only(MappedCounts))
        )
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
