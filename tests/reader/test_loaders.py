"""`as_torch` in PyTorch's `DataLoader` and torchdata's `StatefulDataLoader`."""

import copy
import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle import UsageError
from tests.support import build

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'"),
]

WORKERS = [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("loaders")
    pq.write_table(pa.table({"id": range(52)}), root / "in.parquet")
    for seed in (0, 1):
        build(root / "in.parquet", root / str(seed), format="parquet", batch_size=4, seed=seed)
    return root


@pytest.fixture
def data(root):
    return preshuffle.load(root / "0")


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def planned(data, **arguments):
    return ids(batch.features for batch in data.batches(**arguments))


def stateful(batches, **workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(batches, batch_size=None, **workers)


def state_after(loader, steps):
    assert len(list(itertools.islice(loader, steps))) == steps
    return copy.deepcopy(loader.state_dict())


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_one_loader_reads_each_epoch_that_is_set(data, workers):
    from torch.utils.data import DataLoader

    loader = DataLoader(data.as_torch(1, start=5, skip=[7]), batch_size=None, **workers)
    for epoch in (1, 2, 3, 1):
        loader.dataset.set_epoch(epoch)
        own = {"start": 5, "skip": [7]} if epoch == 1 else {}
        assert ids(loader) == planned(data, epoch=epoch, **own)
        assert len(loader) == (7 if own else 13)


def test_a_spawned_persistent_worker_follows_the_epoch(data):
    from torch.utils.data import DataLoader

    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}
    loader = DataLoader(data.as_torch(), batch_size=None, **workers)
    for epoch in (0, 1):
        loader.dataset.set_epoch(epoch)
        assert ids(loader) == planned(data, epoch=epoch)


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_a_stopped_loader_resumes_twice_and_goes_on_to_the_next_epoch(data, workers):
    loader = stateful(data.as_torch(), **workers)
    loader.dataset.set_epoch(2)
    state = state_after(loader, 4)
    loader = stateful(data.as_torch(), **workers)
    loader.load_state_dict(state)
    state = state_after(loader, 1)
    loader = stateful(data.as_torch(), **workers)
    loader.load_state_dict(state)
    assert ids(loader) == planned(data, epoch=2)[5:]
    loader.dataset.set_epoch(3)
    assert ids(loader) == planned(data, epoch=3)


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("exhausted", [False, True])
def test_a_state_from_the_end_of_an_epoch_leaves_the_next_one_whole(data, workers, exhausted):
    loader = stateful(data.as_torch(), **workers)
    state = state_after(loader, 13)
    if exhausted:
        list(loader)
        state = loader.state_dict()
    loader = stateful(data.as_torch(), **workers)
    loader.load_state_dict(state)
    loader.dataset.set_epoch(1)
    batches = iter(loader)
    assert ids(itertools.islice(batches, 2)) == planned(data, epoch=1)[:2]
    again = stateful(data.as_torch(), **workers)
    again.load_state_dict(copy.deepcopy(loader.state_dict()))
    assert ids(batches) == ids(again) == planned(data, epoch=1)[2:]


def test_one_rank_s_state_serves_all_and_crosses_the_end_of_an_epoch(data):
    share = {"world_size": 2, "epochs": 2}
    state = state_after(stateful(data.as_torch(rank=0, **share), num_workers=2), 7)
    loader = stateful(data.as_torch(rank=1, **share), num_workers=2)
    loader.load_state_dict(state)
    assert ids(loader) == planned(data, rank=1, **share)[7:]


def test_a_resumed_run_may_skip_a_step_that_is_still_to_come(data):
    state = json.loads(json.dumps(state_after(data.as_torch(), 4)))
    (batches := data.as_torch(skip=[6])).load_state_dict(state)
    assert ids(batches) == planned(data, start=4, skip=[6])


@pytest.mark.parametrize(
    ("seed", "arguments", "message"),
    [
        (1, {}, "The state is of another dataset"),
        (0, {"world_size": 2}, "saved with world_size=1, and now it is 2"),
        (0, {"skip": [1]}, "saved after step 3 of epoch 0"),
        (0, {"start": 4}, "saved after step 3 of epoch 0"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(root, data, seed, arguments, message):
    state = state_after(data.as_torch(), 4)
    with pytest.raises(UsageError, match=message):
        preshuffle.load(root / str(seed)).as_torch(**arguments).load_state_dict(state)


def test_workers_refuse_the_state_of_another_dataset(root, data):
    loader = stateful(preshuffle.load(root / "1").as_torch(), num_workers=2)
    loader.load_state_dict(state_after(stateful(data.as_torch(), num_workers=2), 3))
    with pytest.raises(UsageError, match="The state is of another dataset"):
        next(iter(loader))


def test_a_plain_loader_with_workers_gives_no_false_state(data):
    from torch.utils.data import DataLoader

    next(iter(DataLoader(batches := data.as_torch(), batch_size=None, num_workers=1)))
    with pytest.raises(UsageError, match="StatefulDataLoader"):
        batches.state_dict()
