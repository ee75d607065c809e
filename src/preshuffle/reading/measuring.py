"""Gives examples the columns that `--pack`, `--length-by` and `--unique-by` need."""

from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from preshuffle.dataset.manifest import Inputs, TokenInfo
from preshuffle.errors import DataError, listing, suggestion
from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel.arrays import Ints
from preshuffle.options import SequenceOptions
from preshuffle.records.input_block import InputBlock
from preshuffle.records.measures import Kinds, Measures, SeveralKinds
from preshuffle.records.rows.types import is_binary, is_string


class TooLong(Exception):
    """These examples are left out. If there is a `defect`, the first fails the build instead."""

    def __init__(self, rows: Ints, lengths: Ints, defect: Defect | None) -> None:
        self.rows, self.defect = rows, defect
        tokens = int(lengths[rows].sum())
        self.counts = MeasuredCounts(Counter(read=tokens, dropped=tokens, too_long=len(rows)))


@dataclass
class MeasuredCounts:
    tokens: Counter[str] = field(default_factory=Counter)  # By the fields of `TokenInfo`.
    values: Counter[str] = field(default_factory=Counter)  # For each feature of --unique-by.
    kinds: dict[str, tuple[str, str]] = field(default_factory=dict)  # By feature, and its place.

    def note_all(self, kinds: Kinds, where: Callable[[int], str]) -> None:
        for (name, kind), row in sorted(kinds.items(), key=lambda pair: pair[1]):
            self._note(name, kind, where(row))

    def _note(self, name: str, kind: str, place: str) -> None:
        known, first = self.kinds.setdefault(name, (kind, place))
        if known != kind:
            raise DataError(
                f"{place}: {name!r} has {kind} here, and {known} before ({first}).\n"
                "Write it with one kind of value in every record."
            )

    def add(self, other: "MeasuredCounts") -> None:
        for name, found in other.kinds.items():
            self._note(name, *found)
        self.tokens.update(other.tokens)
        self.values.update(other.values)

    def token_info(self) -> TokenInfo | None:
        counts = {name: self.tokens[name] for name in ("read", "too_long", "cut", "dropped")}
        return TokenInfo(**counts, of_lists=self.tokens["lists"] > 0) if self.tokens else None

    def check(self, inputs: Inputs) -> None:
        """A missing value equals nothing, so a misspelt name would pass in silence."""
        for name in (name for name, count in self.values.items() if not count):
            others = sorted(inputs.schema.keys() - {name})
            raise DataError(
                f"--unique-by names {name!r}, of which no example has a value.\n"
                f"{suggestion(name, others)}The features are {listing(others, 50)}."
            )


def measure(
    block: InputBlock,
    options: SequenceOptions,
    lists: Container[str],
    *,
    are_lines: bool,
) -> tuple[dict[str, Ints | pa.Array], MeasuredCounts]:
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
        counts.values.update(dict(zip(names, totals, strict=True)))
        return {"values": values}, counts
    as_lists = bool(options.pack) or measures.are_lists(name, in_records=name in lists)
    lengths = (
        _packed_lengths(examples, measures, options.pack)
        if options.pack
        else measures.lengths(name, as_lists=as_lists)
    )
    limit = options.pack_length or options.batch_tokens
    too_long = np.flatnonzero(lengths > limit) if limit else np.arange(0)
    if len(too_long) and options.too_long == "drop":
        raise TooLong(too_long, lengths, None)
    if len(too_long) and options.batch_tokens:
        defect = Defect(
            f"its length is {lengths[too_long[0]]:,}, which is over --batch-tokens {limit:,}",
            "Raise that, or leave out such examples with --too-long drop.",
        )
        raise TooLong(too_long, lengths, defect)
    kept = np.minimum(lengths, limit) if limit and options.too_long == "truncate" else lengths
    read, cut = int(lengths.sum()), int((lengths - kept).sum())
    counts.tokens = Counter(read=read, too_long=len(too_long), cut=cut, lists=as_lists)
    return {"tokens": kept}, counts


def _packed_lengths(rows: pa.StructArray, measures: Measures, names: tuple[str, ...]) -> Ints:
    for column in rows.type:
        if column.name in names and (is_string(column.type) or is_binary(column.type)):
            raise Defect(
                f"--pack joins lists, and {column.name!r} is a text",
                "Tokenise it with --map, and name the list of tokens.",
            )
    first, *others = (measures.lengths(name, as_lists=True) for name in names)
    for name, lengths in zip(names[1:], others, strict=True):
        if len(wrong := np.flatnonzero(lengths != first)):
            reason = f"{name!r} has another length than {names[0]!r}"
            cure = "Name in --pack only lists of one length, and leave out others with --columns."
            raise Unwritable(wrong, Defect(reason, cure))
    return first
