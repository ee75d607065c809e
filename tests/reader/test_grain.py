"""`as_grain` gives what `batches()` gives, however Grain shares out the work."""

import copy
import gc
import itertools
import multiprocessing
import pickle
import random
import shutil
import threading
import tracemalloc

import grain
import numpy as np
import psutil
import pytest

import preshuffle
from preshuffle import DataError, UsageError
from preshuffle.reader import batch_reader, random_access
from preshuffle.reader.batch_reader import BatchReader
from tests import stores
from tests.output_formats import EXAMPLE_FORMATS
from tests.rows import shards, write_parquet
from tests.support import build

IDS = range(201)
COLUMNS = {
    "id": IDS,
    "label": ["abc"[n % 3] for n in IDS],
    "tokens": [[n] * (1 + n % 7) for n in IDS],
}
FORMATS = {name: {"format": name} for name in EXAMPLE_FORMATS} | {
    "gzip": {"compression": "gzip"},
    "zstd": {"format": "jsonl", "compression": "zstd"},
}
KINDS = {
    "equal": {"batch_size": 4},
    "short": {"batch_size": 4, "batching": "pure", "remainder": "keep"},
    "budgeted": {"length_by": "tokens", "batch_tokens": 20},
    "packed": {"pack": "tokens", "pack_length": 10, "batch_size": 2},
}
# The first of these already have every kind of batch and every output format.
SOME = list(zip(itertools.cycle(KINDS), FORMATS))
EVERY = [
    pytest.param(*pair, marks=[] if pair in SOME[1:4:2] else pytest.mark.slow)
    for pair in itertools.product(KINDS, FORMATS)
]

NO_THREADS = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
MANY_THREADS = grain.ReadOptions(num_threads=16, prefetch_buffer_size=500)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("grain")
    source = write_parquet(root / "in.parquet", COLUMNS)

    def folder_of(kind="equal", format="tfrecord"):
        if not (folder := root / f"{kind}-{format}").exists():
            build(source, folder, class_by="label", shards=3, **KINDS[kind], **FORMATS[format])
        return folder

    return folder_of


@pytest.fixture
def data(folder_of):
    return preshuffle.load(folder_of())


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(batch_reader, "LOCAL_GROUP_BYTES", 3000)


def plain(batches):
    return [
        {name: [np.asarray(row).tolist() for row in array] for name, array in batch.items()}
        for batch in batches
    ]


def planned(data, **arguments):
    return plain(batch.features for batch in data.batches(**arguments))


def loader_of(source, workers=0, host=0, hosts=1):
    shard = grain.sharding.ShardOptions(host, hosts)
    sampler = grain.samplers.SequentialSampler(len(source), shard)
    return grain.DataLoader(data_source=source, sampler=sampler, worker_count=workers)


def in_processes(dataset, workers):
    return dataset.to_iter_dataset().mp_prefetch(grain.MultiprocessingOptions(workers))


@pytest.mark.parametrize(("kind", "format"), EVERY)
def test_threads_and_hosts_get_the_planned_batches(folder_of, kind, format):
    data = preshuffle.load(folder_of(kind, format))
    dataset, expected = data.as_grain(epochs=2), planned(data, epochs=2)
    assert isinstance(dataset, grain.MapDataset)
    assert len(dataset) == len(expected)
    assert plain(dataset) == plain(dataset.to_iter_dataset(MANY_THREADS)) == expected
    for host, hosts in [(0, 2), (1, 2), (0, 3), (1, 3), (2, 3)]:
        assert plain(dataset[host::hosts]) == expected[host::hosts]
        assert plain(loader_of(dataset, 0, host, hosts)) == expected[host::hosts]
        share = expected[: len(data) - len(data) % hosts][host::hosts]
        assert plain(data.as_grain(rank=host, world_size=hosts)) == share


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "format"), SOME[: len(EXAMPLE_FORMATS)])
def test_worker_processes_keep_the_batches_and_their_order(folder_of, kind, format):
    data = preshuffle.load(folder_of(kind, format))
    dataset, expected = data.as_grain(epochs=2), planned(data, epochs=2)
    dataset[0]  # Files that are open here must not go to the workers.
    assert plain(in_processes(dataset, 2)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [2, 3])
