import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preshuffle import kernel
from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.json_syntax import are_objects

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=40),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.mark.skipif(kernel.compiled is None, reason="the kernel was not compiled")
@given(VALUES, st.sampled_from(b'{}[]",:\\ u0-.eE+\0\r'))
@settings(max_examples=100)
def test_the_kernel_agrees_with_python_on_every_small_change(value, byte):
    line = json.dumps({"k": value}).encode()
    texts = [
        changed
        for at in range(len(line) + 1)
        for head, tail in [(line[:at], line[at:])]
        for changed in (head, head + tail[1:], head + bytes([byte]) + tail)
    ]
    found = np.zeros(len(texts), bool)
    kernel.compiled.find_objects(*unpack(pa.array(texts)), found)
    assert found.tolist() == [is_object(text) for text in texts]


def is_object(text):
    try:
        members = json.loads(text.decode(), strict=False, object_pairs_hook=tuple)
        json.dumps(members, ensure_ascii=False).encode()  # Raises for half of a surrogate pair.
        return isinstance(members, tuple)
    except ValueError:
        return False


def test_deep_nesting_and_long_numbers_are_objects(either_path):
    deep = b'{"k":' + b"[" * 200 + b"]" * 200 + b"}"
    texts = [deep, deep[:-2] + b"}", b'{"k":' + b"1" * 5000 + b"}", b"", b"1"]
    assert are_objects(pa.array(texts, pa.large_binary())).tolist() == [
        True,
        False,
        True,
        False,
        False,
    ]
