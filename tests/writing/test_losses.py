"""A dataset in which no token bears loss is not built."""

import json

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import preshuffle
from preshuffle import DataError, Options
from preshuffle.pipelines.runners.launch import run_build
from preshuffle.transforms import BuildDataset
from preshuffle.writing import losses
from tests.output_formats import EXAMPLE_FORMATS
from tests.rows import write_json, write_parquet
from tests.sequences import FORMATS, rows_of
from tests.support import TINY, build, example, write_records

IDS = [1, 2, 3, 4]
NOTHING = "is 0 everywhere in the dataset, so no token would bear loss.\n"


def chats(path, name, values, kind=None):
    return write_parquet(path, {"input_ids": [IDS] * len(values), name: pa.array(values, kind)})


def refusal(source, out, budget=None, **options):
    with pytest.raises(DataError) as error:
        run_build(Options(input=source, output=out, **options), budget=budget)
    assert not out.exists() or not any(out.iterdir())
    return str(error.value)


def mostly_slow(names):
    return [x if x == "parquet" else pytest.param(x, marks=pytest.mark.slow) for x in names]


@pytest.mark.parametrize("name", mostly_slow(EXAMPLE_FORMATS))
def test_every_format_refuses_a_mask_of_zeros_until_it_is_left_out(tmp_path, out, name):
    path = chats(tmp_path / "in.parquet", "assistant_masks", [[0] * 4] * 40)
    message = refusal(path, out, format=name)
    assert message.startswith(f"'assistant_masks' {NOTHING}Give the chat template its")
    assert "leave it out with --columns" in message
    build(path, out, format=name, columns="input_ids")
    assert list(preshuffle.load(out).schema) == ["input_ids"]


