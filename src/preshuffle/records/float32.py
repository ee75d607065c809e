"""Notices what an Example's float32 does to numbers: it rounds measurements, and spoils others."""

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from preshuffle.errors import DataError, types_flag
from preshuffle.kernel.arrays import Bools
from preshuffle.records.places import Places
from preshuffle.records.rows.flat import FlatColumn, as_float
from preshuffle.records.rows.stacks import stacks_of

Doubles: TypeAlias = npt.NDArray[np.float64]

_MADE = " Cast the column to integers or text in the function, if --map makes it."
_EXACT = 2.0**24  # Float32 has every whole number up to this, and no fraction beyond it.
_SURE_DIGITS = 6  # Float32 keeps any number of this many digits.
_MOST_NAMED = 50
_NUMBERS_KEPT = 1 << 14
_TILE = 1 << 13  # So many numbers stay in the cache, and their arrays take no new pages.
with np.errstate(over="ignore"):  # By a number's exponent, what makes its sure digits whole.
    _SCALES = 10.0 ** (_SURE_DIGITS - 1 - np.r_[0:330, -330:0])


@dataclass
class Float32Losses:
    """Takes rows in their order. How they are grouped does not change the result."""

    # For a column that loses digits, its first such number and that number's place.
    rounded: dict[str, str] = field(default_factory=dict)
    # Likewise for a column with a number that would become infinite or 0.
    out_of_range: dict[str, str] = field(default_factory=dict)
    # The columns with a small fraction or a vast number, which no ids or times have.
    measurements: set[str] = field(default_factory=set)
    # For a column of classes or groups, its largest numbers, which are the first to merge.
    largest: dict[str, Doubles] = field(default_factory=dict)

    def look_at(self, columns: Sequence[FlatColumn], places: Places, keys: Container[str]) -> None:
        """`keys` name the columns that give classes or groups."""
        wide = [x for x in columns if x.kind == "float" and not _is_narrow(x.values.type)]
        for column in (x for x in wide if x.name in keys):
            self._keep_largest(column.name, np.asarray(as_float(column.values).drop_null()))
        stackable = ((x, x.values, True if x.bounds is None else None) for x in wide)
        for alike, stack in stacks_of(stackable, len(places.numbers)):
            numbers = as_float(stack).to_numpy(zero_copy_only=False).reshape(len(alike), -1)
            names = [column.name for column in alike]
            if not self.measurements.issuperset(names):
                self.measurements.update(itertools.compress(names, _are_measurements(numbers)))
            for firsts, test in ((self.rounded, _loses_digits), (self.out_of_range, _leaves_range)):
                unseen = [number for number, name in enumerate(names) if name not in firsts]
                some = numbers if len(unseen) == len(names) else numbers[unseen]
                found = test(some.ravel()).reshape(some.shape)
                for owner in np.flatnonzero(found.any(axis=1)).tolist():
                    column, index = alike[unseen[owner]], found[owner].argmax()
                    place = places(int(column.row_of(index)))
                    firsts[column.name] = f"{_shown(some[owner, index])!r} in {place}"

    def add(self, later: "Float32Losses") -> None:
        self.rounded = later.rounded | self.rounded
        self.out_of_range = later.out_of_range | self.out_of_range
        self.measurements |= later.measurements
        for name, numbers in later.largest.items():
            self._keep_largest(name, numbers)

    def check(self, *, is_mapped: bool) -> None:
        """Refuses the columns to which float32 would do worse than round a measurement."""
        made = _MADE if is_mapped else ""
        for name, largest in sorted(self.largest.items()):
            numbers = np.sort(largest)
            with np.errstate(over="ignore"):
                narrow = numbers.astype(np.float32)
            for at in np.flatnonzero(narrow[1:] == narrow[:-1])[:1]:
                is_whole = ((numbers % 1 == 0) & (np.abs(numbers) < 2**53)).all()
                raise DataError(
                    f"The column {name!r} gives classes or groups, but an Example's float32 would "
                    f"make one of {_shown(numbers[at])} and {_shown(numbers[at + 1])}.\n"
                    f"Keep them apart with {types_flag('int' if is_whole else 'text', name)} or "
                    f"--format parquet; {types_flag('float', name)} lets them merge.{made}"
                )
        if names := sorted(self.out_of_range)[:_MOST_NAMED]:
            raise DataError(
                f"The column {names[0]!r} has {self.out_of_range[names[0]]}, which an Example's "
                f"float32 would make infinite or 0.\nKeep it with {types_flag('text', *names)} or "
                f"--format parquet; {types_flag('float', *names)} accepts the loss.{made}"
            )
        if names := sorted(self.rounded.keys() - self.measurements)[:_MOST_NAMED]:
            raise DataError(
                f"The column {names[0]!r} may hold ids or times, and an Example's float32 would "
                f"change {self.rounded[names[0]]}.\n{types_flag('int', *names)} keeps whole "
                f"numbers, and {types_flag('text', *names)} any; {types_flag('float', *names)} "
                f"rounds them.{made}"
            )

    def warnings(self, *, is_mapped: bool) -> Iterator[str]:
        """One warning for all the columns that lose digits."""
        if names := sorted(self.rounded):
            more = f" and {len(names) - 10:,} more columns" if len(names) > 10 else ""
            yield (
                f"An Example's floats are float32, which loses digits of "
                f"{', '.join(map(repr, names[:10]))}{more}, such as {self.rounded[names[0]]}. "
                "--types NAME=text keeps them; NAME=float accepts it."
                + (_MADE if is_mapped else "")
            )

    def _keep_largest(self, name: str, numbers: Doubles) -> None:
        known = self.largest.get(name, np.zeros(0))
        if len(known) == _NUMBERS_KEPT:
            numbers = numbers[np.abs(numbers) >= abs(known[0])]
        distinct = np.union1d(known, numbers[np.isfinite(numbers)])
        self.largest[name] = distinct[np.argsort(np.abs(distinct), kind="stable")][-_NUMBERS_KEPT:]


