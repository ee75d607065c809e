"""Decides the type of each column from its statistics over a whole source."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from preshuffle.errors import DataError, listing
from preshuffle.kernel.text import Kind
from preshuffle.options import ReadOptions
from preshuffle.tables.cell_stats import ColumnStats
from preshuffle.tables.cells import INTEGERS, NUMBERS
from preshuffle.tables.column_names import given_type, types_flag, with_parents
from preshuffle.tables.convert import FeatureRecipe

MAX_CLASSES_COMPARED = 10_000

_GAPS = {Kind.BLANK, Kind.NA}  # Missing values in a column of numbers, and text in any other.
_TRUTHS = {Kind.TRUE, Kind.FALSE}
_STRINGS = {Kind.STRING, Kind.BYTES}
_WORDS = {Kind.TEXT, Kind.STRING}
_ANY_NUMBER = NUMBERS["point"] | NUMBERS["comma"]
_GIVEN = {"int": "int64", "float": "float", "text": "bytes", "bytes": "bytes"}


def kinds_in(stats: ColumnStats) -> set[Kind]:
    return stats.counts.keys() - _GAPS


def decimals_of(columns: Iterable[ColumnStats]) -> set[str]:
    """The decimal marks of those columns whose numbers can be read in only one way."""
    return {marks[0] for column in columns if len(marks := _possible(kinds_in(column))) == 1}


def decimal_of(name: str, stats: ColumnStats, other_marks: set[str], given: str | None) -> str:
    """The column's decimal mark. If its numbers allow both, the other columns' marks decide."""
    kinds = kinds_in(stats)
    if given is None and not _possible(kinds):
        return "comma" if other_marks == {"comma"} else "point"  # It is text.
    numbers = kinds & _ANY_NUMBER
    marks = _possible(numbers)
    if not marks:
        shares = {m: sum(stats.counts[kind] for kind in numbers & NUMBERS[m]) for m in NUMBERS}
        return max(shares, key=shares.__getitem__)
    if len(marks) == 1:
        return marks[0]
    if Kind.POINT_THREE in kinds and "comma" in other_marks:
        doubtful = Kind.POINT_THREE
    elif Kind.COMMA_THREE in kinds and len(other_marks) != 1:
        doubtful = Kind.COMMA_THREE
    else:
        return "comma" if other_marks == {"comma"} else "point"
    raise DataError(
        f"{stats.first[doubtful]} may be a fraction or a number of thousands, and the rest of "
        f"the column {name!r} does not tell which.\n"
        "Name the decimal mark: --decimal comma or --decimal point."
    )


def _possible(kinds: set[Kind]) -> list[str]:
    return [mark for mark, numbers in NUMBERS.items() if kinds <= numbers]


def kind_of(name: str, stats: ColumnStats, decimal: str, given: str | None) -> str:
    """The kind of the column's feature."""
    if given:
        return _GIVEN[given]
    kinds = kinds_in(stats)
    if not kinds and stats.counts:
        return "bytes"
    if not kinds and not stats.declared:
        return "none"
    kinds = kinds or {stats.declared or Kind.STRING}
    for alone in (_STRINGS, {Kind.TIME}):
        if kinds & alone and kinds - alone:
            ours, theirs = (stats.first[min(some)] for some in (kinds & alone, kinds - alone))
            raise DataError(
                f"The column {name!r} has values of two types: {theirs}, and {ours}.\n"
                f"{types_flag('text', name)} keeps both as text; int and float take numbers only."
            )
    if Kind.OVERFLOW in kinds and Kind.FLOAT not in kinds:
        raise DataError(
            f"The column {name!r} has an integer beyond 64 bits: {stats.first[Kind.OVERFLOW]}.\n"
            f"Keep its digits with {types_flag('text', name)}, "
            f"or round it with {types_flag('float', name)}."
        )
    if kinds <= INTEGERS[decimal] or kinds <= _TRUTHS or kinds == {Kind.TIME}:
        return "int64"
    if kinds <= INTEGERS[decimal] | {Kind.HUGE}:
        return "bytes"  # Such long whole numbers are identifiers, which must keep every digit.
    return "float" if kinds <= NUMBERS[decimal] | {Kind.OVERFLOW} else "bytes"


