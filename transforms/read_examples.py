"""ReadExamples: files in, blocks of examples out."""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsList, AsSingleton

from preshuffle.dataset.manifest import SourceInfo
from preshuffle.errors import UsageError
from preshuffle.options import Options
from preshuffle.reading import settling
from preshuffle.reading.chunks import Chunk, list_inputs
from preshuffle.reading.counts import ChunkCounts
from preshuffle.reading.inheritance import inherit
from preshuffle.reading.read import account, read_chunk
from preshuffle.reading.tokenizer_files import find_tokenizer
from preshuffle.records.block import Block, TableBlock, sizes_of
from preshuffle.sources.files import Found
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.list_files import listed_files
from preshuffle.transforms._runtime.primitives import (
    Each,
    Gather,
    Once,
    Only,
    Send,
    Shared,
    UnhintedTransform,
)
from preshuffle.transforms._runtime.step import (
    UNMAPPED,
    Handover,
    checked,
    setup_of,
    used_in_reading,
)

_KEY = operator.attrgetter("key")


class ReadExamples(UnhintedTransform):
    """Reads `options.input` as `Block`s of checked examples. Apply it to the pipeline.

    With `options.map`, it gives `TableBlock`s, which `MapExamples` turns into `Block`s.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = inherit(checked(options, "ReadExamples"))
        if not self._options.input:
            raise UsageError("There is nothing to read.\nGive it Options(input=PATH).")

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        if not isinstance(begin, beam.pvalue.PBegin):
            raise UsageError(
                "ReadExamples expects the pipeline itself, and is applied to a PCollection.\n"
                "Write pipeline | ReadExamples(options), or use CollectExamples for elements."
            )
        context = context_of(begin.pipeline)
        setup, monitor = setup_of(self._options, context.budget), context.monitor
        options = setup.options

        def list_(_: bytes, found: Found | None) -> Iterator[list[SourceInfo] | Chunk]:
            sources, chunks = list_inputs(setup, found)
            monitor.listed(sources)
            yield sources
            yield from chunks

        def cut(_: int, chunks: Iterable[Chunk]) -> list[Chunk]:
            return [part for chunk in chunks for part in chunk.cut(setup)]

        def survey(_: int, chunks: Iterable[Chunk]) -> list[settling.ChunkFindings]:
            return [settling.survey(chunk, setup) for chunk in chunks]

        def read(_: int, chunks: Iterable[Chunk], settled: settling.Settled) -> Iterator[Any]:
            for chunk in chunks:
                for result in read_chunk(chunk, settled, setup):
                    if isinstance(result, Block):
                        monitor.advance("read", int(sizes_of(result.examples).sum()))
                    yield result
                monitor.consumed(chunk.nbytes)

        listed = (
            begin
            | beam.Impulse()
            | "List" >> Each(list_, listed_files(begin.pipeline, options.input))
        )
        chunks = listed | Only(Chunk) | "Cut" >> Gather(_KEY, cut)
        findings = chunks | "Survey" >> Gather(_KEY, survey)
        settle = functools.partial(settling.settle, tokenizer=find_tokenizer(self._options))
        settled = begin | "Settle" >> Once(
            settle, AsSingleton(listed | Only(list)), AsList(findings), setup
        )
        results = chunks | "Read" >> Gather(_KEY, read, AsSingleton(settled))
        counts = results | Only(ChunkCounts)
        rejects = results | "Rejects" >> Send() if options.max_bad_records else None
        used = used_in_reading(self._options, "ReadExamples")
        if self._options.map:
            handover = Handover(UNMAPPED, self._options, used, settled, rejects, counts)
            return handover.leave_on(results | Only(TableBlock))
        inputs = begin | "Account" >> Shared(account, AsSingleton(settled), AsIter(counts), setup)
        handover = Handover("ReadExamples", self._options, used, inputs, rejects, counts)
        return handover.leave_on(results | Only(Block))
