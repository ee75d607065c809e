"""Reads tables through the input formats alone, which is quicker than a build."""

import dataclasses
from typing import NamedTuple

from preshuffle import Options
from preshuffle.dataset.manifest import Inputs
from preshuffle.kernel import frames
from preshuffle.kernel.example import features_of, values_of
from preshuffle.options import OutputOptions, ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.outputs import output_of
from preshuffle.reading.chunks import list_inputs
from preshuffle.reading.counts import ChunkCounts
from preshuffle.reading.read import account, read_chunk
from preshuffle.reading.settling import settle, survey
from preshuffle.reading.setup import ReadSetup
from preshuffle.records.block import Block

ROOMY = Budget(workers=1)
# A block of text is a few bytes, so every boundary between blocks and chunks gets its turn.
CRAMPED = Budget(workers=3, block_bytes=128, block_rows=3)


class Result(NamedTuple):
    payloads: list[bytes]
    inputs: Inputs

    @property
    def rows(self):
        """Each example's features: a single value stands for itself, and None for no value."""
        return [
            {name: _plain(values_of(feature)) for name, feature in features_of(payload).items()}
            for payload in self.payloads
        ]

    @property
    def kinds(self):
        return {name: info.kind for name, info in self.inputs.schema.items()}

    @property
    def warnings(self):
        return "\n".join(self.inputs.warnings)

    def column(self, name):
        return [row[name] for row in self.rows]


def _plain(values):
    values = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in values]
    return values if len(values) > 1 else next(iter(values), None)


def blocks_in(budget, input, **given):
    """The columns of each block, and the description of the input."""
    options = Options(input=input, **given)
    setup = ReadSetup(ReadOptions.of(options), budget, output_of(OutputOptions.of(options)))
    sources, whole = list_inputs(setup)
    if budget is CRAMPED:
        whole = [dataclasses.replace(chunk, spacing=chunk.nbytes // 2) for chunk in whole]
    chunks = [part for chunk in whole for part in chunk.cut(setup)]
    settled = settle(sources, [survey(chunk, setup) for chunk in chunks], setup)
    results = [x for chunk in chunks for x in read_chunk(chunk, settled, setup)]
    inputs = account(settled, [x for x in results if isinstance(x, ChunkCounts)], setup)
    return [x.examples for x in results if isinstance(x, Block)], inputs


def read_within(budget, input, **given):
    blocks, inputs = blocks_in(budget, input, **given)
    return Result(
        [x for each in blocks for x in frames.payloads(each["payload"]).to_pylist()], inputs
    )


def read(input, **options):
    """Reads in large blocks and in tiny ones, and insists on the same result."""
    result = read_within(ROOMY, input, **options)
    assert read_within(CRAMPED, input, **options) == result
    return result


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
