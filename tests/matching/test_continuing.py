"""What counts as seen, and what stays held out, when the input changes."""

import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle.errors import DataError, UsageError
from preshuffle.matching import sightings
from tests.rows import write_json, write_parquet
from tests.runs import column, ids, steps_of
from tests.stores import contents
from tests.support import TINY, build

slow = pytest.mark.slow


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    write_json(folder / "m.jsonl", [{"id": n, "size": n} for n in range(100)])
    return folder


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


def test_more_data_moves_no_example_to_another_split(data, old, out):
    build(data, old, format="parquet", split="train=0.8,val=0.2")
    # The new file comes first, brings a column, and turns another into floats.
    write_json(data / "a.jsonl", [{"id": n, "size": 0.5, "new": "x"} for n in range(100, 110)])
    build([], out, continue_from=old, at_step=48)
    new_val = set(ids(out, "val")) - set(ids(old, "val"))
    assert len(ids(out, "val")) == 22
    assert len(new_val) == 2
    assert ids(out) == sorted([*column(old, "id")[48:], *set(range(100, 110)) - new_val])


@slow
def test_the_same_bytes_come_with_any_budget(data, old, out, tmp_path, monkeypatch):
    monkeypatch.setattr(sightings, "PART_ROWS", 60)
    write_json(data / "a.jsonl", [{"id": n % 7, "size": n % 7} for n in range(90)])
    build(data, old, format="parquet", split="train=0.8,val=0.2", batch_size=4)
    for folder, budget in ((out, None), (tmp_path / "tiny", TINY)):
        build([], folder, budget, continue_from=old, at_step=20, steps=50)
    assert contents(str(out)) == contents(str(tmp_path / "tiny"))
    assert len(list(out.glob("_tables/history-*"))) > 4


@slow
def test_of_identical_examples_the_first_count_as_seen(tmp_path, old, out):
    path = write_json(tmp_path / "a.jsonl", [{"id": 7}] * 10)
    build(path, old, format="jsonl", origins=True)
    build([], out, continue_from=old, at_step=4)
    origins = pq.read_table(next(out.glob("_tables/origins-*")))
    assert sorted(origins["file_row"].to_pylist()) == list(range(5, 11))


@slow
def test_a_copy_in_another_source_is_another_example(data, old, out, tmp_path):
    shutil.copytree(data, tmp_path / "twin")
    build([f"a={data}", f"b={tmp_path / 'twin'}"], old, format="jsonl", weights="a=0,b=1")
    build([], out, continue_from=old, at_step=30, weights="a=10,b=7", stop="first-exhausted")
    found = Counter(column(out, "id"))
    assert found == dict.fromkeys(range(100), 2) | dict.fromkeys(ids(old, until=30), 1)


@slow
def test_what_was_seen_is_remembered_while_its_file_is_away(data, old, out, tmp_path):
    away = write_json(data / "z.jsonl", [{"id": n, "size": 0} for n in range(100, 150)])
    build(data, old, format="jsonl", split="train=0.8,val=0.2")
    away.rename(tmp_path / "away")
    manifest = build([], middle := tmp_path / "middle", continue_from=old, at_step=60)
    lost = sum(x >= 100 for x in ids(old, until=60))
    assert f"no longer has {lost} examples that the run has trained on" in manifest["warnings"][0]
    (tmp_path / "away").rename(data / "back.jsonl")
    assert build([], out, continue_from=middle, at_step=0)["warnings"] == []
    assert set(ids(old, "val")) <= set(ids(out, "val"))
    assert sorted(ids(old, until=60) + ids(out) + ids(out, "val")) == list(range(150))


@slow
def test_a_seen_example_is_never_held_out(data, old, out, tmp_path):
    build(data, old, format="jsonl")
    seen = ids(old, until=50)
    rows = [{"id": n, "size": n} for n in (*seen[:3], 200, 201)]
    test = {"path": write_json(tmp_path / "extra.jsonl", rows), "split": "test"}
    manifest = build([test], out, continue_from=old, at_step=50, split="train=0.8,val=0.2")
    assert ids(out, "test") == [200, 201]
    assert len(ids(out, "val")) in (20, 21)
    assert set(ids(out, "val")).isdisjoint(seen)
    assert "3 of the examples that would be held out stay in 'train'" in manifest["warnings"][0]


@slow
def test_classes_keep_their_indices(tmp_path, old, out):
    path = write_json(tmp_path / "a.jsonl", [{"id": n, "kind": "bdd"[n % 3]} for n in range(30)])
    build(path, old, format="jsonl", class_by="kind")
    write_json(path, [{"id": n, "kind": "add"[n % 3]} for n in range(30)])
    build([], out, continue_from=old, at_step=20)
    assert preshuffle.load(out).class_names == ["b", "d", "a"]


