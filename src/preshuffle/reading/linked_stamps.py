"""Tells whether the files that a table's paths name are those from which a dataset was built."""

from collections.abc import Sequence

from msgspec import UNSET, UnsetType

from preshuffle.inputs.base import TableInput
from preshuffle.reading.chunks import Chunk
from preshuffle.reading.setup import ReadSetup


def as_stored(stamp: int) -> str | UnsetType:
    return f"{stamp % (1 << 128):032x}" if stamp else UNSET


def linked_stamp_of(chunks: Sequence[Chunk], setup: ReadSetup) -> str | UnsetType:
    """That of a source's files as they are now. It reads the tables, and none of those files."""
    reader = setup.input_format(chunks[0].format)
    assert isinstance(reader, TableInput)
    layout = reader.settle([reader.survey(chunk.spans) for chunk in chunks])
    return as_stored(sum(reader.linked_stamp(chunk.spans, layout) for chunk in chunks))
