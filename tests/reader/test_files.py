"""What the reader reads of a dataset's files, and what it says when they are not as built."""

import json
import os
import shutil

import pytest

import preshuffle
from preshuffle import DataError, UsageError
from preshuffle.dataset import staging
from preshuffle.storage import storage_of
from preshuffle.storage.local import LocalStorage
from tests import stores
from tests.support import build, example, read_batches, write_records

FORMATS = {
    "plain": {},
    "gzip": {"compression": "gzip"},
    "tfds": {"format": "tfds", "name": "x"},
    "array-record": {"format": "array-record", "name": "x"},
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """All records have one size, so that only their content tells one build from another."""
    root = tmp_path_factory.mktemp("files")
    source = write_records(root / "in.tfrecord", [example(id=f"{i:03}") for i in range(120)])
    for name, options in (FORMATS | {"other": {"seed": 1}}).items():
        build(source, root / name, batch_size=4, shards=3, **options)
    return root


@pytest.fixture
def copy(originals, out):
    return lambda name="plain": shutil.copytree(originals / name, out)


def shards(folder):
    (epoch,) = json.loads((folder / "manifest.json").read_text())["splits"]["train"]["epochs"]
    return [folder / shard["name"] for shard in epoch["shards"]]


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def records(folder, **arguments):
    return [batch.records for batch in preshuffle.load(folder).batches(**arguments)]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_batches(originals, name):
    expected = read_batches(originals / "plain", 4)
    assert records(originals / name) == expected
    assert records(originals / name, start=7, rank=1, world_size=2) == expected[8::2][:11]
    later = records(originals / name, epoch=1)
    assert later != expected
    assert sorted(later) == sorted(expected)
    assert next(iter(preshuffle.load(originals / name))).features["id"].shape == (4,)


def test_more_shards_than_may_be_open(originals, monkeypatch):
    expected = records(originals / "plain", epoch=1)
    monkeypatch.setattr("preshuffle.outputs.fetcher.Fetcher._most_open", 2)
    assert records(originals / "plain", epoch=1) == expected


@pytest.mark.parametrize("epoch", [0, 1])
def test_a_rank_reads_its_own_bytes_and_none_before_its_start(originals, monkeypatch, epoch):
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *given: sizes.append(given[1]) or pread(*given))
    found = records(originals / "plain", epoch=epoch, start=18, rank=1, world_size=3)
    assert len(found) == 4
    assert sum(sizes) == sum(16 + len(record) for batch in found for record in batch)


@pytest.mark.parametrize("name", FORMATS)
def test_a_start_passes_over_earlier_shards(copy, originals, name):
    first = shards(folder := copy(name))[0]
    first.write_bytes(bytes(first.stat().st_size))
    assert records(folder, start=10) == read_batches(originals / "plain", 4)[10:]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.slow
def test_an_object_store_gives_the_same_batches_in_few_requests(originals, scheme, monkeypatch):
    share = {"epochs": 2, "start": 20, "rank": 1, "world_size": 2}
    with stores.serve(scheme) as bucket:
        for name in ("plain", "gzip", "array-record"):
            remote = stores.upload(originals / name, f"{bucket}/{name}")
            assert records(remote, **share) == records(originals / name, **share)
        kind, ranges = type(storage_of(bucket)), []
        read = kind.read_range
        monkeypatch.setattr(kind, "read_range", lambda *given: ranges.append(given) or read(*given))
        assert records(f"{bucket}/plain") == records(originals / "plain")
        assert len(ranges) == 3


@pytest.mark.parametrize("name", FORMATS)
def test_a_missing_or_cut_shard_is_reported_before_the_first_batch(copy, name):
    last = shards(folder := copy(name))[-1]
    last.write_bytes(last.read_bytes()[:-1])
    with pytest.raises(DataError, match=f"{last.name} is damaged: it has .* bytes"):
        preshuffle.load(folder).batches()
    last.unlink()
    with pytest.raises(DataError, match=f"{last.name} is missing"):
        preshuffle.load(folder).as_tf_dataset()


@pytest.mark.parametrize("within", [0, 9, 20, 32], ids=["length", "its crc", "data", "its crc too"])
def test_a_flipped_bit_names_its_record(copy, within, either_path):
    shard = shards(folder := copy())[1]
    size = shard.stat().st_size // 40
    flip(shard, 6 * size + within)
    with pytest.raises(DataError, match=f"{shard.name} is damaged: record 7 at offset {6 * size} "):
        records(folder)


@pytest.mark.parametrize("name", FORMATS)
def test_a_flipped_bit_stops_every_way_of_reading(copy, name):
    import tensorflow as tf

    shard = shards(folder := copy(name))[1]
    data = shard.read_bytes()
    flip(shard, data.find(records(folder)[15][0]) + 5 if name != "gzip" else len(data) // 2)
    with pytest.raises(DataError, match=f"{shard.name} is damaged"):
        records(folder, epoch=1)
    with pytest.raises(tf.errors.UnknownError, match=f"{shard.name} is damaged"):
        list(preshuffle.load(folder).as_tf_dataset())


def test_a_sound_shard_of_another_build_is_noticed(copy, originals):
    shard = shards(folder := copy())[1]
    shutil.copy(originals / "other" / shard.name, shard)
    with pytest.raises(DataError, match=f"{shard.name} is damaged: it does not match"):
        records(folder)


def test_a_damaged_index_is_not_trusted(copy):
    flip(index := min((folder := copy()).glob("_tables/batches-*")), 30)
    with pytest.raises(DataError, match=f"{index.name} is damaged"):
        records(folder)


def test_an_unknown_split_and_a_newer_format_are_explained(copy):
    manifest = (folder := copy()) / "manifest.json"
    with pytest.raises(UsageError, match=r"no split 'trian'\.\nDid you mean 'train'"):
        preshuffle.load(folder, "trian")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(DataError, match=r"format_version 99.*\nUpgrade"):
        preshuffle.load(folder)
    with pytest.raises(DataError, match="is no folder"):
        preshuffle.load(folder / "nothing")


def test_an_overwrite_never_mixes_two_datasets(copy, originals, monkeypatch):
    monkeypatch.setattr("preshuffle.reader.batch_reader.LOCAL_GROUP_BYTES", 1)
    batches = preshuffle.load(folder := copy()).batches()
    seen = [next(batches).records]
    build(originals / "in.tfrecord", folder, batch_size=4, shards=3, seed=1, overwrite=True)
    with pytest.raises(DataError, match="was overwritten"):
        for batch in batches:
            seen.append(batch.records)
    assert seen == read_batches(originals / "plain", 4)[: len(seen)]


@pytest.mark.slow
def test_a_dataset_loaded_during_its_commit_is_followed_into_place(copy, originals, monkeypatch):
    folder, loaded, link = copy(), [], LocalStorage.link

    def load_and_link(storage, path, name):
        if "/.preshuffle/" not in name:  # Before the staged manifest is there, the old one holds.
            loaded.append(preshuffle.load(folder))
        link(storage, path, name)

    monkeypatch.setattr(LocalStorage, "link", load_and_link)
    build(originals / "in.tfrecord", folder, batch_size=4, shards=3, seed=1, overwrite=True)
    assert loaded
    assert not staging.stagings(str(folder))
    for data in loaded:
        assert [batch.records for batch in data] == read_batches(originals / "other", 4)