@slow
def test_new_captions_follow_their_picture(tmp_path, old, out):
    def captions(numbers):
        pictures = [b"\x89PNG\r\n\x1a\n" + bytes([n % 20]) for n in numbers]
        return pa.table({"id": numbers, "image": pictures})

    (data := tmp_path / "data").mkdir()
    write_parquet(data / "a.parquet", captions(range(40)))
    build(data, old, format="parquet", split="train=0.5,val=0.5")
    write_parquet(data / "b.parquet", captions(range(40, 60)))
    build([], out, continue_from=old, at_step=5, seed=1)
    held = {x % 20 for x in ids(old, "val")}
    assert ids(out, "val") == [x for x in range(60) if x % 20 in held]


def shifted(table):
    return table.set_column(1, "size", pa.array(np.asarray(table["size"]) + 1000))


@pytest.mark.parametrize("class_by", ["@source", pytest.param("id", marks=slow)])
def test_a_source_that_matches_nothing_is_refused(data, old, out, class_by):
    build(data, old, format="parquet", class_by=class_by)
    with pytest.raises(DataError, match="The source 'data' has none of the examples that the run"):
        build([], out, continue_from=old, at_step=10, map=shifted)
    assert not out.exists() or not any(out.iterdir())
    build([], out, continue_from=old, at_step=10)
    assert ids(out) == sorted(column(old, "id")[10:])


@slow
def test_another_format_works_only_where_it_holds_the_same_values(data, old, out, tmp_path):
    build(data, old, format="parquet")
    build([], out, continue_from=old, at_step=60, format="tfrecord")
    assert ids(out) == sorted(column(old, "id")[60:])

    write_json(data / "m.jsonl", [{"id": n, "size": n / 10} for n in range(100)])
    build(data, old, format="parquet", overwrite=True)
    with pytest.raises(DataError, match=r"(?s)stores values in another way.*Leave out --format"):
        build([], tmp_path / "rounded", continue_from=old, at_step=60, format="tfrecord")


@slow
def test_another_pack_length_works_only_where_it_cuts_the_same_pieces(tmp_path, old, out):
    path = write_json(tmp_path / "a.jsonl", [{"tokens": [n] * (1 + n % 9)} for n in range(60)])
    build(path, old, format="parquet", pack="tokens", pack_length=9)
    with pytest.raises(DataError, match=r"(?s)Another --pack-length.*Leave out --pack-length"):
        build([], out, continue_from=old, at_step=20, pack_length=4)
    build([], out, continue_from=old, at_step=20, pack_length=32)
    rest, new = (
        Counter(x for batch in steps for row in batch for x in row["tokens"])
        for steps in (steps_of(old)[20:], steps_of(out))
    )
    assert new == rest


@slow
def test_examples_that_share_a_piece_keep_their_splits(tmp_path, old, out):
    rows = [{"tokens": [1, 1, 1, 1, n, n, n, n, 0]} for n in range(2, 62)]
    path = write_json(tmp_path / "a.jsonl", rows)
    build(path, old, format="parquet", pack="tokens", pack_length=4, split="train=0.7,val=0.3")
    write_json(path, rows[::-1])
    build([], out, continue_from=old, at_step=50)

    def tokens(steps):
        return Counter(x for batch in steps for row in batch for x in row["tokens"])

    assert tokens(steps_of(out, "val")) == tokens(steps_of(old, "val"))
    assert tokens(steps_of(out)) == tokens(steps_of(old)[50:])


@pytest.mark.parametrize("pattern", ["train-*", pytest.param("_tables/history-*", marks=slow)])
def test_a_changed_byte_of_the_old_dataset_is_found(data, old, out, tmp_path, pattern):
    build(data, old, format="jsonl")
    if "history" in pattern:
        build([], tmp_path / "middle", continue_from=old, at_step=10)
        old = tmp_path / "middle"
    (path,) = old.glob(pattern)
    path.write_bytes((sound := path.read_bytes()).replace(b"i", b"j", 1))
    with pytest.raises(DataError, match=r"(?s)is damaged: it does not match its checksum.*Restore"):
        build([], out, continue_from=old, at_step=10)
    path.write_bytes(sound)
    build([], out, continue_from=old, at_step=10)
    assert ids(out) == sorted(column(old, "id")[10:])