def _is_narrow(kind: pa.DataType) -> bool:
    return bool(pa.types.is_float32(kind) or pa.types.is_float16(kind))


def _shown(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def _are_measurements(columns: Doubles) -> Bools:
    sizes = np.abs(columns)
    has_fraction = (sizes < _EXACT) & (sizes != np.floor(sizes))
    return np.asarray((has_fraction | ((sizes >= 2.0**63) & (sizes < np.inf))).any(axis=1))


def _leaves_range(numbers: Doubles) -> Bools:
    """Which numbers float32 makes infinite or 0."""
    with np.errstate(all="ignore"):
        narrow = numbers.astype(np.float32)
    at_an_end = np.isinf(narrow) | (narrow == 0)
    return np.asarray(at_an_end & (narrow != numbers) if at_an_end.any() else at_an_end)


def _loses_digits(numbers: Doubles) -> Bools:
    """Which numbers float32 changes. 0.1 is not one: its float32 rounds back to 0.1."""
    lost = np.zeros(len(numbers), np.bool_)
    with np.errstate(all="ignore"):
        for at in range(0, len(numbers), _TILE):
            some = numbers[at : at + _TILE]
            narrow = some.astype(np.float32).astype(np.float64)
            rows = np.flatnonzero((narrow != some) & np.isfinite(some))
            some, narrow = some[rows], narrow[rows]
            scale = _SCALES[np.floor(np.log10(np.abs(some))).astype(np.int64)]
            for _ in range(_SURE_DIGITS, 10):
                given = some * scale
                left = ~(np.abs(np.rint(narrow * scale) - given) <= 1e-14 * np.abs(given))
                if not len(rows := rows[left]):
                    break
                some, narrow, scale = some[left], narrow[left], 10 * scale[left]
            lost[at + rows] = True
    return lost