def test_hosts_with_worker_processes(folder_of, hosts):
    data = preshuffle.load(folder_of("budgeted", "array-record"))
    for host in range(hosts):
        assert plain(loader_of(data.as_grain(), 2, host, hosts)) == planned(data)[host::hosts]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["s3", "gs"])
def test_the_workers_of_a_rank_read_from_a_store(tmp_path, store):
    share = {"rank": 2, "world_size": 3, "epochs": 2}
    source = write_parquet(tmp_path / "in.parquet", COLUMNS)
    with stores.serve(store) as bucket:
        preshuffle.build(input=source, output=f"{bucket}/out", batch_size=4)
        data = preshuffle.load(f"{bucket}/out")
        assert plain(in_processes(data.as_grain(**share), 2)) == planned(data, **share)


@pytest.mark.parametrize("hosts", [2, 3])
def test_an_index_sampler_gives_each_host_a_run_of_whole_batches(data, hosts):
    source, batches = data.as_grain(), []
    for host in range(hosts):
        shard = grain.sharding.ShardOptions(host, hosts)
        sampler = grain.samplers.IndexSampler(len(source), shard, num_epochs=1)
        batches += grain.DataLoader(data_source=source, sampler=sampler)
    assert plain(batches) == planned(data)


@pytest.mark.parametrize(
    "iterable",
    [
        pytest.param(lambda dataset: dataset, id="threads"),
        pytest.param(loader_of, id="loader"),
        pytest.param(lambda x: in_processes(x, 2), id="processes", marks=pytest.mark.slow),
        pytest.param(lambda x: loader_of(x, 2), id="loader's processes", marks=pytest.mark.slow),
    ],
)
def test_a_checkpoint_resumes_in_a_copy_of_the_dataset(folder_of, out, iterable):
    share, folder = {"rank": 1, "world_size": 2, "epochs": 3}, folder_of("equal", "gzip")
    first = iter(iterable(preshuffle.load(folder).as_grain(**share)))
    taken = [next(first) for _ in range(31)]
    data = preshuffle.load(shutil.copytree(folder, out))
    second = iter(iterable(data.as_grain(**share)))
    second.set_state(first.get_state())
    assert plain([*taken, *second]) == planned(data, **share)


def test_a_loader_refuses_the_checkpoint_of_other_batches(data, folder_of):
    state = iter(loader_of(data.as_grain())).get_state()
    for other in (data.as_grain(epoch=1), preshuffle.load(folder_of("equal", "gzip")).as_grain()):
        with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
            iter(loader_of(other)).set_state(state)


@pytest.mark.parametrize(
    "arguments",
    [
        {"epoch": 1, "start": 3, "rank": 1, "world_size": 3, "leftover": "repeat", "epochs": 2},
        {"epoch": 2, "reshuffle": False, "skip": [0, 5, 6]},
        {"rank": 1, "world_size": 2, "split_batches": True},
        {"start": 51},
    ],
)
def test_it_takes_the_readers_arguments(data, arguments):
    assert plain(data.as_grain(**arguments)) == planned(data, **arguments)


def test_labels_records_and_padding(data, folder_of):
    batches = list(data.batches())
    assert list(data.as_grain(parse=False)) == [batch.records for batch in batches]
    pairs = zip(batches, data.as_grain(label="label"), data.as_grain(label="@class"), strict=True)
    for batch, (features, labels), (_, classes) in pairs:
        assert features.keys() == {"id", "tokens"}
        assert labels.tolist() == batch.features["label"].tolist()
        assert [data.class_names[n].encode() for n in classes] == labels.tolist()
    packed, pad = preshuffle.load(folder_of("packed")), {"tokens": -7}
    assert plain(packed.as_grain(pad=pad)) == planned(packed, pad=pad) != planned(packed)
    with pytest.raises(UsageError, match="rank cannot be 2"):
        data.as_grain(rank=2, world_size=2)


@pytest.mark.parametrize(("kind", "format"), [("equal", "gzip"), ("packed", "parquet")])
def test_any_order_of_requests(folder_of, kind, format):
    data, draw = preshuffle.load(folder_of(kind, format)), random.Random(0)
    dataset, expected = data.as_grain(epochs=2), planned(data, epochs=2)
    for _ in range(25):
        first, stride = draw.randrange(len(expected)), draw.choice([-3, -1, 1, 1, 2, 5])
        numbers = [first + stride * n + draw.choice([0, 0, 0, stride]) for n in range(12)]
        assert plain(dataset[n] for n in numbers) == [expected[n % len(expected)] for n in numbers]