def test_rows_are_grouped_even_where_their_hashes_begin_alike():
    draw = np.random.default_rng(0)
    columns = [draw.integers(0, 50, 2000).astype(np.uint64) << np.uint64(x) for x in (8, 0)]
    order, starts = sightings.grouped(columns)
    assert order.tolist() == np.lexsort(columns[::-1]).tolist()
    assert len(starts) == len(set(zip(*columns, strict=True)))


@slow
def test_a_group_keeps_its_split(data, old, out, tmp_path):
    def write(name, numbers):
        write_json(data / name, [{"id": n, "user": n % 20} for n in numbers])

    write("m.jsonl", range(100))
    shares = "train=0.6,val=0.4"
    build(data, old, format="jsonl", split=shares, split_by="user")
    build(data, ungrouped := tmp_path / "ungrouped", format="jsonl", split=shares)
    write("a.jsonl", range(100, 140))
    for before, name, change in [
        (old, "seed", {"seed": 1}),
        (old, "split", {"split": "val=0.4,train=0.6"}),
        (old, "split-by", {"split_by": "id"}),
        (old, "split-by", {"without": "split-by"}),
        (ungrouped, "split-by", {"split_by": "user"}),
    ]:
        with pytest.raises(UsageError, match=f"(?s)both trained on and held.*Leave --{name} as"):
            build([], out, continue_from=before, at_step=30, **change)
    build([], out, continue_from=old, at_step=30, split=shares)
    held = set(column(old, "user", "val"))
    assert ids(out, "val") == [n for n in range(140) if n % 20 in held]


@slow
def test_a_split_that_the_input_no_longer_brings_stays_beside_groups(data, old, out):
    (data / "m.jsonl").rename(data / "train.jsonl")
    test = write_json(data / "test.jsonl", [{"id": n, "size": 0} for n in range(100, 110)])
    build(data, old, format="jsonl", split="train=0.8,val=0.2", split_by="id")
    test.rename(data / "train-1.jsonl")
    build([], out, continue_from=old, at_step=30)
    assert ids(out, "test") == list(range(100, 110))


@slow
@pytest.mark.parametrize(
    ("format_", "added", "cause"),
    [
        ("jsonl", {"x": [0.5]}, "'x' was float and is now double"),
        ("tfrecord", {"X": pa.array([0.5], pa.float32())}, "'x' has become 'X'"),
    ],
)
def test_added_files_that_change_some_values_are_refused(tmp_path, old, out, format_, added, cause):
    (data := tmp_path / "data").mkdir()
    some = pa.array([n / 10 if n % 2 else None for n in range(40)], pa.float32())
    write_parquet(data / "m.parquet", pa.table({"id": range(40), "x": some}))
    build(data, old, format=format_)
    write_parquet(data / "a.parquet", pa.table({"id": [40], **added}))
    with pytest.raises(DataError, match=f"(?s){cause}.*Correct the new files"):
        build([], out, continue_from=old, at_step=20)
    write_parquet(data / "a.parquet", pa.table({"id": [40], "x": some[:1]}))
    with pytest.raises(DataError, match=r"(?s)Another --columns.*Leave out --columns"):
        build([], out, continue_from=old, at_step=20, columns="id")
    build([], out, continue_from=old, at_step=20)
    assert ids(out) == sorted([*column(old, "id")[20:], 40])


@slow
def test_a_column_may_go_with_its_source(data, old, out, tmp_path):
    other = write_json(tmp_path / "b.jsonl", [{"id": n, "own": 1} for n in range(100, 150)])
    build([data, f"b={other}"], old, format="parquet", class_by="id", columns="id,own")
    build([], out, continue_from=old, at_step=50, without="input=b", columns="id")
    assert ids(out) == sorted(x for x in column(old, "id")[50:] if x < 100)


@slow
def test_groups_of_floats_may_not_get_wider(tmp_path, old, out):
    def write(name, numbers, kind):
        places = pa.array([n % 20 / 10 for n in numbers], kind)
        write_parquet(data / name, pa.table({"id": numbers, "place": places}))

    (data := tmp_path / "data").mkdir()
    write("m.parquet", range(40), pa.float32())
    build(data, old, format="parquet", split="train=0.5,val=0.5", split_by="place")
    write("a.parquet", range(40, 60), pa.float64())
    with pytest.raises(DataError, match=r"(?s)would make other groups.*Correct the new files"):
        build([], out, continue_from=old, at_step=5)
    write("a.parquet", range(40, 60), pa.float32())
    build([], out, continue_from=old, at_step=5)
    assert set(column(out, "place", "val")) == set(column(old, "place", "val"))
