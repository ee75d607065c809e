"""Takes values from several Arrow arrays of one type, without first joining them.

The C is in take.c. Its twin is Arrow's own `take` from the joined arrays, which is several times
slower, and also serves the types that the C does not know.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import Ints, allocate, starts_of

_INDEX_BITS = 40  # Of a *pick*: see take.c.
_NARROW_TEXTS, _WIDE_TEXTS = (pa.string(), pa.binary()), (pa.large_string(), pa.large_binary())

_Take: TypeAlias = Callable[[Ints], pa.Array]  # From picks.
# From picks and their validity, it takes an array's other buffers and its children.
_TakeContent: TypeAlias = Callable[[Ints, Any], tuple[list[pa.Buffer], list[pa.Array] | None]]


class _LeftToArrow(Exception):
    """The C does not know this type."""


class Joined:
    """Arrays as if they were laid end to end."""

    def __init__(self, arrays: Sequence[pa.Array]) -> None:
        if any(array.type != arrays[0].type for array in arrays):
            raise TypeError(f"not all the arrays have the type {arrays[0].type}")
        lengths = np.array([len(array) for array in arrays])
        self._length, self._picks = lengths.sum(), None  # In one array, an index is its own pick.
        if len(arrays) > 1:
            firsts = np.arange(len(arrays)) << _INDEX_BITS
            self._picks = np.arange(self._length) + (firsts - starts_of(lengths)).repeat(lengths)
        if kernel.compiled is None:
            self._take = _by_arrow(arrays)
            return
        # Exported arrays keep their buffers in place, and one call finds a column in all of them.
        exported = [array.__arrow_c_array__()[1] for array in arrays]
        self._take = _Column(kernel.compiled, exported, arrays[0].type).taker(lambda: arrays)

    def take(self, indices: Ints) -> pa.Array:
        if len(indices) and not 0 <= indices.min() <= indices.max() < self._length:
            raise IndexError("an index lies outside the arrays")
        picks = indices if self._picks is None else self._picks.take(indices)
        return self._take(np.ascontiguousarray(picks, np.int64))


def _by_arrow(arrays: Sequence[pa.Array]) -> _Take:
    whole = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
    starts = starts_of(np.array([len(array) for array in arrays]))
    return lambda picks: whole.take(starts[picks >> _INDEX_BITS] + picks % (1 << _INDEX_BITS))


class _Column:
    """The same column of each array. `path` has the numbers of the children that lead to it."""

    def __init__(
        self,
        compiled: Any,
        exported: list[Any],
        kind: pa.DataType,
        path: tuple[int, ...] = (),
        skipped: Ints | int = 0,  # The values that the offset of a parent leaves out.
    ) -> None:
        self._compiled, self._exported, self._kind, self._path = compiled, exported, kind, path
        found = np.empty((len(exported), 6), np.int64)
        compiled.locate(exported, np.array(path, np.int64), found)
        lengths, null_counts, offsets, *self._buffers = found.T
        self._has_nulls, self._firsts = null_counts.any(), offsets + skipped
        self._lengths = lengths - skipped

    def taker(self, arrays: Callable[[], Sequence[pa.Array]] | None = None) -> _Take:
        """`arrays` gives the column as Arrow has it. Within a list, there is no such fallback."""
        try:
            content = self._content(arrays)
        except _LeftToArrow:
            if arrays is None:
                raise
            return _by_arrow(arrays())
        validity = self._bits(0) if self._has_nulls else lambda _: None

        def take(picks: Ints) -> pa.Array:
            buffers, children = content(picks, valid := validity(picks))
            return pa.Array.from_buffers(self._kind, len(picks), [valid, *buffers], -1, 0, children)

        return take

    def _content(self, arrays: Callable[[], Sequence[pa.Array]] | None) -> _TakeContent:
        kind, types = self._kind, pa.types
        if types.is_struct(kind):
            fields = [self._field(number, arrays) for number in range(kind.num_fields)]
            return lambda picks, _: ([], [take(picks) for take in fields])
        if _is_fixed(kind) or (types.is_boolean(kind) and arrays):
            values = self._values(kind.byte_width) if _is_fixed(kind) else self._bits(1)
            return lambda picks, _: ([values(picks)], None)
        if kind in _NARROW_TEXTS or kind in _WIDE_TEXTS:
            return self._texts(4 if kind in _NARROW_TEXTS else 8)
        if types.is_list(kind) or types.is_large_list(kind):
            return self._lists(4 if types.is_list(kind) else 8)
        if types.is_fixed_size_list(kind) and kind.list_size:
            items = self._child(0, self._firsts * kind.list_size)
            if items._is_dense():
                vectors = items._values(kind.value_type.byte_width * kind.list_size)
                return lambda picks, _: ([], [items._made_of(vectors(picks))])
        raise _LeftToArrow

    def _child(self, number: int, skipped: Ints | int) -> "_Column":
        kind, path = self._kind.field(number).type, (*self._path, number)
        return _Column(self._compiled, self._exported, kind, path, skipped)

    def _field(self, number: int, arrays: Callable[[], Sequence[pa.Array]] | None) -> _Take:
        field = self._child(number, self._firsts)
        return field.taker(arrays and (lambda: [array.field(number) for array in arrays()]))

    def _is_dense(self) -> bool:
        return _is_fixed(self._kind) and not self._has_nulls

    def _made_of(self, data: pa.Buffer) -> pa.Array:
        return pa.Array.from_buffers(self._kind, len(data) // self._kind.byte_width, [None, data])

    def _starts(self, width: int) -> Ints:
        """The address of each array's first value or offset."""
        return np.asarray(self._buffers[1] + self._firsts * width)

    def _values(self, width: int) -> Callable[[Ints], pa.Buffer]:
        """A pick takes `width` bytes, which may be several values."""
        sources = self._starts(self._kind.byte_width)

        def take(picks: Ints) -> pa.Buffer:
            out = pa.allocate_buffer(len(picks) * width)
            self._compiled.take_values(sources, picks, width, out)
            return out

        return take

    def _bits(self, buffer: int) -> Callable[[Ints], pa.Buffer]:
        """An array without the buffer gives ones."""
        sources = np.stack([self._buffers[buffer], self._firsts], axis=1)

        def take(picks: Ints) -> pa.Buffer:
            out = pa.allocate_buffer((len(picks) + 7) // 8)
            self._compiled.take_bits(sources, picks, out)
            return out

        return take

    def _offsets(self, width: int, picks: Ints, valid: Any) -> tuple[pa.Buffer, Ints, int]:
        """Also gives a pick for the first item of each, and the count of items. A null has none."""
        offsets = pa.allocate_buffer((len(picks) + 1) * width)
        firsts = allocate(picks.nbytes).view(np.int64)
        total = self._compiled.take_offsets(self._starts(width), picks, valid, offsets, firsts)
        if total >> (8 * width - 1):
            raise pa.ArrowInvalid("the values are too many for offsets of 32 bits")
        return offsets, firsts, total

    def _stretches(self, width: int, data: Ints, unit: int) -> Callable[..., list[pa.Buffer]]:
        """Offsets have `width` bytes, and count items of `unit` bytes from the addresses `data`."""
        ends, some = np.zeros_like(data), np.flatnonzero(self._lengths > 0)
        lasts = np.empty(len(some), f"i{width}")
        last_picks = some << _INDEX_BITS | self._lengths[some]
        self._compiled.take_values(self._starts(width), last_picks, width, lasts)
        ends[some] = lasts
        sources = np.stack([data, data + ends * unit], axis=1)

        def take(picks: Ints, valid: Any) -> list[pa.Buffer]:
            offsets, firsts, total = self._offsets(width, picks, valid)
            out = pa.allocate_buffer(total * unit)
            self._compiled.take_stretches(sources, firsts, offsets, unit, out)
            return [offsets, out]

        return take

    def _texts(self, width: int) -> _TakeContent:
        stretches = self._stretches(width, self._buffers[2], 1)
        return lambda picks, valid: (stretches(picks, valid), None)

    def _lists(self, width: int) -> _TakeContent:
        items = self._child(0, 0)
        if items._is_dense():
            unit = items._kind.byte_width
            stretches = self._stretches(width, items._starts(unit), unit)

            def take_whole(picks: Ints, valid: Any) -> Any:
                offsets, data = stretches(picks, valid)
                return [offsets], [items._made_of(data)]

            return take_whole
        if _is_fixed(items._kind):  # A pick for each would take more memory than they do.
            raise _LeftToArrow
        take_items = items.taker()

        def take_each(picks: Ints, valid: Any) -> Any:
            offsets, firsts, total = self._offsets(width, picks, valid)
            bounds = np.frombuffer(offsets, f"i{width}")
            item_picks = (firsts - bounds[:-1]).repeat(np.diff(bounds))
            item_picks += np.arange(total)
            return [offsets], [take_items(item_picks)]

        return take_each


def _is_fixed(kind: pa.DataType) -> bool:
    types = pa.types
    tests = types.is_integer, types.is_floating, types.is_temporal, types.is_decimal
    return any(test(kind) for test in tests)
