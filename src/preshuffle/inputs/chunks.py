"""Tells the format of each source, and shares its files out as chunks of work."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import SourceInfo
from preshuffle.errors import UsageError, listing, suggestion
from preshuffle.inputs.base import File, InputFormat, Span
from preshuffle.inputs.files import WILDCARD, Found, list_sources, stamp_of
from preshuffle.inputs.registry import INPUT_FORMATS, input_of
from preshuffle.kernel.arrays import slices_within
from preshuffle.options import ReadOptions
from preshuffle.options.memory import MIB, Budget
from preshuffle.options.source import Source, as_text
from preshuffle.storage import join

_SHARD = re.compile(r"/(\w+-e\d{4})-\d+-of-\d+\.(tfrecord|parquet|jsonl)(\.gz|\.zst)?$")


_FILE_COST = 32 << 10  # Opening a file takes about as long as reading this many bytes.


@dataclass(frozen=True)
class Chunk:
    """Consecutive spans of one source, which one worker reads."""

    key: int  # Rises in input order, and leaves room for the numbers of the chunk's blocks.
    source: int
    format: str
    spans: tuple[Span, ...]
    spacing: int  # A file of twice as many bytes is cut.

    @property
    def nbytes(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    def reader(self, options: ReadOptions, budget: Budget, demands: Demands) -> InputFormat:
        return input_of(self.format, options, budget, demands)

    def cut(self, options: ReadOptions, budget: Budget, demands: Demands) -> list["Chunk"]:
        """Divides a chunk that is one file, too large for one worker."""
        if len(self.spans) > 1 or self.nbytes < 2 * self.spacing:
            return [self]
        spacing = max(self.spacing // 2, self.nbytes >> 15)
        spans = self.reader(options, budget, demands).cut(self.spans[0].file, spacing)
        return [
            Chunk(self.key | part << 24, self.source, self.format, (span,), spacing)
            for part, span in enumerate(spans)
        ]


def list_inputs(
    options: ReadOptions, budget: Budget, demands: Demands, stats: Found | None = None
) -> tuple[list[SourceInfo], list[Chunk]]:
    listed = list(list_sources(options.input, stats))
    found = [
        _recognise(*pair, options, budget, demands)
        for pair in zip(options.input, listed, strict=True)
    ]
    total = sum(file.size + _FILE_COST for _, files in found for file in files)
    spacing = max(budget.block_bytes, min(total // (4 * budget.workers), 1024 * MIB))
    # A local run deals chunks out in turn, so they are small where that takes no cutting.
    together = max(budget.block_bytes, spacing // 4)
    sources, chunks = [], list[Chunk]()
    for index, (source, (format_, files)) in enumerate(zip(options.input, found, strict=True)):
        sources.append(_describe(source, format_, files, stamp_of(listed[index])))
        for some in slices_within(np.array([file.size + _FILE_COST for file in files]), together):
            spans = tuple(Span(file, 0, file.size) for file in files[some])
            chunks.append(Chunk(len(chunks) << 40, index, format_, spans, spacing))
    return sources, chunks


def _recognise(
    source: Source, files: list[File], options: ReadOptions, budget: Budget, demands: Demands
) -> tuple[str, Sequence[File]]:
    name = (
        source.format
        or options.input_format
        or next(n for n, known in INPUT_FORMATS.items() if known.claims(files))
    )
    if name not in INPUT_FORMATS:
        raise UsageError(
            f"There is no input format {name!r}.\n"
            f"{suggestion(name, INPUT_FORMATS)}The formats are {listing(INPUT_FORMATS)}."
        )
    if not WILDCARD.search(source.path):
        _check_one_epoch(source, files)
    return name, input_of(name, options, budget, demands).select(files)


def _check_one_epoch(source: Source, files: Sequence[File]) -> None:
    """All of a built dataset as one source would leak its test split, and repeat its epochs."""
    epochs = sorted({found[1] for file in files if (found := _SHARD.search(file.path))})
    if len(epochs) > 1:
        raise UsageError(
            f"{source.path} holds several splits or epochs of a dataset: {listing(epochs, 4)}.\n"
            f"Select what to read with a glob, such as '{join(source.path, epochs[-1])}-*'."
        )


def _describe(source: Source, format_: str, files: Sequence[File], stamp: str) -> SourceInfo:
    names = "".join(f"{file.name}\0{file.size}\0" for file in files)
    return SourceInfo(
        name=source.label,
        path=as_text(source.path),
        format=format_,
        split=source.split,
        files=len(files),
        bytes=sum(file.size for file in files),
        fingerprint=hashlib.sha256(names.encode(errors="replace")).hexdigest(),
        stamp=stamp,
    )
