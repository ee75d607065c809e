"""Gives examples the columns that `--pack`, `--length-by` and `--unique-by` need."""

from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs, TokenInfo
from preshuffle.errors import DataError, listing, suggestion, types_flag
from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel.arrays import Ints, ints
from preshuffle.options import SequenceOptions, flag
from preshuffle.order import millionths
from preshuffle.order.millionths import Lengths
from preshuffle.records.input_block import InputBlock
from preshuffle.records.measures import Kinds, Measures, SeveralKinds
from preshuffle.records.rows.types import is_binary, is_list, is_string

_HEAD = 32  # The bytes of a value that tell its sort.
_NUMERALS, _MEDIA, _WRAPPED = (
    "numbers as text",
    "compressed pictures or sound",
    "lists of one value",
)
_PATTERNS = {
    _NUMERALS: r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$",
    _MEDIA: r"(?s)^(\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|fLaC|OggS\x00|ID3[\x02-\x04])",
}


class TooLong(Exception):
    """These examples are left out. If there is a `defect`, the first fails the build instead."""

    def __init__(self, rows: Ints, lengths: Lengths, defect: Defect | None) -> None:
        self.rows, self.defect = rows, defect
        tokens = millionths.total(lengths[rows])
        self.counts = MeasuredCounts(Counter(read=tokens, dropped=tokens, too_long=len(rows)))


@dataclass
class MeasuredCounts:
    # By the fields of `TokenInfo`, with lengths in millionths.
    tokens: Counter[str] = field(default_factory=Counter)
    # How many there are, by an option that compares values and the feature that it names.
    values: Counter[tuple[str, str]] = field(default_factory=Counter)
    kinds: dict[str, tuple[str, str]] = field(default_factory=dict)  # By feature, and its place.
    unit: str = ""  # Of the lengths.
    # How many examples gave lengths, and how many are of each sort whose length says nothing.
    sorts: Counter[str] = field(default_factory=Counter)
    feature: str = ""  # The one that gave the lengths.

    def note_all(self, kinds: Kinds, where: Callable[[int], str]) -> None:
        for (name, kind), row in sorted(kinds.items(), key=lambda pair: pair[1]):
            self._note(name, kind, where(row))

    def _note(self, name: str, kind: str, place: str) -> None:
        known, first = self.kinds.setdefault(name, (kind, place))
        if known != kind:
            raise DataError(
                f"{place}: {name!r} has {kind} here, and {known} before ({first}).\n"
                "Write it with one kind of value in every record, or give it one type with --types."
            )

    def add(self, other: "MeasuredCounts") -> None:
        for name, found in other.kinds.items():
            self._note(name, *found)
        self.tokens.update(other.tokens)
        self.values.update(other.values)
        self.sorts.update(other.sorts)
        self.unit, self.feature = self.unit or other.unit, self.feature or other.feature

    def token_info(self) -> TokenInfo | None:
        if not self.tokens:
            return None
        read, cut, dropped = (
            millionths.as_length(self.tokens[x]) for x in ("read", "cut", "dropped")
        )
        return TokenInfo(
            read=read,
            cut=cut,
            dropped=dropped,
            too_long=self.tokens["too_long"],
            of_lists=self.tokens["lists"] > 0,
            unit=self.unit,
        )

    def check(self, inputs: Inputs) -> None:
        """Refuses what only all the examples together can show."""
        examples = self.sorts["all"]
        if examples and self.sorts[_WRAPPED] == examples + self.tokens["too_long"]:
            raise self._false_length(_WRAPPED, "Add a column with the length in --map.")
        if 2 * self.sorts[_MEDIA] > examples:
            cure = "Name a column with the width, the pixels or the duration. --map can add one."
            raise self._false_length(_MEDIA, cure)
        if 2 * self.sorts[_NUMERALS] > examples:
            typed = types_flag("float", self.feature)
            cure = f"Make them numbers with {typed}, or add a column with the length in --map."
            raise self._false_length(_NUMERALS, cure)
        # A missing value equals nothing, so a misspelt name would pass in silence.
        for option, name in (key for key, count in self.values.items() if not count):
            others = sorted(inputs.schema.keys() - {name})
            raise DataError(
                f"{flag(option)} names {name!r}, of which no example has a value.\n"
                f"{suggestion(name, others)}The features are {listing(others, 50)}."
            )

    def _false_length(self, sort: str, cure: str) -> DataError:
        return DataError(
            f"--length-by would count the {self.unit} of {self.feature!r}, which holds {sort}.\n"
            + cure
        )


