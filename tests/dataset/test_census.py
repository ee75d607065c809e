"""A build finds the whole schema of what it copies, so nothing late in the input stops a run."""

import json
from collections import Counter

import apache_beam as beam
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import preshuffle
from preshuffle import DataError, Feature, Options
from preshuffle.dataset.census import Census
from preshuffle.dataset.manifest import Inputs
from preshuffle.kernel import feature_stats
from preshuffle.reader.contents import CopiedLines
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.reader.features import features_in
from preshuffle.records.rows.to_python import value_at
from preshuffle.transforms import BuildDataset
from tests.graphs import new_pipeline
from tests.rows import write_json, write_parquet
from tests.sampled import as_released
from tests.support import TINY, build, example, shard_bytes, write_records

pytestmark = pytest.mark.filterwarnings("error:The schema of")

USUAL = {"length": 1, "kind": 1, "there": 1}
RARE = [
    USUAL | {"late": 0.5},
    USUAL | {"length": [1, 2]},
    USUAL | {"kind": "x"},
    {"length": 1, "kind": 1},
]
FEATURE_LISTS = b"\x12\x07\n\x05\n\x01s\x12\x00"


def listed(array):
    return [x.tolist() if hasattr(x, "tolist") else x for x in array]


def last_features(out, count, **arguments):
    features = list(preshuffle.load(out, **arguments))[-1].features
    return {name: listed(array[-count:]) for name, array in features.items()}


def test_rare_features_lengths_and_kinds_of_records(tmp_path, out):
    payloads = [example(**row) for row in [USUAL] * 196 + RARE]
    build(write_records(tmp_path / "in", payloads), out, no_shuffle=True, batch_size=100)
    features = last_features(out, 4)
    assert features.pop("late")[0] == 0.5
    assert features == {
        "kind": [[1], [1], [b"x"], [1]],
        "length": [[1], [1, 2], [1], [1]],
        "there": [[1], [1], [1], []],
    }
    table = list(preshuffle.load(out))[-1].table
    assert table["kind"][-2].as_py() == {"bytes": [b"x"], "float": None, "int64": None}
    alone = list(preshuffle.load(out, schema={"kind": Feature("object")}))[-1].table
    assert alone == table.select(["kind"])


def test_rare_keys_lengths_and_types_of_lines(tmp_path, out):
    rows = [USUAL | {"n": 1, "xs": [1]}] * 196 + RARE
    rows[-1] = rows[-1] | {"n": 0.5, "xs": [1, 2], "new": {"text": "é"}}
    source = write_json(tmp_path / "in.jsonl", rows)
    build(source, out, format="jsonl", no_shuffle=True, batch_size=100)
    features = last_features(out, 4)
    assert (features.pop("late")[0], features.pop("n")[-1]) == (0.5, 0.5)
    assert features == {
        "kind": [1, 1, "x", 1],
        "length": [1, [1, 2], 1, 1],
        "new/text": [b"", b"", b"", "é".encode()],
        "there": [[1], [1], [1], []],
        "xs": [[], [], [], [1, 2]],
    }
    first, last = (batch.table for batch in preshuffle.load(out))
    assert first.schema == last.schema
    assert last["kind"].to_pylist()[-2:] == ['"x"', "1"]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["tfrecord", "jsonl"])
def test_it_depends_on_no_budget_and_changes_no_shard(tmp_path, format):
    rows = [{"id": n, f"k{n // 40}": [n] * (n % 3), "x": n if n < 150 else "x"} for n in range(160)]
    if format == "jsonl":
        source = write_json(tmp_path / "in.jsonl", rows)
    else:
        source = write_records(tmp_path / "in", [example(**row) for row in rows])
    roomy = build(source, tmp_path / "roomy", format=format, shards=1)
    tiny = build(source, tmp_path / "tiny", TINY, format=format, shards=1)
    with as_released():
        sampled = build(source, tmp_path / "sampled", format=format, shards=1)
    assert roomy["inputs"] == tiny["inputs"] != sampled["inputs"]
    assert shard_bytes(tmp_path / "roomy") == shard_bytes(tmp_path / "sampled")


def test_a_sequence_example_counts_with_its_context(tmp_path, out):
    payloads = [example(n=1) + FEATURE_LISTS] * 200 + [example(n=1, late=2) + FEATURE_LISTS]
    build(write_records(tmp_path / "in", payloads), out, no_shuffle=True)
    assert last_features(out, 1) == {"late": [[2]], "n": [1]}


def test_a_late_record_that_is_no_example_is_refused_at_the_first_batch(tmp_path, out):
    payloads = [example(n=1)] * 200 + [b"\xff\xff", example(n=1), b"\xff"]
    build(write_records(tmp_path / "in", payloads), out, no_shuffle=True)
    data = preshuffle.load(out)
    with pytest.raises(DataError, match=r"in, record 201 at .* is none.\nUse batch.records"):
        _ = next(iter(data)).features
    assert [record for batch in data for record in batch.records] == payloads
    assert next(iter(preshuffle.load(out, schema=data.schema))).features["n"].tolist() == [1]