def check_distinct_as_float32(name: str, columns: Iterable[ColumnStats]) -> None:
    """Refuses a column of classes or groups in which two numbers would become one."""
    numbers = np.unique(np.concatenate([stats.largest for stats in columns]))
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32)
    for at in np.flatnonzero(narrow[1:] == narrow[:-1])[:1]:
        first, second = (repr(x).removesuffix(".0") for x in numbers[at : at + 2].tolist())
        is_whole = ((numbers % 1 == 0) & (np.abs(numbers) < 2**53)).all()
        raise DataError(
            f"The column {name!r} gives classes or groups, but an Example's float32 would make "
            f"one of {first} and {second}.\nKeep them apart with "
            f"{types_flag('int' if is_whole else 'text', name)}; "
            f"{types_flag('float', name)} lets them merge."
        )


def refuse_unfit(columns: Mapping[str, ColumnStats], options: ReadOptions, format_: str) -> None:
    """Refuses the columns that an Example cannot hold. The output `format_` would keep them."""
    unfit = {
        name: stats.refused
        for name, stats in columns.items()
        if stats.refused and given_type(name, options) != "skip"
    }
    if unfit:
        (name, first), *others = unfit.items()
        # The items of a list stay together, as do a message's role and content.
        lists = {name for name, stats in columns.items() if stats.has_lists}
        wholes = dict.fromkeys(min({name, *lists & {*with_parents(name)}}) for name in unfit)
        raise DataError(
            f"The column {name!r} of {first.file} has {first.value}, which an Example cannot hold"
            + (f"; nor can it hold {listing(dict(others), 10)}" if others else "")
            + f".\n--format {format_} keeps the rows as they are. {types_flag('json', *wholes)} "
            f"keeps such values as JSON text, and {types_flag('skip', *wholes)} leaves them out."
        )


def type_warnings(
    feature: FeatureRecipe, stats: ColumnStats, decimal_flag: str | None
) -> Iterator[str]:
    """Warns of a text column that is mostly numbers, and of 3,7 read as 3.7: it may be a list."""
    name, kind, decimal = feature.name, feature.kind, feature.decimal
    counts = {sort: stats.counts[sort] for sort in kinds_in(stats)}
    others = counts.keys() - NUMBERS[decimal] or counts.keys() & {Kind.HUGE}
    numbers = sum(counts[sort] for sort in counts.keys() & _ANY_NUMBER)
    mostly_numbers = 2 * numbers > sum(counts.values())
    if kind == "bytes" and others and mostly_numbers and not others & {Kind.CODE, *_STRINGS}:
        yield (
            f"The column {name!r} is mostly numbers, but is text because of "
            f"{stats.first[min(others)]}. --na-values or --types can change that."
        )
    if kind == "float" and decimal == "comma" and Kind.COMMA in counts and not decimal_flag:
        yield (
            f"The column {name!r} is read as fractions, such as {stats.first[Kind.COMMA]}. "
            f"--decimal confirms that, and {types_flag('text', name)} keeps the text."
        )


def similar_class_warnings(name: str, stats: ColumnStats) -> Iterator[str]:
    """Warns of two classes whose names differ only in letter case, spaces or Unicode form."""
    if len(stats.texts) > MAX_CLASSES_COMPARED or not kinds_in(stats) & _WORDS:
        return
    seen: dict[str, str] = {}
    for text in sorted(text.decode(errors="replace") for text in stats.texts):
        other = seen.setdefault(unicodedata.normalize("NFKC", text).casefold().strip(), text)
        if other != text and len(text) > 1:  # 'a' and 'A' are likely meant as two.
            yield f"The column {name!r} has both {other!a} and {text!a}, which are two classes."
            return


def rounding_warnings(columns: Mapping[str, ColumnStats]) -> Iterator[str]:
    """One warning for all the columns of floats that lose digits."""
    rounded = {name: found.rounded for name, found in columns.items() if found.rounded}
    if rounded:
        names = ", ".join(map(repr, list(rounded)[:10]))
        more = f" and {len(rounded) - 10:,} more columns" if len(rounded) > 10 else ""
        yield (
            f"An Example's floats are float32, which loses digits of {names}{more}, such as "
            f"{next(iter(rounded.values()))}. --types NAME=text keeps them; NAME=float accepts it."
        )
