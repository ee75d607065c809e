"""Tells from a source's files its format, which of them hold examples, and for which split."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from preshuffle.errors import UsageError, listing, suggestion
from preshuffle.inputs.base import TableInput
from preshuffle.inputs.registry import FOLDER_FORMATS, INPUT_FORMATS
from preshuffle.options.source import Source
from preshuffle.reading.setup import ReadSetup
from preshuffle.records.given_names import GivenNames
from preshuffle.sources import side_files, split_names
from preshuffle.sources.cards import Card, read_card
from preshuffle.sources.files import WILDCARD, File
from preshuffle.sources.format_detection import check_one_format
from preshuffle.sources.hive import with_hive_folders


class SideNotes(NamedTuple):
    """What the names and side files of a source say."""

    warnings: tuple[str, ...] = ()
    names: tuple[GivenNames, ...] = ()


class ListedSource(NamedTuple):
    format: str
    files: Sequence[File]  # Without the side files.
    split_files: dict[str, str]
    notes: SideNotes


def recognise(source: Source, listed: Sequence[File], setup: ReadSetup) -> ListedSource:
    options = setup.options
    candidates = side_files.without_documents(listed)
    data = side_files.without_companions(candidates)
    name = _format_of(source.format or options.input_format, listed, data, setup)
    reader, card = setup.input_format(name), read_card(listed)
    warnings = list(card.warnings)
    if name in FOLDER_FORMATS:
        files = reader.select(listed)
    else:
        files = candidates if name == "text" else data  # Any file of text may be its data.
        warnings += side_files.left_out(candidates, files, "Files that seem to describe the data")
        warnings += card.config_warnings(files)
        if not WILDCARD.search(source.path):
            split_names.check_one_epoch(source, files)
        if not (source.split or options.splits.split_from):
            files, doubts = _with_splits(source, files, card)
            warnings += doubts
        check_one_format(files := reader.select(files))
    split_files = split_names.describe_splits((x.name, x.split) for x in files)
    if isinstance(reader, TableInput):
        files = with_hive_folders(files, options)
    shared = Counter(x.split for x in files)
    files = [
        x._replace(number=n, split=source.split or x.split, alone=shared[x.split] == 1)
        for n, x in enumerate(files)
    ]
    return ListedSource(name, files, split_files, SideNotes(tuple(warnings), tuple(card.names)))


def _format_of(
    given: str | None, listed: Sequence[File], data: Sequence[File], setup: ReadSetup
) -> str:
    name = given or next(
        name
        for name in INPUT_FORMATS
        if setup.input_format(name).claims(listed if name in FOLDER_FORMATS else data)
    )
    if name not in INPUT_FORMATS:
        raise UsageError(
            f"There is no input format {name!r}.\n"
            f"{suggestion(name, INPUT_FORMATS)}The formats are {listing(INPUT_FORMATS)}."
        )
    if not given and name not in FOLDER_FORMATS:
        side_files.check_readable(data)
    return name


def _with_splits(
    source: Source, files: Sequence[File], card: Card
) -> tuple[Sequence[File], list[str]]:
    """The files with the splits that the card or else their names give them, and warnings."""
    if splits := card.splits_of(files):
        kept = [x._replace(split=split) for x, split in zip(files, splits, strict=True) if split]
        return kept, list(side_files.left_out(files, kept, "Files that the card does not list"))
    splits, warnings = split_names.splits_by_name(source, files)
    return [x._replace(split=split) for x, split in zip(files, splits, strict=True)], warnings
