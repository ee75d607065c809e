"""Decides the type of each column from the evidence of a whole source."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping

from preshuffle.errors import DataError
from preshuffle.inputs.tables.cells import INTEGERS, NUMBERS, Kind
from preshuffle.inputs.tables.evidence import Evidence
from preshuffle.inputs.tables.naming import types_flag

MOST_CLASSES_COMPARED = 10_000

_GAPS = {Kind.BLANK, Kind.NA}  # Missing among numbers, and text among text.
_TRUTHS = {Kind.TRUE, Kind.FALSE}
_STRINGS = {Kind.STRING, Kind.BYTES}
_WORDS = {Kind.TEXT, Kind.STRING}
_ANY_NUMBER = NUMBERS["point"] | NUMBERS["comma"]
_GIVEN = {"int": "int64", "float": "float", "text": "bytes", "bytes": "bytes"}


def kinds_in(evidence: Evidence) -> set[Kind]:
    return evidence.counts.keys() - _GAPS


def decimals_of(columns: Iterable[Evidence]) -> set[str]:
    """The decimal marks that some column of numbers is sure to have."""
    return {marks[0] for column in columns if len(marks := _possible(kinds_in(column))) == 1}


def decimal_of(name: str, evidence: Evidence, around: set[str], given: str | None) -> str:
    """A column's own numbers tell its decimal mark. If they do not, the other columns may."""
    kinds = kinds_in(evidence)
    if given is None and not _possible(kinds):
        return "comma" if around == {"comma"} else "point"  # It is text.
    numbers = kinds & _ANY_NUMBER
    marks = _possible(numbers)
    if not marks:
        shares = {m: sum(evidence.counts[kind] for kind in numbers & NUMBERS[m]) for m in NUMBERS}
        return max(shares, key=shares.__getitem__)
    if len(marks) == 1:
        return marks[0]
    if Kind.POINT_THREE in kinds and "comma" in around:
        doubtful = Kind.POINT_THREE
    elif Kind.COMMA_THREE in kinds and len(around) != 1:
        doubtful = Kind.COMMA_THREE
    else:
        return "comma" if around == {"comma"} else "point"
    raise DataError(
        f"{evidence.first[doubtful]} may be a fraction or a number of thousands, and the rest of "
        f"the column {name!r} does not tell which.\n"
        "Name the decimal mark: --decimal comma or --decimal point."
    )


def _possible(kinds: set[Kind]) -> list[str]:
    return [mark for mark, numbers in NUMBERS.items() if kinds <= numbers]


def kind_of(name: str, evidence: Evidence, decimal: str, given: str | None) -> str:
    """The kind of the column's feature."""
    if given:
        return _GIVEN[given]
    kinds = kinds_in(evidence)
    if not kinds and evidence.counts:
        return "bytes"
    if not kinds and not evidence.declared:
        return "none"
    kinds = kinds or {evidence.declared or Kind.STRING}
    for alone in (_STRINGS, {Kind.TIME}):
        if kinds & alone and kinds - alone:
            ours, theirs = (evidence.first[min(some)] for some in (kinds & alone, kinds - alone))
            raise DataError(
                f"The column {name!r} has values of two types: {theirs}, and {ours}.\n"
                f"Choose one with {types_flag('int', name)}, float or text."
            )
    if Kind.OVERFLOW in kinds and Kind.FLOAT not in kinds:
        raise DataError(
            f"The column {name!r} has an integer beyond 64 bits: {evidence.first[Kind.OVERFLOW]}.\n"
            f"Keep its digits with {types_flag('text', name)}, "
            f"or round it with {types_flag('float', name)}."
        )
    if kinds <= INTEGERS[decimal] or kinds <= _TRUTHS or kinds == {Kind.TIME}:
        return "int64"
    if kinds <= INTEGERS[decimal] | {Kind.HUGE}:
        return "bytes"  # Such long whole numbers are identifiers, which must keep every digit.
    return "float" if kinds <= NUMBERS[decimal] | {Kind.OVERFLOW} else "bytes"


def doubts(
    name: str, evidence: Evidence, kind: str, decimal: str, *, is_sure: bool
) -> Iterator[str]:
    """Warns of a column that is text although most of it is numbers, or where 3,7 may be a list."""
    counts = {sort: evidence.counts[sort] for sort in kinds_in(evidence)}
    others = counts.keys() - NUMBERS[decimal] or counts.keys() & {Kind.HUGE}
    mostly_numbers = 2 * sum(counts[sort] for sort in counts.keys() & _ANY_NUMBER) > sum(
        counts.values()
    )
    if kind == "bytes" and others and mostly_numbers and not others & {Kind.CODE, *_STRINGS}:
        yield (
            f"The column {name!r} is mostly numbers, but is text because of "
            f"{evidence.first[min(others)]}. --na-values or --types can change that."
        )
    if kind == "float" and decimal == "comma" and Kind.COMMA in counts and not is_sure:
        yield (
            f"The column {name!r} is read as fractions, such as {evidence.first[Kind.COMMA]}. "
            f"--decimal confirms that, and {types_flag('text', name)} keeps the text."
        )


def lookalikes(name: str, evidence: Evidence) -> Iterator[str]:
    """Warns of classes that were most likely meant as one."""
    if len(evidence.texts) > MOST_CLASSES_COMPARED or not kinds_in(evidence) & _WORDS:
        return
    seen: dict[str, str] = {}
    for text in sorted(text.decode(errors="replace") for text in evidence.texts):
        other = seen.setdefault(unicodedata.normalize("NFKC", text).casefold().strip(), text)
        if other != text and len(text) > 1:  # Single letters are classes in either case.
            yield f"The column {name!r} has both {other!a} and {text!a}, which are two classes."
            return


def rounding(columns: Mapping[str, Evidence]) -> Iterator[str]:
    """One warning for all the columns of floats that lose digits."""
    rounded = {name: found.rounded for name, found in columns.items() if found.rounded}
    if rounded:
        names = ", ".join(map(repr, list(rounded)[:10]))
        more = f" and {len(rounded) - 10:,} more columns" if len(rounded) > 10 else ""
        yield (
            f"An Example's floats are float32, which loses digits of {names}{more}, such as "
            f"{next(iter(rounded.values()))}. --types NAME=text keeps them; NAME=float accepts it."
        )
