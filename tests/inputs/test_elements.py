"""How the elements of a PCollection become payloads, classes and keys."""

import datetime
import enum

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preshuffle import DataError
from preshuffle.inputs.elements.encoding import class_name, payload_of, sort_key
from tests.support import example


@pytest.mark.parametrize(
    ("element", "features"),
    [
        ({"b": "é", "a": b"\xff", "c": None}, {"a": b"\xff", "b": "é"}),
        ({"a": True, "b": np.uint8(7), "c": -(1 << 63)}, {"a": 1, "b": 7, "c": -(1 << 63)}),
        ({"a": [1, 2.5], "b": (np.float32(1), np.inf)}, {"a": [1.0, 2.5], "b": [1.0, np.inf]}),
        ({"a": np.eye(2, dtype=int), "b": np.array(["x"])}, {"a": [1, 0, 0, 1], "b": "x"}),
        ({"image": {"size": {"w": 3}}, "tags": []}, {"image/size/w": 3, "tags": []}),
    ],
)
def test_a_dict_becomes_the_example_that_tensorflow_would_write(element, features):
    assert payload_of(element) == example(**features)


@pytest.mark.parametrize(
    "value",
    [
        1 << 63,
        1e300,
        [np.nan, -1e300],
        np.array([1], "M8[ns]"),
        [1, "a"],
        [1, None],
        [[1], [2]],
        {1, 2},
        "\ud800",
        datetime.date(2020, 1, 1),
        np.datetime64(1, "ns"),
        [np.timedelta64(1, "ns")],
    ],
    ids=ascii,
)
def test_a_value_that_would_change_is_refused(value):
    with pytest.raises(DataError, match="The feature 'a/b' cannot hold"):
        payload_of({"a": {"b": value}})


@pytest.mark.parametrize("element", [{1: 2}, {"a/b": 1, "a": {"b": 2}}, ("a", 1), None])
def test_an_element_without_clear_features_is_refused(element):
    with pytest.raises(DataError):
        payload_of(element)


def test_a_class_is_named_as_its_feature_would_be():
    fruit = enum.Enum("Fruit", {"APPLE": "apple"}, type=str)
    classes = ["é", "é".encode(), np.int64(-3), True, fruit.APPLE]
    assert [class_name(value) for value in classes] == ["é", "é", "-3", "1", "apple"]
    with pytest.raises(DataError, match="class_by returned None"):
        class_name(None)


_INTS, _BYTES = st.integers(-(1 << 63), (1 << 64) - 1), st.lists(st.sampled_from(b"\0\1\xff"))
_KINDS = [_INTS, st.floats(allow_nan=False), st.text(), _BYTES.map(bytes)]
_KINDS += [st.tuples(_BYTES.map(bytes), _INTS), st.lists(_BYTES.map(bytes)).map(tuple)]


@given(st.sampled_from(_KINDS).flatmap(lambda kind: st.tuples(kind, kind)))
def test_keys_sort_as_their_values_do_whatever_hash_follows_them(pair):
    low, high = sorted(pair)
    assert sort_key(low) == sort_key(high) or sort_key(low) + b"\xff" * 16 < sort_key(high)
    assert (sort_key(low) == sort_key(high)) == (low == high)
