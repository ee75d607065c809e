"""ReadExamples: files in, blocks of examples out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsList, AsSingleton

from preshuffle.block import Block, lengths
from preshuffle.errors import UsageError
from preshuffle.inputs import reading
from preshuffle.inputs.listing import Chunk, check_apart, list_inputs
from preshuffle.manifest import SourceInfo
from preshuffle.options import Options
from preshuffle.transforms.primitives import Each, Flow, Gather, Once, Only, Transform
from preshuffle.transforms.site import site_of
from preshuffle.transforms.staging import staging_of


@dataclass(frozen=True)
class _Sources:
    infos: list[SourceInfo]


class ReadExamples(Transform):
    """Reads `options.input` as Arrow blocks of checked records, each with its class."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        if not options.input:
            raise UsageError("There is nothing to read.\nName a file, folder or glob with --input.")
        self._options = options

    def expand(self, begin: beam.pvalue.PBegin) -> Flow:
        options, site = self._options, site_of(begin.pipeline)
        budget, monitor = site.budget, site.monitor
        staging = staging_of(begin.pipeline, options.output) if options.output else site.staging
        if staging and site.staging is None:  # No driver has looked at the output yet.
            check_apart(options, staging.output)

        def list_(_: bytes) -> Iterator[_Sources | Chunk]:
            sources, chunks = list_inputs(options, budget)
            monitor.listed(sources)
            yield _Sources(sources)
            yield from chunks

        def cut(_: int, chunks: Iterable[Chunk]) -> list[Chunk]:
            return [part for chunk in chunks for part in chunk.cut(options, budget)]

        def survey(_: int, chunks: Iterable[Chunk]) -> list[reading.Survey]:
            return [reading.survey(chunk, options, budget) for chunk in chunks]

        def settle(sources: _Sources, surveys: list[reading.Survey]) -> reading.Settled:
            return reading.settle(sources.infos, surveys, options, budget)

        def read(_: int, chunks: Iterable[Chunk], settled: reading.Settled) -> Iterator[Any]:
            for chunk in chunks:
                for result in reading.read_chunk(chunk, settled, options, budget, staging):
                    if isinstance(result, Block):
                        monitor.advance("read", int(lengths(result.examples).sum()))
                    yield result
                monitor.consumed(chunk.nbytes)

        listed = begin | beam.Impulse() | "List" >> Each(list_)
        chunks = listed | Only(Chunk) | "Cut" >> Gather(_key, cut)
        surveys = chunks | "Survey" >> Gather(_key, survey)
        settled = begin | "Settle" >> Once(
            settle, AsSingleton(listed | Only(_Sources)), AsList(surveys)
        )
        results = chunks | "Read" >> Gather(_key, read, AsSingleton(settled))
        receipts = results | Only(reading.Receipt)
        inputs = begin | "Account" >> Once(
            reading.account, AsSingleton(settled), AsIter(receipts), options.max_bad_records
        )
        return Flow(results | Only(Block), inputs)


def _key(chunk: Chunk) -> int:
    return chunk.key
