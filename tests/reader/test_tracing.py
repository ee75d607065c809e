"""Skipped steps, slices of batches, origins, the id, and what a batch holds on to."""

import gc
import itertools
import pickle
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle import UsageError
from preshuffle.reader import batch_reader
from tests.support import build

ROWS = 101


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Row n of the input has the id n. The last of each epoch's 26 batches has one example."""
    root = tmp_path_factory.mktemp("tracing")
    numbers = range(1, ROWS + 1)
    pq.write_table(pa.table({"id": numbers, "odd": [n % 2 for n in numbers]}), root / "in.parquet")

    def folder(format="tfrecord", **more):
        if not (out := root / f"{format}{more}").exists():
            options = {"batch_size": 4, "remainder": "keep", "shards": 3, "epochs": 2} | more
            build(root / "in.parquet", out, format=format, class_by="odd", **options)
        return out

    return folder


def ids(batch):
    return batch.features["id"].tolist()


@pytest.mark.parametrize("epoch", [0, 2])
@pytest.mark.parametrize("skip", [[], [0], [7, 8, 25], [3, 3, 1], range(9, 18)])
def test_skipped_steps_are_passed_over_and_ranks_stay_equal(built, epoch, skip):
    data = preshuffle.load(built())
    whole = [batch.records for batch in data.batches(epoch)]
    for start, world in itertools.product([0, 8], [1, 3]):
        kept = [step for step in range(52) if step >= start and step % 26 not in skip]
        left = sum(step < 26 for step in kept)
        for leftover, rounds in {"drop": left // world, "repeat": -(-left // world)}.items():
            ranks = [
                list(data.batches(epoch, start, rank, world, leftover=leftover, skip=skip))
                for rank in range(world)
            ]
            joined = [batch for turn in zip(*ranks, strict=True) for batch in turn]
            assert [batch.step for batch in joined] == kept[: rounds * world]
            assert all(batch.records == whole[batch.step % 26] for batch in joined)


def test_skip_holds_only_in_its_epoch(built):
    data = preshuffle.load(built())
    found = [(batch.epoch, batch.step) for batch in data.batches(epochs=2, skip=range(1, 26))]
    assert found == [(0, 0), *((1, step) for step in range(26))]
    assert list(data.batches(skip=range(26))) == []


def test_all_epochs_are_the_rest_of_the_stored_ones(built):
    data = preshuffle.load(built())
    whole = [(batch.epoch, batch.step, ids(batch)) for batch in data.batches(epochs="all")]
    assert [place[:2] for place in whole] == list(itertools.product(range(2), range(26)))
    for done in (5, 26, 31):
        epoch, step, _ = whole[done - 1]
        rest = data.batches(epoch, step + 1, epochs="all")
        assert [(batch.epoch, batch.step, ids(batch)) for batch in rest] == whole[done:]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"skip": [26]}, "skip cannot hold 26"),
        ({"skip": [-1]}, "skip cannot hold -1"),
        ({"skip": 3}, "skip cannot be 3"),
        ({"skip": "3"}, "skip cannot be '3'"),
        ({"epochs": "every"}, "or 'all'"),
        ({"epochs": "all", "epoch": 2}, "ends with epoch 1"),
        ({"split_batches": True, "world_size": 3}, "Batches of 4 cannot be split evenly among 3"),
    ],
)
def test_wrong_arguments_are_named(built, arguments, message):
    with pytest.raises(UsageError, match=message):
        preshuffle.load(built()).batches(**arguments)


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "jsonl"])
def test_split_batches_gives_each_rank_its_slice_of_every_step(built, format, monkeypatch):
    monkeypatch.setattr(batch_reader, "LOCAL_GROUP_BYTES", 1500)
    data = preshuffle.load(built(format))
    read = {"epoch": 2, "start": 3, "skip": [5]}
    ranks = [data.batches(rank=i, world_size=2, split_batches=True, **read) for i in range(2)]
    for whole, first, second in zip(data.batches(**read), *ranks, strict=True):
        assert whole.step == first.step == second.step
        assert (len(first), len(second)) == ((2, 2) if len(whole) == 4 else (1, 0))
        assert ids(first) + ids(second) == ids(whole)
        assert first.records + second.records == whole.records
        assert pa.concat_tables([first.table, second.table]) == whole.table


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_origins_name_the_row_of_each_example(built, format):
    data = preshuffle.load(folder := built(format, origins=True))
    for share in ({}, {"rank": 1, "world_size": 2, "split_batches": True}):
        for batch in data.batches(epochs=3, **share):
            rows = [(str(folder.parent / "in.parquet"), "row", number) for number in ids(batch)]
            assert batch.origins == rows
    batch = next(iter(data))
    assert pickle.loads(pickle.dumps(batch)).origins == batch.origins


def test_origins_that_were_not_stored_name_the_flag(built):
    with pytest.raises(UsageError, match="--origins"):
        _ = next(iter(preshuffle.load(built()))).origins


def test_the_id_follows_the_shards_and_not_the_folder(built, out):
    own = preshuffle.load(built()).id
    assert preshuffle.load(shutil.copytree(built(), out)).id == own
    assert own not in {preshuffle.load(other).id for other in (built(seed=1), built("parquet"))}


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "jsonl"])
def test_a_batch_follows_its_records_when_they_are_changed(built, format):
    batches = preshuffle.load(built(format)).batches()
    whole, replaced, changed = next(batches), next(batches), next(batches)
    replaced.records = whole.records[:2]
    changed.records[:] = whole.records[1:]
    assert (len(replaced), ids(replaced)) == (2, ids(whole)[:2])
    assert (len(changed), ids(changed)) == (3, ids(whole)[1:])
    assert changed.table["id"].to_pylist() == ids(whole)[1:]


def test_a_kept_batch_does_not_keep_its_row_group(tmp_path, out):
    texts = [f"{i:04}" * 250 for i in range(1000)]
    table = pa.table({"text": texts, "nested": [{"words": [text]} for text in texts]})
    pq.write_table(table, tmp_path / "in.parquet")
    build(tmp_path / "in.parquet", out, format="parquet", batch_size=2, shards=1)
    batches = preshuffle.load(out).batches()
    kept = list(batches)[7]
    gc.collect()
    assert kept.table.get_total_buffer_size() < 5_000
    assert len(pickle.dumps(kept)) < 10_000
    assert pickle.loads(pickle.dumps(kept)).records == kept.records
