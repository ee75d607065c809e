"""Finds the files of each source, and shares them out as chunks of work."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from preshuffle.arrays import slices_within
from preshuffle.block import changed
from preshuffle.budget import MIB, Budget
from preshuffle.errors import DataError, UsageError, listing, suggestion
from preshuffle.inputs.base import File, InputFormat, Span
from preshuffle.inputs.formats import INPUT_FORMATS
from preshuffle.inputs.rejects import REJECTS
from preshuffle.layout import MANIFEST, TABLES
from preshuffle.manifest import Inputs, SourceInfo
from preshuffle.options import SOURCE, Options
from preshuffle.source import Source, as_text
from preshuffle.storage import FileStat, join, storage_of

# Not every name with a leading underscore: skipping real data unasked would be worse than an error.
_LITTER = re.compile(
    r"\..*|_+SUCCESS.*|_+FAILED|_+DONE|_temporary|_(common_)?metadata|_(started|committed)_\d+"
    r"|_delta_log|_spark_metadata|_logs|.*_\$folder\$|beam-temp-.*|__MACOSX|__pycache__"
    r"|Thumbs\.db|desktop\.ini|@eaDir|\$RECYCLE\.BIN|lost\+found|Icon\r",
    re.IGNORECASE | re.DOTALL,
)
_WILDCARD = re.compile(r"[*?\[]")
_SHARD = re.compile(r"/(\w+-e\d{4})-\d+-of-\d+\.tfrecord(\.gz)?$")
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

    def reader(self, options: Options, budget: Budget) -> InputFormat:
        return INPUT_FORMATS[self.format](options, budget)

    def cut(self, options: Options, budget: Budget) -> list["Chunk"]:
        """Divides a chunk that is one file, too large for one worker."""
        if len(self.spans) > 1 or self.nbytes < 2 * self.spacing:
            return [self]
        spacing = max(self.spacing // 2, self.nbytes >> 15)
        spans = self.reader(options, budget).cut(self.spans[0].file, spacing)
        return [
            Chunk(self.key | part << 24, self.source, self.format, (span,), spacing)
            for part, span in enumerate(spans)
        ]


def list_inputs(options: Options, budget: Budget) -> tuple[list[SourceInfo], list[Chunk]]:
    _check_names(options)
    listed = [files_of(source) for source in options.input]
    found = [_recognise(*pair, options, budget) for pair in zip(options.input, listed, strict=True)]
    total = sum(file.size + _FILE_COST for _, files in found for file in files)
    spacing = max(budget.block_bytes, min(total // (4 * budget.workers), 1024 * MIB))
    # A local run deals chunks out in turn, so they are small where that takes no cutting.
    together = max(budget.block_bytes, spacing // 4)
    sources, chunks = [], list[Chunk]()
    for index, (source, (format_, files)) in enumerate(zip(options.input, found, strict=True)):
        sources.append(_describe(source, format_, files, _stamp(listed[index])))
        for some in slices_within(np.array([file.size + _FILE_COST for file in files]), together):
            spans = tuple(Span(file, 0, file.size) for file in files[some])
            chunks.append(Chunk(len(chunks) << 40, index, format_, spans, spacing))
    return sources, chunks


def check_unchanged(inputs: Inputs, options: Options) -> None:
    """Records are read twice, or in place, so the files must be as they were when listed."""
    for source, info in zip(options.input, inputs.sources, strict=False):
        try:
            same = _stamp(files_of(source)) == info.stamp
        except DataError:
            same = False
        if not same:
            raise changed(source.path)


def check_apart(options: Options, output: str) -> None:
    """Refuses an output that a source would read, now or in the next build."""
    storage = storage_of(output)
    resolve: Callable[[str], str] = os.path.realpath if storage.local else str
    target = resolve(output)
    for source in options.input:
        path = storage_of(source.path).absolute(source.path)
        matches = _matches(path)
        if _WILDCARD.search(path) and matches != [path] and re.match(_as_regex(path), output):
            matches.append(output)
        for match in map(resolve, matches):
            if target == match or target.startswith(join(match, "")):
                raise UsageError(
                    f"The output {options.output} lies inside the input {source.path}.\n"
                    "Choose a folder outside it, so that no build reads its own output."
                )


def files_of(source: Source) -> list[File]:
    """The files of a source in sorted order, without hidden files and markers."""
    storage = storage_of(source.path)
    path = storage.absolute(source.path)
    matches = _matches(path)
    literal = matches == [path]
    root = path if literal else _WILDCARD.split(path)[0]
    if not literal or storage.stat(path):
        root = root.rpartition("/")[0]
    stats: dict[str, FileStat] = {}
    if not literal:
        matches = [x for x in matches if not any(map(_is_litter, x.removeprefix(root).split("/")))]
    for match, stat in zip(matches, storage.each(storage.stat, matches), strict=True):
        stats |= {s.path: s for s in ([stat] if stat else storage.walk(match, _is_litter))}
    paths = sorted(stats.keys() - set(_bookkeeping(stats)))
    if not paths:
        folder, _, name = path.rpartition("/")
        raise DataError(
            f"No input files {'are in' if literal else 'match'} {source.path}.\n"
            f"{'' if literal else suggestion(name, storage.children(folder))}"
            "Check the path. Hidden files and markers such as _SUCCESS do not count."
        )
    return [File(*stats[p], p.removeprefix(root).lstrip("/"), i) for i, p in enumerate(paths)]


def _is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(name))


def _matches(path: str) -> list[str]:
    """A path that exists stands for itself, even with wildcards in its name."""
    storage = storage_of(path)
    return [path] if storage.stat(path) or storage.children(path) else storage.glob(path)


def _as_regex(pattern: str) -> str:
    wildcards = {r"\*\*/": "(.*/)?", r"\*\*": ".*", r"\*": "[^/]*", r"\?": "[^/]"}
    return re.sub(r"\\\*\\\*/?|\\\*|\\\?", lambda m: wildcards[m[0]], re.escape(pattern)) + "(/|$)"


def _bookkeeping(stats: dict[str, FileStat]) -> Iterator[str]:
    """The manifest and tables of any dataset that preshuffle wrote, which are not examples."""
    for path in stats:
        folder, found, _ = path.rpartition(f"/{TABLES}/")
        if found and join(folder, MANIFEST) in stats:
            yield from (path, join(folder, MANIFEST), join(folder, REJECTS))


def _recognise(
    source: Source, files: list[File], options: Options, budget: Budget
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
    if name == "tfrecord" and not _WILDCARD.search(source.path):
        _check_one_epoch(source, files)
    return name, INPUT_FORMATS[name](options, budget).select(files)


def _check_one_epoch(source: Source, files: Sequence[File]) -> None:
    """All of a built dataset as one source would leak its test split, and repeat its epochs."""
    epochs = sorted({found[1] for file in files if (found := _SHARD.search(file.path))})
    if len(epochs) > 1:
        raise UsageError(
            f"{source.path} holds several splits or epochs of a dataset: {listing(epochs, 4)}.\n"
            f"Select what to read with a glob, such as '{join(source.path, epochs[-1])}-*'."
        )


def _stamp(files: Sequence[File]) -> str:
    return hashlib.sha256(ascii([tuple(file) for file in files]).encode()).hexdigest()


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


def _check_names(options: Options) -> None:
    """Sources may share a name, and so a class, but only on purpose."""
    plain_shuffle = options.batching == "mixed" and options.order == "random"
    plain_shuffle &= not (options.weighted or options.no_shuffle or options.split_by)
    if plain_shuffle or SOURCE not in (*(options.class_by or [SOURCE]), *(options.split_by or ())):
        return
    uses = Counter((source.label, source.split) for source in options.input)
    for source in options.input:
        if source.name is None and uses[source.label, source.split] > 1:
            raise UsageError(
                f"Several sources would have the name {source.label!r}, and so be one class.\n"
                "Name each of them, as in --input NAME=PATH."
            )
