"""Tells from a source's files its format, which of them hold examples, and for which split."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from preshuffle.errors import UsageError, listing, suggestion
from preshuffle.inputs.base import TableInput
from preshuffle.inputs.files.documents import check_no_documents
from preshuffle.inputs.registry import FOLDER_FORMATS, INPUT_FORMATS
from preshuffle.options.source import Source
from preshuffle.reading.setup import ReadSetup
from preshuffle.records.given_names import GivenNames
from preshuffle.sources import side_files, source_splits, split_names
from preshuffle.sources.cards import Card, read_card
from preshuffle.sources.files import File, dates_in
from preshuffle.sources.format_detection import check_one_format
from preshuffle.sources.hive import with_hive_folders
from preshuffle.sources.shard_sets import check_shards


class SideNotes(NamedTuple):
    """What the names and side files of a source say."""

    warnings: tuple[str, ...] = ()
    names: tuple[GivenNames, ...] = ()


class ListedSource(NamedTuple):
    format: str
    files: Sequence[File]  # Without the side files.
    split_files: dict[str, str]
    notes: SideNotes


def recognise(listed: Sequence[Sequence[File]], setup: ReadSetup) -> list[ListedSource]:
    """Takes the files of each source. Their names also say how the sources belong together."""
    options = setup.options
    found = [_by_itself(*pair, setup) for pair in zip(options.input, listed, strict=True)]
    splits: list[str | None] = [None] * len(found)
    if len(found) > 1 and not options.splits.split_from:
        named = [None if known.format in ("tfds", "files") else known.files for known in found]
        splits = source_splits.splits_of_sources(options.input, named)
    found = [_in_split(*each) for each in zip(options.input, found, splits, strict=True)]
    if len(found) > 1:
        source_splits.check_no_file_in_two_splits([known.files for known in found])
    tables = [n for n, x in enumerate(found) if issubclass(INPUT_FORMATS[x.format], TableInput)]
    renamed = with_hive_folders([found[n].files for n in tables], options)
    for n, files in zip(tables, renamed, strict=True):
        found[n] = found[n]._replace(files=files)
    return found


def _by_itself(source: Source, listed: Sequence[File], setup: ReadSetup) -> ListedSource:
    given = source.format or setup.options.input_format
    if given == "files":  # Then every file is data, and no name has a meaning.
        return ListedSource(given, listed, {}, SideNotes())
    has_split = source.split or setup.options.splits.split_from
    card = Card() if setup.input_format("tfds").claims(listed) else read_card(listed)
    present, warnings = side_files.without_documents(listed), list[str]()
    if subset := card.subset_for(source, listed):
        listed = card.files_of(subset, source, listed)
        if has_split:
            listed = [file._replace(split=None) for file in listed]
        if len(card.subsets) == 1:
            warnings += side_files.left_out(present, listed, "Files that the card does not list")
    candidates = side_files.without_documents(listed)
    data = side_files.without_companions(candidates)
    day = source.before
    if doubtful := [x.name for x in data if day and max(dates_in(x.name), default=day) >= day]:
        warnings.append(
            "Files without a date, or with a later one too, are read in spite of --input-before: "
            f"{listing(doubtful, 3)}. If they hold later days' data, leave them out with a glob."
        )
    name = _format_of(given, listed, data, setup)
    if name in FOLDER_FORMATS:
        files = setup.input_format(name).select(listed)
    else:
        files = candidates if name == "text" else data  # Any file of text may be its data.
        warnings += side_files.left_out(candidates, files, "Files that seem to describe the data")
        check_shards(source, files, present)
        if not (has_split or files[0].split):
            splits = split_names.splits_by_name(source, files)
            files = [x._replace(split=split) for x, split in zip(files, splits, strict=True)]
        check_one_format(files := setup.input_format(name).select(files))
    return ListedSource(name, files, {}, SideNotes(tuple(warnings), card.label_names(subset)))


def _in_split(source: Source, known: ListedSource, split: str | None) -> ListedSource:
    """Puts all the files in a split. Without one, they keep their own."""
    split = source.split or split
    is_all_train = all(file.split == "train" for file in known.files)  # Which needs no word.
    splits = [split or (None if is_all_train else file.split) for file in known.files]
    sizes = Counter(splits)
    files = [
        file._replace(number=number, split=own, alone=sizes[own] == 1)
        for number, (file, own) in enumerate(zip(known.files, splits, strict=True))
    ]
    named = () if source.split else ((file.name, file.split) for file in files)
    return known._replace(files=files, split_files=split_names.describe_splits(named))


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
        check_no_documents(data, setup.options.tables)
    return name
