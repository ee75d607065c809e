"""Shares the files of each source out as chunks of work."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import UNSET

from preshuffle.dataset.manifest import SourceInfo
from preshuffle.kernel.arrays import slices_within
from preshuffle.options.memory import MIB
from preshuffle.options.source import Source, as_text
from preshuffle.reading.recognition import ListedSource, SideNotes, recognise
from preshuffle.reading.setup import ReadSetup
from preshuffle.sources.files import File, Found, Span, list_sources, stamp_of
from preshuffle.tables.linked_files import TABLE_OF_PATHS

_FILE_COST = 32 << 10  # Opening a file takes about as long as reading this many bytes.


@dataclass(frozen=True)
class Chunk:
    """Consecutive spans of one source and split, which one worker reads."""

    key: int  # Rises in input order, and leaves room for the numbers of the chunk's blocks.
    source: int
    format: str
    spans: tuple[Span, ...]
    spacing: int  # A file of twice as many bytes is cut.
    notes: SideNotes  # A source's first chunk has them.

    @property
    def nbytes(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    def cut(self, setup: ReadSetup) -> list["Chunk"]:
        """Divides a chunk that is one file, too large for one worker."""
        if len(self.spans) > 1 or self.nbytes < 2 * self.spacing:
            return [self]
        spacing = max(self.spacing // 2, self.nbytes >> 15)
        spans = setup.input_format(self.format).cut(self.spans[0].file, spacing)
        return [
            replace(self, key=self.key | part << 24, spans=(span,), spacing=spacing)
            for part, span in enumerate(spans)
        ]


def list_inputs(
    setup: ReadSetup, stats: Found | None = None
) -> tuple[list[SourceInfo], list[Chunk]]:
    options, budget = setup.options, setup.budget
    listed = list(list_sources(options.input, stats))
    found = recognise(listed, setup)
    total = sum(file.size + _FILE_COST for source in found for file in source.files)
    spacing = max(budget.block_bytes, min(total // (4 * budget.workers), 1024 * MIB))
    if setup.flags.media_kinds:  # The work is in those files, of which a table tells nothing.
        spacing = max(2 * TABLE_OF_PATHS, total // (16 * budget.workers))
    # A local run deals chunks out in turn, so they are small where that takes no cutting.
    together = max(min(budget.block_bytes, spacing), spacing // 4)
    sources, chunks = [], list[Chunk]()
    for index, (source, known) in enumerate(zip(options.input, found, strict=True)):
        sources.append(_describe(source, known, stamp_of(listed[index])))
        for number, spans in enumerate(_spans(known.files, together)):
            notes = SideNotes() if number else known.notes
            chunks.append(Chunk(len(chunks) << 40, index, known.format, spans, spacing, notes))
    return sources, chunks


def _spans(files: Sequence[File], nbytes: int) -> Iterator[tuple[Span, ...]]:
    """Groups of about so many bytes, each within one split."""
    for _, group in itertools.groupby(files, lambda file: file.split):
        own = list(group)
        for some in slices_within(np.array([file.size + _FILE_COST for file in own]), nbytes):
            yield tuple(Span(file, 0, file.size) for file in own[some])


def _describe(source: Source, known: ListedSource, stamp: str) -> SourceInfo:
    files = known.files
    names = "".join(f"{file.name}\0{file.size}\0" for file in files)
    return SourceInfo(
        name=source.label,
        path=as_text(source.path),
        format=known.format,
        split=source.split,
        subset=source.subset or UNSET,
        before=source.before or UNSET,
        split_files=known.split_files,
        files=len(files),
        bytes=sum(file.size for file in files),
        fingerprint=hashlib.sha256(names.encode(errors="replace")).hexdigest(),
        stamp=stamp,
    )
