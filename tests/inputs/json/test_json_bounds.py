"""JSON with very many keys, and records that are too long."""

import gzip
import io
import json
from unittest import mock

import pyarrow as pa
import pytest

from preshuffle import DataError, kernel
from preshuffle.inputs import base
from preshuffle.inputs.json import cursor
from preshuffle.kernel.key_stats import MOST_PATHS, Held, key_stats_of
from preshuffle.options.memory import Budget
from preshuffle.tables import objects
from preshuffle.verify.dataset_checks import verify
from tests.quick_read import CRAMPED, ROOMY, blocks_in, read, read_within, save
from tests.support import build


def keys(count):
    return {f"k{number}": number for number in range(count)}


def save_lines(tmp_path, rows):
    return save(tmp_path / "in.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.slow
def test_lines_with_too_many_keys_for_a_schema_are_copied(tmp_path, out):
    source = save_lines(tmp_path, [keys(31_000) | {"label": label} for label in "ab"])
    build(source, out, format="jsonl", class_by="label")
    (shard,) = out.glob("train-*.jsonl")
    assert sorted(shard.read_text().splitlines()) == source.read_text().splitlines()
    verified = verify(str(out))
    inputs = verified.manifest.inputs
    assert not verified.faults and not inputs.schema_is_whole
    assert set(inputs.schema) == {*keys(1000), "label"}


def test_the_twin_forgets_the_keys_of_a_large_object_as_the_kernel_does(monkeypatch):
    lines = pa.array([json.dumps({"m": [keys(MOST_PATHS + 5), {}], "z": 1})] * 2, pa.large_binary())
    stats = key_stats_of(lines)
    assert stats.within["m"].held == Held.LIST | Held.MANY
    monkeypatch.setattr(kernel, "compiled", None)
    assert key_stats_of(lines) == stats


@pytest.mark.parametrize(
    "value",
    [dict.fromkeys(keys(3), keys(7000)), [{"id": 1, f"k{n}": 1} for n in range(3000)]],
    ids=["keys", "gaps"],
)
@pytest.mark.slow
def test_objects_too_wide_for_columns_can_be_kept_as_text(tmp_path, value):
    source = save_lines(tmp_path, [{"m": value}] * 2)
    with pytest.raises(DataError, match=r"(?s)line 1: the objects in 'm'.*--types m=json"):
        read_within(ROOMY, source)
    texts = read_within(ROOMY, source, types={"m": "json"}).column("m")
    assert list(map(json.loads, texts)) == [value] * 2


def test_the_keys_that_a_block_lacks_count_towards_its_size(tmp_path):
    source = save_lines(tmp_path, [{"id": 0}] * 300 + [keys(100)])
    budget = Budget(workers=1, block_bytes=1 << 15)
    with mock.patch.object(base, "typed_rows", wraps=base.typed_rows) as typed_rows:
        blocks, _ = blocks_in(budget, source)
    sizes = [len(call.args[0].block) for call in typed_rows.call_args_list]
    assert sum(map(len, blocks)) == 301 and max(sizes) < 100


@pytest.mark.parametrize(
    ("name", "start", "filling"),
    [
        ("in.jsonl", '{"a": "', "xx"),
        ("in.jsonl", '{"a": 1}\n{"a": "', "xx"),
        ("in.jsonl", "", "  "),
        ("in.json", '{"a": "', "xx"),
        ("in.json", '{"', "xx"),
        ("in.json", '[{"a": [', "1,"),
        ("in.csv", "a", ",1"),
    ],
)
def test_a_long_line_is_refused_before_its_end(tmp_path, name, start, filling):
    content = gzip.compress(start.encode()) + gzip.compress(filling.encode() * 50_000) * 100
    with pytest.raises(DataError, match="longer than 3,145,728 bytes"):
        read_within(
            ROOMY, save(tmp_path / f"{name}.gz", content + b"damage"), max_record_size="3MiB"
        )


@pytest.mark.parametrize("step", [1, 2, 3, 7])
def test_the_end_of_a_long_value_is_found_without_decoding_it(monkeypatch, step):
    monkeypatch.setattr(cursor, "_LONG_VALUE", 0)
    values = [{"a\\": ['"]}', "\\\\", {"é[": [1.5]}], "{": '\\"'}, '[["\\', [[], [12345]]] * 9
    stream = io.BytesIO(json.dumps(values, ensure_ascii=False).encode())
    reader = cursor.JsonCursor(lambda _: stream.read(step), "in", max_bytes=100)
    assert [reader.peek() and reader.value() for _ in reader.entries()] == values


@pytest.mark.parametrize("share_ids", [False, True])
def test_a_wide_object_stays_json_though_its_row_is_read_alone(tmp_path, monkeypatch, share_ids):
    monkeypatch.setattr(objects, "_MOST_KEYS", 100)
    prefixes = "aaa" if share_ids else "abc"
    maps = [{f"{prefix}{n}": keys(5) for n in range(30)} for prefix in prefixes]
    rows = [{"m": {"ids": x, "more": x, "size": {"x": 1}}, "z": {"y": 2}} for x in maps]
    source = save_lines(tmp_path, rows)
    if share_ids:
        for budget in ROOMY, CRAMPED:
            with pytest.raises(DataError, match="line 1: the objects in 'm'"):
                read_within(budget, source)
    else:
        result = read(source)
        assert list(map(json.loads, result.column("m/ids"))) == maps
        assert result.column("m/size/x") == [1] * 3 and result.column("z/y") == [2] * 3


def test_a_wide_object_that_is_given_a_type_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "_MOST_KEYS", 100)
    with pytest.raises(DataError, match="line 1: the objects in 'm'"):
        read_within(ROOMY, save_lines(tmp_path, [{"m": keys(101)}]), types={"m": "int"})
