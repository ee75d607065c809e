"""Decides the type of each column of cells from its statistics over a whole source."""

from collections.abc import Mapping

from preshuffle.errors import DataError, types_flag
from preshuffle.kernel.text import Kind
from preshuffle.tables.cell_stats import CellStats, SeenCell
from preshuffle.tables.cells import INTEGERS, NUMBERS
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.convert import Conversion

_TRUTHS = {Kind.TRUE, Kind.FALSE}
_ANY_NUMBER = NUMBERS["point"] | NUMBERS["comma"]
_PLAIN = {"int": {Kind.INTEGER}, "float": {Kind.INTEGER, Kind.FLOAT, Kind.POINT, Kind.POINT_THREE}}
_FRACTIONS = {Kind.POINT, Kind.COMMA, Kind.POINT_THREE}
_FEW_CELLS = 3
_MOST_NAMED = 50
_MOST_WARNINGS = 10


def conversions_for(
    columns: Mapping[str, CellStats], flags: ColumnFlags
) -> tuple[dict[str, Conversion], list[str]]:
    """How to convert each column, and warnings. Refuses the columns whose type is in doubt."""
    possible = (_possible_marks(stats.kinds) for stats in columns.values())
    sure_marks = {marks[0] for marks in possible if len(marks) == 1}
    conversions, warnings, decimal_flag = {}, list[str](), flags.options.tables.decimal
    spoiled = dict[str, SeenCell]()
    for name, stats in sorted(columns.items()):
        given = flags.given_type(name)
        decimal = decimal_flag or _decimal_of(name, stats, sure_marks, given)
        to = given or _type_of(stats, decimal)
        is_plain = stats.counts.keys() <= _PLAIN.get(to, set())
        is_mixed = to == "float" and stats.kinds & {*INTEGERS[decimal], Kind.HUGE}
        may_round = bool(given or not is_mixed)
        conversions[name] = Conversion(to, decimal, flags.na_words, is_plain, may_round)
        if not given and to == "float" and decimal == "comma" and not decimal_flag:
            _refuse_pairs(name, stats)
        if not given and to == "text" and (others := _among_numbers(stats, decimal)):
            if _are_codes(stats, others):
                warnings.append(
                    f"The column {name!r} is mostly numbers, but is kept as text because of "
                    f"{stats.first[min(others)]}. --na-values or --types can change that."
                )
            else:
                spoiled[name] = stats.first[min(others)]
    if names := list(spoiled)[:_MOST_NAMED]:
        raise DataError(
            f"The column {names[0]!r} is mostly numbers, but has {spoiled[names[0]]}.\n"
            "If that is a missing value, list all such words in --na-values. "
            f"{types_flag('float', *names)} (or int) makes a bad record of each such row, and "
            f"{types_flag('text', *names)} keeps the cells as text."
        )
    if (more := len(warnings) - _MOST_WARNINGS) > 0:
        warnings[_MOST_WARNINGS:] = [f"{more:,} more such columns are kept as text."]
    return conversions, warnings


def place_of(stats: CellStats) -> str | None:
    """The place of the cell that decided a column's type."""
    telling = stats.kinds - {Kind.INTEGER} or stats.first.keys()
    return stats.first[min(telling)].place if telling else None


def _decimal_of(name: str, stats: CellStats, other_marks: set[str], given: str | None) -> str:
    """The column's decimal mark. If its numbers allow both, the other columns' marks decide."""
    kinds, usual = stats.kinds, "comma" if other_marks == {"comma"} else "point"
    if given not in (None, "int", "float") or (given is None and not _possible_marks(kinds)):
        return usual  # It is text.
    numbers = kinds & _ANY_NUMBER
    marks = _possible_marks(numbers)
    if not marks:
        shares = {mark: _count(stats, NUMBERS[mark]) for mark in NUMBERS}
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


def _among_numbers(stats: CellStats, decimal: str) -> set[Kind]:
    """If a column of text is mostly numbers, the kinds of cell that made it text."""
    kinds = stats.kinds
    others = kinds - NUMBERS[decimal] or kinds & {Kind.HUGE}
    is_mostly_numbers = 2 * _count(stats, _ANY_NUMBER) > _count(stats, kinds)
    return others if is_mostly_numbers and Kind.CODE not in others else set()


def _are_codes(stats: CellStats, others: set[Kind]) -> bool:
    """Whether they are like tickets: whole numbers that are very long, or often have letters."""
    count = _count(stats, others)
    are_many = count > _FEW_CELLS and 10 * count > _count(stats, stats.kinds)
    return others == {Kind.HUGE} or (are_many and not stats.kinds & _FRACTIONS)


def _count(stats: CellStats, kinds: set[Kind]) -> int:
    return sum(stats.counts.get(kind, 0) for kind in kinds)


def _refuse_pairs(name: str, stats: CellStats) -> None:
    """3,7 may be a list. Between semicolons it is a fraction, and has been counted as 3.7."""
    if (cell := stats.first.get(Kind.COMMA)) and "." not in cell.value:
        raise DataError(
            f"{cell} may be a fraction or a list of two numbers.\nAdd --decimal comma for "
            f"fractions, or keep the column as text with {types_flag('text', name)}."
        )