def measure(
    block: InputBlock,
    options: SequenceOptions,
    lists: Container[str],
    *,
    are_lines: bool,
) -> tuple[dict[str, Lengths | pa.Array], MeasuredCounts]:
    """The column `tokens` or `values`, if any. Raises `Unwritable` or `TooLong` for some rows.

    `lists` are the features of records that are lists, even where they have one value.
    """
    examples, where = block.examples, block.places
    name, counts = options.measured or "", MeasuredCounts()
    if not (names := options.unique_by or options.pack or [name] * bool(name)):
        return {}, counts
    try:
        measures = Measures(examples, names, are_lines=are_lines)
    except SeveralKinds as error:
        counts.note_all(error.kinds, where)  # Which raises, and names both records.
        raise
    counts.note_all(measures.kinds, where)
    if options.unique_by:
        values, totals = measures.values(names)
        counts.values.update({("unique_by", x): n for x, n in zip(names, totals, strict=True)})
        return {"values": values}, counts
    if options.pack:
        as_lists, lengths = True, _packed_lengths(measures, options.pack)
    else:
        as_lists = _are_lists(measures, name, name in lists, counts, where)
        # The blocks are joined, so each has doubles whether or not it has a fraction.
        lengths = measures.lengths(name, as_lists=as_lists).astype(np.float64)
    limit = options.pack_length or options.batch_tokens
    too_long = np.flatnonzero(lengths > limit) if limit else np.arange(0)
    if len(too_long) and options.too_long == "drop":
        raise TooLong(too_long, lengths, None)
    if len(too_long) and options.batch_tokens:
        length = millionths.add_lengths(lengths[too_long[:1]])
        defect = Defect(
            f"its length is {length:,}, which is over --batch-tokens {limit:,}",
            "Raise that, or leave out such examples with --too-long drop.",
        )
        raise TooLong(too_long, lengths, defect)
    kept = np.minimum(lengths, limit) if limit and options.too_long == "truncate" else lengths
    read, cut = millionths.total(lengths), millionths.total(lengths - kept)
    counts.tokens = Counter(read=read, too_long=len(too_long), cut=cut, lists=as_lists)
    counts.feature, counts.unit = name, "tokens" if as_lists else name
    counts.sorts = Counter(all=len(lengths))
    if as_lists and options.length_by:
        counts.sorts[_WRAPPED] = int((lengths == 1).sum())
    elif not as_lists and (texts := measures.texts(name)) is not None:
        counts.unit, heads = "bytes", pc.binary_slice(texts, 0, _HEAD)
        for sort, pattern in _PATTERNS.items():
            counts.sorts[sort] = pc.match_substring_regex(heads, pattern).true_count
    return {"tokens": kept}, counts


def _are_lists(
    measures: Measures,
    name: str,
    in_records: bool,
    counts: MeasuredCounts,
    where: Callable[[int], str],
) -> bool:
    """Notes the answer in `counts`, which refuses examples that are measured in different ways.

    A record does not tell a list of one value from that value, so `in_records` does.
    """
    if not measures.are_records:
        shapes = measures.shapes(name)
        counts.note_all({(name, shape): row for shape, row in shapes.items()}, where)
        return "lists" in shapes
    sizes = ints(pc.list_value_length(measures.column(name)))
    if not in_records and sizes.max() > 1:  # No bad record: it is the others that may be misread.
        raise DataError(
            f"{where(int((sizes > 1).argmax()))}: {name!r} has several values, though the first "
            "records have one, which was taken for the length.\nIf it is a list, --format parquet "
            "counts its values. Or add a column with the length in --map."
        )
    if sizes.any():
        shape = "lists" if in_records else "single values"
        counts.note_all({(f"--length-by {name}", shape): int(sizes.argmax())}, where)
    return in_records


def _packed_lengths(measures: Measures, names: tuple[str, ...]) -> Ints:
    for name in names:
        if is_string(kind := measures.column(name).type) or is_binary(kind):
            raise Defect(
                f"--pack joins lists, and {name!r} is a text",
                "Tokenise it with --tokenizer, which needs no --pack, or with --map.",
            )
    # The others may have a list or an object for each token, since the first gives their length.
    kind = measures.column(names[0]).type
    if pa.types.is_nested(kind.field(0).type if is_list(kind) else kind):
        raise Defect(
            f"--pack counts the values of {names[0]!r}, which holds lists or objects",
            "Make it a flat list with --map, or name first a flat list of the same length.",
        )
    first, *others = map(measures.item_counts, names)
    for name, lengths in zip(names[1:], others, strict=True):
        if len(wrong := np.flatnonzero(lengths != first)):
            reason = f"{name!r} has another length than {names[0]!r}"
            cure = "Name in --pack only lists of one length, and leave out others with --columns."
            raise Unwritable(wrong, Defect(reason, cure))
    return first
