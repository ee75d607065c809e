"""A file has one meaning: every output format, with or without --map, gets the same examples."""

import datetime
import decimal

import pytest

import preshuffle
from preshuffle.dataset.manifest import read_manifest
from preshuffle.kernel.example import features_of, values_of
from tests.layouts import write_table
from tests.output_formats import EXAMPLE_FORMATS
from tests.quick_read import save
from tests.reading.inputs import BINARY, INPUTS, options_for
from tests.rows import read_rows
from tests.support import TINY, build


def formats_for(name):
    return [x for x in EXAMPLE_FORMATS if not (x == "jsonl" and name in BINARY)]


def plain(value):
    """A value as an Example would hold it."""
    if isinstance(value, str) and value.endswith("T00:00:00.000"):
        value = datetime.datetime.fromisoformat(value)
    if isinstance(value, datetime.datetime):
        return int(value.replace(tzinfo=datetime.UTC).timestamp()) * 10**6
    if isinstance(value, float | decimal.Decimal) or value == "19.90":
        return pytest.approx(float(value), rel=1e-6)
    return value.encode() if isinstance(value, str) else value


def leaves(name, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(f"{name}/{key}".removeprefix("/"), inner)
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(name, inner)
    elif value is not None:
        yield name, plain(value)


def examples_in(out, format_, source):
    """Each example's values by their flat names, with a ClassLabel's name for its number."""
    data, examples = preshuffle.load(out), []
    if format_ in ("parquet", "jsonl"):
        for row in read_rows(out):
            examples.append(example := {})
            for name, value in leaves("", row):
                is_image = name == "image/bytes" and source != "hub_parquet"
                example.setdefault("image" if is_image else name, []).append(value)
            example.pop("__index_level_0__", None)
    else:
        for record in (record for batch in data for record in batch.records):
            values = {name: list(values_of(x)) for name, x in features_of(record).items()}
            examples.append({name: some for name, some in values.items() if some})
    for name, info in read_manifest(str(out)).inputs.schema.items():
        for example in examples if info.names else ():
            example[name] = [info.names[number].encode() for number in example[name]]
    return examples


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.slow
def test_every_output_has_the_same_examples_in_the_same_order(name, tmp_path):
    source, found = INPUTS[name](tmp_path / "in"), {}
    for format_ in formats_for(name):
        build(source, tmp_path / format_, format=format_, **options_for(name))
        found[format_] = examples_in(tmp_path / format_, format_, name)
    assert len(found["tfrecord"]) >= 24
    assert found == dict.fromkeys(found, found["tfrecord"])


def contents(out):
    files = [path for path in sorted(out.rglob("*")) if "-of-" in path.name]
    return {path.name: path.read_bytes() for path in files}


# Records and lines that keep their format are copied, which a function cannot do.
COPIED = {"jsonl": ("jsonl", "json_array", "two_tables")}
COPIED |= dict.fromkeys(("tfrecord", "tfds", "array-record"), ("tfrecord", "tfds"))
CONVERTED = [(x, to) for x in INPUTS for to in formats_for(x) if x not in COPIED.get(to, ())]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "format_"), CONVERTED)
def test_a_function_that_changes_nothing_changes_nothing(name, format_, tmp_path):
    source, options = INPUTS[name](tmp_path / "in"), options_for(name) | {"format": format_}
    unmapped = build(source, tmp_path / "a", **options)
    mapped = build(source, tmp_path / "b", TINY, map=lambda table: table, **options)
    assert contents(tmp_path / "b") == contents(tmp_path / "a")
    assert mapped["inputs"]["schema"] == unmapped["inputs"]["schema"]
    topics = [[text.partition(" in /")[0] for text in x["warnings"]] for x in (mapped, unmapped)]
    assert topics[0] == topics[1]


@pytest.mark.parametrize("format_", ["tfrecord", "parquet"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("apart", [False, True], ids=["files", "sources"])
def test_names_match_in_any_case_and_a_missing_column_is_null(suffix, format_, apart, tmp_path):
    first = write_table(tmp_path / f"in/a.{suffix}", [{"id": 0, "Label": "x", "more": 1}])
    second = write_table(tmp_path / f"in/b.{suffix}", [{"id": 1, "label": "y"}])
    source = [first, second] if apart else first.parent
    manifest = build(source, tmp_path / "out", format=format_, no_shuffle=True)
    rows = [row for batch in preshuffle.load(tmp_path / "out") for row in batch.table.to_pylist()]
    assert sorted(rows, key=lambda row: row["id"]) == [
        {"id": 0, "Label": "x", "more": 1},
        {"id": 1, "Label": "y", "more": None},
    ]
    (warning,) = manifest["warnings"]
    assert f"'more' is in {first}, but not in {second}" in warning


@pytest.mark.parametrize("format_", ["tfrecord", "parquet"])
def test_names_stay_apart_if_one_file_has_both(format_, tmp_path):
    save(tmp_path / "in/a.csv", "t,T\n1,2\n")
    save(tmp_path / "in/b.csv", "t\n3\n")
    build(tmp_path / "in", tmp_path / "out", format=format_, no_shuffle=True, types="T=text")
    rows = [row for batch in preshuffle.load(tmp_path / "out") for row in batch.table.to_pylist()]
    assert rows == [{"t": 1, "T": "2"}, {"t": 3, "T": None}]
