"""Reads a chunk of the input as blocks of examples, each with its class and split."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec
import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.formats.defects import BadRecord
from preshuffle.options.memory import MIB
from preshuffle.reading import counts
from preshuffle.reading.chunks import Chunk
from preshuffle.reading.coalescing import coalesce
from preshuffle.reading.counts import ChunkCounts
from preshuffle.reading.labelling import Labeller
from preshuffle.reading.settling import Settled
from preshuffle.reading.setup import ReadSetup
from preshuffle.reading.size_warnings import size_warnings
from preshuffle.reading.tracing import Tracer, attach
from preshuffle.records.block import Block, Parcel, TableBlock
from preshuffle.records.input_block import InputBlock
from preshuffle.records.rejects import Rejects, lines_parcel
from preshuffle.records.rows.row_schema import RowSchema

_SAMPLE = 128


def read_chunk(
    chunk: Chunk, settled: Settled, setup: ReadSetup
) -> Iterator[Block | TableBlock | Parcel | ChunkCounts]:
    """Yields the chunk's blocks, the lines of its bad records in parcels, and last its counts."""
    options, keys, tracer = setup.options, itertools.count(chunk.key), Tracer(chunk)
    labeller = labeller_for(chunk.key, chunk.source, settled, setup, settled.row_schema)
    source = settled.sources[chunk.source]
    by_name = chunk.spans[0].file.split or "train"  # The files of a chunk share their split.

    def results() -> Iterator[pa.RecordBatch | TableBlock | bytes]:
        for block in _blocks(chunk, settled, setup):
            split = options.input[chunk.source].split or block.split or by_name
            if isinstance(block, BadRecord):
                yield labeller.reject(block, split)
                continue
            labeller.counts.linked_stamp += block.linked_stamp
            if options.origins and len(block):
                block = replace(block, carried=tracer.columns(block.places))
            if not (setup.is_mapped and len(block)):
                yield from labeller.label(block, split)
                continue
            yield from (labeller.reject(bad, split) for _, bad in block.bad)
            labeller.counts.examples[split] += len(block)
            for part in _by_file(block) if source.is_records else [block]:
                table = attach(settled.row_schema.table(part.examples), part.carried)
                first, last = part.places(0), part.places(len(part) - 1)
                yield TableBlock(next(keys), chunk.source, split, table, first, last)

    input_bytes, lines = sum(info.bytes for info in settled.inputs.sources), bytearray()
    for result in coalesce(results(), setup.budget, input_bytes):
        if not isinstance(result, bytes):
            yield result if isinstance(result, TableBlock) else Block(next(keys), result)
            continue
        lines += result
        if len(lines) >= MIB:
            yield lines_parcel(next(keys), lines)
            lines.clear()
    if lines:
        yield lines_parcel(next(keys), lines)
    yield replace(labeller.counts, files=tracer.files() if options.origins else None)


def labeller_for(
    key: int, source: int, settled: Settled, setup: ReadSetup, rows: RowSchema
) -> Labeller:
    """`rows` are the columns of the rows that it will get."""
    options, inputs, output = setup.options, settled.inputs, setup.output
    copied = [each.is_copied for each in settled.sources]
    # A format that declares its features takes their statistics itself, as it writes.
    takes_census = any(copied) and not (output.typed_features and all(copied))
    return Labeller(
        setup,
        inputs,
        ChunkCounts(key, source),
        options.input[source].label,
        Rejects(options.max_bad_records),
        split_from=None if options.input[source].split else options.splits.split_from,
        encoder=settled.encoder(source, setup, rows),
        tokenizer=settled.tokenizer,
        takes_census=takes_census,
        beside_records=any(copied) and output.wants_records,
        lists={name for name, info in inputs.schema.items() if info.max_count > 1},
    )


def _blocks(chunk: Chunk, settled: Settled, setup: ReadSetup) -> Iterator[InputBlock | BadRecord]:
    """What the format reads. Rows get the columns that all the sources share."""
    source = settled.sources[chunk.source]
    is_unchecked = not chunk.spans[0].start
    for block in setup.input_format(chunk.format, chunk.key).read(chunk.spans, source.layout):
        if isinstance(block, BadRecord) or not len(block):
            yield block
        elif source.is_copied:
            if is_unchecked:
                setup.output.check_sample(block.examples[:_SAMPLE], block.places.path(0))
            is_unchecked = False
            yield block
        else:
            rows = settled.conformed(source, block.examples, block.places(0))
            yield replace(block, examples=rows)


def _by_file(block: InputBlock) -> Iterator[InputBlock]:
    """Tiny files are read together, and what --map gives is traced to its table's one file."""
    paths = block.places.paths
    starts = [row for row in range(len(paths)) if not row or paths[row] != paths[row - 1]]
    return itertools.starmap(block.part, itertools.pairwise([*starts, len(block)]))


def account(settled: Settled, chunks: Iterable[ChunkCounts], setup: ReadSetup) -> Inputs:
    inputs = counts.account(settled.inputs, chunks, setup)
    doubts = [
        warning
        for info, source in zip(inputs.sources, settled.sources, strict=True)
        for warning in size_warnings(info, source, setup.options)
    ]
    return msgspec.structs.replace(inputs, warnings=[*inputs.warnings, *doubts])