@pytest.mark.parametrize("name", mostly_slow(FORMATS))
@pytest.mark.parametrize(
    ("column", "kind", "without", "with_loss"),
    [
        ("loss_mask", pa.list_(pa.float32()), 0.0, 0.5),
        ("completion_mask", pa.large_list(pa.bool_()), False, True),
        ("assistant_masks", pa.list_(pa.uint8(), 4), 0, 1),
        ("labels", pa.list_(pa.int64()), -100, 0),
    ],
)
def test_one_token_with_loss_is_enough(tmp_path, out, name, column, kind, without, with_loss):
    values = [[without] * 4] * 200
    message = refusal(chats(tmp_path / "in.parquet", column, values, kind), out, format=name)
    assert message.startswith(f"{column!r} is {int(without)} everywhere")
    values[77] = [without, without, without, with_loss]
    build(chats(tmp_path / "in.parquet", column, values, kind), out, format=name)
    assert [row[column] for row in rows_of(out)].count(values[77]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_the_verdict_covers_every_range_and_shard(tmp_path, out, name):
    values, options = [[0] * 4] * 200, {"format": name, "shards": 3, "budget": TINY}
    assert NOTHING in refusal(chats(tmp_path / "in.parquet", "loss_mask", values), out, **options)
    values[77] = [0, 0, 1, 0]
    build(chats(tmp_path / "in.parquet", "loss_mask", values), out, **options)


@pytest.mark.parametrize("name", mostly_slow(FORMATS))
@pytest.mark.parametrize(
    "options",
    [
        {"pack": "input_ids,loss_mask", "pack_length": 8},
        {"length_by": "input_ids", "batch_tokens": 8},
    ],
)
def test_packed_rows_and_budgeted_batches(tmp_path, out, name, options):
    path = chats(tmp_path / "in.parquet", "loss_mask", [[0] * 4] * 9)
    assert NOTHING in refusal(path, out, format=name, **options)


@pytest.mark.slow
@pytest.mark.parametrize("too_long", ["truncate", "drop"])
def test_only_what_is_stored_counts(tmp_path, out, too_long):
    columns = {"input_ids": [[1, 2], IDS] * 5, "loss_mask": [[0, 0], [0, 0, 0, 1]] * 5}
    path = write_parquet(tmp_path / "in.parquet", columns)
    options = {"pack": "input_ids,loss_mask", "too_long": too_long, "format": "parquet"}
    message = refusal(path, out, pack_length=3, **options)
    assert NOTHING in message and "allow longer examples" in message
    build(path, out, pack_length=4, **options)
    assert sum(sum(row["loss_mask"]) for row in rows_of(out)) == 5


def test_copied_lines_and_records_may_mix_their_types(tmp_path, out):
    objects = [{"loss_mask": [0, 0]}, {"loss_mask": [0.0, 0.0]}, {"other": 1}] * 20
    lines = write_json(tmp_path / "in.jsonl", [*objects, {"loss_mask": [0, None]}])
    assert NOTHING in refusal(lines, out, format="jsonl")
    records = [example(**each) for each in objects]
    assert NOTHING in refusal(write_records(tmp_path / "in.tfrecord", records), out)
    build(write_records(tmp_path / "in.tfrecord", [*records, example(loss_mask=[0.0, 1.0])]), out)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_every_input_that_can_hold_a_list(tmp_path, out, name):
    rows = [{"input_ids": IDS, "labels": [-100] * 4}] * 3
    (array := tmp_path / "in.json").write_text(json.dumps(rows))
    (table := tmp_path / "in.csv").write_text("id\n1\n2\n3\n")
    records = write_records(tmp_path / "in.tfrecord", [example(**row) for row in rows])
    for source in array, write_json(tmp_path / "in.jsonl", rows), records:
        assert "'labels' is -100 everywhere" in refusal(source, out, format=name)
    message = refusal(table, out, format=name, map=lambda _: pa.Table.from_pylist(rows))
    assert "'labels' is -100 everywhere" in message
    with (
        pytest.raises(Exception, match="'labels' is -100 everywhere"),
        beam.Pipeline(FnApiRunner()) as pipeline,
    ):
        pipeline | beam.Create(rows) | BuildDataset(Options(output=out, format=name))
    assert not (out / "manifest.json").exists()


@pytest.mark.slow
def test_the_cure_of_making_the_mask_anew(tmp_path, out):
    def remask(table):
        return table.set_column(1, "loss_mask", pa.array([[0, 0, 1, 1]] * len(table)))

    path = chats(tmp_path / "in.parquet", "loss_mask", [[0] * 4] * 3)
    assert "Correct the step that makes it" in refusal(path, out, format="parquet")
    build(path, out, format="parquet", map=remask)
    assert rows_of(out) == [{"input_ids": IDS, "loss_mask": [0, 0, 1, 1]}] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [
        pa.array([[("a", -100)]], pa.map_(pa.string(), pa.int64())),
        pa.array([[[-100, -100]]]),
        pa.array([[{"a": -100}]]),
    ],
)
def test_nested_labels_mean_something_else(tmp_path, out, labels):
    build(write_parquet(tmp_path / "in.parquet", {"labels": labels}), out, format="parquet")
    assert rows_of(out) == [{"labels": labels[0].as_py()}]


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("column", "value", "kind"),
    [
        pytest.param("loss_mask", 0, None, id="a number"),
        pytest.param("loss_mask", ["0", "0"], None, id="texts"),
        pytest.param("labels", [], pa.list_(pa.int64()), id="no labels yet"),
        pytest.param("labels", [0, 0], None, id="labels of zero"),
    ],
)
def test_what_is_no_mask_is_built(tmp_path, out, name, column, value, kind):
    build(chats(tmp_path / "in.parquet", column, [value] * 20, kind), out, format=name)
    assert len(rows_of(out)) == 20


def test_a_refused_build_leaves_the_old_dataset(tmp_path, out):
    build(chats(tmp_path / "good.parquet", "loss_mask", [[1] * 4]), out, format="parquet")
    zeros = chats(tmp_path / "zeros.parquet", "loss_mask", [[0] * 4])
    with pytest.raises(DataError, match=NOTHING):
        preshuffle.build(zeros, out, format="parquet", overwrite=True)
    assert rows_of(out) == [{"input_ids": IDS, "loss_mask": [1] * 4}]


@pytest.mark.parametrize(("column", "decoded"), [("loss_mask", [16]), ("weights", [])])
def test_few_lines_are_decoded_and_none_without_a_mask(tmp_path, out, monkeypatch, column, decoded):
    counts, decode = [], losses.decode_lines
    monkeypatch.setattr(losses, "decode_lines", lambda x: counts.append(len(x)) or decode(x))
    build(write_json(tmp_path / "in.jsonl", [{column: [0, 1]}] * 1000), out, format="jsonl")
    assert counts == decoded