def test_repeat_starts_over_and_an_empty_dataset_has_no_element(data):
    assert plain(data.as_grain().repeat(2)) == planned(data) * 2
    with pytest.raises(IndexError):
        data.as_grain(start=len(data))[0]


def test_a_change_to_an_element_is_not_seen_again(data):
    dataset = data.as_grain()
    for number in range(20):
        dataset[number]["id"][:] = -1
    assert plain(dataset) == planned(data)


def test_copies_and_forked_children_read_by_themselves(folder_of):
    data = preshuffle.load(folder_of("equal", "gzip"))
    dataset, expected = data.as_grain(), planned(data)
    head = [dataset[number] for number in range(10)]

    def read_all():
        assert plain(dataset) == expected

    child = multiprocessing.get_context("fork").Process(target=read_all, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    for each in (copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset)), dataset):
        assert plain([*head, *each[10:]]) == expected


def test_damage_is_raised_each_time_and_spares_the_other_shards(folder_of, out):
    data = preshuffle.load(shutil.copytree(folder_of(), out))
    dataset, expected, damaged = data.as_grain(), planned(data), shards(out)[1]
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    for _ in range(2):
        with pytest.raises(DataError, match=f"{damaged.name} is damaged"):
            list(dataset.to_iter_dataset(NO_THREADS))
        assert plain(dataset[-10:]) == expected[-10:]
        assert plain(dataset[:10]) == expected[:10]


def test_damage_that_only_a_whole_shard_shows_is_not_lost_in_reading_ahead(folder_of, out):
    data = preshuffle.load(shutil.copytree(folder_of("equal", "jsonl"), out))
    damaged = shards(out)[0]
    damaged.write_bytes(damaged.read_bytes().replace(b'"a"', b'"b"', 1))
    with pytest.raises(DataError, match="does not match its checksum"):
        list(data.as_grain())


@pytest.fixture
def groups(monkeypatch):
    """The steps of each group that is read."""
    groups, batches_in = [], BatchReader.batches_in

    def noting(reader, group):
        groups.append(group.steps.tolist())
        return batches_in(reader, group)

    monkeypatch.setattr(BatchReader, "batches_in", noting)
    return groups


def test_a_host_reads_only_its_own_batches_and_in_groups(data, groups):
    list(data.as_grain()[1::3].to_iter_dataset(NO_THREADS))
    assert list(itertools.chain(*groups)) == list(range(1, len(data), 3))
    assert len(groups) < len(data) / 3 / 2


def test_batches_that_nobody_takes_do_not_pile_up(data, monkeypatch):
    def memory_after(epochs):
        dataset = data.as_grain(epochs=epochs)
        tracemalloc.start()
        try:
            for number in range(len(dataset)):
                if number % 4:
                    dataset[number]
            gc.collect()
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(random_access, "_MOST_LATE", 8)
    memory_after(1)
    assert memory_after(8) < 2 * memory_after(1)


def test_two_places_that_are_read_in_turn_cost_little_more(data, groups, monkeypatch):
    monkeypatch.setattr(random_access, "_MOST_LATE", 2)
    dataset = data.as_grain()
    list(grain.MapDataset.mix([dataset[:25], dataset[25:50]]).to_iter_dataset(NO_THREADS))
    assert sum(map(len, groups)) < 3 * 50


def test_one_group_is_read_ahead_of_a_slow_loop_and_no_more(data, groups):
    threads = set(threading.enumerate())
    list(itertools.islice(data.as_grain(), 20))
    gc.collect()
    for thread in set(threading.enumerate()) - threads:
        thread.join(60)
    assert groups[-2][0] <= 19 < groups[-1][0]


def test_the_files_close_with_the_dataset(folder_of, out):
    def open_shards():
        return [file for file in psutil.Process().open_files() if file.path.startswith(str(out))]

    dataset = preshuffle.load(shutil.copytree(folder_of(), out)).as_grain()
    list(dataset.to_iter_dataset(NO_THREADS))
    assert open_shards()
    del dataset
    gc.collect()
    assert open_shards() == []
