"""Parsing: the arrays, and what happens to an example that contradicts the schema."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import preshuffle
from preshuffle import DataError, UsageError, kernel
from preshuffle.kernel import decode
from preshuffle.reader import Feature
from tests.sampled import as_released
from tests.support import build, example, write_records

NAN = float("nan")
ROWS = [
    {"id": 0, "xy": [1.0, 2.0], "name": b"a\0", "tokens": [5, -6], "score": 0.5, "note": b"n"},
    {"id": 1, "xy": [3.0, 4.0], "name": b"", "tokens": [1 << 62, 8], "age": 7, "void": []},
    {"id": 2, "xy": [5.0, 6.0], "name": b"\xff", "tokens": [], "score": []},
]
EXPECTED = {
    "age": [[], [7], []],
    "id": [0, 1, 2],
    "name": [b"a\0", b"", b"\xff"],
    "note": [b"n", b"", b""],
    "score": [0.5, NAN, NAN],
    "tokens": [[5, -6], [1 << 62, 8], []],
    "xy": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],
}
# Each follows 200 examples that have one `n` and nothing else, of which the schema is sampled.
SURPRISES = {
    "missing": (example(), "has no value of 'n'"),
    "longer": (example(n=[1, 2]), "has 2 int64 values of 'n'"),
    "kind": (example(n=1.5), "has 1 float32 value of 'n'"),
    "extra": (example(n=1, late="x"), "has a feature 'late'"),
    "bad name": (example(n=1, late=1).replace(b"late", b"lat\xcc"), "is no tf.train.Example"),
    "garbage": (b"\xff\xff", "is no tf.train.Example"),
}


def in_order(folder, payloads, batch_size):
    source = write_records(folder / "in.tfrecord", payloads)
    build(source, folder / "out", batch_size=batch_size, no_shuffle=True, remainder="keep")
    return folder / "out"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return in_order(tmp_path_factory.mktemp("table"), [example(**row) for row in ROWS], 2)


@pytest.fixture(scope="module")
def surprising(tmp_path_factory):
    payloads = [example(n=i) for i in range(200)] + [record for record, _ in SURPRISES.values()]
    with as_released():
        out = in_order(tmp_path_factory.mktemp("surprising"), payloads, 1)
    with pytest.warns(UserWarning, match="comes from a sample"):
        return preshuffle.load(out)


def test_shapes_follow_the_schema_and_not_the_batch(table, either_path):
    batches = [batch.features for batch in preshuffle.load(table)]
    for name, rows in EXPECTED.items():
        np.testing.assert_equal([row for batch in batches for row in batch[name]], rows)
    assert {name: (array.dtype, array.shape) for name, array in batches[0].items()} == {
        "age": (object, (2,)),
        "id": (np.int64, (2,)),
        "name": (object, (2,)),
        "note": (object, (2,)),
        "score": (np.float32, (2,)),
        "tokens": (object, (2,)),  # Although both of these examples have two.
        "xy": (np.float32, (2, 2)),
    }


def test_tensorflow_parses_the_same_values(table):
    import tensorflow as tf

    dataset = preshuffle.load(table).as_tf_dataset()
    for name, rows in EXPECTED.items():
        np.testing.assert_equal(
            [
                row.numpy().tolist() if row.shape.rank else row.numpy()
                for batch in dataset.map(lambda b, n=name: b[n])
                for row in batch
            ],
            rows,
        )
    assert dataset.element_spec["xy"] == tf.TensorSpec([None, 2], tf.float32)
    assert dataset.element_spec["score"] == tf.TensorSpec([None], tf.float32)
    assert isinstance(dataset.element_spec["tokens"], tf.RaggedTensorSpec)


def test_a_given_schema_selects_reshapes_and_fills(table):
    schema = {"xy": Feature("float32", (2, 1)), "age": Feature("int64", default=-1)}
    data = preshuffle.load(table, schema=schema)
    expected = {"xy": [[[1], [2]], [[3], [4]]], "age": [-1, 7]}
    for found in (next(iter(data)).features, next(data.as_tf_dataset().as_numpy_iterator())):
        assert {name: array.tolist() for name, array in found.items()} == expected


def test_load_warns_of_a_sampled_schema_until_its_advice_is_taken(tmp_path):
    with as_released():
        out = in_order(tmp_path, [example(n=1)] * 200 + [example(n=[1, 2])], 1)
    with pytest.warns(UserWarning, match="comes from a sample"):
        preshuffle.load(out)
    with warnings.catch_warnings(action="error"):
        scanned, bare = (preshuffle.load(out, schema=schema) for schema in ("scan", {}))
    assert next(scanned.batches(start=200)).features["n"][0].tolist() == [1, 2]
    assert next(bare.batches(start=200)).records == [example(n=[1, 2])]


@pytest.mark.parametrize("name", SURPRISES)
def test_an_example_that_contradicts_a_sampled_schema_is_refused(surprising, name, either_path):
    step, (record, problem) = 200 + list(SURPRISES).index(name), SURPRISES[name]
    batch = next(surprising.batches(start=step))
    assert batch.records == [record]
    with pytest.raises(DataError, match=f"Example 0 of step {step} {problem}"):
        _ = batch.features


def test_tensorflow_refuses_a_feature_that_the_sample_missed(surprising):
    import tensorflow as tf

    with pytest.raises(tf.errors.OpError, match="step 203 has a feature 'late'"):
        list(surprising.as_tf_dataset(start=203, world_size=3))


def test_a_scan_finds_what_the_sample_missed(shared_data, out):
    with as_released():
        build(shared_data / "tfrecord/taxi", out, batch_size=500, split="train=0.9,test=0.1")
    train, test = (preshuffle.load(out, split, schema="scan") for split in ("train", "test"))
    assert list(map(repr, train.schema.items())) == list(map(repr, test.schema.items()))
    assert repr(train.schema["trip_seconds"]) == "Feature('float32', default=nan)"
    assert train.schema["fare"] == Feature("float32")
    payments = [kind for data in (train, test) for b in data for kind in b.features["payment_type"]]
    assert payments.count(b"Cash") == 6596 + 3313


def test_a_scan_widens_the_schema(tmp_path):
    rows = [example(n=1, m=1)] * 200 + [example(n=[1, 2], m=2, late=0.5)]
    with as_released():
        out = in_order(tmp_path, rows, 100)
    data = preshuffle.load(out, schema="scan")
    last = next(data.batches(start=2)).features
    np.testing.assert_equal(
        {k: list(v) for k, v in last.items()}, {"late": [0.5], "m": [2], "n": [[1, 2]]}
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ("int32",),
        ("int64", 3),
        ("int64", (None, 2)),
        ("int64", (2,), 0),
        ("int64", (), 0.5),
        ("object", (None,)),
        ("object", (), 0),
    ],
)
def test_a_feature_that_makes_no_sense_is_refused(arguments):
    with pytest.raises(UsageError):
        Feature(*arguments)


def test_records_that_are_no_examples_are_read_unparsed(shared_data, out):
    build(shared_data / "tfrecord/nucleus", out, batch_size=251)
    data = preshuffle.load(out)
    assert [len(batch) for batch in data] == [251] * 3
    with pytest.raises(DataError, match="no features"):
        _ = next(iter(data)).features
    with pytest.raises(UsageError, match="parse=False"):
        data.as_tf_dataset()


lists = (
    st.lists(st.integers(-(1 << 63), (1 << 63) - 1), max_size=3)
    | st.lists(st.floats(width=32, allow_nan=False), max_size=3)
    | st.lists(st.binary(max_size=140), max_size=3)
)
examples = st.dictionaries(st.sampled_from(["a", "b", "é", ""]), lists).map(lambda f: example(**f))


@st.composite
def records(draw):
    """Examples, some joined to another (which protobuf merges), and some with a byte changed."""
    record = bytearray(b"".join(draw(st.lists(examples, min_size=1, max_size=2))))
    if record and draw(st.integers(0, 3)) == 0:
        record[draw(st.integers(0, len(record) - 1))] = draw(st.integers(0, 127))
    return bytes(record)


@pytest.mark.skipif(kernel.compiled is None, reason="the kernel was not compiled")
@given(st.lists(records(), min_size=1, max_size=3))
def test_the_kernel_agrees_with_protobuf(batch):
    def outcome():
        try:
            found = decode.columns_of(batch, ["a", "é", ""])
        except decode.NotAnExample as error:
            return error.row
        kinds = [set(row[row > 0].tolist()) for row in found.kinds]
        values = [found.values(i, *kind) for i, kind in enumerate(kinds) if len(kind) == 1]
        return [found.kinds, found.counts, found.unlisted, values]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "compiled", None)
        expected = outcome()
    np.testing.assert_equal(outcome(), expected)