@pytest.mark.slow
def test_the_same_holds_for_a_pcollection(out):
    elements = [example(n=1) + FEATURE_LISTS, example(n=1, late=0.5) + FEATURE_LISTS]
    with new_pipeline() as pipeline:
        pipeline | beam.Create(elements) | BuildDataset(Options(output=out))
    assert preshuffle.load(out).schema.keys() == {"n", "late"}


@pytest.mark.slow
def test_a_bad_record_does_not_count(tmp_path, out):
    rows = [{"k": 1, "n": 1}] * 200 + [{"n": "x"}]
    source = write_json(tmp_path / "in.jsonl", rows)
    build(source, out, format="jsonl", class_by="k", max_bad_records=1)
    assert preshuffle.load(out).schema["n"] == Feature("int64")


@pytest.mark.slow
def test_copied_lines_mix_with_written_ones(tmp_path, out):
    table = {"day": pa.array([0], pa.date32()), "n": pa.array([1], pa.int8())}
    write_parquet(tmp_path / "a.parquet", table)
    write_json(tmp_path / "b.jsonl", [{"day": "2024-02-29", "n": 0.5}])
    sources = [f"a={tmp_path}/a.parquet", f"b={tmp_path}/b.jsonl"]
    build(sources, out, format="jsonl", batch_size=2, class_by="day")
    features = last_features(out, 2)
    assert dict(zip(features["day"], features["n"], strict=True)) == {
        b"1970-01-01": 1,
        b"2024-02-29": 0.5,
    }


@pytest.mark.slow
def test_too_many_features_for_a_schema_leave_the_sample(tmp_path, out, monkeypatch):
    monkeypatch.setattr(feature_stats, "MAX_FEATURES", 150)
    payloads = [example(n=n, **{f"user{n}": 1}) for n in range(160)]
    build(write_records(tmp_path / "in", payloads), out, no_shuffle=True)
    with pytest.warns(UserWarning, match="comes from a sample"):
        preshuffle.load(out)
    with pytest.raises(DataError, match=r"different features.*\nName the features"):
        preshuffle.load(out, schema="scan")
    assert last_features(out, 1, schema={"n": Feature("int64")}) == {"n": [159]}


def read_singly(rows, schema=None):
    """The schema of these lines, and each of them as a batch."""
    lines, census = [json.dumps(row).encode() for row in rows], Census()
    census.look_at_lines(pa.array(lines, pa.large_binary()))
    inputs = census.described(Inputs(sources=[], class_by=(), schema={}, schema_is_whole=False))
    parser = ExampleParser(schema or features_in(inputs), "")
    return parser.schema, [CopiedLines([line], inputs, parser) for line in lines]


def test_objects_whose_keys_are_data_are_one_feature():
    rows = [{"votes": {f"user{n}": n, "total": 1}} for n in range(1001)]
    schema, batches = read_singly(rows)
    assert schema == {"votes": Feature("object")}
    assert batches[7].features(str)["votes"].tolist() == [{"user7": 7, "total": 1}]
    _, batches = read_singly(rows, {"votes/total": Feature("int64")})
    assert batches[7].features(str)["votes/total"].tolist() == [1]
    assert len(read_singly([{"wide": dict.fromkeys(range(1001), 1)}])[0]) == 1001


@pytest.mark.parametrize("depth", [59, 60, 61, 200])
def test_deep_nesting_is_read(depth):
    value = json.loads('{"k":' * depth + "1" + "}" * depth)
    schema, (batch,) = read_singly([value])
    ((name, array),) = batch.features(str).items()
    assert array.tolist() == [value_at(value, name)]
    assert (schema[name].dtype == "object") == (depth > 60)
    assert len(batch.table(str)) == 1


KEYS = st.sampled_from(["a", "b", "a/b", ""])
LEAVES = st.sampled_from([None, True, 1, 2**53 + 1, 2**64, 0.5, "x", "\ud800"])
VALUES = st.recursive(
    LEAVES, lambda x: st.lists(x, max_size=2) | st.dictionaries(KEYS, x, max_size=2), max_leaves=4
)


def leaves_of(value):
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return [leaf for each in inner for leaf in leaves_of(each)]
    if value is None or value == b"" or value != value:
        return []
    return [value.decode() if isinstance(value, bytes) else value]


@given(st.lists(st.dictionaries(KEYS, VALUES, min_size=1, max_size=3), min_size=1, max_size=3))
def test_every_value_of_every_line_is_in_the_features_once(rows):
    _, batches = read_singly(rows)
    for row, batch in zip(rows, batches, strict=True):
        features = [listed(array) for array in batch.features(str).values()]
        assert Counter(leaves_of(features)) == Counter(leaves_of(row))
    assert len({batch.table(str).schema for batch in batches}) == 1
