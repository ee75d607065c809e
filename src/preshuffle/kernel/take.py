"""Takes values from several Arrow arrays of one type, without first joining them.

The C is in gather.c. Its twin is Arrow's own `take` from the joined arrays, which is several times
slower, and also serves the types that the C does not know.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import Ints, starts_of

_NARROW, _WIDE = (pa.string(), pa.binary()), (pa.large_string(), pa.large_binary())

# Takes indices into the joined arrays, and the same as *picks*: see gather.c.
_Take: TypeAlias = Callable[[Ints, Ints], pa.Array]


class Joined:
    """Arrays as if they were laid end to end."""

    def __init__(self, arrays: Sequence[pa.Array]) -> None:
        if any(array.type != arrays[0].type for array in arrays):
            raise TypeError(f"not all the arrays have the type {arrays[0].type}")
        self._arrays = arrays  # Keeps their buffers in place.
        lengths = np.array([len(array) for array in arrays])
        self._picks = np.arange(lengths.sum())
        if len(arrays) > 1:
            self._picks += ((np.arange(len(arrays)) << 32) - starts_of(lengths)).repeat(lengths)
        self._take = _taker(arrays)

    def take(self, indices: Ints) -> pa.Array:
        return self._take(indices, self._picks.take(indices))


def _taker(arrays: Sequence[pa.Array]) -> _Take:
    kind = arrays[0].type
    if kernel.compiled is None or (content := _content(kernel.compiled, arrays)) is None:
        whole = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
        return lambda indices, _: whole.take(indices)
    has_nulls = any(array.null_count for array in arrays)
    validity = _bits(kernel.compiled, arrays, 0) if has_nulls else lambda _: None

    def take(indices: Ints, picks: Ints) -> pa.Array:
        buffers, children = content(indices, picks, valid := validity(picks))
        return pa.Array.from_buffers(kind, len(picks), [valid, *buffers], children=children)

    return take


def _content(compiled: Any, arrays: Sequence[pa.Array]) -> Callable[[Ints, Ints, Any], Any] | None:
    """From the indices, the picks and their validity, it takes the other buffers and children."""
    kind, types = arrays[0].type, pa.types
    if types.is_struct(kind):
        fields = [_taker([array.field(n) for array in arrays]) for n in range(kind.num_fields)]
        return lambda indices, picks, _: ([], [take(indices, picks) for take in fields])
    if types.is_boolean(kind) or _is_fixed(kind):
        values = _values(compiled, arrays) if _is_fixed(kind) else _bits(compiled, arrays, 1)
        return lambda _, picks, __: ([values(picks)], None)
    if kind in _NARROW or kind in _WIDE:
        data = [_extent(array.buffers()[2], 0) for array in arrays]
        texts = _stretches(compiled, arrays, data, 4 if kind in _NARROW else 8, 1)
        return lambda _, picks, valid: (texts(picks, valid), None)
    if not (types.is_list(kind) or types.is_large_list(kind)) or not _is_fixed(kind.value_type):
        return None
    items, unit = [array.values for array in arrays], kind.value_type.byte_width
    if any(each.null_count for each in items):
        return None
    data = [_extent(each.buffers()[1], each.offset * unit) for each in items]
    lists = _stretches(compiled, arrays, data, 4 if types.is_list(kind) else 8, unit)

    def take_lists(_: Ints, picks: Ints, valid: pa.Buffer | None) -> Any:
        offsets, data = lists(picks, valid)
        return [offsets], [pa.Array.from_buffers(kind.value_type, len(data) // unit, [None, data])]

    return take_lists


def _is_fixed(kind: pa.DataType) -> bool:
    types = pa.types
    tests = types.is_integer, types.is_floating, types.is_temporal, types.is_decimal
    return any(test(kind) for test in tests)


def _extent(buffer: pa.Buffer | None, skip: int) -> tuple[int, int]:
    """The addresses of a buffer's byte number `skip`, and of its end."""
    return (0, 0) if buffer is None else (buffer.address + skip, buffer.address + buffer.size)


def _starts(arrays: Sequence[pa.Array], width: int) -> list[int]:
    """The address of each array's first value or offset."""
    return [_extent(array.buffers()[1], array.offset * width)[0] for array in arrays]


def _values(compiled: Any, arrays: Sequence[pa.Array]) -> Callable[[Ints], pa.Buffer]:
    width = arrays[0].type.byte_width
    sources = np.array(_starts(arrays, width), np.uint64)

    def take(picks: Ints) -> pa.Buffer:
        compiled.take_values(sources, picks, width, out := pa.allocate_buffer(len(picks) * width))
        return out

    return take


def _bits(compiled: Any, arrays: Sequence[pa.Array], buffer: int) -> Callable[[Ints], pa.Buffer]:
    """An array without the buffer gives ones."""
    sources = np.array([(_extent(x.buffers()[buffer], 0)[0], x.offset) for x in arrays], np.uint64)

    def take(picks: Ints) -> pa.Buffer:
        compiled.take_bits(sources, picks, out := pa.allocate_buffer((len(picks) + 7) // 8))
        return out

    return take


def _stretches(
    compiled: Any, arrays: Sequence[pa.Array], data: list[tuple[int, int]], width: int, unit: int
) -> Callable[[Ints, pa.Buffer | None], list[pa.Buffer]]:
    """Offsets have `width` bytes, and count items of `unit` bytes. A null gets no items."""
    pairs = zip(_starts(arrays, width), data, strict=True)
    sources = np.array([(offsets, *extent) for offsets, extent in pairs], np.uint64)

    def take(picks: Ints, valid: pa.Buffer | None) -> list[pa.Buffer]:
        offsets = pa.allocate_buffer((len(picks) + 1) * width)
        if (total := compiled.take_offsets(sources, picks, valid, offsets)) >> (8 * width - 1):
            raise pa.ArrowInvalid("the values are too many for offsets of 32 bits")
        out = pa.allocate_buffer(total * unit)
        compiled.take_stretches(sources, picks, offsets, unit, out)
        return [offsets, out]

    return take
