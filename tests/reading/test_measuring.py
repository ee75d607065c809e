"""What --length-by, --pack and --unique-by find in a feature, which is the same in every format."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from preshuffle import DataError, Options
from preshuffle.pipelines.runners.dry_run import dry_run
from preshuffle.records.measures import Measures
from tests.layouts import PNG
from tests.quick_read import CRAMPED, ROOMY, blocks_in
from tests.rows import write_json, write_parquet
from tests.sequences import FORMATS, docs_of, epochs_of
from tests.support import TINY, build, example, write_records

slow = pytest.mark.slow
DAYS = [datetime.datetime(2024, 1, day) for day in (1, 2, 1, 2)]
IN_JSON = {  # Each feature's column, its values and their lengths. Rows 0 and 2 are equal.
    "seconds": ("seconds", [0.4, 2, 0.4, 0.67], [0.4, 2, 0.4, 0.67]),
    "flag": ("flag", [True, False, True, False], [1, 0, 1, 0]),
    "text": ("text", ["é", "abc", "é", "a"], [2, 3, 2, 1]),
    "one": ("one", [[7], [8], [7], [9]], None),
    "a/b": ("a/b", [[1, 2], [3], [1, 2], [4]], [2, 1, 2, 1]),
    "o/ids": ("o", [{"ids": x} for x in ([1, 2], [3], [1, 2], [4])], [2, 1, 2, 1]),
    "p/q/r": ("p", [{"q/r": x} for x in (5, 6, 5, 7)], [5, 6, 5, 7]),
    "pos/text": ("pos", [[{"text": x} for x in y] for y in ("ab", "c", "ab", "d")], [2, 1, 2, 1]),
}
GRIDS = pa.array([[[n] * 3] * 2 for n in (1, 2, 1, 3)], pa.list_(pa.list_(pa.int8(), 3), 2))
IN_PARQUET = {
    "price": ("price", [Decimal(x) for x in ("0.40", "2.00", "0.40", "0.67")], [0.4, 2, 0.4, 0.67]),
    "word": ("word", pa.array(["é", "abc", "é", "a"]).dictionary_encode(), [2, 3, 2, 1]),
    "narrow": ("narrow", pa.array([0.1, 2, 0.1, 0.67], pa.float32()), [0.1, 2, 0.1, 0.67]),
    "pair": ("pair", pa.array([[1, 2], [3, 4], [1, 2], [5, 6]], pa.list_(pa.int8(), 2)), [2] * 4),
    "grid": ("grid", GRIDS, [6] * 4),
    "when": ("when", DAYS, None),
    "day": ("day", [x.date() for x in DAYS], None),
    "took": ("took", pa.array([4, 5, 4, 6], "duration[ms]"), [4000, 5000, 4000, 6000]),
}
FEATURES = IN_JSON | IN_PARQUET


def write_feature(folder, name):
    column, values, _ = FEATURES[name]
    if name in IN_PARQUET:
        return write_parquet(folder / "in.parquet", {"doc": range(4), column: values})
    return write_json(folder / "in.jsonl", [{"doc": n, column: x} for n, x in enumerate(values)])


def formats_for(name):
    return [x for x in FORMATS if (name, x) != ("took", "jsonl")]  # JSON holds no duration.


def measured(path, column, budget=CRAMPED, **options):
    return [x for block in blocks_in(budget, path, **options)[0] for x in block[column].to_pylist()]


@pytest.mark.parametrize("name", FEATURES)
def test_every_format_finds_the_same_lengths_and_values(tmp_path, name):
    path, lengths, found = write_feature(tmp_path, name), FEATURES[name][2], []
    for format_ in formats_for(name):
        if lengths:
            assert measured(path, "tokens", format=format_, length_by=name) == lengths
        found.append(measured(path, "values", format=format_, unique_by=name))
    assert all(values == found[0] for values in found)
    assert found[0][0] == found[0][2] != found[0][1]


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"length_by": "price", "batch_tokens": 2},
        {"length_by": "grid", "batch_tokens": 12},
        {"length_by": "pos/text", "batch_tokens": 3},
        {"unique_by": "pos/text", "batch_size": 2},
        {"unique_by": "when", "batch_size": 2},
    ],
    ids=str,
)
def test_every_format_verifies_and_has_the_same_batches(tmp_path, cli, options):
    path = write_feature(tmp_path, options.get("length_by") or options["unique_by"])
    for name in FORMATS:
        build(path, tmp_path / name, format=name, **options)
        assert docs_of(tmp_path / name) == docs_of(tmp_path / FORMATS[0])
        assert cli("inspect", tmp_path / name).returncode == 0


@slow
@pytest.mark.parametrize("name", ["o/ids", "pos/text"])
def test_a_list_within_objects_is_packed(tmp_path, name):
    path = write_feature(tmp_path, name)
    for format_ in FORMATS:
        build(path, tmp_path / format_, format=format_, pack=name, pack_length=6)
        (((row,),),) = epochs_of(tmp_path / format_)
        ((_, values, _),) = [FEATURES[name]]
        pieces = [values[doc] for doc in row["doc"]]
        if name == "o/ids":
            assert row[name] == [x for piece in pieces for x in piece["ids"]]
        else:
            assert row[name] == [x["text"] for piece in pieces for x in piece]


@pytest.mark.parametrize("format_", FORMATS)
def test_keys_in_another_letter_case_and_both_spellings_of_a_path_are_found(tmp_path, format_):
    write_json(tmp_path / "a.jsonl", [{"text": "ab", "a": {"b": 3}}])
    write_json(tmp_path / "b.jsonl", [{"Text": "ab", "a/b": 3}])
    for name, length in ("text", 2), ("a/b", 3):
        assert measured(tmp_path, "tokens", format=format_, length_by=name) == [length] * 2
        first, second = measured(tmp_path, "values", format=format_, unique_by=name)
        assert first == second != []


@pytest.mark.parametrize("format_", ["parquet", "jsonl"])
def test_lists_within_lists_count_all_their_values(tmp_path, format_):
    path = write_json(tmp_path / "in.jsonl", [{"ids": [[1, 2, 3]]}, {"ids": [[4], [5, 6], [1]]}])
    assert measured(path, "tokens", format=format_, length_by="ids") == [3, 4]
    assert list(map(len, measured(path, "values", format=format_, unique_by="ids"))) == [3, 4]


@pytest.mark.parametrize("format_", ["parquet", "jsonl"])
@pytest.mark.parametrize("option", ["length_by", "unique_by"])
def test_a_list_of_objects_is_refused_with_its_fields(tmp_path, format_, option):
    with pytest.raises(DataError, match=r"'pos' holds objects.*\nName one .*: 'pos/text'"):
        blocks_in(ROOMY, write_feature(tmp_path, "pos/text"), format=format_, **{option: "pos"})


@pytest.mark.parametrize("budget", [ROOMY, CRAMPED])
def test_copied_lines_are_measured_in_one_way(tmp_path, budget):
    path = write_json(tmp_path / "in.jsonl", [{"n": [5, 6]}] * 9 + [{"n": 500}] * 9)
    with pytest.raises(DataError, match=r"line 10: 'n' has numbers here, and lists before"):
        blocks_in(budget, path, format="jsonl", length_by="n")


@pytest.mark.parametrize("format_", FORMATS)
def test_lists_that_only_wrap_a_value_are_refused(tmp_path, format_):
    path = write_json(tmp_path / "in.jsonl", [{"n": [0.4]}, {"n": [7.5]}])
    with pytest.raises(DataError, match=r"lists of one value.*\n.*--map"):
        blocks_in(ROOMY, path, format=format_, length_by="n")


def test_values_of_the_json_type_are_compared_whole_in_lines():
    lines = pa.array([b'{"a": [{"x": 1}, {"y": [2]}]}', b'{"a": [{"x": 1}]}', b'{"a": []}'])
    measures = Measures(lines, ["a"], pa.struct({"a": pa.list_(pa.json_())}), are_lines=True)
    both, first, none = measures.values(["a"])[0].to_pylist()
    assert (len(both), both[:1], none) == (2, first, [])


def test_a_list_that_the_first_records_hide_is_no_bad_record(tmp_path):
    path = write_records(tmp_path / "in.tfrecord", [example(n=900)] * 5000 + [example(n=[1, 2])])
    with pytest.raises(DataError, match=r"(?s)record 5,?001.*several values.*--format parquet"):
        blocks_in(ROOMY, path, length_by="n", max_bad_records=5)
    assert measured(path, "tokens", ROOMY, length_by="n", format="parquet")[-2:] == [1, 2]


@pytest.mark.parametrize("format_", FORMATS)
def test_numbers_in_quotes_are_not_measured_by_their_digits(tmp_path, format_):
    path = write_json(tmp_path / "in.jsonl", [{"n": "0.25"}, {"n": "12.5"}])
    with pytest.raises(DataError, match=r"'n', which holds numbers as text\.\n.*--types n=float"):
        blocks_in(ROOMY, path, format=format_, length_by="n")
    assert measured(path, "tokens", format=format_, length_by="n", types="n=float") == [0.25, 12.5]


@pytest.mark.parametrize("format_", ["parquet", "tfrecord"])
def test_a_picture_is_not_measured_by_its_compressed_bytes(tmp_path, format_):
    table = {"image": [{"bytes": PNG, "path": "a.png"}], "raw": [b"\xff\x00\x01"]}
    path = write_parquet(tmp_path / "in.parquet", table)
    with pytest.raises(
        DataError, match=r"'image/bytes', which holds compressed pictures.*\n.*width"
    ):
        blocks_in(ROOMY, path, format=format_, length_by="image/bytes")
    assert measured(path, "tokens", format=format_, length_by="raw") == [3]


@slow
@pytest.mark.parametrize("options", [{"batch_size": 8}, {"batch_tokens": 7.5}], ids=str)
def test_every_figure_of_seconds_is_the_real_one(tmp_path, cli, options):
    hundredths = np.random.default_rng(0).integers(30, 190, 203)
    rows = [{"doc": n, "seconds": x / 100, "k": n % 2} for n, x in enumerate(hundredths.tolist())]
    path, out = write_json(tmp_path / "in.jsonl", rows), tmp_path / "out"
    options = {"length_by": "seconds", "class_by": "k", **options}
    manifest = build(path, out, **options)
    assert build(path, tmp_path / "tiny", TINY, **options) == manifest
    batches = [hundredths[batch] for batch in docs_of(out)[0]]
    written, padded = sum(map(sum, batches)), [len(x) * x.max() for x in batches]
    assert "batch_size" in options or max(padded) <= 750
    tokens = manifest["splits"]["train"]["epochs"][0]["tokens"]
    assert (tokens["read"], tokens["padded"]) == (hundredths.sum() / 100, sum(padded) / 100)
    counts = pq.read_table(out / "_tables/counts.parquet")
    assert counts["found_tokens"].to_pylist() == [hundredths[k::2].sum() / 100 for k in (0, 1)]
    facts = json.loads(cli("inspect", out, "--json").stdout)["tokens"]
    assert facts == dry_run(Options(input=path, **options)).summary()["tokens"]
    assert facts["written"] == written / 100
    assert facts["padding"] == round(1 - written / sum(padded), 6) < 0.08
    shown = cli("inspect", out, "--html", tmp_path / "page.html").stdout
    assert f"Seconds: {hundredths.sum() / 100:g} read" in shown
    assert f">{hundredths.max() / 100:g}<" in (tmp_path / "page.html").read_text()
