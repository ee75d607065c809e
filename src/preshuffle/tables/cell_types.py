"""Decides the type of each column of cells from its statistics over a whole source."""

from collections.abc import Iterator, Mapping

from preshuffle.errors import DataError, types_flag
from preshuffle.kernel.text import Kind
from preshuffle.tables.cell_stats import CellStats
from preshuffle.tables.cells import INTEGERS, NUMBERS
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.convert import Conversion

_TRUTHS = {Kind.TRUE, Kind.FALSE}
_ANY_NUMBER = NUMBERS["point"] | NUMBERS["comma"]
_PLAIN = {"int": {Kind.INTEGER}, "float": {Kind.INTEGER, Kind.FLOAT, Kind.POINT, Kind.POINT_THREE}}
_MOST_WARNINGS = 10


def conversions_for(
    columns: Mapping[str, CellStats], flags: ColumnFlags
) -> tuple[dict[str, Conversion], list[str]]:
    """How to convert each column, and warnings about the doubtful ones."""
    possible = (_possible_marks(stats.kinds) for stats in columns.values())
    sure_marks = {marks[0] for marks in possible if len(marks) == 1}
    conversions, warnings, decimal_flag = {}, list[str](), flags.options.tables.decimal
    for name, stats in sorted(columns.items()):
        given = flags.given_type(name)
        decimal = decimal_flag or _decimal_of(name, stats, sure_marks, given)
        to = given or _type_of(stats, decimal)
        is_plain = stats.counts.keys() <= _PLAIN.get(to, set())
        is_mixed = to == "float" and stats.kinds & {*INTEGERS[decimal], Kind.HUGE}
        may_round = bool(given or not is_mixed)
        conversions[name] = Conversion(to, decimal, flags.na_words, is_plain, may_round)
        if not given:
            warnings += _doubts(name, conversions[name], stats, decimal_flag)
    if (more := len(warnings) - _MOST_WARNINGS) > 0:
        warnings[_MOST_WARNINGS:] = [f"{more:,} more columns have such doubtful types."]
    return conversions, warnings


def place_of(stats: CellStats) -> str | None:
    """The place of the cell that decided a column's type."""
    telling = stats.kinds - {Kind.INTEGER} or stats.first.keys()
    return stats.first[min(telling)].place if telling else None


def _decimal_of(name: str, stats: CellStats, other_marks: set[str], given: str | None) -> str:
    """The column's decimal mark. If its numbers allow both, the other columns' marks decide."""
    kinds, usual = stats.kinds, "comma" if other_marks == {"comma"} else "point"
    if given in ("text", "bytes") or (given is None and not _possible_marks(kinds)):
        return usual  # It is text.
    numbers = kinds & _ANY_NUMBER
    marks = _possible_marks(numbers)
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
        return usual
    raise DataError(
        f"{stats.first[doubtful]} may be a fraction or a number of thousands, and the rest of "
        f"the column {name!r} does not tell which.\n"
        "Name the decimal mark: --decimal comma or --decimal point."
    )


def _possible_marks(kinds: set[Kind]) -> list[str]:
    return [mark for mark, numbers in NUMBERS.items() if kinds <= numbers]


def _type_of(stats: CellStats, decimal: str) -> str:
    if not (kinds := stats.kinds):
        return "text" if stats.counts else "none"
    if kinds <= INTEGERS[decimal] or kinds <= _TRUTHS:
        return "int"
    if kinds <= INTEGERS[decimal] | {Kind.HUGE}:
        return "text"  # Such long whole numbers are identifiers, which must keep every digit.
    return "float" if kinds <= NUMBERS[decimal] else "text"


def _doubts(
    name: str, conversion: Conversion, stats: CellStats, decimal_flag: str | None
) -> Iterator[str]:
    """Warns of a text column that is mostly numbers, and of 3,7 read as 3.7: it may be a list."""
    kinds, decimal = stats.kinds, conversion.decimal
    others = kinds - NUMBERS[decimal] or kinds & {Kind.HUGE}
    numbers = sum(stats.counts[kind] for kind in kinds & _ANY_NUMBER)
    is_mostly_numbers = 2 * numbers > sum(stats.counts[kind] for kind in kinds)
    if conversion.to == "text" and others and is_mostly_numbers and Kind.CODE not in others:
        yield (
            f"The column {name!r} is mostly numbers, but is text because of "
            f"{stats.first[min(others)]}. --na-values or --types can change that."
        )
    if conversion.to == "float" and decimal == "comma" and Kind.COMMA in kinds and not decimal_flag:
        yield (
            f"The column {name!r} is read as fractions, such as {stats.first[Kind.COMMA]}. "
            f"--decimal confirms that, and {types_flag('text', name)} keeps the text."
        )
