"""The C refuses buffers that do not agree, before it touches memory outside them."""

import numpy as np
import pyarrow as pa
import pytest

from preshuffle import kernel
from preshuffle.kernel.gather import gather

pytestmark = pytest.mark.skipif(kernel.compiled is None, reason="the kernel was not compiled")

DATA = np.zeros(40, np.uint8)
_AT = DATA.ctypes.data
_EXPORTED = [pa.array([[1]]).__arrow_c_array__()[1]]
_FLOATS, _INTEGERS, _BYTES = 0x12, 0x1A, 0x0A


def ints(*values):
    return np.array(values, np.int64)


def room(*shape, dtype=np.int64):
    return np.zeros(shape, dtype)


# Each takes the offsets of two stretches of DATA.
CUTTING = {
    "frame": lambda x: (DATA, x, room(72, dtype="u1")),
    "hash_frames": lambda x: (DATA, x, room(2)),
    "find_objects": lambda x: (DATA, x, room(2, dtype=bool)),
    "hash_texts": lambda x: (DATA, x, room(2)),
    "add_byte_hashes": lambda x: (DATA, x, 0, room(2)),
    "hash_lists": lambda x: (DATA, x, False, room(2)),
    "add_byte_prints": lambda x: (DATA, x, (0, 1), room(2), room(2, 2)),
    "add_number_prints": lambda x: (room(40), "i", x, (0, 1), room(2), room(2, 2)),
    "classify_cells": lambda x: (DATA, x, room(2, dtype="u1")),
    "find_feature": lambda x: (DATA, x, room(2), room(2), b"name"),
    "survey": lambda x: (True, DATA, x, room(4, 13)),
    "survey_keys": lambda x: (9, DATA, x, room(4, 12)),
    "list_payloads": lambda x: (DATA, x),
    "gather": lambda x: (ints(_AT, _AT), x, DATA.copy()),
    "put_feature": lambda x: (b"k", _BYTES, False, ints(0, 2), DATA, x, room(1), bytearray()),
}
WRONG_OFFSETS = [(), (0, 20, 41), (-1, 20, 40), (0, 41, 40), (1, -(2**63), 40), (0, 2**63 - 1, 40)]

_CELLS = DATA, np.array([0, 41], np.uint32), 1, 2, ints(0)  # One row, of one cell.

# The right arguments, and then a wrong value for some of them, by position.
OTHERS = {
    "frame": ((DATA, ints(0, 4), room(20, dtype="u1")), {2: room(19, dtype="u1")}),
    "hash_frames": ((DATA, ints(0, 16), room(1)), {1: ints(0, 3), 2: room(2)}),
    "find_feature": ((DATA, ints(0, 16), room(1), room(1), b""), {1: ints(0, 15), 3: room(0)}),
    "survey": ((True, DATA, ints(0, 16), room(4, 13)), {2: ints(0, 15), 3: room(3, 13)}),
    "survey_keys": ((9, DATA, ints(0, 16), room(4, 12)), {3: room(2, 12)}),
    "add_number_hashes": ((DATA, 0, room(40)), {0: room(40, dtype="c16"), 2: room(41)}),
    "hash_lists": ((room(2), ints(0, 2), True, room(1)), {0: DATA, 3: room(2)}),
    "add_byte_prints": ((DATA, ints(0, 4), (0, 1), room(1), room(2)), {3: room(2), 4: room(1)}),
    "add_number_prints": (
        (room(2), "i", b"", (0, 1), room(2), room(4)),
        {0: room(2, dtype="u1"), 4: room(3), 5: room(3)},
    ),
    "hash_keyed": ((room(1), room(3), room(3)), {0: room(2), 2: room(2)}),
    "permute": ((room(3), ints(5), ints(1), room(3)), {1: ints(5, 5), 2: ints(), 3: room(2)}),
    "find_steps": ((room(3), 0, 4, room(2), room(2)), {0: room(9), 3: room(1)}),
    "descend": (
        (room(2), room(2), room(2), 8, False, room(2)),
        {0: room(1), 1: room(3), 2: room(1)},
    ),
    "locate": ((_EXPORTED, ints(0), room(6)), {1: ints(1), 2: room(5)}),
    "split_rows": ((DATA, room(2), room(2, dtype="i4"), 1, 2, 0, 1), {1: room(3)}),
    "find_cells": (
        (DATA, ints(0, 40), 1, 2, room(2, dtype="u4")),
        {1: ints(0, 41), 2: 0, 4: room(1, dtype="u4")},
    ),
    "tally_cells": (
        (*_CELLS, room(256, dtype=bool), 9, room(16), room(16)),
        {2: 0, 4: ints(1), 5: DATA, 7: room(15), 8: room(15)},
    ),
    "parse_cells": (
        (*_CELLS, True, room(1), bytearray(1), bytearray(1)),
        {4: ints(-1), 6: room(0), 7: bytearray(), 8: bytearray()},
    ),
    "copy_cells": (
        (*_CELLS, ints(0, 40), room(2, dtype="i4"), DATA),
        {5: ints(0, 39), 6: room(1, dtype="i4"), 7: DATA[1:]},
    ),
    "read_runs": ((-1, ints(0, 0, 40), DATA), {1: ints(0, -1, 4), 2: DATA[1:]}),
    "outline": (((b"",), (b"a",), room(4), bytearray(1)), {2: room(3), 3: bytearray()}),
    "gather_values": (
        ((b"\1\2\3",), ints(1), ints(2), 3, 2),
        {0: (), 1: ints(2), 2: ints(-1), 3: 2, 4: 1},
    ),
    "put_feature": (
        (b"k", _FLOATS, False, ints(0, 10), DATA, b"", room(1), bytearray(49)),
        {1: _INTEGERS, 3: ints(0, 11), 6: ints(-1), 7: bytearray(48)},
    ),
    "take_values": ((ints(_AT), room(2), 4, room(1)), {2: 8, 3: room(0)}),
    "take_bits": ((room(2), room(9), bytearray(2)), {2: bytearray(1)}),
    "take_offsets": (
        (ints(_AT), room(1), b"1", room(2), room(1)),
        {2: b"", 3: bytearray(7), 4: room(0)},
    ),
    "take_stretches": (
        (ints(_AT, _AT + 40), room(1), ints(0, 8), 1, room(1)),
        {2: ints(0, -1), 3: 2, 4: bytearray(7)},
    ),
}


@pytest.mark.parametrize("name", CUTTING)
def test_offsets_must_ascend_within_the_data(name):
    function = getattr(kernel.compiled, name)
    function(*CUTTING[name](ints(0, 20, 40)))
    for offsets in WRONG_OFFSETS:
        with pytest.raises(ValueError, match=f"{name} requires"):
            function(*CUTTING[name](ints(*offsets)))


@pytest.mark.parametrize("name", OTHERS)
def test_lengths_must_agree(name):
    function, (right, wrong) = getattr(kernel.compiled, name), OTHERS[name]

    def call(changes):
        given = (changes.get(number, x) for number, x in enumerate(right))
        function(*(x.copy() if isinstance(x, np.ndarray) else x for x in given))

    call({})
    for number, value in wrong.items():
        with pytest.raises(ValueError, match=f"{name} requires"):
            call({number: value})


@pytest.mark.parametrize(("start", "length"), [(-1, 1), (39, 2), (3, -1)])
def test_a_gathered_stretch_must_lie_in_the_data(start, length):
    with pytest.raises(ValueError, match=r"outside|requires|Negative"):
        gather(DATA, ints(start), ints(length))
