"""The hash behind `--split-by @content`."""

import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preshuffle.kernel import frames
from preshuffle.records.content import content_hashes
from preshuffle.records.encoder import serialize_leniently
from preshuffle.records.schema import FeatureInfo


def of_lines(objects, schema=None):
    lines = pa.array([json.dumps(x).encode() + b"\n" for x in objects], pa.large_binary())
    return content_hashes(lines, schema or {}, are_lines=True).tolist()


def of_rows(objects, schema=None):
    return content_hashes(pa.array(objects), schema or {}, are_lines=False).tolist()


def of_payloads(payloads):
    records = frames.frame(pa.array(payloads, pa.large_binary()))
    return content_hashes(records, {}, are_lines=False).tolist()


def of_records(objects):
    return of_payloads(serialize_leniently(pa.array(objects)).to_pylist())


def test_the_hash_never_changes():
    one = {"id": 7, "text": "é", "score": 0.1, "tokens": [1, 2], "meta": {"ok": True}}
    assert of_lines([one]) == of_rows([one]) == of_records([one]) == [0xA8EDAC2B64D6D348]
    assert of_payloads([b"\xff no Example"]) == [0xF64484CFDE9DDD5B]


_TEXTS = st.text(max_size=40) | st.sampled_from(["7", "1e3", "TRUE", "NA", "-", ".5", "+inf"])
_OBJECTS = st.fixed_dictionaries(
    {
        "id": st.integers(-(2**63), 2**63 - 1),
        "text": st.none() | _TEXTS,
        "score": st.none() | st.floats(allow_nan=False),
        "tokens": st.lists(st.integers(0, 9), max_size=3),
        "turns": st.lists(st.fixed_dictionaries({"ok": st.booleans(), "say": _TEXTS}), max_size=2),
    }
)


@settings(max_examples=25)
@given(st.lists(_OBJECTS, min_size=1, max_size=5))
def test_it_is_the_same_in_every_form_and_among_any_neighbours(objects):
    alone = [of_rows([one])[0] for one in objects]
    assert of_lines(objects) == of_rows(objects) == of_records(objects) == alone


@pytest.mark.parametrize(
    "forms",
    [
        [7, 7.0, "7", "7.0", "+7", "7e0"],
        [20_000_001, 20_000_001.0, "20000001"],
        [0, -0.0, False, "false", "FALSE"],
        [None, "", "NA", "n/a", "NULL", "?", "\\N", float("nan"), []],
    ],
)
def test_it_survives_a_change_of_a_columns_type(forms):
    objects = [{"id": "a", "x": form} for form in forms]
    assert len({hashed for one in objects for hashed in of_rows([one]) + of_lines([one])}) == 1


def test_it_ignores_the_order_of_keys_and_a_column_that_the_example_lacks():
    objects = [{"a": 1, "b": "x"}, {"b": "x", "a": 1}, {"a": 1, "new": None, "b": "x"}]
    assert len(set(of_lines(objects))) == 1


def test_every_value_counts_with_its_name_and_its_place():
    objects = [{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a": 1}, {"b": 1}, {"a": {"b": 1}}, {"a": 0}]
    objects += [{"a": [1, 2]}, {"a": [2, 1]}, {"a": [1, 1]}, {"a": "x"}, {"a": "X"}, {}]
    assert len(set(of_lines(objects))) == len(objects)


def test_a_label_counts_by_its_name_so_a_new_class_shifts_nothing():
    def named(*names):
        return {"label": FeatureInfo("int64", 1, 1, names=names)}

    before = of_rows([{"label": 0}], named("cat"))
    assert before == of_rows([{"label": 1}], named("ant", "cat")) == of_rows([{"label": "cat"}])


def test_records_of_mixed_kinds_are_each_hashed_as_if_alone():
    payloads = [serialize_leniently(pa.array([{"x": x}]))[0].as_py() for x in (1, "a", 0.5, 2)]
    payloads.insert(2, b"\xff no Example")
    assert of_payloads(payloads) == [of_payloads([payload])[0] for payload in payloads]
    assert len(set(of_payloads(payloads))) == 5
