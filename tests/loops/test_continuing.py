"""A saved state is taken over by the dataset that continues its own at its step, and no other."""

import copy
import functools
import gc
import itertools
import json
import shutil

import accelerate
import grain
import lightning
import pytest
import torch
import transformers
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import preshuffle
from preshuffle import UsageError
from preshuffle.trainer.resuming import position_of
from preshuffle.trainer.schedule import Schedule
from tests.loops.kinds import ids_in, planned
from tests.loops.models import Recorder, arguments
from tests.rows import write_parquet
from tests.support import build

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    """`after()` has two epochs of 7 steps. `after(3, 2)` continues it at 3, and that one at 2."""
    root = tmp_path_factory.mktemp("continuing")
    source = write_parquet(root / "in.parquet", {"id": range(1, 29)})

    @functools.cache
    def make(*steps):
        folder = root / f"after{steps}"
        if steps:
            old = make(*steps[:-1])
            build(None, folder, continue_from=old, at_step=steps[-1], epochs=2, steps=6)
        else:
            build(source, folder, format="parquet", batch_size=4, epochs=2)
        return folder

    return make


@pytest.fixture(scope="module", autouse=True)
def _no_patience():
    """A loader whose workers have refused a state waits for each of them when it is collected."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", 0.2)
        yield
        gc.collect()


def ids(batches):
    return [ids_in(batch["id"]) for batch in batches]


def loader_of(folder, state=None, loading=(), **reading):
    batches = preshuffle.load(folder).as_torch(**reading)
    loader = StatefulDataLoader(batches, batch_size=None, **dict(loading))
    loader.load_state_dict(copy.deepcopy(state or {}))
    return loader


def state_after(loader, batches):
    """With None, the loader is left to find its end."""
    list(itertools.islice(loader, batches))
    return copy.deepcopy(loader.state_dict())


def test_the_first_step_counts_through_the_whole_run(after):
    firsts = [preshuffle.load(after(*steps)).first_step for steps in [(), (3,), (3, 2), (3, 0)]]
    assert firsts == [0, 3, 5, 3]
    assert next(iter(preshuffle.load(after(3)))).step == 0


@pytest.mark.parametrize(
    ("reading", "batches", "accepted"),
    [
        ({}, 0, [0]),
        ({}, 3, [3]),
        ({"start": 3}, 0, [3]),
        ({"start": 2, "world_size": 2, "rank": 1}, 1, [4]),
        ({"world_size": 2, "split_batches": True}, 3, [3]),
        ({"skip": [1]}, 2, [3]),
        ({"skip": [3]}, 3, [3, 4]),
        ({"world_size": 2}, None, [6, 7]),
        ({"world_size": 2, "epochs": "all"}, 3, [6, 7]),
        ({"world_size": 2, "leftover": "repeat"}, 3, [6]),
        ({"world_size": 2, "leftover": "repeat"}, 4, [7]),
        ({"world_size": 2, "epochs": "all"}, 4, [9]),
        ({"epoch": 1}, 0, [7]),
        ({"epochs": "all"}, None, [14]),
        ({"epoch": 3}, 2, [14]),
    ],
    ids=str,
)
def test_a_state_fits_the_continuation_at_its_step(after, reading, batches, accepted):
    """Where there are two, the steps between them would have been passed over anyway."""
    state = state_after(loader_of(after(), **reading), batches)
    assert preshuffle.load(after()).step_of({"loaders": [state]}) == accepted[0]
    for step in (0, 3, 4, 6, 7, 9, 14):
        loader = loader_of(after(step), state, epochs="all")
        if step in accepted:
            assert ids(loader) == planned(after(step), epochs="all")
        else:
            with pytest.raises(UsageError, match=f"with --at-step {accepted[0]},"):
                iter(loader)


@pytest.mark.parametrize(
    ("loading", "batches"),
    [({"num_workers": 3}, 4), ({"num_workers": 2, "persistent_workers": True}, None)],
    ids=str,
)
def test_workers_take_over_in_order_and_resume_again(after, loading, batches):
    state, step = state_after(loader_of(after(), None, loading), batches), batches or 7
    assert preshuffle.load(after()).step_of(state) == step
    with pytest.raises(UsageError, match=f"from step {step} .*\n.* --at-step {step},"):
        iter(loader_of(after(3), state, loading))
    assert ids(loader_of(after(step), state, loading)) == planned(after(step))
    for taken in (0, 2):
        state = state_after(loader_of(after(step), state, loading), taken)
        assert ids(loader_of(after(step), state, loading)) == planned(after(step))[taken:]
    assert ids(loader_of(after(step, 2), state, loading)) == planned(after(step, 2))


def test_spawned_workers_know_the_step_too(after):
    state = state_after(loader_of(after(), None, {"num_workers": 2}), 3)
    spawning = {"num_workers": 2, "multiprocessing_context": "spawn"}
    assert ids(loader_of(after(3), state, spawning)) == planned(after(3))


def test_a_state_that_does_not_tell_its_step_is_refused(after):
    loading, old = {"num_workers": 2, "snapshot_every_n_steps": 3}, preshuffle.load(after())
    between, whole = (state_after(loader_of(after(), None, loading), n) for n in (4, 3))
    with pytest.raises(UsageError, match="multiple of snapshot_every_n_steps"):
        iter(loader_of(after(3), between, loading))
    assert ids(loader_of(after(3), whole, loading)) == planned(after(3))
    one_worker = whole["_snapshot"]["_worker_snapshots"]["worker_1"]
    for saved in (one_worker, {}, state_after(loader_of(after(3)), 1)):
        with pytest.raises(UsageError, match="no whole state"):
            old.step_of(saved)
    with pytest.raises(UsageError, match=r"has no trainer_state\.json"):
        old.step_of(after())


def test_a_later_link_takes_over_only_if_nothing_was_trained_between(after):
    state = state_after(loader_of(after()), 3)
    assert ids(loader_of(after(3, 0), state)) == planned(after(3, 0))
    with pytest.raises(UsageError, match="after 3 steps of that and 2 more of others"):
        iter(loader_of(after(3, 2), state))
    for other in (after(), after(4, 2)):
        with pytest.raises(UsageError, match="The state is of another dataset"):
            iter(loader_of(other, state_after(loader_of(after(3)), 2)))


def test_a_state_of_an_earlier_release_is_taken_over(after):
    list(itertools.islice(stopped := preshuffle.load(after()).as_torch(1), 2))
    state = stopped.state_dict()
    del state["coming"]
    for folder, rest in [(after(), planned(after(), epoch=1)[2:]), (after(9), planned(after(9)))]:
        (batches := preshuffle.load(folder).as_torch()).load_state_dict(state)
        assert ids(batches) == rest


def test_the_old_epoch_and_start_are_no_offset_into_the_continuation(after):
    list(itertools.islice(stopped := preshuffle.load(after()).as_torch(1), 2))
    data, cure = preshuffle.load(after(9)), "Count this dataset's epochs and steps from 0"
    for reading in ({"epoch": 1}, {"start": 2}):
        with pytest.raises(UsageError, match=cure):
            data.as_torch(**reading).load_state_dict(stopped.state_dict())
    (batches := data.as_torch()).load_state_dict(stopped.state_dict())
    with pytest.raises(UsageError, match=cure):
        batches.set_epoch(1)
    for epoch in (0, 1):
        batches.set_epoch(epoch)
        assert ids(batches) == planned(after(9), epoch=epoch)


def test_a_checkpoint_of_accelerate_is_taken_over(after, tmp_path):
    def registered(loader):
        (accelerator := accelerate.Accelerator(cpu=True)).register_for_checkpointing(loader)
        return accelerator

    state_after(loader := loader_of(after()), 3)
    registered(loader).save_state(tmp_path)
    registered(loader := loader_of(after(3))).load_state(tmp_path)
    assert ids(loader) == planned(after(3))


def test_grain_s_loader_refuses_the_old_dataset_s_checkpoint(after):
    def iterator(folder):
        batches = preshuffle.load(folder).as_grain()
        sampler = grain.samplers.SequentialSampler(6)
        return iter(grain.DataLoader(data_source=batches, sampler=sampler))

    with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
        iterator(after(0)).set_state(iterator(after()).get_state())


class Module(lightning.LightningModule):
    """As the recipe has it."""

    def __init__(self, folder, **loading):
        super().__init__()
        self.recorder, self.folder, self.loading = Recorder(), folder, loading

    def train_dataloader(self):
        return loader_of(self.folder, None, self.loading, epoch=self.current_epoch)

    def training_step(self, batch):
        return self.recorder(batch["id"])

    def validation_step(self, batch):
        pass

    def val_dataloader(self):
        return DataLoader([0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize(
    ("step", "saving", "limit", "workers"),
    [
        (7, {"every_n_train_steps": 1}, {"max_epochs": 2}, 0),
        (9, {"every_n_train_steps": 1}, {"max_steps": 21}, 2),
        (7, {"save_on_train_epoch_end": False}, {"max_epochs": 2}, 0),
        (14, {"save_on_train_epoch_end": True}, {"max_steps": 26}, 0),
    ],
    ids=str,
)
def test_lightning_begins_the_continuation_s_epoch_0(after, tmp_path, step, saving, limit, workers):
    def fit(folder, resume=None, saving=(("every_n_train_steps", 1),), limit=limit):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path / folder.name, "{step}", save_top_k=-1, **dict(saving)
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", callbacks=saver, reload_dataloaders_every_n_epochs=1, **quiet | limit
        )
        trainer.fit(module := Module(folder, num_workers=workers), ckpt_path=resume)
        return module.recorder.seen, trainer.global_step

    fit(after(), None, saving, {"max_epochs": 2})
    old, whole = tmp_path / after().name / f"step={step}.ckpt", planned(after(step), epochs=2)
    assert preshuffle.load(after()).step_of(torch.load(old)) == step
    with pytest.raises(UsageError, match=f"--at-step {step},"):
        fit(after(4), old)
    assert fit(after(step), old) == (whole, step + 12)
    for taken in (2, 6):
        own = tmp_path / after(step).name / f"step={step + taken}.ckpt"
        assert fit(after(step), own) == (whole[taken:], step + 12)


@pytest.fixture
def train(tmp_path):
    def run(folder, resume=None, **settings):
        saving = {"save_strategy": "steps", "save_steps": 1, "logging_steps": 1}
        args = arguments(tmp_path / folder.name, **saving | settings)
        trainer = preshuffle.planned(transformers.Trainer)(
            Recorder(), args, train_dataset=preshuffle.load(folder)
        )
        trainer.train(resume and str(resume))
        return trainer

    run.checkpoint = lambda folder, update: tmp_path / folder.name / f"checkpoint-{update}"
    return run


@pytest.mark.parametrize(("update", "step"), [(1, 3), (7, 14)])
def test_the_trainer_goes_on_through_the_stored_epochs(after, train, update, step):
    train(after(), gradient_accumulation_steps=3, max_steps=update)
    old, whole = train.checkpoint(after(), update), planned(after(step), epochs="all")
    assert preshuffle.load(after()).step_of(old) == step
    with pytest.raises(UsageError, match=f"--at-step {step},"):
        train(after(4), old)
    trainer, last = train(after(step), old, num_train_epochs=5), update + 12
    assert trainer.model.seen == whole
    assert (trainer.state.global_step, trainer.state.max_steps) == (last, last)
    assert trainer.state.epoch == 2
    assert trainer.optimizer.state[trainer.model.weight]["step"] == last
    rates = [entry["learning_rate"] for entry in trainer.state.log_history[-12:-1]]
    assert rates == pytest.approx([5e-5 * left / last for left in range(11, 0, -1)])
    again = train(after(step), train.checkpoint(after(step), update + 2))
    assert (again.model.seen, again.state.global_step) == (whole[2:], last)


def test_the_trainer_goes_on_twice_and_max_steps_counts_the_whole_run(after, train):
    train(after(), max_steps=3)
    with pytest.raises(UsageError, match="count the whole run's updates"):
        train(after(3), train.checkpoint(after(), 3), max_steps=2)
    first = train(after(3), train.checkpoint(after(), 3), max_steps=5)
    assert first.model.seen == planned(after(3))[:2]
    second = train(after(3, 2), train.checkpoint(after(3), 5), max_steps=20)
    assert second.model.seen == planned(after(3, 2), epochs=3)[:15]


def test_a_trainer_that_ignores_the_step_begins_the_continuation_all_the_same(after, train):
    train(after(), max_steps=9)
    trainer = train(after(3), train.checkpoint(after(), 9), ignore_data_skip=True)
    assert trainer.model.seen == planned(after(3), epochs="all")
    trainer = train(after(3), train.checkpoint(after(3), 17), ignore_data_skip=True)
    assert trainer.model.seen == planned(after(3), epoch=1)


def test_a_checkpoint_of_two_ranks_fits_before_and_after_the_leftover(after, train, tmp_path):
    train(after(), max_steps=3)
    path = shutil.copytree(train.checkpoint(after(), 3), tmp_path / "two") / "trainer_state.json"
    state, old = json.loads(path.read_text()), preshuffle.load(after())
    position = position_of({"id": old.id, "split": "train"}, Schedule((7, 7), 2, 1), 1.0)
    path.write_text(json.dumps(state | {"stateful_callbacks": {"preshuffle": position}}))
    assert old.step_of(path.parent) == 6
    for step in (6, 7):
        trainer = train(after(step), path.parent, save_strategy="no")
        assert trainer.model.seen == planned(after(step), epochs="all")
